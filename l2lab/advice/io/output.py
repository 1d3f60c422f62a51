"""Name and write output files, so that no run overwrites an earlier or a concurrent result."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from l2lab.paths import write_atomically


def generate_output_paths(directory: Path, input_file: Path, suffix: str = "") -> Iterator[Path]:
    """Yield name, name-2, name-3, … for a result of `input_file`. The caller takes the first unused path."""
    stem = re.sub(r"[^\w-]+", "-", input_file.stem).strip("-")[:80] or "table"
    return (directory / (stem + f"-{number}" * (number > 1) + suffix) for number in count(1))


@contextmanager
def write_new_file(path: Path) -> Iterator[Path]:
    """Like `write_atomically`, but raise FileExistsError if `path` exists by then. No lock can outlive the process."""
    with write_atomically(path) as temporary_path:
        yield temporary_path
        path.touch(exist_ok=False)
