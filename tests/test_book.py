"""`make book`: its checks on a minimal project, and the real site in Chromium on a phone and on a desktop."""

import re
import shutil
import zipfile
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup

from book.contents import group_pages
from l2lab.explorer.experiment import CHOICES, Settings, describe_result, run_experiment
from scripts.book import ROOT, build_book
from tests.chromium import SCREENSHOT_DIRECTORY, launch_chromium

LESSON = "notebooks/lesson-l2-is-a-prior.html"
# These have the widest tables, equations, signatures and printed text.
WIDEST_PAGES = [
    "index",
    "data/README",
    "docs/reference/estimators",
    "notebooks/13-*",
    "notebooks/15-*",
    "notebooks/lesson-*",
]


def test_unlisted_pages_are_grouped_last():
    parts = group_pages({"One": ["b", "a*"]}, {"a2", "a1", "b", "c"})
    assert parts == {"One": ["b", "a1", "a2"], "More": ["c"]}


def test_broken_links_fail_build_and_keep_earlier_site(tmp_path, capfd):
    shutil.copytree(ROOT / "book", tmp_path / "book")
    (tmp_path / "book" / "contents.toml").write_text('"Part" = ["notebooks/a"]')
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "README.md").write_text("# Title\n\n## A section\n")
    for name in "patients.csv", "notebooks/patients.csv":
        (tmp_path / name).write_text("private")

    def build_with(text, output_text):
        output = nbformat.v4.new_output("display_data", {"text/markdown": output_text})
        cells = [
            nbformat.v4.new_markdown_cell(f"# A\n\n{text}"),
            nbformat.v4.new_code_cell("1 / 0", outputs=[output]),
        ]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "notebooks" / "a.ipynb")
        return build_book(tmp_path, tmp_path / "site")

    assert build_with("[first version](../README.md#a-section) $x^2$", "[up](../README.md)")
    with zipfile.ZipFile(tmp_path / "site" / "l2lab.zip") as archive:
        assert [name for name in archive.namelist() if "/book/" not in name] == [
            "l2lab/README.md",
            "l2lab/notebooks/a.ipynb",
        ]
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
    pages = {path: read_page(path) for path in site.rglob("*.html")}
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
    page.goto((site / "index.html").as_uri())
    page.screenshot(path=SCREENSHOT_DIRECTORY / f"book-index-{width}.png")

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
    page.evaluate("document.fonts.ready")
    parenthesis = page.locator(".equation mrow:has(> mfrac) > mo[fence]", has_text="(").first
    assert parenthesis.bounding_box()["height"] > 1.5 * numerator["height"]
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
    page.close()


# Returns the text of each table, equation or printed output that hides content without a visible hint.
FIND_CUT_OFF_SCRIPT = """async () => {
    await document.fonts.ready;
    for (const details of document.querySelectorAll("details")) details.open = true;
    for (let frame = 0; frame < 4; frame++) await new Promise(requestAnimationFrame);
    const overflows = (element) => element.scrollWidth > element.clientWidth + 1 && element.clientWidth > 0;
    const isScrollBox = (element) => getComputedStyle(element).overflowX !== "visible";
    const hasHint = (box) => box.previousElementSibling?.matches(".scroll-hint:not([hidden])");
    const isProse = (box) => box.querySelector("table.docutils .prose");
    return [...document.querySelectorAll("article :is(div, p), article .cell_output pre")]
        .filter((box) => overflows(box) && isScrollBox(box) && !box.closest(".explorer"))
        .filter((box) => !hasHint(box) || isProse(box) || box.matches("pre"))
        .map((box) => box.textContent.trim().slice(0, 60));
}"""


@pytest.fixture
def phone(browser):
    page = browser.new_page(viewport={"width": 390, "height": 800}, has_touch=True, offline=True)
    yield page
    page.close()


@pytest.mark.browser
def test_phone_hides_no_content_without_hint(site, phone):
    failures, hint_count = {}, 0
    for pattern in WIDEST_PAGES:
        (path,) = site.glob(f"{pattern}.html")
        phone.goto(path.as_uri())
        cut_off = phone.evaluate(FIND_CUT_OFF_SCRIPT)
        if cut_off or phone.evaluate("document.documentElement.scrollWidth") > 390:
            failures[path.name] = cut_off
        hint_count += phone.locator(".scroll-hint:visible").count()
    assert failures == {} and hint_count > 0


@pytest.mark.browser
def test_tap_enlarges_figure(site, phone):
    phone.goto((site / LESSON).as_uri())
    phone.locator("article img").first.tap()
    image = phone.locator("dialog img")
    assert image.bounding_box()["width"] == image.evaluate("image => image.naturalWidth") > 900
    phone.get_by_role("button", name="Close", exact=True).tap()
    image.wait_for(state="detached")


@pytest.mark.browser
def test_sidebar_shows_current_page(site, phone):
    from playwright.sync_api import expect

    phone.goto((site / "docs" / "reference" / "notebooks.html").as_uri())
    phone.locator("label.nav-overlay-icon").tap()
    expect(phone.locator(".sidebar-tree .current-page")).to_be_in_viewport()


@pytest.mark.browser
def test_search_ranks_titles_first_and_accepts_both_spellings(site, phone):
    def search(query):
        phone.goto(f"{(site / 'search.html').as_uri()}?q={query}")
        phone.get_by_text("Search finished").wait_for()
        return phone.locator("#search-results li a").all_text_contents()

    assert search("prior")[0] == "Lesson: L2 is a prior"
    assert search("estimate_lambda")[0] == "l2lab.estimate_lambda"
    british, american = set(search("regularisation")), set(search("regularization"))
    assert len(british) > 5 and all(
        " > " in title for title in british ^ american
    )  # a heading must match exactly


@pytest.mark.browser
def test_explorer_slider_shows_each_problem_without_kernel(site, phone):
    from playwright.sync_api import expect

    phone.goto((site / "notebooks" / "16-explorer.html").as_uri())
    image, slider, pictures = phone.locator(".explorer-network img"), phone.get_by_role("slider"), set()
    for name in CHOICES["data"]:
        phone.get_by_label("data").select_option(name)
        for key, strength in ("Home", "0"), ("End", "4"), ("ArrowLeft", "2"):
            slider.press(key)
            expect(phone.locator(".explorer")).to_contain_text(
                re.compile(rf"At λ = {strength} [\s\S]*Settings: {name},")
            )
            image.evaluate("image => image.decode()")
            pictures.add((site / "notebooks" / image.get_attribute("src")).read_bytes())
    assert len(pictures) == 3 * len(CHOICES["data"])
    expect(phone.locator(".explorer")).to_contain_text(describe_result(run_experiment(Settings(name)), 14))
    phone.locator(".explorer").screenshot(path=SCREENSHOT_DIRECTORY / "book-explorer.png")


def read_page(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


@pytest.mark.browser
def test_notebooks_tables_and_source_can_be_downloaded(site):
    def list_downloads(path):
        return [
            (path.parent / unquote(link["href"])) for link in read_page(path).select("article a[download]")
        ]

    notebook, archive_path = list_downloads(site / LESSON)
    assert notebook.read_bytes() == (ROOT / LESSON).with_suffix(".ipynb").read_bytes()
    tables = {path.read_bytes() for path in list_downloads(site / "data" / "README.html")}
    assert all(path.read_bytes() in tables for path in (ROOT / "data").rglob("*.csv"))
    with zipfile.ZipFile(archive_path) as archive:
        names = {name.removeprefix("l2lab/") for name in archive.namelist()}
    assert {"Makefile", "pyproject.toml", "l2lab/__init__.pyi", "data/claims.csv", "scripts/book.py"} <= names
    assert not any("__pycache__" in name for name in names)


@pytest.mark.browser
def test_reference_has_parameters_and_links_to_source(site):
    path = site / "docs" / "reference" / "training.html"
    signature = read_page(path).find(id="l2lab.train")
    assert "epochs" in [name.text for name in signature.find_next_sibling("dd").select("dt strong")]
    source = urlsplit(signature.select_one("a:has(.viewcode-link)")["href"])
    assert "def train(" in read_page(path.parent / source.path).find(id=source.fragment).text
    assert read_page(site / "docs" / "api.html").select("a[href='reference/training.html#l2lab.train']")
