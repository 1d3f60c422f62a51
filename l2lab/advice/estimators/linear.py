"""The linear baselines, stored as networks without hidden layers."""

from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from l2lab.advice.estimators.base import FitResult, RandomState, TableClassifier, TableRegressor, TrainingData
from l2lab.advice.estimators.groups import Labels, RowIndices
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.likelihoods import Gaussian, Likelihood

type Array = NDArray[np.float64]

ALPHAS = 1 / np.logspace(-3, 2, 8)  # strongest first
MAX_NEWTON_STEPS = 30


def pad_probabilities(probabilities: Array, classes: Labels, class_count: int, training_count: int) -> Array:
    """Return a column for every class. One that is not in `classes` gets half the probability of one training row."""
    padded = np.full((len(probabilities), class_count), 0.5 / training_count)
    padded[:, classes] = probabilities
    return padded / padded.sum(axis=1, keepdims=True)


@dataclass(eq=False, repr=False)
class LinearClassifier(TableClassifier):
    """Logistic regression with a cross-validated L2 penalty."""

    random_state: RandomState = None

    @override
    def _fit_networks(self, data: TrainingData, seed: int) -> FitResult:
        inputs, labels = data.compute_inputs().astype(float), data.targets.astype(np.intp)
        # Newton's method converges tightly enough to give the same digits on any CPU.
        solver = "newton-cholesky" if inputs.shape[1] * data.likelihood.output_count <= 200 else "newton-cg"
        folds = [fold for fold in data.make_folds(seed) if np.ptp(labels[fold[0]])]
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
        return FitResult(
            _build_ensemble(data.likelihood, np.vstack([best.coef_.T, best.intercept_])), [(0.0,)]
        )


@dataclass(eq=False, repr=False)
class LinearRegressor(TableRegressor):
    """Ridge regression. Cross-validation chooses the penalty, and between the identity and the target's own link."""

    random_state: RandomState = None

    @override
    def _fit_networks(self, data: TrainingData, seed: int) -> FitResult:
        inputs, targets, weights = (
            data.compute_inputs().astype(float),
            data.targets.astype(float),
            data.sample_weights,
        )
        # The coefficients lie in the span of the rows, which for a wide table has fewer dimensions.
        basis = np.linalg.qr(inputs.T)[0] if inputs.shape[1] > len(inputs) else np.eye(inputs.shape[1])
        design, folds = np.column_stack([inputs @ basis, np.ones(len(inputs))]), data.make_folds(seed)

        def fit_rows(likelihood: Likelihood, alpha: float, rows: RowIndices) -> Ensemble:
            solution = _fit_penalized_glm(design[rows], targets[rows], weights[rows], likelihood, alpha)
            return _build_ensemble(likelihood, np.append(basis @ solution[:-1], solution[-1])[:, None])

        losses: dict[tuple[Likelihood, float], float] = {}
        for likelihood in dict.fromkeys([data.likelihood, Gaussian()]):
            previous_loss, means = np.inf, np.empty(len(targets))
            for alpha in ALPHAS:
                for training, held_out in folds:
                    means[held_out] = fit_rows(likelihood, alpha, training).predict_mean(inputs[held_out])
                if (loss := weights @ (means - targets) ** 2) >= previous_loss:
                    break
                previous_loss = loss
                if likelihood == data.likelihood or np.array_equal(
                    means, means.clip(*data.likelihood.bounds)
                ):
                    losses[likelihood, alpha] = loss
        refit = partial(fit_rows, *min(losses, key=losses.__getitem__))
        return FitResult(refit(np.arange(len(targets))), [(0.0,)], refit)


class ConstantRegressor(TableRegressor):
    """A regression's base rate: the target's marginal distribution, in the same family as the other models' noise."""

    @override
    def _fit_networks(self, data: TrainingData, seed: int) -> FitResult:
        return FitResult(
            _build_ensemble(data.likelihood, np.zeros((data.preprocessor.input_count + 1, 1))), [(0.0,)]
        )


def _fit_penalized_glm(
    design: Array, y: Array, weights: Array, likelihood: Likelihood, alpha: float
) -> Array:
    """Return the coefficients by Newton's method. The last column of `design` is the intercept's."""
    coefficients, penalties = np.zeros(design.shape[1]), np.append(np.full(design.shape[1] - 1, alpha), 1e-6)
    for _ in range(MAX_NEWTON_STEPS):
        gradients, curvatures = (
            weights * a.ravel() for a in likelihood.differentiate_loss(design @ coefficients[:, None], y)
        )
        gradient = gradients @ design + penalties * coefficients
        step = np.linalg.solve(design.T * curvatures @ design + np.diag(penalties), gradient)
        coefficients -= step
        if not any(likelihood.inverse_bounds) or step @ gradient < 1e-8:  # without a link, one step is exact
            break
    return coefficients


def _build_ensemble(likelihood: Likelihood, layer: Array) -> Ensemble:
    """`layer` has the shape (inputs + 1, outputs), with the biases in the last row."""
    return Ensemble.from_layers(Architecture(len(layer) - 1, (), "tanh", likelihood), [layer[None]])
