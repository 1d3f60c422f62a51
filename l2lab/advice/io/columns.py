"""Infer a column's type, and parse its cells. Files and DataFrames, in training and prediction, all use this."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NoReturn, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from l2lab.advice.io.cells import (
    BOOLEAN_DIGITS,
    NUMERIC_MISSING_CODES,
    Quantity,
    canonicalize_label,
    detect_decimal_marks,
    is_clock_time,
    is_missing,
    is_multi_select,
    is_zero_padded,
    normalize_text,
    parse_detection_limit,
    parse_quantity,
)
from l2lab.advice.io.dates import is_month_name

type Values = NDArray[np.float64]  # (rows, columns): numbers or category indices, and NaN where missing

UNSEEN_CATEGORY = -2  # the index of a category that the training data did not have
MAX_INTEGER_LEVELS = (
    25  # integers below this, mixed with a few words, are categories: chromosomes 1 to 22, X, Y
)
MAX_MAGNITUDE = 1e150  # the square of a larger value could overflow


@dataclass(frozen=True)
class Column:
    """The format of one column. The field names are keys of the model file."""

    name: str
    categories: list[str] | None = None  # None for a numeric column
    missing: list[str] = field(default_factory=list)  # user-defined missing-value codes
    unit: str = ""
    decimal: str = ""  # the decimal mark, if known
    span: list[float] | None = None  # values outside this range get a warning at prediction time

    def infer_type(self, cells: pd.Series, decimal_marks: Collection[str] = ".") -> Self:
        """Return this column as numeric or categorical. `decimal_marks` are those of the whole file."""
        if cells.dtype.kind in "biuf":
            return self
        if (dtype := pd.api.types.infer_dtype(cells)).startswith(("date", "period", "complex")):
            raise ValueError(
                f"column '{self.name}' holds {dtype} values: convert them to numbers, or drop it"
            )
        counts = self._count_cells(cells)
        quantities = _parse_quantities(counts)
        units = Counter(unit for _, unit in quantities.values() if unit)
        # Ten distinct quantities or fewer, such as doses, stay categories.
        has_unit = units.total() > max(10, len(quantities) / 2) and len(units) <= 3
        has_unit |= set(units) == {"s"} and all(map(is_clock_time, quantities))
        has_unit = has_unit and not is_month_name(units.most_common(1)[0][0])
        unit = units.most_common(1)[0][0] if has_unit else "%" * ("%" in units)
        numbers = {
            cell: values
            for cell, (values, cell_unit) in quantities.items()
            if values and cell_unit in ("", unit)
        }
        word_counts = [counts[cell] for cell in quantities if cell not in numbers]
        if word_counts:  # a few words among many numbers are typos, which `parse` reports
            are_levels = min(word_counts) > 2 and all(
                values.get(".") in range(MAX_INTEGER_LEVELS) for values in numbers.values()
            )
            has_few_words = len(word_counts) <= 3 or sum(word_counts) <= len(cells) / 10
            is_numeric = len(numbers) > 10 and not are_levels and has_few_words
        else:  # float64 cannot represent every code of sixteen digits
            has_long_codes = any(len(cell) > 15 and cell.isdigit() for cell in numbers)
            is_numeric = bool(numbers or not counts) and not has_long_codes and not _are_padded_codes(numbers)
        multi_select = is_multi_select(counts) and set(decimal_marks) != {","}
        if dtype == "categorical" or multi_select or not (is_numeric or has_unit):
            return self.infer_categories(cells)
        return self._set_number_format(numbers, unit, decimal_marks)

    def infer_numbers(self, cells: pd.Series, decimal_marks: Collection[str] = ".") -> Self:
        """Return this column as numeric whatever it holds, so that `parse` reports any other cell."""
        quantities = _parse_quantities(self._count_cells(cells))
        unit = next((unit for _, unit in quantities.values() if unit), "")
        numbers = {cell: values for cell, (values, _) in quantities.items() if values}
        return self._set_number_format(numbers, unit, decimal_marks)

    def _set_number_format(
        self, numbers: dict[str, dict[str, float]], unit: str, decimal_marks: Collection[str]
    ) -> Self:
        # Without other evidence a point is the decimal mark, unless the column has both 1.380 and 985.
        has_hundreds = any(
            "." not in cell and abs(values.get(",", 0)) >= 100 for cell, values in numbers.items()
        )
        default_marks = {"."} if not has_hundreds and any("." in cell for cell in numbers) else set()
        marks = detect_decimal_marks(numbers) or set(decimal_marks) or default_marks
        return replace(self, unit=unit, decimal=min(marks) if len(marks) == 1 else "")

    def infer_categories(self, cells: pd.Series) -> Self:
        """Name each category by its most frequent spelling. Case matters if nothing else differs (AA, Aa, aa)."""
        counts = self._count_cells(cells)
        by_frequency = sorted(sorted(counts, reverse=True), key=counts.__getitem__)
        spellings = {normalize_text(cell): cell for cell in by_frequency}
        return replace(self, categories=sorted(spellings.values() if len(spellings) > 1 else counts))

    def parse(self, cells: pd.Series, decimal_marks: Collection[str] = ".") -> NDArray[np.float64]:
        """Return each cell's number or category index, and NaN for a missing value."""
        if self.categories is None and cells.dtype.kind in "biuf":
            values = cells.to_numpy(float)
        else:
            indices, texts = _factorize_cells(cells)
            if self.categories is None:
                parsed = self._parse_numbers(cells, texts, decimal_marks)
            else:
                parsed = self._match_categories(texts)
            values = np.array([*parsed, np.nan])[indices]
        if self.categories is None and self.missing:
            codes = [parse_quantity(code).values.get(".", np.nan) for code in self.missing]
            values = np.where(np.isin(values, codes), np.nan, values)
        if (is_too_large := abs(values) > MAX_MAGNITUDE).any():
            self._reject_cell(cells, str(cells.iloc[is_too_large.argmax()]), "which is infinite or too large")
        return values

    def parse_series(self, cells: pd.Series, decimal_marks: Collection[str]) -> pd.Series:
        """Return floats, or the dtype `category`."""
        values = pd.Series(self.parse(cells, decimal_marks), cells.index)
        if self.categories is None:
            return values
        return pd.Series(
            pd.Categorical.from_codes(values.fillna(-1).astype(int), self.categories), cells.index
        )

    def _is_missing(self, cell: str) -> bool:
        return is_missing(cell) or any(
            canonicalize_label(code) == canonicalize_label(cell) for code in self.missing
        )

    def _count_cells(self, cells: pd.Series) -> Counter[str]:
        """Count each distinct non-missing text."""
        indices, texts = _factorize_cells(cells)
        counts = Counter[str]()
        for text, count in zip(texts, np.bincount(indices + 1)[1:].tolist(), strict=True):
            if not self._is_missing(text):
                counts[text] += count
        return counts

    def _match_categories(self, texts: list[str]) -> list[float]:
        """Match by exact spelling, then by normalized text, then by numeric value."""
        normalizers = (str, normalize_text, canonicalize_label)
        indices = {
            (normalize, normalize(category)): index
            for normalize in normalizers
            for index, category in enumerate(self.categories or [])
        }
        # 42 could be the code 042 or 0042, so it matches neither.
        padded = Counter(
            canonicalize_label(category) for category in self.categories or [] if category.isdigit()
        )
        indices |= {
            (canonicalize_label, value): UNSEEN_CATEGORY for value, count in padded.items() if count > 1
        }

        def match_category(text: str) -> float:
            if self._is_missing(text) and (str, text) not in indices:
                return np.nan
            keys = ((normalize, normalize(text)) for normalize in normalizers)
            return next((indices[key] for key in keys if key in indices), UNSEEN_CATEGORY)

        return list(map(match_category, texts))

    def _parse_numbers(self, cells: pd.Series, texts: list[str], file_marks: Collection[str]) -> list[float]:
        """Resolve an ambiguous decimal mark from the column, then from the file, then from the training file."""
        present = [text for text in texts if text not in NUMERIC_MISSING_CODES and not self._is_missing(text)]
        quantities = {text: parse_quantity(BOOLEAN_DIGITS.get(text.lower(), text)) for text in present}
        quantities |= {text: parse_detection_limit(text) for text in present if not quantities[text].values}
        marks = detect_decimal_marks(quantities) or (
            file_marks if len(file_marks) == 1 else self.decimal or file_marks
        )
        training_magnitude = abs(np.mean(self.span or 0))
        has_percent_signs = any(unit == "%" for _, unit in quantities.values())
        numbers = {}
        for text, (values, unit) in quantities.items():
            if not values or unit not in ("", "%", self.unit):
                expected = f"numbers in '{self.unit}'" if self.unit else "numbers"
                remedy = "correct it, declare it as a missing-value code, or drop the column"
                self._reject_cell(cells, text, f"which otherwise holds {expected}: {remedy}")
            likely_marks = marks or (
                "." if "." in text and self.span and training_magnitude < 100 else values
            )
            candidates = {values[mark] for mark in likely_marks if mark in values} or set(values.values())
            if len(candidates) > 1:
                remedy = "save the file with one decimal mark and without thousands separators"
                self._reject_cell(
                    cells, text, f"which could mean {values['.']:g} or {values[',']:g}: {remedy}"
                )
            numbers[text] = candidates.pop()
            if unit == "%" != self.unit and training_magnitude > 1:
                self._reject_cell(cells, text, "which had plain numbers in training: leave out the % sign")
            if self.unit == "%" != unit and abs(numbers[text]) > (
                0 if has_percent_signs else 1
            ):  # 0.25 may be 25%
                self._reject_cell(cells, text, "which otherwise holds percentages: add the % sign")
        return [numbers.get(text, np.nan) for text in texts]

    def _reject_cell(self, cells: pd.Series, text: str, reason: str) -> NoReturn:
        indices, texts = _factorize_cells(cells)
        location = f"{cells.index.name or 'row'} {cells.index[np.argmax(indices == texts.index(text))]}"
        raise ValueError(f"{location} has '{text[:60]}' in column '{self.name}', {reason}")


def _parse_quantities(cells: Collection[str]) -> dict[str, Quantity]:
    """Beside ten numbers or fewer, "<18" is the name of a category, and beside more a detection limit."""
    quantities = {cell: parse_quantity(cell) for cell in cells if cell not in NUMERIC_MISSING_CODES}
    words = [cell for cell, (values, _) in quantities.items() if not values]
    if len(quantities) - len(words) > 10:
        quantities |= {cell: parse_detection_limit(cell) for cell in words}
    return quantities


def _are_padded_codes(cells: Collection[str]) -> bool:
    """Whether leading zeros distinguish values, as in 042 and 0042, or 042 and 42. Padding has one width."""
    widths = {len(cell) for cell in cells if is_zero_padded(cell)}
    if not widths or not all(cell.isdigit() for cell in cells):
        return False
    return len(widths) > 1 or min(map(len, cells)) < min(widths) > 2


def _factorize_cells(cells: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Return each cell's index among the distinct cells (−1 if missing), and the distinct cells as text."""
    indices, distinct = cells.array.factorize()
    texts = [
        str(cell).removesuffix(".0" if isinstance(cell, float) else "")
        for cell in distinct.astype(object).tolist()
    ]
    return indices, texts
