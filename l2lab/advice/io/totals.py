"""Find a row of totals by its arithmetic, since its label may be in any language, or absent."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MIN_TERM_COUNT = 8
SUMMARY_ROW_COUNT = 4  # at either end of a table: a total may stand beside a mean, a minimum and a maximum
ROUNDING_TOLERANCE = 0.005  # relative, of a total at either end. A subtotal between them must be exact


def reject_totals(features: pd.DataFrame, y: pd.Series) -> None:
    """Raise a ValueError if a row sums the rows above or below it, in the target or a quarter of its numbers."""
    numbers = pd.concat([features, y], axis=1).select_dtypes("number").fillna(0)
    for rows in (numbers, numbers[::-1]) if numbers.size else ():
        is_total = rows.apply(lambda column: _find_sums(column.to_numpy(float)))
        is_summary = is_total.sum(axis=1) >= rows.ne(0).sum(axis=1).clip(1) / 4
        if (is_summary := is_summary | is_total.get(y.name, False)).any():
            line = is_summary.idxmax()
            raise ValueError(
                f"line {line} is a row of totals: its '{is_total.loc[line].idxmax()}' is the sum of other rows. "
                "Delete it, and any other rows of totals or means"
            )


def _find_sums(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark the values that equal the sum of those before them, and are far larger than any of those."""
    sums, maxima, counts = values.cumsum(), np.maximum.accumulate(abs(values)), (values != 0).cumsum()
    is_sum = np.zeros(len(values), bool)
    tolerances = np.where(np.arange(len(values))[::-1] < SUMMARY_ROW_COUNT, ROUNDING_TOLERANCE, 1e-9)
    for lag in range(1, SUMMARY_ROW_COUNT + 1):
        is_equal = abs(values[lag:] - sums[:-lag]) <= tolerances[lag:] * abs(values[lag:])
        is_large = (abs(values[lag:]) > 3 * maxima[:-lag]) & (counts[:-lag] >= MIN_TERM_COUNT)
        is_sum[lag:] |= is_equal & is_large & ((lag == 1) | (tolerances[lag:] == ROUNDING_TOLERANCE))
    return is_sum
