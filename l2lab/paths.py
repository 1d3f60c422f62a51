"""The project and output directories, and atomic file writes."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def get_project_directory() -> Path:
    """Return the working directory, or its parent if the working directory is `notebooks`."""
    return Path.cwd().parent if Path.cwd().name == "notebooks" else Path.cwd()


def get_output_directory() -> Path:
    """Return L2LAB_OUTPUT if it is set, and otherwise the project's `results` directory."""
    return Path(os.environ.get("L2LAB_OUTPUT") or get_project_directory() / "results")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(6)}-{path.name}")  # unique among threads too
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
