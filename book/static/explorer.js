// The explorer's slider. book/explorer.py writes the figures and their captions.
for (const form of document.querySelectorAll(".explorer")) {
  const problems = JSON.parse(form.dataset.problems);
  const { problem, lambda, readout, result, settings } = form.elements;

  const showFrame = () => {
    const frame = problems[problem.value].frames[lambda.value];
    for (const image of form.querySelectorAll("img")) image.src = frame.url;
    readout.value = lambda.ariaValueText = frame.lambda;
    result.value = frame.result;
    settings.value = problems[problem.value].settings;
  };
  const preloadFrames = () => {
    for (const { url } of problems[problem.value].frames) new Image().src = url;
  };

  form.addEventListener("input", showFrame);
  problem.addEventListener("input", preloadFrames);
  // The browser may have restored the controls' values from its history.
  addEventListener("pageshow", () => setTimeout(showFrame));
  preloadFrames();
}
