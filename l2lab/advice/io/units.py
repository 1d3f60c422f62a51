"""Find the unit that a file gives for a column, so that the report can show it."""

import re

import pandas as pd

from l2lab.advice.io.columns import Column

_UNIT = r"[^\s\d()\[\]?][^\s()\[\]?]{0,7}"
_UNIT_IN_NAME = re.compile(
    rf".*[(\[](?:in )?({_UNIT})[)\]]|.+[_ ](mg|k?g|[mck]m|ml|kwh|usd|eur)", re.IGNORECASE
)
_UNIT_IN_SUBHEADING = re.compile(rf"[(\[]?({_UNIT})[)\]]?")


def find_display_unit(column: Column, cells: pd.Series, subheading: str) -> str:
    """Return the unit or the currency of the cells, or else that of the header. "%" is only for parsed fractions."""
    if column.unit:
        return column.unit
    if currency := re.search("[$€£]", " ".join(cells.iloc[:20])):
        return currency[0]
    match = _UNIT_IN_NAME.fullmatch(column.name) or _UNIT_IN_SUBHEADING.fullmatch(subheading)
    unit = "".join(match.groups("")) if match else ""
    return {"%": "percent", "-": "", column.name: ""}.get(unit, unit)
