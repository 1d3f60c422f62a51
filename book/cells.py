"""A Sphinx extension that folds the cells which JupyterLab shows collapsed."""

import json
from typing import Any

from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata

type Cell = dict[str, Any]


def is_source_hidden(cell: Cell) -> bool:
    return cell["cell_type"] == "code" and cell["metadata"].get("jupyter", {}).get("source_hidden", False)


def fold_cells(cells: list[Cell]) -> list[Cell]:
    """Tag collapsed cells for MyST-NB. One without outputs is merged into a collapsed cell that follows it."""
    result: list[Cell] = []
    for cell in cells:
        if is_source_hidden(cell):
            if result and is_source_hidden(result[-1]) and not result[-1]["outputs"]:
                cell["source"] = [*result.pop()["source"], "\n\n", *cell["source"]]
            metadata = cell["metadata"]
            is_solution = "solution" in metadata.setdefault("tags", [])
            metadata["tags"].append("hide-cell" if is_solution else "hide-input")
            label = "the solution" if is_solution else "the code"
            prompts = {"code_prompt_show": f"Show {label}", "code_prompt_hide": f"Hide {label}"}
            metadata["mystnb"] = metadata.get("mystnb", {}) | prompts
        result.append(cell)
    return result


def prepare_notebook(app: Sphinx, docname: str, source: list[str]) -> None:
    if app.env.doc2path(docname).suffix == ".ipynb":
        notebook = json.loads(source[0])
        notebook["metadata"].setdefault("language_info", {"name": "python"})["pygments_lexer"] = "ipython3"
        source[0] = json.dumps(notebook | {"cells": fold_cells(notebook["cells"])})


def setup(app: Sphinx) -> ExtensionMetadata:
    app.connect("source-read", prepare_notebook)
    return {"parallel_read_safe": True}
