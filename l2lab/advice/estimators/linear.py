"""The linear baselines, stored as networks without hidden layers."""

from dataclasses import dataclass, replace
from typing import override

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression, Ridge

from l2lab.advice.estimators.base import FitResult, RandomState, TableClassifier, TableRegressor, TrainingData
from l2lab.advice.estimators.groups import Fold, Labels, make_strata, make_stratified_folds
from l2lab.advice.model.preprocessing import MAX_Z_SCORE
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.likelihoods import Likelihood, StudentT
from l2lab.mlp.losses import DEGREES_OF_FREEDOM

type Array = NDArray[np.float64]

ALPHAS = 1 / np.logspace(-3, 2, 8)  # strongest first


def pad_probabilities(probabilities: Array, classes: Labels, class_count: int, training_count: int) -> Array:
    """Return a column for every class. One that is not in `classes` gets half the probability of one training row."""
    padded = np.full((len(probabilities), class_count), 0.5 / training_count)
    padded[:, classes] = probabilities
    return padded / padded.sum(axis=1, keepdims=True)


def fit_noise(residuals: Array, likelihood: Likelihood) -> tuple[float, float]:
    """Return the maximum-likelihood location and scale of Gaussian or Student-t noise, the latter by EM."""
    location, scale = residuals.mean(), max(residuals.std(), 1e-6)
    for _ in range(50 * isinstance(likelihood, StudentT)):
        weights = (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM + ((residuals - location) / scale) ** 2)
        location = np.average(residuals, weights=weights)
        scale = max(np.sqrt(np.mean(weights * (residuals - location) ** 2)), 1e-6)
    return float(location), float(scale)


@dataclass(eq=False, repr=False)
class LinearClassifier(TableClassifier):
    """Logistic regression with a cross-validated L2 penalty."""

    random_state: RandomState = None

    @override
    def _fit_networks(self, data: TrainingData, seed: int) -> FitResult:
        inputs, labels = data.compute_inputs().astype(float), data.targets.astype(np.intp)
        # Newton's method converges tightly enough to give the same digits on any CPU.
        solver = "newton-cholesky" if inputs.shape[1] * data.likelihood.output_count <= 200 else "newton-cg"
        folds = [fold for fold in _make_folds(data, seed) if np.ptp(labels[fold[0]])]
        estimators = [LogisticRegression(solver=solver, tol=1e-6, warm_start=True) for _ in folds]
        best_alpha, best_loss = ALPHAS[0], np.inf
        for alpha in ALPHAS:
            loss = 0.0
            for estimator, (training, held_out) in zip(estimators, folds, strict=True):
                estimator.alpha = alpha
                probabilities = estimator.fit(inputs[training], labels[training]).predict_proba(
                    inputs[held_out]
                )
                padded = pad_probabilities(
                    probabilities, estimator.classes_, int(labels.max()) + 1, len(training)
                )
                loss -= np.log(padded[np.arange(len(held_out)), labels[held_out]] + 1e-15).sum()
            if loss >= best_loss:  # past the minimum of the validation curve
                break
            best_alpha, best_loss = alpha, loss
        best = LogisticRegression(alpha=best_alpha, solver=solver, tol=1e-7).fit(inputs, labels)
        return FitResult(_build_ensemble(data, np.vstack([best.coef_.T, best.intercept_])), [(0.0,)])


@dataclass(eq=False, repr=False)
class LinearRegressor(TableRegressor):
    """Ridge regression on the transformed target. The penalty and the noise come from cross-validation."""

    random_state: RandomState = None

    @override
    def _fit_networks(self, data: TrainingData, seed: int) -> FitResult:
        inputs, targets = data.compute_inputs().astype(float), data.targets.astype(float)
        clipped = targets.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        repeated = np.repeat(clipped[:, None], len(ALPHAS), axis=1)  # Ridge takes one alpha for each output
        predictions = np.empty_like(repeated)
        for training, held_out in _make_folds(data, seed):
            predictions[held_out] = (
                Ridge(ALPHAS).fit(inputs[training], repeated[training]).predict(inputs[held_out])
            )
        index = np.square(predictions - repeated).sum(axis=0).argmin()
        best = Ridge(ALPHAS[index]).fit(inputs, clipped)
        location, scale = fit_noise(targets - predictions[:, index], data.likelihood)
        ensemble = _build_ensemble(data, np.append(best.coef_, best.intercept_ + location)[:, None])
        return FitResult(replace(ensemble, noise_stds=scale), [(0.0,)])


class ConstantRegressor(TableRegressor):
    """A regression's base rate: the target's marginal density, in the same family as the other models' noise."""

    @override
    def _fit_networks(self, data: TrainingData, seed: int) -> FitResult:
        location, scale = fit_noise(data.targets.astype(float), data.likelihood)
        layer = np.append(np.zeros(data.preprocessor.input_count), location)[:, None]
        return FitResult(replace(_build_ensemble(data, layer), noise_stds=scale), [(0.0,)])


def _make_folds(data: TrainingData, seed: int) -> list[Fold]:
    return make_stratified_folds(
        make_strata(data.targets, data.likelihood, data.groups, 4), data.groups, 4, seed
    )


def _build_ensemble(data: TrainingData, layer: Array) -> Ensemble:
    """`layer` has the shape (inputs + 1, outputs), with the biases in the last row."""
    return Ensemble.from_layers(Architecture(len(layer) - 1, (), "tanh", data.likelihood), [layer[None]])
