"""The current format of `model.json`, which msgspec validates. docs/estimators.md describes each key."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from l2lab.advice.io.columns import Column
from l2lab.advice.model.noise import MEAN_FEATURE_COUNT, NoiseModel
from l2lab.advice.model.preprocessing import MISSING_CATEGORY
from l2lab.advice.model.transformed_target import TransformedTarget

FORMAT, VERSION = "l2lab-model", 4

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
    noise_std: Annotated[float, Meta(gt=0)] | None = None  # required with `target_transform`


class ModelFile(Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    likelihood: str
    classes: list[bool | int | float | str]
    positive: Index
    noise: NoiseModel | None
    target_transform: TransformedTarget | None = None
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
        if len(self.classes) == 1 or self.positive > 1:
            raise ValueError("classes must not have exactly one entry, and positive must be 0 or 1")
        if sum(map(bool, [self.classes, self.noise, self.target_transform])) != 1:
            raise ValueError("a model needs exactly one of classes, noise and target_transform")
        if self.target_transform and any(network.noise_std is None for network in self.networks):
            raise ValueError("with target_transform, each of the networks needs noise_std")
        if self.noise:
            count = MEAN_FEATURE_COUNT + 2 * len(self.inputs)
            lists = self.noise.log_std, self.noise.lower_logit, self.noise.upper_logit
            if any(coefficients is not None and len(coefficients) != count for coefficients in lists):
                raise ValueError(f"each list of coefficients in noise needs {count} entries")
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
