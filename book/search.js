// Sphinx appends this file to its stemmer. SPELLINGS comes from search.py.
window.Stemmer = class extends Stemmer {
  constructor() {
    super();
    const stemWord = this.stemWord.bind(this);
    this.stemWord = (word) =>
      stemWord(SPELLINGS.reduce((text, [pattern, replacement]) => text.replace(new RegExp(pattern), replacement), word));
  }
};

// Sphinx gives the same score to every page that has a word in any heading, and then sorts alphabetically.
// Add a bonus if the page's title has the whole query, and a smaller one for each heading that has it.
Scorer.score = ([docname, , anchor, , score]) => {
  if (anchor) return score;
  const stemmer = new Stemmer();
  const getStems = (text) => new Set(splitQuery(text.toLowerCase()).map((word) => stemmer.stemWord(word)));
  const queryStems = [...getStems(new URLSearchParams(location.search).get("q"))];
  const hasQuery = (text) => queryStems.every(Set.prototype.has, getStems(text));
  const { docnames, titles, alltitles } = Search._index;
  const pageIndex = docnames.indexOf(docname);
  const headingCount = Object.entries(alltitles).filter(
    ([heading, locations]) => locations.some(([index]) => index === pageIndex) && hasQuery(heading),
  ).length;
  return score + Scorer.title * hasQuery(titles[pageIndex]) + headingCount;
};
