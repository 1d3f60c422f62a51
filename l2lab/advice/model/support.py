"""The values that a regression's target can take, and the likelihood that they imply."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from l2lab.advice.model.preprocessing import Vector
from l2lab.mlp.likelihoods import Gaussian, QuasiLikelihood

MIN_TIED_ROWS, MIN_TIED_FRACTION = 5, 0.05  # at an extreme value, for that to be a bound
MAX_BOUND_DISTANCE = 10  # from the mean, in standard deviations. Further out a link is linear over the data


@dataclass(frozen=True)
class Support:
    """An interval. None is an open end, and an upper bound requires a lower one."""

    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        if self.upper is not None and (self.lower is None or self.lower >= self.upper):
            raise ValueError(f"upper={self.upper} needs a smaller lower, not {self.lower}")

    @classmethod
    def infer(cls, y: Vector) -> Self:
        """A bound is an extreme value that many rows share; or else 0, and 1 or 100 if the rows come near it."""
        low, high = float(y.min()), float(y.max())
        min_count = max(MIN_TIED_ROWS, MIN_TIED_FRACTION * len(y))
        lower = low if np.sum(y == low) >= min_count else 0.0 if low >= 0 else None
        if lower is None:
            return cls()
        limits = [
            limit
            for limit in (1.0, 100.0)
            if low >= 0 and 0.9 * limit <= np.quantile(y, 0.99) and high <= limit
        ]
        upper = high if np.sum(y == high) >= min_count else next(iter(limits), None)
        distance = min(y.mean() - lower, math.inf if upper is None else upper - y.mean())
        return cls(lower, upper) if distance < MAX_BOUND_DISTANCE * y.std() else cls()

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.lower is None else self.lower, math.inf if self.upper is None else self.upper


@dataclass(frozen=True)
class TargetScale:
    """The networks fit z = (y − mean) / std. That is linear, so the mean of z gives the mean of y."""

    mean: float
    std: float
    support: Support
    has_link: bool = False  # whether the networks' output passes through the support's link, log or logit
    margin: float = 0.0  # between a predicted mean and a bound, so that a distribution with that mean exists

    def __post_init__(self) -> None:
        if not (self.std > 0 and self.support.bounds[0] < self.mean < self.support.bounds[1]):
            raise ValueError(f"std={self.std} must be positive, and mean={self.mean} within {self.support}")

    @classmethod
    def fit(cls, y: Vector, weights: Vector, support: Support, has_link: bool) -> Self:
        """Choose `std` so that a constant has a mean deviance of 1, as the priors assume."""
        mean = math.fsum(weights * y) / math.fsum(weights)
        distances = np.minimum(y - support.bounds[0], support.bounds[1] - y)
        nearest = distances.min(where=distances > 0, initial=np.ptp(y))
        scale = cls(
            mean,
            float(np.ptp(y)),
            support,
            has_link,
            float(nearest / (2 if distances.all() else 100 * len(y))),
        )
        deviances = 2 * scale.likelihood.compute_losses(scale.transform(y), np.zeros(1))
        return replace(scale, std=scale.std * math.sqrt(math.fsum(weights * deviances) / math.fsum(weights)))

    @property
    def likelihood(self) -> Gaussian:
        if not self.has_link:
            return Gaussian()
        return QuasiLikelihood(*self.transform(np.array(self.support.bounds)).tolist())

    def transform(self, y: Vector) -> Vector:
        return (y - self.mean) / self.std

    def invert(self, z: Vector) -> Vector:
        """Return a predicted mean in the units of y."""
        lower, upper = self.support.bounds
        return (self.mean + self.std * z).clip(lower + self.margin, upper - self.margin)
