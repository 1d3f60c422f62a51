"""`make book`: its checks on a minimal project, and the real site in Chromium on a phone and on a desktop."""

import shutil
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup

from book.contents import group_pages
from scripts.book import ROOT, build_book
from tests.chromium import SCREENSHOT_DIRECTORY, launch_chromium

LESSON = "notebooks/lesson-l2-is-a-prior.html"


def test_unlisted_pages_are_grouped_last():
    parts = group_pages({"One": ["b", "a*"]}, {"a2", "a1", "b", "c"})
    assert parts == {"One": ["b", "a1", "a2"], "More": ["c"]}


def test_broken_links_fail_build_and_keep_earlier_site(tmp_path, capfd):
    shutil.copytree(ROOT / "book", tmp_path / "book")
    (tmp_path / "book" / "contents.toml").write_text('"Part" = ["notebooks/a"]')
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "README.md").write_text("# Title\n\n## A section\n")

    def build_with(text, output_text):
        output = nbformat.v4.new_output("display_data", {"text/markdown": output_text})
        cells = [
            nbformat.v4.new_markdown_cell(f"# A\n\n{text}"),
            nbformat.v4.new_code_cell("1 / 0", outputs=[output]),
        ]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "notebooks" / "a.ipynb")
        return build_book(tmp_path, tmp_path / "site")

    assert build_with("[first version](../README.md#a-section) $x^2$", "[up](../README.md)")
    assert not build_with(
        r"[a](../README.md#no-section) [b](no-page.md) [c](no-table.csv) $\nocommand$", "[d](no.ipynb)"
    )
    errors = capfd.readouterr().err
    expected = ["no-section", "no-page", "no-table.csv", r"\nocommand", "no.ipynb"]
    assert [name for name in expected if name not in errors] == []
    assert "first version" in (tmp_path / "site" / "notebooks" / "a.html").read_text("utf-8")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("book") / "site"
    assert build_book(ROOT, directory)
    return directory


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.mark.browser
def test_every_link_in_site_resolves(site):
    pages = {path: BeautifulSoup(path.read_text("utf-8"), "html.parser") for path in site.rglob("*.html")}
    ids = {path: {tag["id"] for tag in page.select("[id]")} | {""} for path, page in pages.items()}
    assert len(list(site.glob("notebooks/*.html"))) == len(list(ROOT.glob("notebooks/*.ipynb")))
    broken = []
    for path, page in pages.items():
        for tag in page.select("article a[href], article img"):
            url = urlsplit(tag.get("href") or tag["src"])
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            if not url.scheme and not (target.exists() and unquote(url.fragment) in ids.get(target, {""})):
                broken.append((path.name, url.geturl()))
    assert broken == []


@pytest.mark.browser
@pytest.mark.parametrize("width", [390, 1280])
def test_site_works_offline(site, browser, width):
    from playwright.sync_api import expect

    page, urls, errors = browser.new_page(viewport={"width": width, "height": 800}, offline=True), [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    # These have the widest tables, equations and code.
    for name in "docs/api.html", "notebooks/00-overview.html", "notebooks/14-real-tables.html", "index.html":
        page.goto((site / name).as_uri())
        page.screenshot(path=SCREENSHOT_DIRECTORY / f"book-{(site / name).stem}-{width}.png")
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name

    def open_contents():
        if width < 1000:
            page.locator("label.nav-overlay-icon").click()

    open_contents()
    page.locator(".sidebar-tree").get_by_role("link", name="Lesson: L2 is a prior").click()
    page.wait_for_url((site / LESSON).as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    images = page.eval_on_selector_all("article img", "all => all.map(img => [img.naturalWidth, img.alt])")
    assert len(images) > 3 and all(pixels and " " in alt for pixels, alt in images)
    numerator, denominator = (
        part.bounding_box() for part in page.locator(".equation mfrac").first.locator("> *").all()
    )
    assert numerator["y"] + numerator["height"] <= denominator["y"]
    solution = page.locator(".tag_solution").first
    expect(solution.locator(".cell_output")).to_be_hidden()
    solution.get_by_text("Show the solution").click()
    expect(solution.locator(".cell_output")).to_be_visible()
    page.screenshot(path=SCREENSHOT_DIRECTORY / f"book-solution-{width}.png")

    open_contents()
    page.get_by_role("textbox", name="Search").fill("marginal likelihood")
    page.keyboard.press("Enter")
    page.locator("#search-results a[href$='lesson-l2-is-a-prior.html#the-marginal-likelihood']").click()
    expect(page.get_by_role("heading", name="The marginal likelihood")).to_be_in_viewport()
    page.screenshot(path=SCREENSHOT_DIRECTORY / f"book-section-{width}.png")
    assert {urlsplit(url).scheme for url in urls} == {"file"} and errors == []
