"""Gradient boosting: a baseline that shows what trees would gain, and that cannot be saved."""

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from l2lab.advice.estimators.groups import Fold, Labels
from l2lab.advice.estimators.linear import Array, fit_noise, pad_probabilities
from l2lab.advice.model import TargetTransform
from l2lab.advice.model.preprocessing import MAX_Z_SCORE
from l2lab.advice.model.targets import has_point_mass
from l2lab.mlp.likelihoods import Gaussian, StudentT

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
    inputs: Inputs, y: Array, fold: Fold, new_inputs: Inputs, new_y: Array, seed: int
) -> tuple[Array, Array]:
    """Return the predictive means, and the log densities of `new_y`, with the transform and noise of the networks."""
    transform, likelihood = TargetTransform.fit(y, inputs), Gaussian() if has_point_mass(y) else StudentT()
    targets = transform.transform(y).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
    booster = _fit_early_stopped(HistGradientBoostingRegressor(), inputs, targets, fold, seed)
    _, scale = fit_noise(targets[fold[1]] - booster.predict(inputs[fold[1]]), likelihood)
    outputs = booster.fit(inputs, targets).predict(new_inputs)[:, None]
    log_densities = likelihood.compute_log_density(outputs, transform.transform(new_y), scale)
    means = transform.compute_mean(outputs, scale * np.sqrt(likelihood.noise_variance))
    return means, log_densities + np.log(transform.differentiate(new_y))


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
