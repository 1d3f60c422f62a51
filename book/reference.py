"""A Sphinx extension that links the package's names, wherever they stand as inline code, to their reference."""

import re

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata

UNLINKED_PARENTS = nodes.reference, addnodes.pending_xref, addnodes.download_reference, nodes.title


def link_names(_app: Sphinx, doctree: nodes.document) -> None:
    """Make each name a cross-reference within `l2lab`. One that does not resolve stays plain code."""
    for literal in list(doctree.findall(nodes.literal)):
        name = literal.astext().removesuffix("()")
        if name.replace(".", "_").isidentifier() and not isinstance(literal.parent, UNLINKED_PARENTS):
            target = f"l2lab.{name.removeprefix('l2lab.')}"
            link = addnodes.pending_xref(
                "", literal.deepcopy(), refdomain="py", reftype="obj", reftarget=target
            )
            literal.replace_self(link)


def skip_member(_app: Sphinx, _kind: str, _name: str, member: object, skip: bool, _options: object) -> bool:
    """Omit what a class inherits from other libraries, and the fields that its docstring describes."""
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    return skip or not str(getattr(function, "__module__", "")).startswith("l2lab") or not callable(function)


def remove_back_links(
    app: Sphinx, page: str, template: str, context: dict[str, str], doctree: object
) -> None:
    """viewcode links a module's objects back under one prefix, which is wrong if only some of them are exported."""
    if page.startswith("_modules/"):
        context["body"] = re.sub(r'<a class="viewcode-back"[^>]*>[^<]*</a>', "", context["body"])


def setup(app: Sphinx) -> ExtensionMetadata:
    app.connect("doctree-read", link_names)
    app.connect("html-page-context", remove_back_links)
    app.connect("autodoc-skip-member", skip_member)
    return {"parallel_read_safe": True}
