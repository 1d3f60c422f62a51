"""Locate the table in a file: separate title lines, header lines and data rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from enum import Enum, auto
from itertools import pairwise
from os import PathLike
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

import pandas as pd

from l2lab.advice.io.cells import (
    NUMERIC_MISSING_CODES,
    Row,
    RowsByLine,
    detect_decimal_marks,
    is_missing,
    is_multi_select,
    is_number,
    normalize_text,
)
from l2lab.advice.io.delimited import read_delimited
from l2lab.advice.io.limits import check_file_size
from l2lab.advice.io.messages import truncate_list

type FilePath = str | PathLike[str]

_OLE_SIGNATURE, _ZIP_SIGNATURE = b"\xd0\xcf\x11\xe0", b"PK\x03\x04"
# The second and third header lines of Orange's .tab format. A list of values also declares a discrete column.
_ORANGE_TYPE = re.compile(
    r"|[cdst]|continuous|numeric|discrete|categorical|string|text|time|basket|\S+( \S+)+"
)
_ORANGE_FLAGS = re.compile(r"(([cmiw]|class|meta|ignore|weight|\S+=\S*)( +|$))*")


class RawTable(NamedTuple):
    cells: pd.DataFrame  # text, indexed by line number, with unique column names
    has_header: bool
    decimal_marks: set[str]
    notes: list[str]
    subheadings: dict[str, str]  # by column name: the cell of a further header line, which may be a unit


class _Evidence(Enum):
    """What a cell, compared with the cells below it, indicates about its row."""

    NONE = auto()
    DATA = auto()  # it is like the cells below
    TEXT_ABOVE_NUMBERS = auto()
    NEW_CATEGORY = auto()  # the cells below repeat, and it is not among them


def find_column(names: Sequence[str], selector: object) -> str:
    """Return the name of the column that `selector` gives by case-insensitive name, or by number from 1."""
    if isinstance(selector, str):
        if selector in names:
            matches = [selector]
        else:
            matches = [name for name in names if normalize_text(name) == normalize_text(selector)]
        if len(matches) > 1 or (matches and f"{matches[0]} (2)" in names):
            raise ValueError(f"several columns are named '{selector}': rename one, or give its number")
        if matches:
            return matches[0]
    if (digits := str(selector).strip()).isdecimal() and 1 <= int(digits) <= len(names):
        return names[int(digits) - 1]
    raise ValueError(
        f"there is no column '{selector}'; the {len(names)} columns are {truncate_list(names, 60)}"
    )


def make_default_names(column_count: int) -> list[str]:
    return [f"column {number}" for number in range(1, column_count + 1)]


def read_raw_table(
    path: FilePath, expected_names: Collection[str], sheet: str | None = None, encoding: str | None = None
) -> RawTable:
    """Return a file's table as text. `expected_names` are names in its header, if it has one."""
    rows_by_line, delimiter = _read_rows(path, sheet, encoding)
    lines, rows = list(rows_by_line), list(rows_by_line.values())
    title_count, has_header = _detect_header(rows[:230], set(map(normalize_text, expected_names)))
    notes = [f"Line {line} was taken for a title and skipped." for line in lines[:title_count]]
    header, start = rows[title_count] if has_header else [], title_count + has_header
    if header and (orange_count := _count_orange_lines(rows[start : start + 3])):
        skipped = truncate_list(lines[start : start + orange_count])
        notes.append(f"Skipped Orange's column types and roles, which are not applied: lines {skipped}.")
        start += orange_count
    subheadings = {}
    while header and start < len(rows) - 1 and _continues_header(header, rows[start], rows[start + 1 : 200]):
        notes.append(f"Line {lines[start]} was read as part of the header.")
        # A heading that spans several columns is replaced by the names below it.
        pairs = zip(pairwise([*header, "end"]), rows[start], strict=True)
        header = [upper if upper and right else lower or upper for (upper, right), lower in pairs]
        subheadings = dict(zip(header, rows[start], strict=True))
        start += 1
    if not has_header:
        notes.append("There is no header, so the columns are numbered.")
    lines, rows = lines[start:], rows[start:]
    header = _check_rows(header, lines, rows)

    # Trim empty outer columns. Without a header they stay, since columns are then identified by index.
    used = [i for i, name in enumerate(header) if name or not has_header or any(row[i] for row in rows)]
    kept = slice(used[0], used[-1] + 1)
    cells = pd.DataFrame(rows, pd.Index(lines, name="line"), dtype=object).iloc[:, kept]
    cells = cells.set_axis(_make_unique_names(header[kept]), axis=1)
    return RawTable(cells, has_header, _detect_file_decimal_marks(rows[:200], delimiter), notes, subheadings)


def _read_rows(path: FilePath, sheet: str | None, encoding: str | None) -> tuple[RowsByLine, str]:
    """Return the rows and the delimiter, which is empty for a workbook."""
    file = Path(path).expanduser()
    try:
        check_file_size(file.stat().st_size)
        content = file.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read '{path}': {error.strerror}") from None
    if content.startswith((_OLE_SIGNATURE, _ZIP_SIGNATURE)):
        from l2lab.advice.io.excel import read_workbook  # deferred, since text files do not need it

        rows, delimiter = read_workbook(content, sheet), ""
    else:
        rows, delimiter = read_delimited(content, encoding)
    if not rows:
        raise ValueError(f"'{file.name}' is empty")
    return rows, delimiter


def _detect_file_decimal_marks(rows: list[Row], delimiter: str) -> set[str]:
    columns = [set(column) for column in zip(*rows, strict=True)]
    cells = [cell for column in columns if not is_multi_select(column) for cell in column]
    marks = detect_decimal_marks(cells)
    if not marks and delimiter == ";":
        # Spreadsheets use semicolons in locales with a decimal comma, where 1.234 may be 1234.
        return {",", "."} if any("." in cell and is_number(cell) for cell in cells) else {","}
    return marks


def _classify_cells(row: Row, rows_below: list[Row]) -> list[_Evidence]:
    evidence = []
    for i, cell in enumerate(row):
        below = [
            normalize_text(other[i])
            for other in rows_below[:200]
            if i < len(other) and not is_missing(other[i])
        ]
        if is_missing(cell) or cell in NUMERIC_MISSING_CODES:
            evidence.append(_Evidence.NONE)
        elif sum(map(is_number, below[:30])) > 0.8 * len(below[:30]):
            evidence.append(_Evidence.DATA if is_number(cell) else _Evidence.TEXT_ABOVE_NUMBERS)
        elif normalize_text(cell) in below:
            evidence.append(_Evidence.DATA)
        else:
            is_categorical = 0 < len(set(below)) <= len(below) / 2
            evidence.append(_Evidence.NEW_CATEGORY if is_categorical else _Evidence.NONE)
    return evidence


def _detect_header(rows: list[Row], expected_names: set[str]) -> tuple[int, bool]:
    """Return the number of title lines, which are short and unlike the data, and whether a header follows."""
    typical_width = median_high(sum(map(bool, row)) for row in rows)
    first_candidate = None
    for i, row in enumerate(rows[:30]):
        filled, evidence = list(filter(None, row)), Counter(_classify_cells(row, rows[i + 1 :]))
        header_votes = evidence[_Evidence.TEXT_ABOVE_NUMBERS] + evidence[_Evidence.NEW_CATEGORY]
        data_votes = evidence[_Evidence.DATA]
        is_full = len(filled) > typical_width / 2
        has_names = len(expected_names & set(map(normalize_text, row))) > len(expected_names) / 2
        if is_full and has_names and (header_votes or not data_votes or len(expected_names) > 1):
            return i, True
        # pandas writes unnamed columns as 0, 1, 2, …
        counters = ([str(start + offset) for offset in range(len(filled))] for start in (0, 1))
        is_header = (len(filled) > 2 and filled in counters) or header_votes > data_votes
        is_data = data_votes > 0 and not is_header
        if first_candidate is None and (is_data or (is_full and len(row) >= typical_width)):
            first_candidate = i, is_header
        if is_data:
            break
    return first_candidate or (0, False)


def _count_orange_lines(rows: list[Row]) -> int:
    """Return how many of the rows below a header declare types and roles. An empty line of roles is not in `rows`."""
    if len(rows) < 3 or not all(map(_ORANGE_TYPE.fullmatch, rows[0])):
        return 0
    has_flags = all(map(_ORANGE_FLAGS.fullmatch, rows[1]))
    # Single letters could be categories, so one of the lines must spell a keyword out.
    has_type_name = bool({"continuous", "discrete"} & (set(rows[0]) - set(rows[2])))
    return 1 + has_flags if has_type_name or (has_flags and "class" in rows[1]) else 0


def _continues_header(header: Row, row: Row, rows_below: list[Row]) -> bool:
    """Whether `row` holds further names or units. Unlike a data row, it resembles `rows_below` in no column."""
    if len(row) != len(header) or any(map(is_number, row)):
        return False
    if _Evidence.DATA in (evidence := _classify_cells(row, rows_below)):
        return False
    names_by_text = {
        cell: name
        for cell, name, kind in zip(row, header, evidence, strict=True)
        if kind is _Evidence.TEXT_ABOVE_NUMBERS
    }
    is_merged = any(name and name == cell for name, cell in zip(header, row, strict=True))
    return is_merged or len(names_by_text) > 1 or "" in names_by_text.values()


def _check_rows(header: Row, lines: list[int], rows: list[Row]) -> Row:
    """Check that all rows have the same length, and return `header` padded or truncated to it."""
    if not rows:
        raise ValueError("the file has a header and no rows")
    width = Counter(map(len, rows)).most_common(1)[0][0]
    named_indices = [i for i, name in enumerate(header) if name]
    # The header and the rows may differ by trailing delimiters.
    if header and (width <= named_indices[-1] or any(any(row[len(header) :]) for row in rows)):
        width = len(header)
    for line, row in zip(lines, rows, strict=True):
        if len(row) != width:
            message = f"line {line} has {len(row)} fields where the table has {width}: {truncate_list(row)}"
            remedy = ". A field that contains the delimiter needs double quotes" if len(row) > width else ""
            raise ValueError(message + remedy)
        if header and all(normalize_text(row[i]) == normalize_text(header[i]) for i in named_indices):
            raise ValueError(f"line {line} repeats the header: the file must hold one table")
    return (header + [""] * width)[:width]


def _make_unique_names(header: Row) -> Row:
    names, counts = [], Counter[str]()
    for cell, default in zip(header, make_default_names(len(header)), strict=True):
        name = " ".join(cell.split()) or default
        while counts[name]:
            counts[name] += 1
            name = f"{name} ({counts[name]})"
        counts[name] += 1
        names.append(name)
    return names
