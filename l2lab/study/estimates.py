"""Estimates with 95% confidence intervals. Replicates are resampled, since runs on one data set are dependent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

type FloatArray = NDArray[np.float64]

RESAMPLE_COUNT = 4000


@dataclass(frozen=True, eq=False)
class Estimate:
    """A point estimate and its bootstrap distribution. Formats as "value (low to high)"."""

    value: float
    deviations: FloatArray = field(repr=False)  # centred bootstrap draws, whose RMS is the standard error
    replicates: int

    @property
    def margin(self) -> float:
        """The half-width of the 95% interval. It uses Student's t, since the standard error is estimated."""
        return float(stdtrit(self.replicates - 1, 0.975) * np.sqrt(np.mean(self.deviations**2)))

    @property
    def low(self) -> float:
        return self.value - self.margin

    @property
    def high(self) -> float:
        return self.value + self.margin

    def compute_prediction_margin(self, replicates: int) -> float:
        """Return the half-width of the 95% prediction interval for a new study with `replicates` replicates."""
        return float(self.margin * np.sqrt(1 + self.replicates / replicates))

    def __sub__(self, other: Estimate) -> Estimate:
        return combine_estimates(np.subtract.reduce, [self, other])

    def __format__(self, spec: str) -> str:
        value, low, high = (format_number(x, spec or ".3g") for x in (self.value, self.low, self.high))
        return f"{value} ({low} to {high})"


def format_number(number: float, spec: str) -> str:
    """Apply the format `spec`, with a Unicode minus sign and without a negative zero."""
    return format(float(format(number, spec)) + 0.0 if spec.endswith("f") else number, spec).replace("-", "−")


def combine_estimates(reduce: Callable[..., FloatArray], estimates: Sequence[Estimate]) -> Estimate:
    """Apply a reduction such as np.max to estimates from the same replicates, keeping their draws paired."""
    if len({(estimate.replicates, len(estimate.deviations)) for estimate in estimates}) > 1:
        raise ValueError("only estimates from the same replicates can be paired")
    draws = reduce(np.array([estimate.value + estimate.deviations for estimate in estimates]), axis=0)
    value = reduce(np.array([estimate.value for estimate in estimates]), axis=0)
    return Estimate(float(value), draws - draws.mean(), estimates[0].replicates)


def check_replicates(rows: ArrayLike) -> FloatArray:
    rows = np.asarray(rows, float)
    if len(rows) < 2:
        raise ValueError(f"an interval needs at least 2 replicates, not {len(rows)}")
    if not np.isfinite(rows).all():
        raise ValueError("every replicate needs a finite value at every point, but some are missing")
    return rows


def bootstrap(rows: ArrayLike, statistic: Callable[[FloatArray], FloatArray] = np.asarray) -> Estimate:
    """Estimate the mean of `rows`, one per replicate, or a `statistic` of that mean.

    `statistic` must reduce the last axis. Every call uses the same resamples, so estimates are paired.
    """
    rows = check_replicates(rows)
    n = len(rows)
    counts = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), RESAMPLE_COUNT)
    draws = statistic(np.einsum("dr,r...->d...", counts / n, rows))
    # Resampling n of n understates the variance by (n − 1)/n.
    return Estimate(float(statistic(rows.mean(axis=0))), (draws - draws.mean()) * np.sqrt(n / (n - 1)), n)
