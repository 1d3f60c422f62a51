"""Read a user's file into features and a target."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from l2lab.advice.io.cells import (
    is_clock_time,
    is_missing,
    is_number,
    is_zero_padded,
    normalize_text,
    parse_detection_limit,
    parse_quantity,
)
from l2lab.advice.io.columns import Column
from l2lab.advice.io.dataset import Dataset, Schema
from l2lab.advice.io.layout import FilePath, find_column, read_raw_table
from l2lab.advice.io.messages import DataWarning, truncate_list
from l2lab.advice.io.targets import check_target, infer_task, parse_target
from l2lab.advice.io.totals import reject_totals
from l2lab.advice.io.units import find_display_unit
from l2lab.checks import is_collection

type OneOrMany[T] = T | Iterable[T] | None
type ColumnSelector = str | int  # a name, or a number from 1
type MissingCodes = OneOrMany[str | float] | Mapping[Any, OneOrMany[str | float]]


class UnlabelledRowsWarning(DataWarning):
    """Rows were excluded because their target is missing."""


def ensure_list(entries: object) -> list[Any]:
    """Wrap a single entry in a list. None and the empty string give an empty list."""
    if is_collection(entries):
        return list(entries)
    return [] if entries in (None, "") else [entries]


def read_table(
    path: FilePath,
    target: ColumnSelector,
    *,
    task: str | None = None,
    categorical: OneOrMany[ColumnSelector] = (),
    missing: MissingCodes = (),
    drop: OneOrMany[ColumnSelector] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the features and the target of a text file or a workbook.

    Parameters
    ----------
    path : str or path-like
        A CSV, TSV, xlsx, xls or ods file.
    target : str or int
        The column to predict. Any column is given by its name, or by its number from 1.
    task : str, default=None
        As in `advise`.
    categorical : column or list of columns, default=()
        Columns whose numbers are codes.
    missing : list or dict, default=()
        More missing-value codes: a list for all columns, or a mapping from column to list.
    drop : column or list of columns, default=()
        Columns to leave out.
    sheet : str, default=None
        The sheet of a workbook with several tables.
    encoding : str, default=None
        The code page of text that is not UTF-8, UTF-16 or Windows-1252.

    Returns
    -------
    X : DataFrame of shape (rows, columns)
        Floats and categories. ``X.attrs["notes"]`` says what was skipped or merged, and ``X.attrs["unlabelled"]``
        counts the rows without a target, which are left out with a warning.
    y : Series of shape (rows,)
        The target.

    Raises
    ------
    ValueError
        If the content is ambiguous or invalid. The message names the line.

    Examples
    --------
    >>> from l2lab import read_table
    >>> X, y = read_table("patients.csv", target="outcome")
    >>> list(X), sorted(set(y))
    (['age', 'dose', 'ward'], ['ill', 'well'])
    """
    dataset, dropped = read_dataset(
        path,
        target,
        task=task,
        categorical=categorical,
        missing=missing,
        drop=drop,
        sheet=sheet,
        encoding=encoding,
    )
    if dataset.unlabelled_count:
        warnings.warn(dataset.notes[0], UnlabelledRowsWarning, stacklevel=2)
    return dataset.to_frame().drop(columns=dropped), dataset.target


def read_dataset(
    path: FilePath,
    target: ColumnSelector,
    *,
    task: str | None = None,
    categorical: OneOrMany[ColumnSelector] = (),
    missing: MissingCodes = (),
    drop: OneOrMany[ColumnSelector] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> tuple[Dataset, list[str]]:
    """Return the dataset, and the names of the columns in `drop`.

    Those columns stay in the features because they can identify groups of dependent rows.
    """
    expected_names = [] if normalize_text(target).isdecimal() else [str(target)]
    cells, _, decimal_marks, notes, subheadings = read_raw_table(path, expected_names, sheet, encoding)
    names = list(cells)
    target_name, columns = find_column(names, target), _create_columns(names, missing)
    dropped = sorted({find_column(names, selector) for selector in ensure_list(drop)})
    if target_name in dropped:
        raise ValueError(f"'{target_name}' is the target, so `drop` cannot name it")
    categorical_names = {find_column(names, selector) for selector in ensure_list(categorical)}
    if target_name in categorical_names:
        if task == "regression":
            raise ValueError(f"`categorical` names the target '{target_name}', but `task` is regression")
        task = task or "classification"
        columns[target_name] = columns[target_name].infer_categories(cells[target_name])
    target_column, y = parse_target(columns[target_name], cells[target_name], decimal_marks, task)
    if unlabelled := y.index[y.isna()].tolist():
        notes.insert(
            0, f"Left out {len(unlabelled)} rows without a label: lines {truncate_list(unlabelled)}."
        )
    cells, y, features = cells[y.notna()], y.dropna(), {}
    task = task or ("regression" if target_column.unit == "s" and y.nunique() > 2 else None)
    if y.dtype == float and (y % 1 == 0).all() and (y.abs() < 2**53).all():
        y = y.astype(int)
    if y.empty:
        raise ValueError(f"the target '{target_name}' is missing in every row")
    if target_column.categories is None:
        columns[target_name] = target_column
        notes += _describe_numbers(target_column, cells[target_name])
    for name in names:
        if name in dropped:
            features[name] = cells[name].mask(cells[name].map(is_missing))
            with suppress(ValueError):  # an invalid cell may be why the column is dropped
                column = columns[name].infer_type(cells[name], decimal_marks)
                features[name] = column.parse_series(cells[name], decimal_marks)
        elif name != target_name:
            is_declared = name in categorical_names
            column = (
                columns[name].infer_categories(cells[name])
                if is_declared
                else columns[name].infer_type(cells[name], decimal_marks)
            )
            columns[name], features[name] = column, column.parse_series(cells[name], decimal_marks)
            notes += [] if is_declared else _describe_parsing(column, cells[name], features[name])
    if len(features) == len(dropped):
        raise ValueError(f"there is no column to predict from; the file has {truncate_list(names)}")
    X = pd.DataFrame(features)
    reject_totals(X, y)
    inferred_task = infer_task(y, task)
    notes += check_target(y, inferred_task, bool(task))
    # Categories are left out of the schema: each fit infers them from its own rows.
    schema = Schema({name: replace(column, categories=None) for name, column in columns.items()}, target_name)
    units = {name: find_display_unit(columns[name], cells[name], subheadings.get(name, "")) for name in names}
    X, lines = X.reset_index(drop=True), y.index
    return Dataset(
        X, y.reset_index(drop=True), schema, notes, len(unlabelled), inferred_task, lines, units
    ), dropped


def _create_columns(names: list[str], missing: MissingCodes) -> dict[str, Column]:
    """Give each column its missing-value codes. In a mapping, the key None applies to every column."""
    columns = {name: Column(name) for name in names}
    for selector, codes in (missing if isinstance(missing, Mapping) else {None: missing}).items():
        for name in names if selector is None else [find_column(names, selector)]:
            columns[name].missing.extend(map(str, ensure_list(codes)))
    return columns


def _describe_numbers(column: Column, cells: pd.Series) -> list[str]:
    name = column.name
    if column.unit in ("s", "min") and is_clock_time(example := cells.iloc[0]):
        return [
            f"'{name}' holds times, so '{example}' was read as {parse_quantity(example).values['.']:g} {column.unit}."
        ]
    limits = [cell for cell in cells.unique() if parse_detection_limit(cell).values]
    note = (
        f"In '{name}', {cells.isin(limits).sum()} values are detection limits: {truncate_list(limits, 3)}. "
        "A value below a limit counts as half of it, and one above as the limit itself."
    )
    return [note] if limits else []


def _describe_parsing(column: Column, cells: pd.Series, values: pd.Series) -> list[str]:
    """Return notes on the parsing decisions that the user should check."""
    name, spellings, notes = column.name, cells[values.notna()].unique().tolist(), []
    if column.categories is None:
        if padded := next(filter(is_zero_padded, spellings), None):
            notes.append(
                f"'{name}' was read as numbers. If '{padded}' is a code, name the column with --categorical."
            )
        return notes + _describe_numbers(column, cells[values.notna()])
    if merged := sorted(set(spellings) - set(column.categories)):
        notes.append(
            f"In '{name}', {truncate_list(merged)} joined categories that differ in case or spacing."
        )
    if len(words := [cell for cell in spellings if not is_number(cell)]) < len(spellings):
        examples = truncate_list(words or spellings, 3)
        notes.append(f"'{name}' has numbers, but was read as categories: {examples}.")
    return notes
