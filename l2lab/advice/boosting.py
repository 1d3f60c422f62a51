"""Gradient boosting: a baseline that shows what trees would gain, and that cannot be saved."""

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from l2lab.advice.estimators.groups import Fold, Labels
from l2lab.advice.estimators.linear import Array, pad_probabilities
from l2lab.advice.estimators.outliers import fit_target_scale
from l2lab.advice.model.noise import NoiseModel, Predictions
from l2lab.advice.model.support import Support

type Inputs = NDArray[np.float32]
type Booster = HistGradientBoostingClassifier | HistGradientBoostingRegressor


def predict_classes(
    inputs: Inputs, labels: Labels, fold: Fold, new_inputs: Inputs, class_count: int, seed: int
) -> Array:
    """Return the probabilities of all classes. `fold` splits the training rows for early stopping."""
    training, held_out = fold
    held_out = held_out[np.isin(labels[held_out], labels[training])]
    booster = _fit_early_stopped(HistGradientBoostingClassifier(), inputs, labels, (training, held_out), seed)
    booster.fit(inputs, labels)
    return pad_probabilities(booster.predict_proba(new_inputs), booster.classes_, class_count, len(labels))


def predict_numbers(
    inputs: Inputs, y: Array, fold: Fold, new_inputs: Inputs, new_y: Array, support: Support, seed: int
) -> tuple[Array, Array]:
    """Return the predictive means, and the log densities of `new_y`, with the outliers and noise of the networks."""
    kept, scale = fit_target_scale(inputs, y, np.ones(len(y)), support)
    training, held_out = (rows if len(common := np.intersect1d(rows, kept)) == 0 else common for rows in fold)
    # Poisson's loss has the log link, and is consistent for any nonnegative target.
    has_link = support.lower is not None and support.upper is None and y[training].max() > support.lower
    origin = support.bounds[0] if has_link else scale.mean
    targets = (y.clip(*support.bounds) - origin) / scale.std
    booster = HistGradientBoostingRegressor("poisson" if has_link else "squared_error")
    booster = _fit_early_stopped(booster, inputs, targets, (training, held_out), seed)

    def predict(rows: Inputs) -> Predictions:
        return Predictions(
            rows, scale.transform(origin + scale.std * booster.predict(rows)), np.zeros(len(rows))
        )

    noise = NoiseModel.fit(scale, predict(inputs[held_out]), y[held_out], np.ones(len(held_out)))
    booster.fit(inputs[kept], targets[kept])
    predictions = predict(new_inputs)
    return scale.invert(predictions.means), noise.predict_log_density(predictions, new_y)


def _fit_early_stopped(
    booster: Booster, inputs: Inputs, targets: Array | Labels, fold: Fold, seed: int
) -> Booster:
    """Fit to the fold's training rows, and set `max_iter` to the best iteration for a refit."""
    training, held_out = fold
    booster.set_params(
        max_depth=5, min_samples_leaf=min(20, 2 + len(targets) // 50), early_stopping=True, random_state=seed
    )
    booster.fit(inputs[training], targets[training], X_val=inputs[held_out], y_val=targets[held_out])
    return booster.set_params(max_iter=max(1, int(booster.validation_score_.argmax())), early_stopping=False)
