"""The regressions of format version 3, which fitted a transformed target under noise of one scale."""

from dataclasses import dataclass

import numpy as np

from l2lab.advice.model.preprocessing import Vector
from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.likelihoods import Gaussian
from l2lab.mlp.simd.lanes import Floats


@dataclass(frozen=True)
class TransformedTarget:
    """z = (asinh(y / knee) − mean) / std, or with `knee` None z = (y − mean) / std. The fields are the file's keys."""

    knee: float | None
    mean: float
    std: float
    z_range: tuple[float, float]  # beyond which the inverse continues linearly, and so cannot overflow
    is_nonnegative: bool  # whether predictions are clipped at zero

    def __post_init__(self) -> None:
        if self.std <= 0 or (self.knee is not None and self.knee <= 0) or self.z_range[0] > self.z_range[1]:
            raise ValueError("knee and std must be positive, and z_range in order")

    def predict_mean(self, ensemble: Ensemble, inputs: Floats) -> Vector:
        return self._clip_predictions(
            ensemble.reduce_members(inputs, lambda z: self._integrate_noise(ensemble, z).mean(axis=1))
        )

    def predict_members(self, ensemble: Ensemble, inputs: Floats) -> Vector:
        return self._clip_predictions(self._integrate_noise(ensemble, ensemble.predict_members(inputs)))

    def predict_quantiles(self, ensemble: Ensemble, inputs: Floats, levels: list[float]) -> Vector:
        z = np.column_stack([ensemble.predict_quantile(inputs, level) for level in levels])
        return self._clip_predictions(self._invert(z))

    def predict_log_density(self, ensemble: Ensemble, inputs: Floats, y: Vector) -> Vector:
        if self.knee is None:
            return ensemble.predict_log_density(inputs, (y - self.mean) / self.std) - np.log(self.std)
        clipped = y.clip(*self._invert(np.array(self.z_range)))
        slopes = 1 / (self.std * np.hypot(self.knee, clipped))
        z = (np.arcsinh(clipped / self.knee) - self.mean) / self.std + (y - clipped) * slopes
        return ensemble.predict_log_density(inputs, z) + np.log(slopes)

    def _invert(self, z: Vector) -> Vector:
        if self.knee is None:
            return self.mean + self.std * z
        clipped = z.clip(*self.z_range)
        y = self.knee * np.sinh(self.mean + self.std * clipped)
        return y + (z - clipped) * self.std * np.hypot(self.knee, y)

    def _integrate_noise(self, ensemble: Ensemble, z: Vector) -> Vector:
        """Return each member's mean of y, by three-point Gauss–Hermite quadrature."""
        likelihood = ensemble.architecture.likelihood
        assert isinstance(likelihood, Gaussian)
        nodes = ensemble.noise_stds * np.sqrt(3 * likelihood.noise_variance)
        return (self._invert(z - nodes) + 4 * self._invert(z) + self._invert(z + nodes)) / 6

    def _clip_predictions(self, y: Vector) -> Vector:
        return np.maximum(y, 0) if self.is_nonnegative else y
