"""A Sphinx extension that indexes British and American spellings as one word. search.js does the same to a query."""

import json
import re

from sphinx.application import Sphinx
from sphinx.search.en import SearchEnglish
from sphinx.util.typing import ExtensionMetadata

# Each pattern is valid in Python and in JavaScript.
SPELLINGS = [
    (r"(?<=\w{2}[iy])s(?=(e|ed|es|ers?|ing|ations?)$)", "z"),
    (r"(?<=\w{3})our", "or"),
    (r"(?<=cent)re(?=s?$)", "er"),
]


class SearchAnySpelling(SearchEnglish):
    def stem(self, word: str) -> str:
        word = word.lower()
        for pattern, replacement in SPELLINGS:
            word = re.sub(pattern, replacement, word, count=1)
        return super().stem(word)


def setup(app: Sphinx) -> ExtensionMetadata:
    app.add_search_language(SearchAnySpelling)
    app.add_js_file(None, body=f"const SPELLINGS = {json.dumps(SPELLINGS)};")
    return {"parallel_read_safe": True}
