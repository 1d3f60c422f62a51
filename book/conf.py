"""Sphinx's configuration. The source directory is the project itself, so relative links work as they do in a clone."""

project = "l2lab"
html_title = "l2lab: how strong should L2 be?"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "data/README.md", "docs/*.md", "notebooks/*.ipynb"]
extensions = ["myst_nb", "book.cells", "book.contents", "book.mathml"]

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
html_static_path = ["static"]
html_css_files = ["book.css"]
html_copy_source = html_show_copyright = html_use_index = False
html_show_search_summary = False  # it fetches the pages, which a browser refuses on file://
