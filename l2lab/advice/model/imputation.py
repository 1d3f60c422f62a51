"""Choose what to impute in a numeric column that had no missing value in training.

The prediction at the column's mean can be far too certain: if only rare extremes fail, the mean is sure to be safe.
So the imputed value is the one that best reproduces the predictions for the training rows, were the column withheld.
It is a single number, so the model file and every kind of prediction use it as they would the mean.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from l2lab.advice.model.preprocessing import PiecewiseLinearTransform, Preprocessor
from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats

MAX_COLUMNS = 8  # the most relevant ones. A small effect is nearly linear, and then the mean is right
GRID_SIZE, ROWS_PER_BIN = 13, 8
MIN_GAIN = 0.005  # in the expected loss: for less, the mean stays
MIN_RELATIVE_GAIN = 0.1  # the same, where a class is so rare that the whole loss is small


def choose_imputed_values(
    preprocessor: Preprocessor, ensemble: Ensemble, inputs: Floats, columns: Iterable[int]
) -> Preprocessor:
    """Return `preprocessor` with new imputed values. `columns` are indices, in order of decreasing relevance."""
    complete_columns, transforms = preprocessor.find_complete_columns(), list(preprocessor.transforms)
    numeric = {
        transform.column: (index, transform)
        for index, transform in enumerate(transforms)
        if isinstance(transform, PiecewiseLinearTransform) and transform.column in complete_columns
    }
    first_members = Ensemble(ensemble.architecture, ensemble.parameters[:1], min(ensemble.size, LANES))
    is_classifier = ensemble.architecture.likelihood.task == "classification"
    order = np.random.default_rng(0).permutation(len(inputs))
    for index, transform in [numeric[column] for column in columns if column in numeric][:MAX_COLUMNS]:
        values = inputs[order, index].astype(float)
        grid, step = np.linspace(values.min(), values.max(), GRID_SIZE, retstep=True)
        # A sample that is stratified by the column's value keeps its rare extremes.
        bins = pd.Series(np.searchsorted(grid, values))
        is_sampled = (bins.groupby(bins).cumcount() < ROWS_PER_BIN).to_numpy()
        weights = np.maximum(np.bincount(bins)[bins[is_sampled]] / ROWS_PER_BIN, 1)
        score = partial(_score_candidates, inputs[order[is_sampled]], weights, index)
        losses = score(first_members, np.append(grid, transform.missing_value))
        min_gain = min(MIN_GAIN, MIN_RELATIVE_GAIN * losses.min()) if is_classifier else MIN_GAIN
        if losses.min() < losses[-1] - min_gain:
            fine_grid = grid[losses.argmin()] + step * np.linspace(-1, 1, GRID_SIZE)
            best = fine_grid[score(ensemble, fine_grid).argmin()]
            transforms[index] = replace(transform, missing_value=float(best))
    return replace(preprocessor, transforms=transforms)


def _score_candidates(
    rows: Floats, weights: Doubles, index: int, ensemble: Ensemble, candidates: Doubles
) -> Doubles:
    """Return the mean loss with each candidate as input `index`, if the predictions for `rows` were the truth."""
    probes = np.tile(rows, (len(candidates) + 1, 1, 1))
    probes[:-1, :, index] = candidates[:, None]
    means = ensemble.predict_mean(probes.reshape(-1, rows.shape[1])).reshape(len(probes), len(rows), -1)
    if ensemble.architecture.likelihood.task == "regression":
        losses = np.square(means[:-1] - means[-1]) / 2
    else:
        means = means if means.shape[2] > 1 else np.concatenate([means, 1 - means], axis=2)
        losses = -means[-1] * np.log(means[:-1].clip(1e-15))
    return np.average(losses.sum(axis=2), axis=1, weights=weights)
