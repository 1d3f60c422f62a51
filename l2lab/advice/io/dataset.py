"""A table with its target, and the schema of the file that it came from."""

import json
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from l2lab.advice.io.columns import Column, Values
from l2lab.advice.io.limits import check_table_size
from l2lab.advice.io.targets import Task

_SCHEMA_KEY = "l2lab"


@dataclass(frozen=True)
class Schema:
    """The format of a source file. A model stores it, so that new files are parsed in the same way."""

    columns: dict[str, Column] = field(default_factory=dict)  # in file order, the target included
    target_name: str | None = None

    @classmethod
    def from_frame(cls, X: pd.DataFrame) -> Self:
        """Return the schema that `Dataset.to_frame` attached to X, or an empty one."""
        target_name, columns = json.loads(X.attrs.get(_SCHEMA_KEY, "[null, {}]"))
        return cls({name: Column(**fields) for name, fields in columns.items()}, target_name)


@dataclass(frozen=True)
class Dataset:
    features: pd.DataFrame
    target: pd.Series
    schema: Schema = field(default_factory=Schema)
    notes: list[str] = field(default_factory=list)  # what the reader skipped or merged
    unlabelled_count: int = 0  # the rows that were excluded because their target is missing
    task: Task = "binary"
    lines: pd.Index = field(default_factory=lambda: pd.Index([]))  # each row's line number in the file
    units: dict[str, str] = field(default_factory=dict)  # by column name, for display

    def to_frame(self) -> pd.DataFrame:
        """Return the features with the metadata in `attrs`: its only route through scikit-learn's `fit(X, y)`."""
        columns = {name: vars(column) for name, column in self.schema.columns.items()}
        X = self.features.copy(deep=False)
        # The schema is one string, because pandas deep-copies attrs whenever a column is selected.
        schema = json.dumps([self.schema.target_name, columns])
        X.attrs = {"notes": self.notes, "unlabelled": self.unlabelled_count, _SCHEMA_KEY: schema}
        return X


def parse_features(features: pd.DataFrame, schema: Schema | None = None) -> tuple[list[Column], Values]:
    """Infer the column types of a DataFrame and parse it, as for a file. The dtype `category` stays categorical."""
    check_table_size(*features.shape)
    formats = schema.columns if schema else {}
    columns, values = [], []
    for name, cells in features.items():
        columns.append(formats.get(str(name), Column(str(name))).infer_type(cells))
        values.append(columns[-1].parse(cells))
    return columns, np.column_stack(values)
