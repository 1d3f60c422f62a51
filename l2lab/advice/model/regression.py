"""From an ensemble's outputs to the mean, the quantiles and the density of a regression's target."""

from dataclasses import dataclass

import numpy as np

from l2lab.advice.model.noise import NoiseModel, Predictions
from l2lab.advice.model.preprocessing import Vector
from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.simd.lanes import Floats

MAX_LEVERAGE = 0.8  # a larger estimate is mostly Monte Carlo error


def summarize_members(ensemble: Ensemble, inputs: Floats) -> Predictions:
    return Predictions(inputs, *ensemble.reduce_members(inputs, _compute_moments).T)


def approximate_leave_one_out(posterior: Ensemble, inputs: Floats, targets: Vector) -> Predictions:
    """Return each training row's prediction without that row, taking the posterior of its output as Gaussian."""
    likelihood, noise_variance, chunks = (
        posterior.architecture.likelihood,
        np.median(posterior.noise_stds) ** 2,
        [],
    )
    for rows, outputs in posterior.iterate_outputs(inputs):
        centres = outputs.mean(axis=1, dtype=float)
        gradients, curvatures = likelihood.differentiate_loss(centres, targets[rows])
        leverages = np.minimum(outputs.var(axis=1) * curvatures[:, 0] / noise_variance, MAX_LEVERAGE)
        shifts = gradients / curvatures[:, 0] * leverages / (1 - leverages)
        left_out = (centres + shifts)[:, None] + (outputs - centres[:, None]) / np.sqrt(1 - leverages)[
            :, None
        ]
        chunks.append(_compute_moments(likelihood.compute_mean(left_out)))
    return Predictions(inputs, *np.concatenate(chunks).T)


def _compute_moments(means: Vector) -> Vector:
    return np.column_stack([means.mean(axis=1), means.var(axis=1)])


@dataclass(frozen=True)
class RegressionTarget:
    """The ensemble gives the mean, and `noise` the distribution around it."""

    noise: NoiseModel

    @property
    def mean(self) -> float:
        return self.noise.scale.mean

    @property
    def std(self) -> float:
        return self.noise.scale.std

    def predict_mean(self, ensemble: Ensemble, inputs: Floats) -> Vector:
        return self.noise.scale.invert(ensemble.predict_mean(inputs))

    def predict_members(self, ensemble: Ensemble, inputs: Floats) -> Vector:
        return self.noise.scale.invert(ensemble.predict_members(inputs))

    def predict_quantiles(self, ensemble: Ensemble, inputs: Floats, levels: list[float]) -> Vector:
        return self.noise.predict_quantiles(summarize_members(ensemble, inputs), levels)

    def predict_log_density(self, ensemble: Ensemble, inputs: Floats, y: Vector) -> Vector:
        return self.noise.predict_log_density(summarize_members(ensemble, inputs), y)
