"""Find notebooks, and execute them reproducibly."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import nbformat
import papermill
from traitlets.config import Config

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOK_DIRECTORY = ROOT / "notebooks"
# Replaces the kernel's metadata, which includes the Python version.
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
# "jupyter" records whether a cell is collapsed, and "mystnb" holds its figure's alt text.
PRESERVED_CELL_METADATA = "tags", "jupyter", "mystnb"


def find_notebooks(names: list[str]) -> list[Path]:
    """Return the notebooks with these numbers or names, or all. The overview is last: it reads the others' tables."""
    paths = sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb"), key=lambda path: ("overview" in path.name, path.name))
    aliases = {
        path: {path.name, f"notebooks/{path.name}", path.stem, *path.stem.split("-", 1)} for path in paths
    }
    for name in names:
        if not any(name in path_aliases for path_aliases in aliases.values()):
            raise ValueError(
                f"there is no notebook {name!r}; choose from {', '.join(p.stem for p in sorted(paths))}"
            )
    return [path for path in paths if not names or aliases[path] & set(names)]


def build_environment(output_directory: Path) -> dict[str, str]:
    """Return the environment variables of a headless kernel that writes to `output_directory`."""
    return {
        "L2LAB_OUTPUT": str(output_directory),
        "L2LAB_HEADLESS": "1",
        "PYTHONPATH": str(ROOT),
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        # Searched first, so that "python3" is this environment's kernel and not one the user has installed.
        "JUPYTER_PATH": str(Path(sys.prefix) / "share" / "jupyter"),
    }


def execute_notebook(
    path: Path, output_directory: Path, overrides: Mapping[str, object] | None = None
) -> Path:
    """Execute a notebook with papermill, and return its copy in `output_directory`. A failed run writes no copy."""
    original_environment = os.environ.copy()
    os.environ.update(build_environment(output_directory))
    logging.getLogger("papermill").setLevel(logging.ERROR)
    try:
        notebook = papermill.execute_notebook(
            path,
            None,
            overrides or None,
            kernel_name="python3",
            cwd=NOTEBOOK_DIRECTORY,
            shutdown_kernel="immediate",  # some versions of ipykernel write to stderr during a graceful shutdown
            config=Config(KernelManager={"transport_encryption": "auto"}),
            progress_bar=sys.stderr.isatty() and {"desc": path.stem, "leave": False},
        )
    finally:
        os.environ.clear()
        os.environ.update(original_environment)
    notebook.metadata = nbformat.from_dict(METADATA)
    for index, cell in enumerate(notebook.cells):  # remove random ids and timestamps
        cell.id = f"cell-{index}"
        metadata = {key: cell.metadata[key] for key in PRESERVED_CELL_METADATA if cell.metadata.get(key)}
        cell.metadata = nbformat.from_dict(metadata)
    output_path = output_directory / "notebooks" / path.name
    output_path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, output_path)
    return output_path


@contextmanager
def create_staging_directory() -> Iterator[Path]:
    """Yield a temporary directory on the project's file system, so that moving a file out of it is atomic."""
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as directory:
        yield Path(directory)
