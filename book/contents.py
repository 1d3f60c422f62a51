"""A Sphinx extension that builds the table of contents from contents.toml, and makes the README the index page."""

import fnmatch
import shutil
import tomllib
from collections.abc import Collection
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata

logger = logging.getLogger(__name__)


def group_pages(patterns_by_part: dict[str, list[str]], pages: Collection[str]) -> dict[str, list[str]]:
    """Return each part's pages. The last part, "More", has those that no pattern matches."""
    parts: dict[str, list[str]] = {part: [] for part in patterns_by_part}
    for part, patterns in patterns_by_part.items():
        for pattern in patterns:
            if not (matches := fnmatch.filter(sorted(pages), pattern)):
                logger.warning("contents.toml: no page matches %r", pattern)
            parts[part] += matches
    return parts | {"More": sorted(set(pages).difference(*parts.values()))}


def append_toctrees(app: Sphinx, docname: str, source: list[str]) -> None:
    if docname != app.config.root_doc:
        return
    patterns_by_part = tomllib.loads((Path(app.confdir) / "contents.toml").read_text("utf-8"))
    for part, pages in group_pages(patterns_by_part, app.env.found_docs - {docname}).items():
        if pages:
            source[0] += "\n".join(["\n```{toctree}", ":hidden:", f":caption: {part}", "", *pages, "```\n"])


def write_index_page(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(Path(app.outdir) / f"{app.config.root_doc}.html", Path(app.outdir) / "index.html")


def setup(app: Sphinx) -> ExtensionMetadata:
    app.connect("source-read", append_toctrees)
    app.connect("build-finished", write_index_page)
    return {"parallel_read_safe": True}
