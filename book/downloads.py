"""A Sphinx extension that publishes each notebook, each result table, and an archive of the project."""

import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata

ARCHIVE_NAME = "l2lab.zip"
# An allowlist, so that a user's own tables, models and virtual environments are never published.
ARCHIVE_PATTERNS = [
    *("README.md", "CHANGELOG.md", "CITATION.cff", "LICENSE", "Makefile", ".gitignore", ".python-version"),
    *("pyproject.toml", "requirements.txt", "environment.yml", "data/README.md", "data/**/*.csv"),
    *("notebooks/*.ipynb", "benchmarks/**/*", "book/**/*", "docs/**/*", "figures/*", "l2lab/**/*"),
    *("scripts/**/*", "tests/**/*"),
]
TABLES_PAGE = "data/README"


def link_tables(app: Sphinx, docname: str, source: list[str]) -> None:
    """Link each table that begins a row of the page "Result tables", and append a list of all of them."""
    if docname != TABLES_PAGE:
        return
    directory = Path(app.srcdir) / "data"
    paths = {path.relative_to(directory).as_posix(): path for path in sorted(directory.rglob("*.csv"))}

    def link_name(match: re.Match[str]) -> str:
        return f"[{match[0]}]({match[1]}.csv)" if f"{match[1]}.csv" in paths else match[0]

    text = re.sub(r"(?m)^\|[^|]*", lambda cell: re.sub(r"`([\w-]+)`", link_name, cell[0]), source[0])
    items = [f"- [{name}](<{name}>), {path.stat().st_size / 1000:,.1f} kB" for name, path in paths.items()]
    source[0] = "\n".join([text, "## Download", "", *items])


def add_download_links(
    app: Sphinx, pagename: str, _template: str, context: dict[str, Any], _: object
) -> None:
    if pagename not in app.env.found_docs:
        return
    links = {"the project": ARCHIVE_NAME}
    if app.env.doc2path(pagename).suffix == ".ipynb":
        links = {"this notebook": f"{pagename}.ipynb"} | links
    anchors = [
        f'<a href="{context["pathto"](path, True)}" download>{text}</a>' for text, path in links.items()
    ]
    context["body"] = f'<p class="downloads">Download {" or ".join(anchors)}</p>{context["body"]}'


def write_downloads(app: Sphinx, error: Exception | None) -> None:
    if error is not None:
        return
    root = Path(app.srcdir)
    for path in root.glob("notebooks/*.ipynb"):
        shutil.copy(path, app.outdir / "notebooks")
    with zipfile.ZipFile(
        app.outdir / ARCHIVE_NAME, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
    ) as archive:
        for path in sorted(path for pattern in ARCHIVE_PATTERNS for path in root.glob(pattern)):
            name = path.relative_to(root)
            if path.is_file() and not any(
                part.startswith((".", "__pycache__")) for part in name.parent.parts
            ):
                archive.write(path, "l2lab" / name)


def setup(app: Sphinx) -> ExtensionMetadata:
    app.connect("source-read", link_tables)
    app.connect("html-page-context", add_download_links)
    app.connect("build-finished", write_downloads)
    return {"parallel_read_safe": True}
