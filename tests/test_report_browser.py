"""The report in Chromium, on a phone and on a desktop. Screenshots go to results/screenshots."""

import os
import shutil
import subprocess

import pandas as pd
import pytest

from l2lab import advise
from scripts import notebooks

pytestmark = pytest.mark.browser
LONG_NAME = "On_a_scale_from_never_to_always_" * 5
SPECIAL_CHARACTERS = """<img src=x> it's "a\\b", $HOME {{ 7 }}"""


# The numbers that are split across lines.
FIND_BROKEN_NUMBERS = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
  for (let node; node = walker.nextNode();) {
    for (const match of node.parentElement.closest("pre") ? [] : node.data.matchAll(/\\d[\\d.,]*\\d%?/g)) {
      const range = new Range();
      range.setStart(node, match.index);
      range.setEnd(node, match.index + match[0].length);
      if (new Set([...range.getClientRects()].map(rect => rect.top)).size > 1) broken.push(match[0]);
    }
  }
  return broken;
}"""


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_report_fits_viewport_and_its_commands_run(patients, tmp_path, task):
    from playwright.sync_api import sync_playwright

    score = patients.age + 3 * patients.dose.fillna(0)
    if task != "binary":
        classes = pd.qcut(score, 4, ["ill", "recovering slowly", "discharged", "well"]).astype(str)
        patients["outcome"] = (
            classes if task == "multiclass" else (score * (100 + patients.index % 30)).map("{:.0f} kg".format)
        )
    patients = patients.assign(income=123456.75 * patients.dose, year=1990 + patients.index * 7 % 23)
    table = patients.rename(columns={"age": LONG_NAME, "ward": SPECIAL_CHARACTERS}).assign(
        **{"notes, more": "x"}
    )
    table.replace({"ill": "<b>it's ill</b>"}).to_csv(file := tmp_path / "my $table's.csv", index=False)
    advice = advise(file, "outcome", drop="notes, more", out=tmp_path / "the advice")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium")
        )
        page, requests = browser.new_context(offline=True).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        for width, height in (390, 844), (1280, 720):
            page.set_viewport_size({"width": width, "height": height})
            page.goto((advice.folder / "report.html").as_uri())
            page.screenshot(
                path=notebooks.ROOT / "results" / "screenshots" / f"report-{task}-{width}.png", full_page=True
            )
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.eval_on_selector_all(
                "#confusion", "all => all.every(table => table.offsetWidth < innerWidth - 30)"
            )
            assert page.evaluate(FIND_BROKEN_NUMBERS) == []
            assert page.evaluate("document.querySelector('#predict').getBoundingClientRect().bottom") < height
        verdict, text = page.inner_text("#verdict"), page.inner_text("body")
        figures = page.eval_on_selector_all(
            "img", "all => all.map(img => [img.naturalWidth, img.alt.length])"
        )
        commands = [page.inner_text(f"#{name}") for name in ("predict", "advise")]
        browser.close()
    assert (
        "can predict whether 'outcome' is '<b>it's ill</b>'" if task == "binary" else "can predict 'outcome'"
    ) in verdict
    assert f"Task: {task}" in verdict and advice.recommended in verdict
    assert LONG_NAME in text and SPECIAL_CHARACTERS in text
    assert len(figures) == 1 and all(pixels and alt_length > 30 for pixels, alt_length in figures)
    assert {url.partition(":")[0] for url in requests} <= {"file", "data"}

    if task != "regression":  # the commands do not depend on the task
        return
    environment = os.environ | {"PYTHONPATH": str(notebooks.ROOT), "L2LAB_OUTPUT": str(tmp_path)}
    for command in commands:
        subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=environment)
    assert len(pd.read_csv(next(tmp_path.glob("predictions/*.csv")))) == len(patients)
    assert (
        next(tmp_path.glob("advice/*/model.json")).read_bytes() == (advice.folder / "model.json").read_bytes()
    )
