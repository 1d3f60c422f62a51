"""Map parsed columns to network inputs. The transforms are plain data, shared by fitting, saving and predicting."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from l2lab.advice.io.columns import Column, Values
from l2lab.advice.io.limits import check_table_size

type Vector = NDArray[np.float64]
type Transform = PiecewiseLinearTransform | OneHotFeature

MAX_CATEGORIES = 50  # inputs per column: the rarest categories share the last one
MAX_Z_SCORE = 6.0  # bounds the leverage of an outlier, such as an age of 450
MISSING_CATEGORY = -1
EXTRAPOLATION_MARGIN = 0.3  # of a column's range: further outside it, a regression's new row gets a warning


@dataclass(frozen=True)
class PiecewiseLinearTransform:
    """Interpolates a numeric column from `knots` to `levels`, and is constant beyond the outer knots."""

    column: int
    knots: list[float]
    levels: list[float]
    missing_value: float  # the output for NaN

    def __call__(self, values: Vector) -> Vector:
        return np.where(np.isnan(values), self.missing_value, np.interp(values, self.knots, self.levels))

    @property
    def is_missing_indicator(self) -> bool:
        return len(self.knots) == 1 and self.missing_value != self.levels[0]

    @property
    def is_constant(self) -> bool:
        return len({*self.levels, self.missing_value}) == 1


@dataclass(frozen=True)
class OneHotFeature:
    """Is 1 for the categories in `category_indices` and otherwise 0, minus `offset`."""

    column: int
    category_indices: list[int]
    offset: float = 0.0

    def __call__(self, values: Vector) -> Vector:
        if len(self.category_indices) == 1 and not self.is_missing_indicator:  # np.isin is ten times slower
            return (values == self.category_indices[0]) - self.offset
        indices = np.where(np.isnan(values), MISSING_CATEGORY, values)
        return np.isin(indices, self.category_indices).astype(float) - self.offset

    @property
    def is_missing_indicator(self) -> bool:
        return MISSING_CATEGORY in self.category_indices

    @property
    def is_constant(self) -> bool:
        return False


@dataclass(frozen=True)
class Preprocessor:
    columns: list[Column]
    transforms: list[Transform]  # one for each network input

    @classmethod
    def fit(cls, columns: list[Column], values: Values, for_posterior: bool = False) -> Self:
        """Fit to `values` alone. `for_posterior` centres the one-hot features and reduces skewness."""
        columns, transforms = list(columns), list[Transform]()
        for index, (column, column_values) in enumerate(zip(columns, values.T, strict=True)):
            if column.categories is not None:
                transforms += _fit_one_hot(index, column_values, centred=for_posterior)
                continue
            is_missing = np.isnan(column_values)
            sorted_values = np.sort(column_values[~is_missing])
            if not len(sorted_values) or sorted_values[0] == sorted_values[-1]:
                transforms.append(PiecewiseLinearTransform(index, [0], [0], 0))  # its weights are not trained
            else:
                scaler, span = _fit_scaler(index, sorted_values)
                transforms.append(_reduce_skewness(scaler, sorted_values) if for_posterior else scaler)
                columns[index] = replace(column, span=span)
            if 0 < (missing_fraction := float(is_missing.mean())) < 1:
                transforms.append(_fit_missing_indicator(index, missing_fraction))
        check_table_size(len(values), len(transforms))
        return cls(columns, transforms)

    def transform(self, values: Values) -> NDArray[np.float32]:
        """Return the network inputs, with shape (rows, inputs)."""
        inputs = np.empty((self.input_count, len(values)), np.float32)
        for index, transform in enumerate(self.transforms):
            inputs[index] = transform(values[:, transform.column])
        return np.ascontiguousarray(inputs.T)

    def narrow_spans(self, values: Values) -> Self:
        """Limit each span to near the range of `values`. Beyond it a network flattens, and a trend may not."""
        columns = list(self.columns)
        for index, column in enumerate(columns):
            if column.span:
                low, high = float(np.nanmin(values[:, index])), float(np.nanmax(values[:, index]))
                margin = EXTRAPOLATION_MARGIN * (high - low)
                columns[index] = replace(
                    column, span=[max(column.span[0], low - margin), min(column.span[1], high + margin)]
                )
        return replace(self, columns=columns)

    @property
    def input_count(self) -> int:
        return len(self.transforms)

    @property
    def source_columns(self) -> list[int]:
        """The column index of each input."""
        return [transform.column for transform in self.transforms]

    def find_complete_columns(self) -> set[int]:
        """Return the indices of the columns that affect the inputs, and had no missing value in training.

        Missing values in training leave an indicator in every format version, so this also holds for loaded models.
        """
        used = {transform.column for transform in self.transforms if not transform.is_constant}
        return used - {transform.column for transform in self.transforms if transform.is_missing_indicator}


def _select_inliers(sorted_values: Vector) -> Vector:
    """Drop the values that are far outside the central 90%. The values must not all be equal."""
    tail_count = math.ceil(len(sorted_values) / 20)
    low, high = sorted(sorted_values[[tail_count, -1 - tail_count]])
    distances = abs(sorted_values - sorted_values[len(sorted_values) // 2])
    margin = 3 * (high - low or np.median(distances[distances > 0]))
    return sorted_values[(low - margin <= sorted_values) & (sorted_values <= high + margin)]


def _fit_scaler(column: int, sorted_values: Vector) -> tuple[PiecewiseLinearTransform, list[float]]:
    """Return a clipped z-score, and the range of values that get no warning at prediction time.

    The mean and the standard deviation exclude outliers, so that one typo cannot compress the other values. Outliers
    saturate at ±MAX_Z_SCORE, while a missing value maps to 0, the mean of the inliers.
    """
    count, inliers = len(sorted_values), _select_inliers(sorted_values)
    mean, std = float(inliers.mean()), float(inliers.std())
    knots = [mean - MAX_Z_SCORE * std, mean + MAX_Z_SCORE * std]
    # Isolated outliers of a symmetric column are likely typos. They do not widen the span, so they get a warning.
    has_few_outliers = count - len(inliers) <= 1 + count / 500
    covered = (
        inliers if has_few_outliers and abs(np.mean(((inliers - mean) / std) ** 3)) <= 1 else sorted_values
    )
    span = [min(knots[0], float(covered[0])), max(knots[1], float(covered[-1]))]
    return PiecewiseLinearTransform(column, knots, [-MAX_Z_SCORE, MAX_Z_SCORE], 0), span


def _reduce_skewness(scaler: PiecewiseLinearTransform, sorted_values: Vector) -> PiecewiseLinearTransform:
    """If the skewness exceeds 1, add the standardized rank and standardize the sum. Both terms are monotonic."""
    if abs(np.mean(scaler(sorted_values) ** 3)) <= 1:
        return scaler
    knots = np.union1d(scaler.knots, sorted_values[np.linspace(0, len(sorted_values) - 1, 33).astype(int)])
    ranks = np.searchsorted(sorted_values, knots, "left") + np.searchsorted(sorted_values, knots, "right")
    levels = scaler(knots) + ranks / np.interp(sorted_values, knots, ranks).std()
    outputs = np.interp(sorted_values, knots, levels)
    levels = (levels - outputs.mean()) / outputs.std()
    return PiecewiseLinearTransform(scaler.column, knots.tolist(), levels.tolist(), 0)


def _fit_missing_indicator(column: int, missing_fraction: float) -> PiecewiseLinearTransform:
    """Return a standardized indicator, clipped like a z-score."""
    root_odds = (missing_fraction / (1 - missing_fraction)) ** 0.5
    return PiecewiseLinearTransform(
        column, [0], [-min(root_odds, MAX_Z_SCORE)], min(1 / root_odds, MAX_Z_SCORE)
    )


def _fit_one_hot(column: int, values: Vector, centred: bool) -> list[OneHotFeature]:
    indices = np.where(np.isnan(values), MISSING_CATEGORY, values).astype(int)
    categories, counts = np.unique(indices, return_counts=True)
    frequent, rare = np.split(np.argsort(-counts, kind="stable"), [MAX_CATEGORIES - 1])
    subsets = [*np.sort(frequent)[:, None], *([rare] if len(rare) else [])]
    offsets = centred * counts / len(values)
    return [
        OneHotFeature(column, categories[subset].tolist(), math.fsum(offsets[subset])) for subset in subsets
    ]
