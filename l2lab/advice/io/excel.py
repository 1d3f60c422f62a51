"""Read a sheet of an xlsx, xls or ods workbook into rows of cells."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from xml.etree import ElementTree

import python_calamine as calamine

from l2lab.advice.io import limits
from l2lab.advice.io.cells import RowsByLine, normalize_text

# calamine reads this as an empty cell.
_UNCALCULATED_FORMULA = re.compile(
    rb"""<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>"""
)
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c [^>]*?\br=["']([A-Z]+)(\d+)["'][^>]*(?<!/)>""")
_ODS_VERTICAL_MERGE = re.compile(rb"""number-rows-spanned=["'](?!1["'])""")


def read_workbook(content: bytes, sheet_name: str | None) -> RowsByLine:
    """Return the sheet `sheet_name`, or by default the only sheet that holds a table."""
    try:
        parts = _read_archive(content) if content.startswith(b"PK") else {}
        if _ODS_VERTICAL_MERGE.search(parts.get("content.xml", b"")):  # calamine does not report these
            raise ValueError("the ods file has vertically merged cells: unmerge them, or save it as xlsx")
        workbook, sheet_xml = calamine.load_workbook(io.BytesIO(content)), dict(_find_sheet_xml(parts))
        sheets = {}
        for sheet in workbook.sheets_metadata:
            is_selected = not sheet_name or normalize_text(sheet_name) == normalize_text(sheet.name)
            if is_selected and sheet.typ == calamine.SheetTypeEnum.WorkSheet:
                _check_extent(sheet.name, sheet_xml.get(sheet.name, b""))
                sheets[sheet.name] = _read_sheet(
                    workbook.get_sheet_by_name(sheet.name, load_merged_cells="content.xml" not in parts)
                )
    except (zipfile.BadZipFile, calamine.CalamineError, ElementTree.ParseError, OSError) as error:
        raise ValueError(
            f"the file is not a readable xlsx, xls or ods workbook ({error}): is it damaged, or password-protected?"
        ) from None
    if not sheets:
        raise ValueError(f"there is no sheet '{sheet_name}'; the workbook has {workbook.sheet_names}")
    table_titles = [title for title, rows in sheets.items() if _is_table(rows)]
    if len(table_titles) > 1:
        raise ValueError(f"the workbook has tables on the sheets {table_titles}: select one with `sheet`")
    title = max(table_titles or sheets, key=lambda title: len(sheets[title]))
    if match := _UNCALCULATED_FORMULA.search(sheet_xml.get(title, b"")):
        raise ValueError(
            f"the formula in {match[1].decode()} was never calculated: save the file from a spreadsheet"
        )
    return sheets[title]


def _read_archive(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        limits.check_file_size(sum(entry.file_size for entry in archive.infolist()))
        return {name: archive.read(name) for name in archive.namelist() if name.endswith((".xml", ".rels"))}


def _find_sheet_xml(parts: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the XML of each sheet of an xlsx archive. Strict OOXML has other namespaces."""
    links = ElementTree.fromstring(parts.get("xl/_rels/workbook.xml.rels", b"<none/>"))
    targets = {link.get("Id"): link.get("Target", "").removeprefix("/xl/") for link in links}
    for sheet in ElementTree.fromstring(parts.get("xl/workbook.xml", b"<none/>")).iterfind(".//{*}sheet"):
        link_id = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        yield sheet.get("name", ""), parts.get(f"xl/{targets.get(link_id)}", b"")


def _check_extent(name: str, xml: bytes) -> None:
    """calamine allocates the whole rectangle of a sheet, and aborts the process if one stray cell makes it huge."""
    row_count, letters = 0, b""
    for cell in _FILLED_CELL.finditer(xml):
        row_count = max(row_count, int(cell[2]))
        if (len(cell[1]), cell[1]) > (len(letters), letters):
            letters = cell[1]
    column_count = sum(26**power * (letter - ord("@")) for power, letter in enumerate(reversed(letters)))
    if (row_count - 1) * (column_count - 1) > limits.MAX_CELLS:
        raise ValueError(
            f"the sheet '{name}' extends to {letters.decode()}{row_count}, and the limit is "
            f"{limits.MAX_CELLS:,} cells: delete stray cells, or select another sheet with `sheet`"
        )


def _is_table(rows: RowsByLine) -> bool:
    return sum(sum(map(bool, row)) > 1 for row in rows.values()) > 1


def _read_sheet(sheet: calamine.CalamineSheet) -> RowsByLine:
    texts = (list(map(_format_cell, cells)) for cells in sheet.to_python(skip_empty_area=False))
    rows = {line: row for line, row in enumerate(texts, start=1) if any(row)}
    with suppress(calamine.MergedCellsNotSupported):
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:  # zero-based and inclusive
            for line in range(top + 2, bottom + 2):  # a vertically merged cell belongs to each of its rows
                if line in rows and left < len(rows.get(top + 1, [])):
                    rows[line][left] = rows[top + 1][left]
    return rows


def _format_cell(value: object) -> str:
    """calamine gives "" for an error value, and a float for an integer."""
    if not isinstance(value, float):
        return str(value).strip().removesuffix(" 00:00:00")
    text = str(value).removesuffix(".0")
    # A fourth decimal prevents the point of a stored float from being parsed as a thousands separator.
    return text + "0" if re.search(r"\.\d{3}$", text) else text
