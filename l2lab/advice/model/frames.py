"""Convert another library's DataFrame to pandas."""

import sys
from typing import Any

import pandas as pd


def convert_frame(table: Any) -> Any:
    """Return a polars DataFrame as a pandas one, with its names and categories, and anything else unchanged."""
    polars = sys.modules.get("polars")
    if polars is None or not isinstance(table, polars.DataFrame):
        return table
    # `to_pandas` would need pyarrow.
    columns = {series.name: pd.Series(series.to_numpy()) for series in table}
    categorical = [series.name for series in table if series.dtype in (polars.Categorical, polars.Enum)]
    return pd.DataFrame(columns).astype(dict.fromkeys(categorical, "category"))
