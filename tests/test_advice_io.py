"""Reading files: equivalent formats give the same table, and invalid files are rejected."""

import csv
import datetime
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st

from l2lab import read_table
from l2lab.advice.io import limits
from l2lab.advice.io.cells import parse_quantity
from l2lab.advice.io.columns import UNSEEN_CATEGORY, Column
from l2lab.advice.io.dataset import parse_features
from l2lab.advice.io.dates import parse_dates
from l2lab.advice.io.tables import UnlabelledRowsWarning, read_dataset

HEADER = ["âge", "dose", "ward", "outcome"]
ROWS = [
    [str(20 + 3 * i), f"{i}.25", ["north", "None", "süd"][i % 3], ["ill", "well"][i % 2]] for i in range(14)
]


def format_csv(rows=(HEADER, *ROWS), delimiter=",", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def replace_cell(line, column, value):
    rows = [list(row) for row in (HEADER, *ROWS)]
    rows[line - 1][column] = value
    return format_csv(rows)


@pytest.fixture
def read_csv(tmp_path):
    def read_csv(content, target="outcome", **options):
        (path := tmp_path / "table.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_table(path, target, **options)

    return read_csv


def assert_expected_table(X, y):
    assert X.to_numpy().tolist() == [[float(a), float(b), c] for a, b, c, _ in ROWS]
    assert y.tolist() == [row[-1] for row in ROWS]


VARIANTS = {
    "clean": format_csv(),
    "tabs": format_csv(delimiter="\t"),
    "bars": format_csv(delimiter="|"),
    "spaces": format_csv(delimiter="  "),
    "decimal commas": format_csv(delimiter=";").replace(".", ","),
    "quoted decimal commas": format_csv(
        [[f'"{cell.replace(".", ",")}"' for cell in row] for row in (HEADER, *ROWS)]
    ),
    "BOM": format_csv().encode("utf-8-sig"),
    "Windows-1252": format_csv().encode("cp1252"),
    "UTF-16": format_csv(delimiter="\t").encode("utf-16"),
    "CRLF": format_csv(end="\r\n"),
    "CR": format_csv(end="\r"),
    "title": "Trial results\n\n" + format_csv(),
    "title with commas": "Results, spring 2020\nSource: ward books,,,\n,,,\n" + format_csv(),
    "separator hint": "sep=;\n" + format_csv(delimiter=";"),
    "title as wide as the table": "Trial,,,\n" + format_csv(),
    "empty rows": format_csv(end="\n\n,,,\n"),
    "padding": format_csv(delimiter=" , "),
    "separator at the end": format_csv(end=",\n"),
    "separator at the end of the rows": format_csv([HEADER]) + format_csv(ROWS, end=",\n"),
    "empty first column": format_csv([["", *row] for row in (HEADER, *ROWS)]),
    "units": format_csv([HEADER, *([f"{a} years", f"{b}mg", c, d] for a, b, c, d in ROWS)]),
    "header of two lines": format_csv([["Measures", "", "ward", "outcome"], ["âge", "dose", "", ""], *ROWS]),
    "line of units": format_csv([HEADER, ["years", "mg", "", "ill/well"], *ROWS]),
    "three header lines": format_csv(
        [HEADER, ["Age?", "Dose?", "Where?", "Ill?"], ["q1", "q2", "q3", "q4"], *ROWS]
    ),
    "Orange": format_csv(
        [HEADER, ["continuous", "continuous", "discrete", "discrete"], ["", "", "meta", "class"], *ROWS], "\t"
    ),
    "Orange, abbreviated": format_csv(
        [HEADER, ["c", "c", "d", "ill well"], ["", "", "", "class"], *ROWS], "\t"
    ),
    "cased label": replace_cell(2, 3, " ILL"),
    "cased category": replace_cell(2, 2, "North"),
    "cased header": replace_cell(1, 3, " Outcome "),
}


@pytest.mark.parametrize("target", ["outcome", 4])
@pytest.mark.parametrize("variant", VARIANTS)
def test_all_file_variants_parse_to_the_same_table(read_csv, variant, target):
    X, y = read_csv(VARIANTS[variant], target)
    assert_expected_table(X, y)
    assert list(X) == HEADER[:3]


@pytest.mark.parametrize("title", ["", "Trial results\n"])
def test_headerless_file_loses_no_row(read_csv, title):
    X, y = read_csv(title + format_csv(ROWS), 4)
    assert_expected_table(X, y)
    assert list(X) == ["column 1", "column 2", "column 3"]


@pytest.mark.parametrize("header", [[], [["colour", "class"]]])
def test_detects_header_above_text_columns(read_csv, header):
    assert len(read_csv(format_csv(header + [row[2:] for row in ROWS]), 2)[1]) == len(ROWS)


@pytest.mark.parametrize(
    ("header", "target"), [(["2019", "2020", "2021", "outcome"], "outcome"), (list("0123"), 4)]
)
def test_accepts_numeric_header(read_csv, header, target):
    assert_expected_table(*read_csv(format_csv([header, *ROWS]), target))


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_reads_workbook_with_title_and_notes_sheet(tmp_path):
    rows = [["Trial"], [], HEADER, *([int(a), float(b), c, d] for a, b, c, d in ROWS)]
    assert_expected_table(
        *read_table(write_workbook(tmp_path / "a.xlsx", notes=[["read me"]], data=rows), "outcome")
    )
    path = write_workbook(tmp_path / "b.xlsx", old=rows[:-1], new=rows)
    assert_expected_table(*read_table(path, "outcome", sheet="New"))
    with pytest.raises(ValueError, match=r"'old', 'new'"):
        read_table(path, "outcome")


def test_fills_vertically_merged_cells(tmp_path):
    rows = [["Measures", "", "ward", "outcome"], ["âge", "dose"], *ROWS]
    book = openpyxl.load_workbook(path := write_workbook(tmp_path / "a.xlsx", data=rows))
    for cells in "A1:B1", "C1:C2", "D1:D2", "A3:A5":
        book["data"].merge_cells(cells)
    book.save(path)
    X, y = read_table(path, "outcome")
    assert list(X) == HEADER[:3] and len(y) == len(ROWS)
    assert X["âge"].tolist()[:4] == [20, 20, 20, 29]


@pytest.mark.parametrize("amount", ["€{}", "{} €"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_utf_8_is_not_decoded_as_a_code_page(read_csv, delimiter, amount):
    rows = [[amount.format(1000 + 37 * i), str(20 + i % 40), ["yes", "no"][i % 2]] for i in range(200)]
    assert read_csv(format_csv([["income", "age", "outcome"], *rows], delimiter))[0].income[1] == 1037


def test_few_distinct_quantities_stay_categorical(read_csv):
    X, _ = read_csv(format_csv().replace("north", "5 mg").replace("None", "10 mg").replace("süd", "placebo"))
    assert set(X.ward) == {"5 mg", "10 mg", "placebo"}


@pytest.mark.parametrize(
    ("cells", "expected_third"),
    [
        (["1 yr", *(f"{i} yrs" for i in range(2, 30))], 3),
        ([f"{i}g" for i in range(1, 30)], 3),
        ([f"{i}{month}2021" for month in ("Jan", "Feb") for i in range(1, 20)], "3Jan2021"),
        ([f'"${i},500"' for i in range(1, 30)], 3500),
        ([*map(str, range(1, 23)), "X", "Y"], "3"),
        ([f"{i} Okt" for i in range(1, 30)], "3 Okt"),
        ([f'"(${i},528.41)"' if i % 2 else f"${i}.50" for i in range(1, 30)], -3528.41),
        ([f"({i}%)" if i % 2 else f"{i}%" for i in range(1, 30)], -0.03),
        ([f"{i}.50-" if i % 2 else f"{i}.50" for i in range(1, 30)], -3.5),
        (["1", "2", "2-", "3"] * 2, "2-"),
        (["042", "017", "0042", "0017"] * 2, "0042"),
        (["42", "17", "042", "017"] * 2, "042"),
        ([f"{i:02}" for i in range(1, 30)], 3),
        (["7.5", "8", "<0.5", ">90", *map(str, range(10, 30))], 0.25),
        (["7.5", "<0.5", ">90", *map(str, range(10, 30))], 90),
        (["18", "19", "<18", ">19"] * 2, "<18"),
        ([".c", ".h", ".o", ".a"] * 2, ".o"),
        ([f"{i} {half}" for half in ("AM", "PM") for i in range(1, 13)], "3 AM"),
    ],
)
def test_infers_column_type(read_csv, cells, expected_third):
    rows = [[cell, str(i % 2)] for i, cell in enumerate(cells * 4)]
    assert read_csv(format_csv([["x", "outcome"], *rows]))[0].x[2] == expected_third


def test_month_is_not_evidence_of_a_decimal_point(read_csv):
    with pytest.raises(ValueError, match="could mean"):
        read_csv(
            format_csv(delimiter=";").replace(".25", "").replace("23;", "1.234;").replace("north", "03.2020")
        )


def test_first_row_with_typos_is_not_a_unit_row(read_csv):
    with pytest.raises(ValueError, match="line 2 has 'young'"):
        read_csv(format_csv([HEADER, ["young", "low", "north", "ill"], *ROWS]))


@pytest.mark.parametrize(
    "code", ["", "?", "NA", "n/a", "NaN", "#N/A", "-", ".", "#WERT!", "#¡VALOR!", "#NV", ".a", ".z"]
)
@pytest.mark.parametrize("line", [2, 5])
def test_missing_value_keeps_column_numeric(read_csv, code, line):
    X, _ = read_csv(replace_cell(line, 1, code))
    assert X.dose.dtype == float and X.dose.isna().tolist() == [i == line - 2 for i in range(14)]


def test_missing_codes_apply_to_all_columns_or_one(read_csv):
    assert read_csv(replace_cell(3, 1, "-999.0"), missing=[-999])[0].dose.isna().sum() == 1
    assert read_csv(replace_cell(3, 1, "20"), missing={"DOSE": [20]})[0].isna().sum().tolist() == [0, 1, 0]


def test_missing_code_zero_does_not_erase_a_class(read_csv):
    _, y = read_csv(format_csv().replace("well", "0").replace("ill", "1.0"), missing=[0])
    assert y.tolist() == [1, 0] * 7


def test_counts_unlabelled_rows(read_csv):
    with pytest.warns(UnlabelledRowsWarning, match="lines 4"):
        X, y = read_csv(replace_cell(4, 3, "?"))
    assert len(X) == len(y) == 13 and X.attrs["unlabelled"] == 1


def test_keeps_categories_that_differ_only_in_case(read_csv):
    X, _ = read_csv(format_csv().replace("north", "AA").replace("None", "Aa").replace("süd", "aa"))
    assert X.ward.nunique() == 3


def test_quoted_field_may_contain_delimiters_and_newlines(read_csv):
    assert read_csv(replace_cell(3, 2, '"a, ""b""\nc"'))[0].ward[1] == 'a, "b"\nc'


@given(st.floats(-1e9, 1e9).map(lambda number: round(number, 2)))
def test_parses_both_decimal_conventions(number):
    english = f"{number:,.2f}"
    assert parse_quantity(english)[0] == {".": number}
    assert parse_quantity(english.translate(str.maketrans(",.", ".,")))[0] == {",": number}


def test_thousands_separator_follows_file_decimal_mark(read_csv):
    assert read_csv(replace_cell(3, 0, '"1,234"'))[0]["âge"][1] == 1234
    assert read_csv(VARIANTS["decimal commas"].replace("23;", "1.234;"))[0]["âge"][1] == 1234


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (replace_cell(6, 1, "1,5"), "line 6 has 5 fields"),
        (format_csv().replace("0.25,north", "north", 1), "line 2 has 3 fields"),
        (format_csv([HEADER[1:], *ROWS]), "line 2 has 4 fields"),
        (format_csv() + format_csv(), "line 16 repeats the header"),
        (replace_cell(6, 2, "'ward 2, north'"), "line 6 .* needs double quotes"),
        (replace_cell(6, 3, '"ill'), "line 6 .*quote"),
        (replace_cell(1, 3, "result"), "no column 'outcome'.*'ward', 'result'"),
        (replace_cell(1, 2, "outcome"), "several columns"),
        (replace_cell(9, 3, "wel"), "has 3.*'wel' .1 rows, first on line 9.*--task multiclass"),
        (format_csv().replace("well", "ill"), "has 1: 'ill'"),
        (format_csv([HEADER, *ROWS[:9]]), "too few examples.*'well' .4 rows"),
        (replace_cell(7, 1, "low"), "line 7 has 'low' in column 'dose'"),
        (format_csv(row[2:] for row in (HEADER, *ROWS)).replace("well", '"well', 1), "line 3 .*quote"),
        (replace_cell(3, 0, '"1,234"').replace(".25", ""), "line 3 .* could mean 1234 or 1.234"),
        (format_csv(delimiter=";").replace(".25", "").replace("23;", "1.234;"), "could mean 1.234 or 1234"),
        (
            format_csv(delimiter="\t")
            .replace(".25", "")
            .replace("23\t", "1.380\t")
            .replace("26\t", "985 €\t"),
            "line 3 .* could mean 1.38 or 1380",
        ),
        (replace_cell(4, 0, "26%"), "line 2 has '20' .* percentages"),
        (VARIANTS["units"].replace("4.25mg", "4.25 g"), "line 6 has '4.25 g' .* numbers in 'mg'"),
        (format_csv([HEADER]), "no rows"),
        ("\n\n", "empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR\x81", "not text"),
        ('<html><body><table border="1">\n<tr>', "is HTML"),
        ('<?xml version="1.0"?>\n<Workbook xmlns="urn:">', "is SpreadsheetML"),
        (b"PK\x03\x04 cut short", "not a readable xlsx"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_invalid_file_error_names_the_cause(read_csv, content, message):
    with pytest.raises(ValueError, match=message):
        read_csv(content)


def test_sparse_first_row_is_not_a_title(read_csv):
    assert len(read_csv(format_csv([["", "ill"], *(row[1::2] for row in ROWS)]), 2)[1]) == 15


def test_detects_delimiter_despite_stray_quotes_and_backslashes(read_csv):
    X, _ = read_csv(format_csv(delimiter=";").replace("north", "`it's` C:\\"))
    assert X.ward[0] == "`it's` C:\\"


def test_typo_in_first_row_does_not_make_it_a_header(read_csv):
    with pytest.raises(ValueError, match="line 1 has '2O'"):
        read_csv(format_csv(ROWS).replace("20", "2O", 1), 4)


def test_dropped_column_is_not_validated(read_csv):
    assert list(read_csv(replace_cell(7, 1, "low"), drop=["dose"])[0]) == ["âge", "ward"]


def test_accepts_explicit_code_page(read_csv):
    _, y = read_csv(format_csv().replace("ill", "болен").encode("cp1251", "replace"), encoding="windows-1251")
    assert y[0] == "болен"


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_INPUTS", "MAX_CELLS"])
def test_rejects_file_above_size_limit(read_csv, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(ValueError, match="limit"):
        read_csv(format_csv())


def test_reads_wide_table_within_limit(read_csv):
    rows = [[*(f"{(i * j) % 97}.5" for j in range(4500)), "ab"[i % 2]] for i in range(10)]
    assert read_csv(format_csv([[*(f"gene_{j}" for j in range(4500)), "outcome"], *rows]))[0].shape == (
        10,
        4500,
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "UTF8", "utf-16", "latin-1"])
def test_accepts_python_encoding_names(read_csv, encoding):
    assert_expected_table(*read_csv(format_csv().encode(encoding), encoding=encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "no-such-page"])
def test_wrong_encoding_has_no_fallback(read_csv, encoding):
    with pytest.raises(ValueError, match=f"not text in {encoding}"):
        read_csv(format_csv().encode("cp1252"), encoding=encoding)


def test_reads_r_row_names_without_header_field(read_csv):
    X, y = read_csv(format_csv([HEADER, *([f'"{3 * i}"', *row] for i, row in enumerate(ROWS))], " "))
    assert_expected_table(X.drop(columns="column 1"), y)


def test_multi_select_column_is_categorical_and_sets_no_decimal_mark(read_csv):
    rows = [[f'"{["2,4", "1,3", "2"][i % 3]}"', *row] for i, row in enumerate(ROWS)]
    X, _ = read_csv(format_csv([["ticked", *HEADER], *rows]).replace(",23,", ',"1,234",'))
    assert set(X.ticked) == {"2,4", "1,3", "2"} and X["âge"][1] == 1234
    with pytest.raises(ValueError, match="could mean"):
        read_csv(format_csv([["ticked", *HEADER], *rows]).replace(",23,", ',"1,234",').replace(".25", ""))


def test_period_in_target_is_missing(read_csv):
    with pytest.warns(UnlabelledRowsWarning):
        assert set(read_csv(replace_cell(4, 3, ".").replace("well", "0").replace("ill", "1"))[1]) == {0, 1}


def test_missing_code_string_is_one_entry(read_csv):
    X, _ = read_csv(replace_cell(3, 1, "9").replace("0.25", "-999", 1), missing="-999", drop="ward")
    assert X.dose[:2].fillna(-1).tolist() == [-1, 9] and "ward" not in X


def test_excel_errors_are_missing_and_uncalculated_formulas_are_rejected(tmp_path):
    rows = [HEADER, ["#REF!", "#NAME?", "#VALUE!", "ill"], *ROWS]
    assert read_table(write_workbook(tmp_path / "a.xlsx", data=rows), "outcome")[0].iloc[0].isna().all()
    with pytest.raises(ValueError, match="formula on line 16 was never calculated"):
        read_table(
            write_workbook(tmp_path / "b.xlsx", data=[HEADER, *ROWS, ["=1+A2", *ROWS[0][1:]]]), "outcome"
        )


def test_round_trips_pandas_csv(read_csv, patients):
    X, y = read_csv(patients.to_csv(index=False))
    pd.testing.assert_frame_equal(X.astype({"ward": str}).assign(outcome=y), patients)


def test_dataset_holds_schema_and_notes_without_dataframe_attrs(tmp_path):
    (path := tmp_path / "table.csv").write_text("Trial results\n" + VARIANTS["units"], "utf-8")
    dataset, _ = read_dataset(path, "outcome", missing=[-999])
    dose = dataset.schema.columns["dose"]
    assert (dataset.schema.target_name, dose.unit, dose.missing) == ("outcome", "mg", ["-999"])
    assert not dataset.features.attrs
    assert read_table(path, "outcome")[0].attrs["notes"] == dataset.notes != []


def format_target(labels):
    return format_csv([["x", "outcome"], *([f"{i}.5", str(label)] for i, label in enumerate(labels))])


@pytest.mark.parametrize(
    ("labels", "options", "task", "note"),
    [
        ([1, 2, 3] * 5, {}, "multiclass", "add --task regression"),
        ([1, 2, 3] * 5, {"task": "regression"}, "regression", None),
        ([0.5, 1, 1.5] * 5, {}, "regression", None),
        ([0.5, 1.5] * 5, {}, "binary", None),
        ([*range(11)] * 5, {}, "regression", "add --task multiclass"),
        ([*range(30)], {}, "regression", None),
        (["1:00:00", "1:30:00", "2:00:00"] * 5, {}, "regression", "read as 3600 s"),
        ([*range(11)] * 5, {"task": "classification"}, "multiclass", None),
        ([*range(11)] * 5, {"categorical": "outcome"}, "multiclass", None),
        ([*"abc" * 5, "d", "d"], {}, "multiclass", "class 'd' (2 rows, first on line 17)"),
        ([*"ab" * 5, "d"], {"task": "multiclass"}, "multiclass", "class 'd' (1 rows"),
        ([*range(2, 20), "<1.0", "<1.0"], {}, "regression", "2 values are detection limits: '<1.0'"),
    ],
)
def test_infers_task_and_keeps_all_rows(tmp_path, labels, options, task, note):
    (path := tmp_path / "table.csv").write_text(format_target(labels))
    dataset, _ = read_dataset(path, "outcome", **options)
    assert (dataset.task, len(dataset.target)) == (task, len(labels))
    assert [note in actual for actual in dataset.notes] == [True] if note else not dataset.notes


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("abc" * 5, {"task": "binary"}, "must have two classes, and has 3"),
        ("abc" * 5, {"task": "regression"}, "line 2 has 'a' in column 'outcome'"),
        ("abc" * 5, {"task": "ranking"}, "task must be one of"),
        ("ab" * 5, {"drop": "Outcome"}, "'outcome' is the target"),
        ([f"n{i}" for i in range(101)], {}, "101 classes, and the limit is 100"),
        ([""] * 10, {}, "missing in every row"),
        ([1.5, 2.5, 3.5], {}, "a regression needs 10 rows"),
    ],
)
def test_rejects_target_that_does_not_suit_the_task(read_csv, labels, options, message):
    with pytest.raises(ValueError, match=message):
        read_csv(format_target(labels), **options)


def test_categorical_overrides_numeric_type(read_csv):
    assert read_csv(format_csv(), categorical=1)[0]["âge"].tolist() == [row[0] for row in ROWS]


def test_unpadded_code_matches_only_an_unambiguous_category():
    column = Column("code", ["0042", "017", "042"])
    assert column.parse(pd.Series(["042", "17", "42"])).tolist() == [2, 1, UNSEEN_CATEGORY]


@pytest.mark.parametrize("quote", ['"', ""])
def test_reads_field_above_default_limit_of_csv_module(read_csv, quote):
    limit = csv.field_size_limit()
    X, _ = read_csv(replace_cell(3, 2, quote + "acgt" * limit + quote))
    assert len(X.ward[1]) == 4 * limit == 4 * csv.field_size_limit()


def test_refuses_oversized_table_without_copying_its_lines(read_csv, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 1000)
    content = ("1.5,2.5,3.5,4.5,5.5,6.5,7.5,yes\n" * 30_000).encode()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="limits are"):
            read_csv(content)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(content)
    finally:
        tracemalloc.stop()


def rewrite_archive(path, replacements):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            for old, new in replacements.items():
                content = content.replace(old, new)
            archive.writestr(name, content)
    return path


STRICT_NAMESPACES = {
    b"schemas.openxmlformats.org/spreadsheetml/2006/main": b"purl.oclc.org/ooxml/spreadsheetml/main",
    b"schemas.openxmlformats.org/officeDocument/2006/": b"purl.oclc.org/ooxml/officeDocument/",
}


@pytest.mark.parametrize(
    "replacements", [STRICT_NAMESPACES, {b"<fill><patternFill": b"<fill/><fill><patternFill"}]
)
def test_reads_strict_workbook_and_empty_fill_style(tmp_path, replacements):
    path = rewrite_archive(write_workbook(tmp_path / "a.xlsx", data=[HEADER, *ROWS]), replacements)
    assert_expected_table(*read_table(path, "outcome"))


def test_rejects_sheet_with_distant_stray_cell(tmp_path):
    path = rewrite_archive(
        write_workbook(tmp_path / "a.xlsx", data=[HEADER, *ROWS]), {b'"D15"': b'"XFD900000"'}
    )
    with pytest.raises(ValueError, match="extends to row 900,000 and column 16,384"):
        read_table(path, "outcome")


def write_ods(path, extra_rows=""):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in (HEADER, *ROWS)
    )
    names = (
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("table", "office", "text")
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml",
            f'<table:table {" ".join(names)} table:name="data">{rows}{extra_rows}</table:table>',
        )
    return path


EMPTY_ODS_CELLS = '<table:table-cell table:number-columns-repeated="1000"/>'
EMPTY_ODS_ROWS = f'<table:table-row table:number-rows-repeated="20000">{EMPTY_ODS_CELLS}</table:table-row>'


def test_reads_ods_with_empty_extent(tmp_path):
    assert_expected_table(*read_table(write_ods(tmp_path / "a.ods", EMPTY_ODS_ROWS), "outcome"))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ('table:number-rows-spanned="2"', "vertically merged"),
        ('table:formula="of:=1+1"', "formula on line 20016 was never calculated"),
        ('office:value-type="float" office:value="1"', "row 20,016 and column 1,001"),
    ],
)
def test_rejects_ods_cell(tmp_path, attributes, message):
    row = f"<table:table-row>{EMPTY_ODS_CELLS}<table:table-cell {attributes}/></table:table-row>"
    with pytest.raises(ValueError, match=message):
        read_table(write_ods(tmp_path / "a.ods", EMPTY_ODS_ROWS + row), "outcome")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ((1, 4, ""), None),
        ((65000, 250, 1), "row 65,001 and column 251"),
        ((3, 4, xlwt.Formula("1+1")), "line 4 was never"),
    ],
)
def test_reads_xls_unless_a_cell_is_stray_or_uncalculated(tmp_path, cell, message):
    book = xlwt.Workbook()
    book.add_sheet("notes").write(0, 0, "read me")
    sheet = book.add_sheet("data")
    for row, cells in enumerate([HEADER, *([int(a), float(b), c, d] for a, b, c, d in ROWS)]):
        for column, value in enumerate(cells):
            sheet.write(row, column, value)
    sheet.write(*cell)
    book.save(path := tmp_path / "a.xls")
    if message:
        with pytest.raises(ValueError, match=message):
            read_table(path, "outcome")
    else:
        assert_expected_table(*read_table(path, "outcome"))


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheet_is_read_only_if_named(tmp_path, state):
    book = openpyxl.load_workbook(
        path := write_workbook(tmp_path / "a.xlsx", old=[HEADER, *ROWS[:12]], new=[HEADER, *ROWS])
    )
    book["old"].sheet_state = state
    book.save(path)
    assert_expected_table(*read_table(path, "outcome"))
    assert len(read_table(path, "outcome", sheet="old")[1]) == 12


def test_reads_durations_and_times_of_day_as_seconds(tmp_path):
    seconds = [7000 * index + 61 for index in range(14)]
    durations = [datetime.timedelta(seconds=count) for count in seconds]
    times = [(datetime.datetime(2020, 1, 1) + duration).time() for duration in durations]
    path = write_workbook(
        tmp_path / "a.xlsx", data=[["start", "duration"], *zip(times, durations, strict=True)]
    )
    X, y = read_table(path, "duration")
    assert y.tolist() == seconds and X.start.tolist() == [count % 86400 for count in seconds]
    frame = pd.DataFrame({"duration": [durations[0], None, -durations[0], durations[-1]]})
    np.testing.assert_equal(parse_features(frame)[1][:, 0], [61, np.nan, -61, seconds[-1]])


@pytest.mark.parametrize(
    ("cell", "expected", "unit"),
    [("12:05 AM", 5, "min"), ("1:05 pm", 785, "min"), ("-0:01:30", -90, "s"), ("26:00:00,5", 93600.5, "s")],
)
def test_parses_clock_time(cell, expected, unit):
    assert parse_quantity(cell) == ({".": expected, ",": expected}, unit)


def test_rejects_minutes_and_seconds_beside_hours(read_csv):
    with pytest.raises(ValueError, match="line 22 has '59:30'"):
        read_csv(format_target([*(f"1:{minutes}:00" for minutes in range(10, 30)), "59:30"]))


@pytest.mark.parametrize(
    ("layout", "line"),
    [
        ("data total", 42),
        ("data mean total", 43),
        ("data total mean", 42),
        ("total data", 2),
        ("data total data", 42),
    ],
)
@pytest.mark.parametrize("target", ["sales", "region"])
def test_rejects_totals_row(read_csv, layout, line, target):
    data = pd.DataFrame(np.random.default_rng(0).gamma(2, 50, (40, 2)).round(1), columns=["area", "sales"])
    parts = {"total": data.agg(["sum"]), "mean": data.agg(["mean"]), "data": data}
    table = pd.concat(parts[name] for name in layout.split())
    with pytest.raises(ValueError, match=f"line {line} is a row of totals"):
        read_csv(table.assign(region=np.arange(len(table)) % 3).to_csv(index=False), target)


def test_skewed_or_cumulative_values_are_no_totals(read_csv):
    rng = np.random.default_rng(0)
    for _ in range(10):
        table = pd.DataFrame({"a": rng.lognormal(0, 2, 50).round(2), "outcome": rng.poisson(0.3, 50)})
        read_csv(table.assign(b=table.a.cumsum(), c=2.0**table.index).to_csv(index=False), task="regression")


@pytest.mark.parametrize(
    ("header", "cell", "expected"),
    [
        ("Body Mass (g),y", "{}", "g"),
        ("fat [%],y", "{}", "percent"),
        ("height_cm,y", "{}", "cm"),
        ("price,y", "${}", "$"),
        ("dose,y\nmg/l,years", "{}", "mg/l"),
        ("score (self-reported),y", "{}", ""),
    ],
)
def test_finds_display_unit(tmp_path, header, cell, expected):
    (path := tmp_path / "a.csv").write_text(
        header + "".join(f"\n{cell.format(20 + i)},{i}" for i in range(20))
    )
    assert next(iter(read_dataset(path, "y")[0].units.values())) == expected


@pytest.mark.parametrize(
    "texts",
    [
        ["2020-03-02", "2020-05-13"],
        ["02/03/2020", "13/05/2020"],
        ["2020-03-02", "13/05/2020"],
        ["03/02/20", "05/13/20"],
        ["02Mar2020", "Wednesday, May 13, 2020"],
        ["2. März 2020", "13 de mayo de 2020"],
    ],
)
def test_parses_dates(texts):
    actual = parse_dates(pd.Series([*texts, None], dtype="category"))
    assert actual.dt.strftime("%F").fillna("").tolist() == ["2020-03-02", "2020-05-13", ""]
