"""Each column's effect: the partial dependence of the prediction on it, with a credible band."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from l2lab.advice.io.columns import Values
from l2lab.advice.model import Label, Model
from l2lab.advice.report.formatting import format_quantity

SAMPLE_ROWS = 60
MIN_CLASS_EFFECT = 0.05  # in probability


class EffectPoint(NamedTuple):
    label: str  # the column's value, as text
    mean: float  # the prediction there, averaged over rows
    low: float  # the ends of its 90% credible interval, which equal `mean` unless the model is a posterior
    high: float


class PartialDependence(NamedTuple):
    effect_size: float  # the range of a row's prediction over the grid, averaged over rows
    name: str
    points: list[EffectPoint]
    label: Label  # the class that the probabilities are of, or None for a regression


def compute_partial_dependence(
    model: Model, features: pd.DataFrame, units: Mapping[str, str], max_count: int = 8
) -> list[PartialDependence]:
    """Return the effects of the `max_count` strongest columns: of more than two classes, on each that moves."""
    values, effects = model.parse_rows(features, validate=False), []
    sample = np.random.default_rng(0).permutation(values)[:SAMPLE_ROWS]
    for index in np.argsort(-model.compute_relevance(values).mean(axis=0))[: max_count + max_count // 2]:
        column, present = model.preprocessor.columns[index], pd.Series(values[:, index]).dropna()
        if column.categories is None and present.nunique() > 5:
            grid = list(present.quantile([0.05, 0.25, 0.5, 0.75, 0.95], "nearest").unique())
        else:
            grid = sorted(present.value_counts().index[:6])
        if len(present) < 0.95 * len(values):
            grid.append(np.nan)
        by_row, by_member = [], []
        for value in grid:
            predictions = _predict_members(
                model, np.where(np.arange(values.shape[1]) == index, value, sample)
            )
            by_row.append(predictions.mean(axis=1))
            by_member.append(predictions.mean(axis=0))
        sizes, means = np.ptp(by_row, axis=0).mean(axis=0), np.mean(by_member, axis=1)
        lows, highs = np.quantile(by_member, [0.05, 0.95], axis=1) if model.is_posterior else (means, means)
        labels = [
            "missing"
            if np.isnan(value)
            else column.categories[int(value)]
            if column.categories
            else format_quantity(value, units[column.name], 6)
            for value in grid
        ]
        classes = (
            [model.classes[model.positive_index]] if len(model.classes) == 2 else model.classes or [None]
        )
        effects.append(
            [
                PartialDependence(
                    size, column.name, list(map(EffectPoint, labels, *curves, strict=True)), label
                )
                for size, label, *curves in zip(sizes, classes, means.T, lows.T, highs.T, strict=True)
                if size >= min(MIN_CLASS_EFFECT, sizes.max())
            ]
        )
    effects.sort(key=lambda by_class: -max(effect.effect_size for effect in by_class))
    return [effect for by_class in effects[:max_count] for effect in by_class]


def _predict_members(model: Model, values: Values) -> NDArray[np.float64]:
    """Return each member's predictive mean, with shape (rows, members, outputs)."""
    means = model.predict_members(values)
    return np.atleast_3d(model.orient_to_positive(means) if len(model.classes) == 2 else means)
