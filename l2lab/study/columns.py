"""Build a sweep's table, and classify its columns as settings, λ or metrics."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from l2lab.study.methods import Columns

# Regular expressions that match the whole name of a metric. Every other column except λ is a setting.
METRIC_PATTERNS = [
    *(".*_loss", ".*_accuracy", ".*_norm", "objective", "diverged", "settled", "converged", "iterations"),
    *("acceptance", "divergences", "disagreement", "inferred_.*", "r_hat", "effective_size"),
]


def get_lambda_columns(runs: pd.DataFrame) -> list[str]:
    return list(runs.filter(regex=r"^lambda_\d+$"))


def get_setting_columns(runs: pd.DataFrame) -> list[str]:
    """Return the columns that identify a search for λ*: all except λ and the metrics."""
    metric_columns = runs.filter(regex=f"^({'|'.join(METRIC_PATTERNS)})$")
    return list(runs.columns.drop([*metric_columns, *get_lambda_columns(runs)]))


def build_table(settings: Sequence[Mapping[str, object]], cells: Sequence[Columns]) -> pd.DataFrame:
    """Prefix each cell's rows with its settings. Columns for layers that a network lacks are NaN."""
    row_counts = [len(next(iter(cell.values()))) for cell in cells]
    columns = {
        name: np.concatenate(
            [cell.get(name, np.full(count, np.nan)) for cell, count in zip(cells, row_counts, strict=True)]
        )
        for name in max(cells, key=len)
    }
    table = pd.DataFrame(settings)
    return table.loc[table.index.repeat(row_counts)].reset_index(drop=True).assign(**columns)
