"""A Sphinx extension that renders equations as MathML, which browsers display without scripts or a network."""

import html
import re

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata
from sphinx.writers.html5 import HTML5Translator

TAG_PATTERN = re.compile(r"\\tag\{([^}]*)\}")
PART_SEPARATOR = re.compile(
    r"\\qquad\b"
)  # MathML has no line breaks, so each part is an element that can wrap
BAR_PATTERN = re.compile(r'<mo(?![^>]*stretchy="true")[^>]*>(&#x02016;|&#x0007C;)')
logger = logging.getLogger(__name__)


def convert_to_mathml(latex: str, display: str, node: nodes.Element) -> str:
    mathml = convert(latex, display=display)
    if command := re.search(r"\\[A-Za-z]+", mathml):  # latex2mathml passes an unknown command through as text
        logger.warning("an equation has the unknown command %s", command[0], location=node)
    # A bar without \left or \right would be spaced as an infix operator, and Firefox would stretch it.
    mathml = BAR_PATTERN.sub(r'<mo stretchy="false" lspace="0" rspace="0">\1', mathml)
    # MathML puts no space around a function's name, such as ln.
    return re.sub(r"<(mi|mo)>(?=[a-z]{2,}<)", r'<\1 class="function">', mathml)


def visit_inline_math(translator: HTML5Translator, node: nodes.math) -> None:
    translator.body.append(convert_to_mathml(node.astext(), "inline", node))
    raise nodes.SkipNode


def visit_math_block(translator: HTML5Translator, node: nodes.math_block) -> None:
    parts = PART_SEPARATOR.split(TAG_PATTERN.sub("", node.astext()))
    mathml = "".join(convert_to_mathml(part, "block", node) for part in parts)
    number = "".join(f"<span>({html.escape(tag)})</span>" for tag in TAG_PATTERN.findall(node.astext()))
    translator.body.append(f'<div class="equation">{mathml}{number}</div>')
    raise nodes.SkipNode


def setup(app: Sphinx) -> ExtensionMetadata:
    app.add_html_math_renderer("mathml", (visit_inline_math, None), (visit_math_block, None))
    return {"parallel_read_safe": True}
