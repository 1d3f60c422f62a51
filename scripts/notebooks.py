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
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOK_DIRECTORY = ROOT / "notebooks"
CONCURRENT_NOTEBOOKS = 2  # so that one notebook's serial cells overlap with another's training
# Replaces the kernel's metadata, which includes the Python version.
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
# "jupyter" records whether a cell is collapsed, and "mystnb" holds its figure's alt text.
PRESERVED_CELL_METADATA = "tags", "jupyter", "mystnb"
RESULT_PATTERNS = "data/**/*.csv", "figures/*.png", "figures/*.pdf"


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


def list_results(directory: Path) -> list[str]:
    """Return the relative paths of the tables and figures in `directory`."""
    paths = [path for pattern in RESULT_PATTERNS for path in directory.glob(pattern)]
    names = [path.relative_to(directory).as_posix() for path in paths]
    return sorted(name for name in names if "/." not in name)  # such as .ipynb_checkpoints


def read_result_names(path: Path) -> list[str]:
    """Return the tables and figures that a notebook wrote when `execute_notebook` last ran it."""
    return nbformat.read(path, as_version=4).metadata.get("results", [])


def has_unexecuted_cells(path: Path) -> bool:
    cells = nbformat.read(path, as_version=4).cells
    return any(cell.cell_type == "code" and cell.source and cell.execution_count is None for cell in cells)


def build_environment(output_directory: Path, cache_directory: Path | None = None) -> dict[str, str]:
    """Return the environment variables of a headless kernel that writes to `output_directory`."""
    return {
        "L2LAB_OUTPUT": str(output_directory),
        "L2LAB_CACHE": str(cache_directory or ""),
        "L2LAB_HEADLESS": "1",
        "PYTHONPATH": str(ROOT),
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        "OPENBLAS_NUM_THREADS": "1",  # the notebooks' tasks already use every core
        # Searched first, so that "python3" is this environment's kernel and not one the user has installed.
        "JUPYTER_PATH": str(Path(sys.prefix) / "share" / "jupyter"),
    }


def create_kernel() -> KernelManager:
    """Return the manager of a kernel in this interpreter, whichever kernels the user has installed."""
    return KernelManager(
        kernel_name="python3",
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        client_class="jupyter_client.asynchronous.AsyncKernelClient",  # a blocking one misses the kernel's death
        transport_encryption="auto",
    )


def execute_notebook(
    path: Path,
    output_directory: Path,
    overrides: Mapping[str, object] | None = None,
    environment: Mapping[str, str] | None = None,
    kernel: KernelManager | None = None,
) -> Path:
    """Execute a notebook with papermill, and return its copy in `output_directory`. A failed run writes no copy.

    `environment` overrides `build_environment`. Another thread can cancel the run by killing `kernel`.
    """
    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # every error is also raised
    kernel, variables = (
        kernel or create_kernel(),
        {**build_environment(output_directory), **(environment or {})},
    )
    arguments = ["--HistoryManager.enabled=False"]
    if variables.get("L2LAB_SCHEDULER"):
        arguments.append("--InteractiveShellApp.extensions=scripts.cluster")
        arguments.append("--InteractiveShellApp.reraise_ipython_extension_failures=True")
    kernel.start_kernel(cwd=str(NOTEBOOK_DIRECTORY), env=os.environ | variables, extra_arguments=arguments)
    client = kernel.client()
    # nbclient does not close the client of a kernel that it has not started, so it gets one that we can close.
    vars(kernel)["client"] = lambda: client
    try:
        notebook = papermill.execute_notebook(
            path, None, overrides or None, kernel_name="python3", km=kernel, progress_bar=False
        )
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)  # some versions of ipykernel write to stderr during a graceful one
    notebook.metadata = nbformat.from_dict(METADATA | {"results": list_results(output_directory)})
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
