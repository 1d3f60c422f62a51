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
    """Write a table to data/<name>.csv in the output directory, with six significant digits.

    Parameters
    ----------
    table : DataFrame
        Its index is not written.
    name : str
        The file name, without the suffix.

    Examples
    --------
    >>> import pandas as pd
    >>> from l2lab.results import save_table
    >>> save_table(pd.DataFrame({"slope": [-2 / 3]}), "example")
    >>> pd.read_csv("results/data/example.csv").slope.tolist()
    [-0.666667]
    """
    with write_atomically(get_output_directory() / "data" / f"{name}.csv") as path:
        table.to_csv(path, index=False, float_format="%.6g", lineterminator="\n")


def load_table(name: str) -> pd.DataFrame:
    """Read the project's data/<name>.csv, or the new one if this run of ``make figures`` has written it.

    Parameters
    ----------
    name : str
        The file name, without the suffix.

    Returns
    -------
    DataFrame
        The table.

    Examples
    --------
    >>> from pathlib import Path
    >>> from l2lab.results import load_table
    >>> Path("data").mkdir(exist_ok=True)
    >>> _ = Path("data/example.csv").write_text("slope\\n-1.5")
    >>> load_table("example").slope.tolist()
    [-1.5]
    """
    path = Path(os.environ.get("L2LAB_INPUT") or get_project_directory(), "data", f"{name}.csv")
    if not path.exists():
        path = get_project_directory() / "data" / f"{name}.csv"
    return pd.read_csv(path, dtype={"hidden": str})


def save_figure(figure: Figure, name: str) -> None:
    """Write figures/<name>.png and .pdf in the output directory. The same figure gives the same bytes.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
        The figure.
    name : str
        The file name, without the suffix.

    Examples
    --------
    >>> from pathlib import Path
    >>> from matplotlib.figure import Figure
    >>> from l2lab.results import save_figure
    >>> save_figure(Figure(), "example")
    >>> Path("results/figures/example.pdf").exists()
    True
    """
    if getattr(
        figure.get_layout_engine(), "has_run", False
    ):  # keep the layout that was shown, which is slow to solve
        figure.set_layout_engine("none")
    for suffix, metadata in {"png": {}, "pdf": {"CreationDate": None}}.items():
        with write_atomically(get_output_directory() / "figures" / f"{name}.{suffix}") as path:
            figure.savefig(path, metadata=metadata)
