"""Read a sheet of an xlsx, xls or ods workbook into rows of cells."""

import io
import re
import struct
import zipfile
from contextlib import suppress
from xml.etree import ElementTree

import python_calamine as calamine

from l2lab.advice.io.cells import RowsByLine, normalize_text
from l2lab.advice.io.sheet_scans import SheetScan, scan_workbook


def read_workbook(content: bytes, sheet_name: str | None) -> RowsByLine:
    """Return the sheet `sheet_name`, or by default the only table. A hidden sheet counts if no visible one does."""
    try:
        file_format, scans = scan_workbook(content)
        for number, scan in enumerate(scans if file_format != "xlsx" else [], 1):  # all are loaded on opening
            scan.check_extent(number)
        workbook, sheets = (
            calamine.load_workbook(io.BytesIO(content)),
            dict[str, tuple[RowsByLine, SheetScan]](),
        )
        is_hidden = [sheet.visible != calamine.SheetVisibleEnum.Visible for sheet in workbook.sheets_metadata]
        has_visible_table = False
        for index, sheet in sorted(
            enumerate(workbook.sheets_metadata), key=lambda entry: is_hidden[entry[0]]
        ):
            if is_hidden[index] and has_visible_table:
                break
            is_selected = not sheet_name or normalize_text(sheet_name) == normalize_text(sheet.name)
            if is_selected and sheet.typ == calamine.SheetTypeEnum.WorkSheet:
                (scan := scans[index] if index < len(scans) else SheetScan()).check_extent(index + 1)
                cells = workbook.get_sheet_by_index(index, load_merged_cells=file_format != "ods")
                sheets[sheet.name] = _read_sheet(cells), scan
                has_visible_table |= not is_hidden[index] and _is_table(sheets[sheet.name][0])
    except (
        zipfile.BadZipFile,
        calamine.CalamineError,
        ElementTree.ParseError,
        struct.error,
        OSError,
    ) as error:
        raise ValueError(
            f"the file is not a readable xlsx, xls or ods workbook ({error}): is it damaged, or password-protected?"
        ) from None
    if not sheets:
        raise ValueError(f"there is no sheet '{sheet_name}'; the workbook has {workbook.sheet_names}")
    table_titles = [title for title, (rows, _) in sheets.items() if _is_table(rows)]
    if len(table_titles) > 1:
        raise ValueError(f"the workbook has tables on the sheets {table_titles}: select one with `sheet`")
    rows, scan = max((sheets[title] for title in table_titles or sheets), key=lambda sheet: len(sheet[0]))
    if scan.uncalculated_line:
        raise ValueError(
            f"a formula on line {scan.uncalculated_line} was never calculated: save the file from a spreadsheet as xlsx"
        )
    return rows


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
