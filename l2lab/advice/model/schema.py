"""The current format of `model.json`, which msgspec validates. docs/advice.md describes each key."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from l2lab.advice.io.columns import Column
from l2lab.advice.model.preprocessing import MISSING_CATEGORY
from l2lab.advice.model.targets import TargetTransform

FORMAT, VERSION = "l2lab-model", 3

type Index = Annotated[int, Meta(ge=0)]
type Float32 = Annotated[float, Meta(ge=-3.4e38, le=3.4e38)]
type NonEmpty[T] = Annotated[list[T], Meta(min_length=1)]


class NumericInput(Struct, tag="numeric", tag_field="kind", forbid_unknown_fields=True):
    column: Index
    knots: NonEmpty[float]
    levels: NonEmpty[Float32]
    gap: Float32

    def __post_init__(self) -> None:
        if len(self.knots) != len(self.levels) or self.knots != sorted(self.knots):
            raise ValueError("knots must be sorted, and as many as levels")


class OneHotInput(Struct, tag="one_hot", tag_field="kind", forbid_unknown_fields=True):
    column: Index
    one_of: list[Annotated[int, Meta(ge=MISSING_CATEGORY)]]
    centre: Float32 = 0.0


class StoredNetwork(Struct, omit_defaults=True):
    weights: NonEmpty[list[list[Float32]]]
    biases: NonEmpty[list[Float32]]
    activation: Literal["tanh", "relu"]
    lambdas: list[float]
    noise_std: Annotated[float, Meta(gt=0)] = 1.0


class ModelFile(Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    likelihood: Literal["bernoulli", "categorical", "gaussian", "student_t"]
    classes: list[bool | int | float | str]
    positive: Index
    target_transform: TargetTransform | None = None
    file_columns: list[str]
    target: str | None
    sampled: bool
    columns: NonEmpty[Column]
    inputs: NonEmpty[NumericInput | OneHotInput]
    networks: NonEmpty[StoredNetwork]

    def __post_init__(self) -> None:
        """Check the constraints between keys. msgspec reports a ValueError as a validation error."""
        _check_unique("classes", self.classes)
        _check_unique("file_columns", self.file_columns)
        _check_unique("columns", (column.name for column in self.columns))
        is_regression = self.likelihood in ("gaussian", "student_t")
        likelihood = {0: self.likelihood if is_regression else None, 1: None, 2: "bernoulli"}
        if likelihood.get(len(self.classes), "categorical") != self.likelihood or self.positive > 1:
            raise ValueError("likelihood, classes and positive are inconsistent")
        if is_regression != (self.target_transform is not None):
            raise ValueError("a regression needs target_transform, and a classifier has none")
        if self.target not in (None, *self.file_columns):
            raise ValueError(f"the target {self.target!r} is not in file_columns")
        if len({network.activation for network in self.networks}) > 1:
            raise ValueError("the networks must have one activation")
        for entry in self.inputs:
            if entry.column >= len(self.columns):
                raise ValueError(
                    f"an input reads column {entry.column}, but there are {len(self.columns)} columns"
                )
            column = self.columns[entry.column]
            indices = entry.one_of if isinstance(entry, OneHotInput) else []
            has_kind = isinstance(entry, NumericInput) == (column.categories is None)
            has_span = column.span is None or len(column.span) == 2
            if not (has_kind and has_span) or any(index >= len(column.categories or []) for index in indices):
                raise ValueError(f"the column {column.name!r} is inconsistent with its inputs")


def _check_unique(key: str, names: Iterable[Hashable]) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{key} has {duplicates[0]!r} more than once")
