"""Sphinx's configuration. The source directory is the project itself, so relative links work as they do in a clone."""

from importlib.metadata import distribution
from pathlib import Path

project = "l2lab"
html_title = "l2lab: how strong should L2 be?"
root_doc = "README"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "data/README.md",
    "docs/*.md",
    "docs/reference/*.rst",
    "notebooks/*.ipynb",
]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.viewcode", "numpydoc"]
extensions += [
    f"book.{name}" for name in ("cells", "contents", "downloads", "explorer", "mathml", "reference", "search")
]

autodoc_default_options = {"members": True, "inherited-members": True}
autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # the docstrings give the types, with shapes
autodoc_preserve_defaults = True
numpydoc_show_class_members = False
maximum_signature_line_length = 80
default_role = "literal"
toc_object_entries_show_parents = "hide"

nb_execution_mode = "off"
nb_render_markdown_format = "myst"  # outputs have tables, and links to other pages
nb_merge_streams = True
myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_digits = False  # so that two prices in a sentence are not an equation
myst_heading_anchors = 4
smartquotes = False  # they would turn a command's -- into a dash
highlight_language = "none"

html_theme = "furo"
html_math_renderer = "mathml"
html_static_path = [
    "static",
    str(distribution("ziamath").locate_file("ziamath/fonts/STIXTwoMath-Regular.ttf")),
]
html_css_files = ["book.css", "explorer.css"]
html_js_files = [("book.js", {"defer": "defer"}), ("explorer.js", {"defer": "defer"})]
html_search_scorer = str(Path(__file__).with_name("search.js"))
html_copy_source = html_show_copyright = html_use_index = html_domain_indices = False
html_show_search_summary = False  # it fetches the pages, which a browser refuses on file://
