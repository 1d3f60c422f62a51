"""A distribution on a `Support` with a given mean: point masses at the bounds, and two components between them.

The components are normal, gamma or beta, as the support has no, one or two bounds. Their different means give the
noise its skewness, and their different widths its heavy tails. Whatever the other parameters, the mean is exact.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from l2lab.advice.model.preprocessing import Vector
from l2lab.advice.model.support import Support


class Shape(NamedTuple):
    """Of the second component, relative to the first."""

    weight: float
    std_ratio: float
    shift: float  # of the mean, in standard deviations


@dataclass(frozen=True)
class PredictiveDistribution:
    """One distribution for each row. The support is shifted and scaled to (−inf, inf), (0, inf) or (0, 1)."""

    support: Support
    mean: Vector
    std: Vector  # of the components' pooled noise
    shape: Shape
    min_std: float = 0.0  # of a component
    # P(y = bound) as a fraction of its maximum, which is 1 for one bound, and for two depends on the mean.
    lower_fraction: Vector | float = 0.0
    upper_fraction: Vector | float = 0.0

    @cached_property
    def masses(self) -> tuple[Vector, Vector]:
        """P(y = lower) and P(y = upper)."""
        position = self.mean * (self.support.upper is not None)
        return (1 - position) * self.lower_fraction, position * self.upper_fraction

    @cached_property
    def interior_mean(self) -> Vector:
        """The mean of y, given that it is not at a bound."""
        return (self.mean - self.masses[1]) / (1 - sum(self.masses))

    def compute_log_density(self, y: Vector) -> Vector:
        """Return the log density at values strictly between the bounds."""
        log_densities = []
        for weight, a, b in self._components:
            if self.support.lower is None:
                log_density = -(((y - a) / b) ** 2) / 2 - np.log(b * np.sqrt(2 * np.pi))
            elif self.support.upper is None:
                log_density = a * np.log(b * y) - b * y - special.gammaln(a) - np.log(y)
            else:
                log_density = (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)
            log_densities.append(np.log(weight) + log_density)
        return np.logaddexp(*log_densities) + np.log1p(-sum(self.masses))

    def compute_quantile(self, level: float) -> Vector:
        levels = (level - self.masses[0]) / (1 - sum(self.masses))  # within the interior
        inner = levels.clip(1e-12, 1 - 1e-12)
        (weight, a1, b1), (_, a2, b2) = self._components

        def compute_excess(
            y: Vector, target: Vector, a1: Vector, b1: Vector, a2: Vector, b2: Vector
        ) -> Vector:
            return (
                weight * self._compute_cdf(a1, b1, y) + (1 - weight) * self._compute_cdf(a2, b2, y) - target
            )

        # A mixture's quantile lies between its components'. Where those coincide, the search has no bracket.
        low, high = np.sort([self._invert_cdf(a1, b1, inner), self._invert_cdf(a2, b2, inner)], axis=0)
        roots = find_root(
            compute_excess, (low, high), args=(inner, a1, b1, a2, b2), tolerances={"fatol": 1e-9}
        )
        return np.select([levels <= 0, levels >= 1, roots.success], [0, 1, roots.x], (low + high) / 2)

    def _compute_cdf(self, a: Vector, b: Vector, y: Vector) -> Vector:
        if self.support.lower is None:
            return special.ndtr((y - a) / b)
        return special.gammainc(a, b * y) if self.support.upper is None else special.betainc(a, b, y)

    def _invert_cdf(self, a: Vector, b: Vector, levels: Vector) -> Vector:
        if self.support.lower is None:
            return a + b * special.ndtri(levels)
        return (
            special.gammaincinv(a, levels) / b
            if self.support.upper is None
            else special.betaincinv(a, b, levels)
        )

    @cached_property
    def _components(self) -> list[tuple[float, Vector, Vector]]:
        """Each component's weight and parameters: mean and std, shape and rate, or the beta's two shapes."""
        (weight, std_ratio, shift), mean = self.shape, self.interior_mean
        below = np.inf if self.support.lower is None else mean
        above = np.inf if self.support.upper is None else 1 - mean
        # The distance between the means saturates before either reaches a bound.
        first_room, second_room = (below, above) if shift > 0 else (above, below)
        distance = (
            shift
            * self.std
            / (1 + abs(shift) * self.std * (weight / first_room + (1 - weight) / second_room))
        )
        first_std = self.std / np.sqrt(1 - weight + weight * std_ratio**2)
        components = []
        for fraction, centre, std in [
            (1 - weight, mean - weight * distance, first_std),
            (weight, mean + (1 - weight) * distance, first_std * std_ratio),
        ]:
            variance = std**2 + self.min_std**2
            if self.support.lower is None:
                components.append((fraction, centre, np.sqrt(variance)))
                continue
            spread = centre if self.support.upper is None else centre * (1 - centre)
            rate = spread / (
                variance + 1e-8 * spread * centre
            )  # bounded, or the log density loses its digits
            components.append(
                (fraction, centre * rate, rate if self.support.upper is None else (1 - centre) * rate)
            )
        return components
