"""Read delimited text (CSV, TSV) into rows of cells."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from statistics import median_low

import clevercsv
from bs4 import UnicodeDammit

from l2lab.advice.io.cells import RowsByLine
from l2lab.advice.io.limits import MAX_BYTES, check_table_size

# Web applications export these under the name .xls.
_MARKUP = re.compile(
    r"(?is)\s*(?:(?P<SpreadsheetML><.{,500}?<(?:\w+:)?Workbook\b)|(?P<MHTML>MIME-Version:)"
    r"|(?P<HTML>(?:<\?xml[^>]*>\s*)?<(?:!doctype html|html|head|meta|style|body|div|table)[\s>])|(?P<XML><\?xml))"
)


def read_delimited(content: bytes, encoding: str | None) -> tuple[RowsByLine, str]:
    """Return the rows and the delimiter."""
    text = _decode_text(content, encoding)
    if match := _MARKUP.match(text):
        raise ValueError(
            f"the file is {match.lastgroup}, whatever its name: open it in a spreadsheet, and save it as xlsx"
        )
    # Only the delimiter is unknown. If the sniffer also has to detect quotes and escapes, it fails on a tie.
    head = re.sub(r'"[^"]*"|[^\w\s,;|.+-]', "x", "".join(islice(_iterate_lines(text), 60)))
    sample = head.split("\n")
    # The sniffer's run time is quadratic in the length of a field.
    shortened = re.sub(r"[^\n,;\t|]{200,}", "x", "\n".join(filter(str.strip, sample)))
    dialect = clevercsv.Sniffer().sniff(shortened or ",", delimiters=list(",;\t|"))
    delimiter = (dialect.delimiter or " ") if dialect else ","
    field_count = median_low(len(list(filter(None, line.split(delimiter)))) for line in sample)
    line_count = sum(bool(line.strip(f" \n{delimiter}")) for line in _iterate_lines(text))
    check_table_size(line_count - 1, field_count - 1)  # before the lines and the cells are allocated
    lines = list(_iterate_lines(text))
    rows = _parse_lines(lines, delimiter)
    if _has_row_names(rows, lines):
        rows.get(1, []).insert(0, "")
    return rows, delimiter


def _decode_text(content: bytes, encoding: str | None) -> str:
    # A table has too few words to distinguish single-byte code pages, so a guessed encoding is rejected.
    allowed = [encoding] if encoding else ["utf-8", "windows-1252"]
    decoded = UnicodeDammit(content or b"\n", user_encodings=allowed)
    accepted = (decoded.detector.sniffed_encoding, *map(decoded.find_codec, allowed))
    text = decoded.unicode_markup or ""
    if decoded.original_encoding not in accepted or decoded.contains_replacement_characters or "\0" in text:
        raise ValueError(f"the file is not text in {' or '.join(allowed)}: save it as CSV UTF-8 or .xlsx")
    return text


def _iterate_lines(text: str) -> Iterator[str]:
    """Yield the lines, each ending in a line feed. io.StringIO would copy `text` at four bytes per character."""
    return (line[0].rstrip("\r\n") + "\n" for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _parse_lines(lines: list[str], delimiter: str) -> RowsByLine:
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    rows, line_number = {}, 1
    default_limit = csv.field_size_limit(MAX_BYTES)
    try:
        for cells in reader:
            # An unclosed quote absorbs whole rows, and may leave the field count unchanged.
            absorbed = (part for cell in cells if "\n" in cell for part in cell.split("\n")[1:])
            is_multiline = reader.line_num > line_number
            if is_multiline and any(part.count(delimiter) >= max(2, len(cells) - 1) for part in absorbed):
                raise csv.Error("a quoted field spans whole rows")
            if is_multiline and reader.line_num > len(lines):  # it absorbed the appended line
                raise csv.Error("a quoted field reaches the end of the file")
            if any(cells := [cell.strip() for cell in cells]):
                rows[line_number] = cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f'line {line_number} seems to have an unclosed quote ("): {error}') from None
    finally:
        csv.field_size_limit(default_limit)
    return rows


def _has_row_names(rows: RowsByLine, lines: list[str]) -> bool:
    """R's write.table starts each row with a quoted name or a counter, for which the header has no field."""
    header, body = rows.get(1, []), list(rows.items())[1:]
    return (
        all(lines[number - 1][0] == '"' or row[0] == str(number - 1) for number, row in body)
        and all(len(row) == len(header) + 1 for _, row in body)
        and len({row[0] for _, row in body}) == len(body)
        and any(row[-1] for _, row in body)
    )
