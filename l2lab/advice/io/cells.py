"""Parse the text of a single cell."""

import re
import string
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

type Row = list[str]  # cells without surrounding whitespace
type RowsByLine = dict[int, Row]  # the non-empty rows, by line number from 1

# Spreadsheet errors have the same form in every locale. "None" and "unknown" are valid categories.
_MISSING = re.compile(r"|[?.]|n/?a|n\.a\.|<na>|nan|null|#[^\d\s]\S*[!?]|#\w/\w|#nv|err:\d+")
# Missing among numbers, and categories among text: dashes, and the extended codes of Stata and SAS.
NUMERIC_MISSING_CODES = frozenset(
    ["-", "--", "–", "—", *(f".{letter}" for letter in string.ascii_letters + "_")]
)
BOOLEAN_DIGITS = {"false": "0", "true": "1"}
_NUMBER = r"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{0} '’]\d{{3}})+)(?:[{1}]\d*)?|[{1}]\d+)(?:e[+-]?\d+)?"
_NUMBER_BY_MARK = {".": re.compile(_NUMBER.format(",", ".")), ",": re.compile(_NUMBER.format(".", ","))}
_UNAMBIGUOUS_NUMBER = re.compile(r"-?\d+(?:\.(?:\d\d?|\d{4,}))?")
_NUMBER_WITH_UNIT = re.compile(
    r"(.*\d)(?! ?(?:[ap]\.?m\.?|\D{3,}\d{2,})$)( ?%| [^\W\d_]\S{0,9}|[^\W\d_]{2}\S{0,8}|[ghlms]| ?°[cf]?)"
)
# In parentheses, or with a trailing minus. That needs a decimal mark, since "2-" may be a grade.
_ACCOUNTING_NEGATIVE = re.compile(r"([$€£]?) ?(?:\( ?([^()+-]+?) ?\)|(\d[\d.,]*[.,]\d+)-)")
# A duration or a time of day, as spreadsheets, datetime and pandas write them.
_CLOCK_TIME = re.compile(
    r"(?i)(?:(-?\d+) days?,? \+?)?(-?)(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?(?:\s?([ap])\.?m\.?)?"
)


class Quantity(NamedTuple):
    values: dict[str, float]  # by decimal mark: two for "1,234", one for "1,5 kg", none for "x"
    unit: str


def normalize_text(text: object) -> str:
    """Normalize the case, whitespace and Unicode form of a name or a label."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()


@lru_cache(4096)
def canonicalize_label(label: object) -> Decimal | str:
    """Return a value that is the same whether `label` was parsed as text, an integer, a float or a boolean."""
    text = BOOLEAN_DIGITS.get(normalize_text(label), normalize_text(label))
    return Decimal(text) if re.fullmatch(r"[+-]?\d+\.?\d*", text) else text


def is_missing(cell: str) -> bool:
    return not cell[:1].isdigit() and bool(_MISSING.fullmatch(normalize_text(cell)))


def parse_quantity(cell: str) -> Quantity:
    """Parse `cell` under each decimal mark. 25% is 0.25, as in a spreadsheet, and units lose a plural s."""
    if _UNAMBIGUOUS_NUMBER.fullmatch(cell):
        return Quantity({".": float(cell)} if "." in cell else dict.fromkeys(".,", float(cell)), "")
    if match := _CLOCK_TIME.fullmatch(cell):
        return _parse_clock_time(*match.groups(""))
    if match := _ACCOUNTING_NEGATIVE.fullmatch(cell):
        cell = f"-{match[1]}{match[2] or match[3]}"
    text, unit = re.sub(r"^(-?)[$€£] ?| ?[$€£]$", r"\1", normalize_text(cell).replace("−", "-")), ""
    if match := _NUMBER_WITH_UNIT.fullmatch(text):
        text, unit = match[1], re.sub(r"(?<=\w{2})s$", "", match[2].strip())
    marks = "." if re.fullmatch(r"-?[$£] ?\d+,\d{3}", cell) else ".,"  # currencies have no third decimal
    values = {
        mark: float(re.sub(rf"[^\de+\-{mark}]", "", text).replace(",", ".")) / (100 if unit == "%" else 1)
        for mark in marks
        if _NUMBER_BY_MARK[mark].fullmatch(text)
    }
    return Quantity(values, unit if values else "")


def _parse_clock_time(
    days: str, sign: str, hours: str, minutes: str, seconds: str, meridiem: str
) -> Quantity:
    """Return seconds for h:mm:ss, and minutes for h:mm. The units keep 59:30 from passing beside 1:02:10."""
    hour_count = int(hours) % 12 + 12 * (meridiem in "pP") if meridiem else int(hours)
    value: float = (-1 if sign else 1) * (1440 * int(days or 0) + 60 * hour_count + int(minutes))
    value = 60 * value + float(sign + seconds.replace(",", ".")) if seconds else float(value)
    return Quantity(dict.fromkeys(".,", value), "s" if seconds else "min")


def is_clock_time(cell: str) -> bool:
    return bool(_CLOCK_TIME.fullmatch(cell))


def parse_detection_limit(cell: str) -> Quantity:
    """Return the substitute for a censored measurement: half of a lower limit ("<1.0"), or an upper limit itself."""
    if not (match := re.fullmatch(r"([<>≤≥])=? ?(.+)", cell)):
        return Quantity({}, "")
    values, unit = parse_quantity(match[2])
    is_lower_limit = match[1] in "<≤"
    return Quantity(
        {mark: value / 2 if is_lower_limit and value > 0 else value for mark, value in values.items()}, unit
    )


def is_zero_padded(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == "0" and cell.isdigit()


def is_number(cell: str) -> bool:
    return bool(parse_quantity(cell).values)


def detect_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks of the unambiguous cells. 03.2020 is skipped, since it may be a month."""
    quantities = (parse_quantity(cell) for cell in cells if not re.fullmatch(r"[01]?\d\.(19|20)\d\d", cell))
    return {mark for values, _ in quantities if len(values) == 1 for mark in values}


def is_multi_select(cells: Iterable[str]) -> bool:
    """Whether every comma in a column could separate the options of a multi-select question, as in "2,4"."""
    selections = [cell.split(",") for cell in cells if "," in cell]
    options = set(map(str, range(1, 26)))
    return bool(selections) and all(
        len(options.intersection(selection)) == len(selection) for selection in selections
    )
