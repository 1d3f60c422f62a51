"""A regression's noise: how the distribution of y around its predicted mean depends on the row.

It is fitted by penalised maximum likelihood to predictions that did not use the row's own target, so it serves any
model of the mean.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from l2lab.advice.model.predictive import PredictiveDistribution, Shape
from l2lab.advice.model.preprocessing import Vector
from l2lab.advice.model.support import TargetScale
from l2lab.mlp.simd.lanes import Floats

MEAN_FEATURE_COUNT = (
    3  # a constant and two functions of the mean, before the inputs and their absolute values
)
# A standardised input's coefficient has a Student-t prior, which shrinks chance effects and leaves large ones.
COEFFICIENT_SCALE, COEFFICIENT_DEGREES = 0.03, 2.0
MEAN_COEFFICIENT_SCALE = 0.25
# The Gaussian prior and the limits of the second component's logit weight, log std ratio and shift.
SHAPE_MEAN, SHAPE_STD = np.array([-1.2, 0.6, 0.0]), np.array([0.5, 0.3, 0.6])
SHAPE_BOUNDS = [(-4.0, 1.0), (0.0, 2.0), (-4.0, 4.0)]
STEP = 1e-4  # of the finite differences


class Predictions(NamedTuple):
    """In the units of `TargetScale.transform`."""

    inputs: Floats  # (rows, inputs)
    means: Vector
    variances: Vector  # of the means, between the members of an ensemble


@dataclass(frozen=True)
class NoiseModel:
    """Each list holds the coefficients of a linear function of `_compute_features`."""

    scale: TargetScale
    mean_range: tuple[float, float]  # of the predictions in training. The features are constant beyond it
    log_std: list[float]
    lower_logit: (
        list[float] | None
    )  # of `PredictiveDistribution.lower_fraction`; None if no row was at the bound
    upper_logit: list[float] | None
    shape: Shape
    min_std: float  # half the resolution of y, which bounds the density of tied values
    outlier_probability: float  # of a value that the distribution does not describe

    def __post_init__(self) -> None:
        if not (0 < self.shape.weight < 1 and self.shape.std_ratio > 0 and 0 < self.outlier_probability < 1):
            raise ValueError("the noise has a weight, std_ratio or outlier_probability outside its range")

    @classmethod
    def fit(cls, scale: TargetScale, held_out: Predictions, y: Vector, weights: Vector) -> Self:
        (lower, upper), mean_range = (
            scale.support.bounds,
            (float(held_out.means.min()), float(held_out.means.max())),
        )
        is_interior, zeros = (
            (lower < y) & (y < upper),
            [0.0] * (MEAN_FEATURE_COUNT + 2 * held_out.inputs.shape[1]),
        )
        model = cls(scale, mean_range, zeros, None, None, Shape(0.5, 1.0, 0.0), 0.0, 0.5 / (len(y) + 1))
        resolution = np.diff(np.unique(y[is_interior])).min(initial=scale.std)
        model = replace(model, min_std=max(float(resolution) / 2, 1e-6 * scale.std) / model._unit)
        features = model._compute_features(held_out)
        position = model._locate_means(held_out.means) * np.isfinite(upper)

        def fit_mass(is_at_bound: NDArray[np.bool_], max_probability: Vector) -> list[float] | None:
            def compute_losses(logits: Vector, _: Vector) -> Vector:
                probability = max_probability * _compute_fraction(logits)
                return -np.log(np.where(is_at_bound, probability, 1 - probability))

            return _fit_coefficients(compute_losses, features, weights, 0.0)[0] if is_at_bound.any() else None

        model = replace(
            model, lower_logit=fit_mass(y <= lower, 1 - position), upper_logit=fit_mass(y >= upper, position)
        )
        if not is_interior.any():
            return model
        interior = Predictions._make(array[is_interior] for array in held_out)
        base, values = model._predict_distribution(interior), model._locate(y[is_interior])
        variances, outlier_densities = (
            model._scale_variances(interior),
            model._compute_outlier_density(y[is_interior]),
        )

        def compute_losses(log_stds: Vector, shape: Vector) -> Vector:
            distribution = replace(base, std=_combine_stds(log_stds, variances), shape=_decode_shape(shape))
            return -np.logaddexp(distribution.compute_log_density(values), outlier_densities)

        init = np.log(
            np.average(abs(values - base.interior_mean), weights=weights[is_interior]) + model.min_std
        )
        log_std, shape = _fit_coefficients(
            compute_losses, features[is_interior], weights[is_interior], init, True
        )
        return replace(model, log_std=log_std, shape=_decode_shape(shape))

    def predict_quantiles(self, predictions: Predictions, levels: list[float]) -> Vector:
        """Return quantiles of y, with shape (rows, levels)."""
        distribution, origin = self._predict_distribution(predictions), self._origin
        quantiles = np.column_stack([distribution.compute_quantile(level) for level in levels])
        return (origin + self._unit * quantiles).clip(*self.scale.support.bounds)

    def predict_log_density(self, predictions: Predictions, y: Vector) -> Vector:
        """Return the log density of y, or at a bound the log probability."""
        distribution, (lower, upper) = self._predict_distribution(predictions), self.scale.support.bounds
        is_interior = (lower < y) & (y < upper)
        values = np.where(is_interior, self._locate(y), 0.5)
        interior = np.where(is_interior, distribution.compute_log_density(values), -np.inf)
        interior += np.log1p(-self.outlier_probability)
        log_densities = np.logaddexp(interior, self._compute_outlier_density(y)) - np.log(self._unit)
        masses = np.where(y == lower, *distribution.masses).clip(self.outlier_probability)
        return np.where((y == lower) | (y == upper), np.log(masses), log_densities)

    @property
    def _origin(self) -> float:
        return self.scale.mean if self.scale.support.lower is None else self.scale.support.lower

    @property
    def _unit(self) -> float:
        return self.scale.std if self.scale.support.upper is None else self.scale.support.upper - self._origin

    def _locate(self, y: Vector) -> Vector:
        """Convert to the coordinates of `PredictiveDistribution`."""
        return (y - self._origin) / self._unit

    def _locate_means(self, means: Vector) -> Vector:
        lower, upper = self._locate(np.array(self.scale.support.bounds))
        return self._locate(self.scale.invert(means)).clip(lower + 1e-12, upper - 1e-12)

    def _compute_features(self, predictions: Predictions) -> Vector:
        mean, support = self._locate_means(predictions.means.clip(*self.mean_range)), self.scale.support
        first = mean if support.lower is None else np.log(mean)
        second = np.hypot(1, first) if support.upper is None else np.log1p(-mean)
        return np.column_stack(
            [np.ones(len(mean)), first, second, predictions.inputs, abs(predictions.inputs)]
        )

    def _predict_distribution(self, predictions: Predictions) -> PredictiveDistribution:
        features, means = self._compute_features(predictions), self._locate_means(predictions.means)
        fractions = [
            _compute_fraction(features @ logit) if logit else 0.0
            for logit in (self.lower_logit, self.upper_logit)
        ]
        stds = _combine_stds(features @ self.log_std, self._scale_variances(predictions))
        return PredictiveDistribution(self.scale.support, means, stds, self.shape, self.min_std, *fractions)

    def _scale_variances(self, predictions: Predictions) -> Vector:
        return predictions.variances * (self.scale.std / self._unit) ** 2

    def _compute_outlier_density(self, y: Vector) -> Vector:
        """Return the log of a Cauchy density over all reals, which bounds what one wrong value can cost."""
        peak = self.outlier_probability * self._unit / (np.pi * self.scale.std)
        return np.log(peak) - 2 * np.log(np.hypot(1, self.scale.transform(y)))


def _compute_fraction(logits: Vector) -> Vector:
    return expit(logits.clip(-20, 12))


def _combine_stds(log_stds: Vector, variances: Vector) -> Vector:
    return np.sqrt(np.exp(2 * log_stds.clip(-30, 30)) + variances)


def _decode_shape(parameters: Vector) -> Shape:
    return Shape(float(expit(parameters[0])), float(np.exp(parameters[1])), float(parameters[2]))


def _fit_coefficients(
    compute_losses: Callable[[Vector, Vector], Vector],
    features: Vector,
    weights: Vector,
    init: float,
    with_shape: bool = False,
) -> tuple[list[float], Vector]:
    """Return the MAP coefficients and shape, for each row's `compute_losses(features @ coefficients, shape)`."""
    centres, stds = features.mean(axis=0), features.std(axis=0)
    centres[0], stds[0] = 0, 1  # of the constant
    # The absolute value of a binary input repeats it.
    is_binary = ((features == features.min(axis=0)) | (features == features.max(axis=0))).all(axis=0)
    is_used = (stds > 1e-9) & ~(is_binary & (np.arange(len(stds)) >= (len(stds) + MEAN_FEATURE_COUNT) // 2))
    design = (features - centres)[:, is_used] / stds[is_used]
    scales = np.r_[10, MEAN_COEFFICIENT_SCALE, np.full(len(stds) - 2, COEFFICIENT_SCALE)][is_used]
    count, shape_count, total_weight = design.shape[1], len(SHAPE_MEAN) * with_shape, weights.sum()
    # The optimizer's coordinates are scaled to a curvature of about 1.
    steps = np.r_[total_weight + scales**-2, 0.1 * total_weight + SHAPE_STD[:shape_count] ** -2] ** -0.5
    origin = np.r_[init, np.zeros(count - 1), SHAPE_MEAN[:shape_count]]

    def compute_objective(coordinates: Vector) -> tuple[float, Vector]:
        offsets = steps * coordinates
        coefficients, shape = np.split(origin + offsets, [count])
        losses = compute_losses(predictor := design @ coefficients, shape)
        slopes = (compute_losses(predictor + STEP, shape) - losses) / STEP
        shape_slopes = [
            weights @ (compute_losses(predictor, shape + h) - losses) / STEP
            for h in STEP * np.eye(shape_count)
        ]
        spreads, z = (
            COEFFICIENT_DEGREES * scales**2 + offsets[:count] ** 2,
            offsets[count:] / SHAPE_STD[:shape_count],
        )
        penalty = (COEFFICIENT_DEGREES + 1) / 2 * np.log(spreads / scales**2).sum() + z @ z / 2
        gradient = (weights * slopes) @ design + (COEFFICIENT_DEGREES + 1) * offsets[:count] / spreads
        return weights @ losses + penalty, steps * np.r_[gradient, shape_slopes + z / SHAPE_STD[:shape_count]]

    bounds = (np.array([(-np.inf, np.inf)] * count + SHAPE_BOUNDS[:shape_count]) - origin[:, None]) / steps[
        :, None
    ]
    options = {"gtol": 0.03, "ftol": 0, "maxfun": 200}
    result = minimize(
        compute_objective, 0 * origin, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    (standardized, shape), coefficients = np.split(origin + steps * result.x, [count]), np.zeros(len(stds))
    coefficients[is_used] = standardized / stds[is_used]
    coefficients[0] -= coefficients @ centres
    return coefficients.tolist(), shape
