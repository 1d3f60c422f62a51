"""Read and write the notebooks' tables and figures.

`make figures` sets L2LAB_OUTPUT to a staging directory, and moves the files into the project once every
notebook has succeeded. Any other run writes to `results/`, which git ignores.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from l2lab.paths import get_output_directory, get_project_directory, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def save_table(table: pd.DataFrame, name: str) -> None:
    """Write data/<name>.csv, with six significant digits and without the index."""
    with write_atomically(get_output_directory() / "data" / f"{name}.csv") as path:
        table.to_csv(path, index=False, float_format="%.6g", lineterminator="\n")


def load_table(name: str) -> pd.DataFrame:
    """Read data/<name>.csv from L2LAB_INPUT if this run of `make figures` wrote it, or else from the project."""
    path = Path(os.environ.get("L2LAB_INPUT") or get_project_directory(), "data", f"{name}.csv")
    if not path.exists():
        path = get_project_directory() / "data" / f"{name}.csv"
    return pd.read_csv(path, dtype={"hidden": str})


def save_figure(figure: Figure, name: str) -> None:
    """Write figures/<name>.png and .pdf without timestamps, so that the bytes are reproducible."""
    for suffix, metadata in {"png": {}, "pdf": {"CreationDate": None}}.items():
        with write_atomically(get_output_directory() / "figures" / f"{name}.{suffix}") as path:
            figure.savefig(path, metadata=metadata)
