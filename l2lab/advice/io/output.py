"""Name output files, so that no run overwrites an earlier or a concurrent result."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path


def generate_output_paths(directory: Path, input_file: Path, suffix: str = "") -> Iterator[Path]:
    """Yield name, name-2, name-3, … for a result of `input_file`. The caller takes the first unused path."""
    stem = re.sub(r"[^\w-]+", "-", input_file.stem).strip("-")[:80] or "table"
    return (directory / (stem + f"-{number}" * (number > 1) + suffix) for number in count(1))


@contextmanager
def reserve_path(paths: Iterable[Path], is_used: Callable[[Path], bool] = Path.exists) -> Iterator[Path]:
    """Yield the first unused path. A hidden lock file reserves it, so nothing incomplete has its name."""
    for path in paths:
        lock = path.with_name(f".{path.name}.lock")
        if path.parent.is_file():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.touch(exist_ok=False)
        except FileExistsError:
            continue
        try:
            if not is_used(path):
                yield path
                return
        finally:
            lock.unlink()
