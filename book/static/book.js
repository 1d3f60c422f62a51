// What narrow screens need and CSS cannot measure: which boxes overflow, and which figures are scaled down.
const PROSE_PATTERN = /(\p{L}{2,}\P{L}+){4}\p{L}{2}/u; // five words or more
const MAX_FIGURE_WIDTH = 1100; // of an enlarged figure, in CSS pixels

function createElement(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function observeSize(elements, callback) {
  const observer = new ResizeObserver(() => requestAnimationFrame(callback));
  for (const element of elements) observer.observe(element);
}

// A table of prose wraps. If its columns still do not fit, each row becomes a list of labelled values.
function wrapProseTable(table) {
  const proseCells = [...table.querySelectorAll("tbody :is(td, th)")].filter((cell) => PROSE_PATTERN.test(cell.textContent));
  for (const cell of proseCells) cell.classList.add("prose");
  if (!proseCells.length || table.querySelector("[rowspan], [colspan]")) return;
  for (const row of table.tBodies[0].rows) {
    for (const cell of row.cells) {
      const headers = [...(table.tHead?.rows ?? [])].map((header) => header.cells[cell.cellIndex].textContent);
      cell.dataset.label = headers.join(" ").trim();
    }
  }
  const box = table.parentElement;
  observeSize([box], () => {
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.offsetWidth > box.clientWidth);
  });
}

// A box that overflows fades at each edge that hides content. Unless it is a code block, it also gets a caption.
function markOverflow(box) {
  const hint = createElement("div", { className: "scroll-hint", textContent: "Scroll sideways for more →", hidden: true });
  if (!box.matches("pre")) box.before(hint);
  const update = () => {
    const hiddenWidth = box.scrollWidth - box.clientWidth;
    hint.hidden = hiddenWidth <= 1;
    box.classList.toggle("overflows-left", box.scrollLeft > 1);
    box.classList.toggle("overflows-right", box.scrollLeft < hiddenWidth - 1);
  };
  observeSize([box, ...box.querySelectorAll(":scope > :not(span)")], update);
  box.addEventListener("scroll", update);
}

function openFigure(image) {
  const dialog = createElement("dialog", { className: "enlarged-figure", ariaLabel: "Enlarged figure" });
  const width = Math.min(image.naturalWidth, Math.max(MAX_FIGURE_WIDTH, innerWidth));
  const box = createElement("div");
  box.append(createElement("img", { src: image.src, alt: image.alt, width }));
  dialog.append(createElement("button", { textContent: "Close" }), box);
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  markOverflow(box);
  dialog.showModal();
}

function makeEnlargeable(image) {
  const button = createElement("button", { className: "figure-button", onclick: () => openFigure(image) });
  const hint = createElement("span", { textContent: "Tap to enlarge" });
  image.replaceWith(button);
  button.append(image, hint);
}

function scrollSidebarToCurrentPage() {
  const sidebar = document.querySelector(".sidebar-scroll");
  const link = sidebar?.querySelector(".current-page");
  if (!link) return;
  const offset = link.getBoundingClientRect().top - sidebar.getBoundingClientRect().top;
  sidebar.scrollBy({ top: offset - sidebar.clientHeight / 2, behavior: "instant" });
}

const tables = [...document.querySelectorAll("article table")];
tables.forEach(wrapProseTable);
new Set(tables.map((table) => table.parentElement)).forEach(markOverflow);
document.querySelectorAll("article :is(.equation, pre)").forEach(markOverflow);
document.querySelectorAll("article img:not(.explorer img, a img)").forEach(makeEnlargeable);
scrollSidebarToCurrentPage();
