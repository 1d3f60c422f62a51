"""Parse the target column, and infer the task."""

from dataclasses import replace
from typing import Literal

import pandas as pd

from l2lab.advice.io.columns import Column
from l2lab.advice.io.messages import truncate_list
from l2lab.checks import check_choice
from l2lab.mlp.likelihoods import MAX_CLASSES

type Task = Literal["binary", "multiclass", "regression"]

TASK_CHOICES = "binary", "multiclass", "classification", "regression"
MIN_CLASS_SIZE = 5  # one row for each fold
MIN_REGRESSION_ROWS = 2 * MIN_CLASS_SIZE
MAX_INTEGER_CLASSES = 10  # a target with more distinct integers is a regression


def infer_task(y: pd.Series, requested: str | None = None) -> Task:
    """Text, two values or a few integers are classes. Other numbers are a regression."""
    if requested:
        check_choice("task", requested, TASK_CHOICES)
    distinct_count = y.nunique()
    is_continuous = y.dtype.kind in "iuf" and distinct_count > 2
    is_continuous = is_continuous and (distinct_count > MAX_INTEGER_CLASSES or (y % 1).any())
    if requested == "regression" or (not requested and is_continuous):
        return "regression"
    return "binary" if distinct_count <= 2 or requested == "binary" else "multiclass"


def parse_target(
    column: Column, cells: pd.Series, decimal_marks: set[str], task: str | None
) -> tuple[Column, pd.Series]:
    """Return the column's format, and numbers if all labels are numeric (1 and 1.0 are one class), or else text."""
    if task == "regression":
        column = column.infer_numbers(cells, decimal_marks)
    elif column.categories is None:
        column = column.infer_type(cells, decimal_marks)
    y = column.parse_series(cells, decimal_marks)
    if y.nunique() < 2 and task != "regression":  # then the missing-value code or the dash is a label
        y = replace(column, missing=[]).infer_categories(cells).parse_series(cells, decimal_marks)
        if all(label.replace(".", "", 1).isdecimal() for label in y.cat.categories):
            y = y.astype(float)
    return column, (y if y.dtype == float else y.astype(object).infer_objects()).rename(column.name)


def check_target(y: pd.Series, task: Task, is_requested: bool) -> list[str]:
    """Raise a ValueError if `y`, which is indexed by line, does not suit `task`. Return notes for the user."""
    counts, name = y.value_counts(), f"the target '{y.name}'"
    if task == "regression":
        if len(counts) < 2 or len(y) < MIN_REGRESSION_ROWS:
            raise ValueError(
                f"too few examples: a regression needs {MIN_REGRESSION_ROWS} rows and 2 distinct values, "
                f"and {name} has {len(y)} and {len(counts)}"
            )
        could_be_codes = (
            y.dtype.kind in "iu" and len(counts) <= MAX_CLASSES and counts.median() >= MIN_CLASS_SIZE
        )
        note = f"The {len(counts)} integers in '{y.name}' were read as a quantity. For codes, add --task multiclass."
        return [note] if could_be_codes and not is_requested else []
    rare = counts[counts < MIN_CLASS_SIZE]
    if len(counts) < 2 or (task == "binary" and len(counts) > 2):
        raise ValueError(
            f"{name} must have two classes, and has {len(counts)}: {_describe_classes(y, counts)}"
        )
    if len(counts) > MAX_CLASSES:
        raise ValueError(
            f"{name} has {len(counts):,} classes, and the limit is {MAX_CLASSES}: {_describe_classes(y, counts)}"
        )
    remedy = ". If it is a quantity, add --task regression" * (task != "binary" and y.dtype.kind in "iuf")
    if len(counts) - len(rare) < 2:
        raise ValueError(
            f"too few examples: two classes need {MIN_CLASS_SIZE} rows each, and {name} has "
            f"{_describe_classes(y, counts)}{remedy}"
        )
    if len(rare) and len(counts) - len(rare) == 2 and not is_requested:
        raise ValueError(
            f"{name} has {len(counts)} classes: {_describe_classes(y, counts)}. "
            f"Correct the rare ones if they are typos, or else add --task multiclass{remedy}"
        )
    notes = [f"Too few rows to learn or score the class {_describe_classes(y, rare)}."] if len(rare) else []
    if remedy and not is_requested:
        notes.append(f"The {len(counts)} integers in '{y.name}' were read as classes{remedy}.")
    return notes


def _describe_classes(y: pd.Series, counts: pd.Series) -> str:
    descriptions = [
        f"{truncate_list([label])} ({count} rows, first on line {(y == label).idxmax()})"
        for label, count in counts.head(8).items()
    ]
    return ", ".join(descriptions) + ", …" * (len(counts) > 8)
