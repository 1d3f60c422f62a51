"""Find undeclared missing-value codes."""

import numpy as np
import pandas as pd

SENTINEL_VALUES = [0, -1, -9, -99, -999, -9999, 99, 999, 9999, 99999]  # common missing-value codes


def count_sentinel_values(features: pd.DataFrame) -> dict[tuple[str, str], int]:
    """Count the repeated sentinel values that are isolated at one end of a numeric column, by column and value."""
    sentinel_counts = {}
    for name, cells in features.select_dtypes("number").items():
        values, counts = np.unique(cells.dropna(), return_counts=True)
        steps = np.diff(values)
        for end in (0, -1) if len(values) > 10 else ():
            if (
                values[end] in SENTINEL_VALUES
                and counts[end] >= 3
                and steps[end] > 3 * np.quantile(steps, 0.75)
            ):
                sentinel_counts[str(name), f"{values[end]:g}"] = int(counts[end])
    return sentinel_counts
