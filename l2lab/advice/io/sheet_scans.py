"""Scan a workbook for what calamine does not report: each sheet's extent, and formulas without a value.

calamine allocates a sheet's whole rectangle, and aborts the process if one stray cell makes that huge.
"""

import io
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from xml.etree import ElementTree

import olefile

from l2lab.advice.io import limits

MAX_SPARSE_CELLS = 1_000_000  # a larger rectangle must have a value in a hundredth of its cells
_XLSX_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c [^>]*?\br=["']([A-Z]+)(\d+)["'][^>]*(?<!/)>""")
_XLSX_UNCALCULATED = re.compile(
    rb"""<c r="[A-Z]+(\d+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>"""
)
# Record types of [MS-XLS].
_EOF, _FILE_PASS, _BOUND_SHEET, _FORMULA, _MUL_RK = 0x0A, 0x2F, 0x85, 0x06, 0xBD
_XLS_CELL_RECORDS = {_FORMULA, _MUL_RK, 0xFD, 0x203, 0x204, 0x205, 0x27E}


@dataclass
class SheetScan:
    row_count: int = 0
    column_count: int = 0
    filled_count: int = 0
    uncalculated_line: int | None = None

    def add_cells(self, last_row: int, last_column: int, count: int = 1) -> None:
        self.row_count, self.column_count = max(self.row_count, last_row), max(self.column_count, last_column)
        self.filled_count += count

    def check_extent(self, number: int) -> None:
        limit = min(limits.MAX_CELLS, max(MAX_SPARSE_CELLS, 100 * self.filled_count))
        if (self.row_count - 1) * (self.column_count - 1) > limit:
            raise ValueError(
                f"sheet {number} extends to row {self.row_count:,} and column {self.column_count:,}, and the limit "
                f"for its {self.filled_count:,} values is {limit:,} cells: delete stray cells, or use a sample"
            )


def scan_workbook(content: bytes) -> tuple[str, list[SheetScan]]:
    """Return the format, and a scan of each sheet in order."""
    if not content.startswith(b"PK"):
        return "xls", list(_scan_xls(content))
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        limits.check_file_size(sum(entry.file_size for entry in archive.infolist()))
        parts = {name: archive.read(name) for name in archive.namelist() if name.endswith((".xml", ".rels"))}
    return (
        ("ods", list(_scan_ods(parts["content.xml"])))
        if "content.xml" in parts
        else ("xlsx", list(_scan_xlsx(parts)))
    )


def _scan_xlsx(parts: dict[str, bytes]) -> Iterator[SheetScan]:
    """Strict OOXML has other namespaces, so none is matched."""
    links = ElementTree.fromstring(parts.get("xl/_rels/workbook.xml.rels", b"<none/>"))
    targets = {link.get("Id"): link.get("Target", "").removeprefix("/xl/") for link in links}
    for sheet in ElementTree.fromstring(parts.get("xl/workbook.xml", b"<none/>")).iterfind(".//{*}sheet"):
        link_id = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        xml = parts.get(f"xl/{targets.get(link_id)}", b"")
        scan = SheetScan(
            uncalculated_line=int(match[1]) if (match := _XLSX_UNCALCULATED.search(xml)) else None
        )
        for cell in _XLSX_FILLED_CELL.finditer(xml):
            scan.add_cells(int(cell[2]), _parse_column_letters(cell[1]))
        yield scan


@cache
def _parse_column_letters(letters: bytes) -> int:
    return int(sum(26**power * (letter - ord("@")) for power, letter in enumerate(reversed(letters))))


def _scan_ods(xml: bytes) -> Iterator[SheetScan]:
    table, office = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office"))
    scan, row = SheetScan(), 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag == f"{table}table":
            yield scan
            scan, row = SheetScan(), 0
        elif element.tag == f"{table}table-row":
            height, column = int(element.get(f"{table}number-rows-repeated", 1)), 0
            row += height
            for cell in element:
                column += (width := int(cell.get(f"{table}number-columns-repeated", 1)))
                if cell.get(f"{table}number-rows-spanned", "1") != "1":  # calamine does not report these
                    raise ValueError(
                        "the ods file has vertically merged cells: unmerge them, or save it as xlsx"
                    )
                if cell.get(f"{office}value-type") or len(cell):
                    scan.add_cells(row, column, height * width)
                elif cell.get(f"{table}formula"):
                    scan.uncalculated_line = scan.uncalculated_line or row
            element.clear()


def _scan_xls(content: bytes) -> Iterator[SheetScan]:
    """A formula that was never calculated has the result "", so it shows only if every formula of its sheet has."""
    with olefile.OleFileIO(io.BytesIO(content)) as container:
        stream = b"".join(
            container.openstream(name).read()
            for name in [*filter(container.exists, ["Workbook", "Book"])][:1]
        )
    for record_type, sheet in _iterate_records(stream, 0):
        if record_type == _FILE_PASS:  # the records are encrypted, which calamine reports
            return
        if record_type == _BOUND_SHEET:
            scan, has_result = SheetScan(), False
            for cell_type, cell in _iterate_records(stream, struct.unpack_from("<I", sheet)[0]):
                if cell_type in _XLS_CELL_RECORDS:
                    row, column = struct.unpack_from("<HH", cell)
                    width = len(cell) // 6 - 1 if cell_type == _MUL_RK else 1
                    scan.add_cells(row + 1, column + width, width)
                    if cell_type == _FORMULA:
                        has_result |= (cell[6:7], cell[12:14]) != (b"\x03", b"\xff\xff")
                        scan.uncalculated_line = None if has_result else scan.uncalculated_line or row + 1
            yield scan


def _iterate_records(stream: bytes, offset: int) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the data of each record of the substream at `offset`."""
    while offset + 4 <= len(stream):
        record_type, size = struct.unpack_from("<HH", stream, offset)
        if record_type == _EOF:
            return
        yield record_type, stream[offset + 4 : (offset := offset + 4 + size)]
