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
    """A point estimate and its bootstrap distribution. It formats as "value (low to high)".

    Subtracting two estimates from the same replicates gives their paired difference.

    Attributes
    ----------
    value : float
        The estimate.
    deviations : ndarray of shape (n_resamples,)
        Centred bootstrap draws, whose RMS is the standard error.
    replicates : int
        The number of independent replicates.

    Examples
    --------
    >>> from l2lab.study.estimates import bootstrap
    >>> difference = bootstrap([2.0, 4.2, 6.0, 8.2]) - bootstrap([1, 3, 5, 7])
    >>> f"{difference:.1f}"
    '1.1 (0.9 to 1.3)'
    >>> difference.compute_prediction_margin(4) > difference.margin
    True
    """

    value: float
    deviations: FloatArray = field(repr=False)
    replicates: int

    @property
    def margin(self) -> float:
        """The half-width of the 95% interval. It uses Student's t, since the standard error is estimated."""
        return float(stdtrit(self.replicates - 1, 0.975) * np.sqrt(np.mean(self.deviations**2)))

    @property
    def low(self) -> float:
        """The lower end of the 95% confidence interval."""
        return self.value - self.margin

    @property
    def high(self) -> float:
        """The upper end of the 95% confidence interval."""
        return self.value + self.margin

    def compute_prediction_margin(self, replicates: int) -> float:
        """Compute how far the result of a new study could lie from `value`.

        Parameters
        ----------
        replicates : int
            The new study's number of replicates.

        Returns
        -------
        float
            The half-width of the 95% prediction interval.
        """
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
    """Estimate a mean over replicates, or a statistic of it. All calls have the same resamples, so they are paired.

    Parameters
    ----------
    rows : array-like of shape (n_replicates, ...)
        Finite values of at least two independent replicates.
    statistic : callable, default=numpy.asarray
        Reduces the mean of `rows` to a number. It must also accept a leading axis of resamples.

    Returns
    -------
    Estimate
        The value, with its 95% confidence interval.

    Examples
    --------
    >>> from l2lab.study.estimates import bootstrap
    >>> f"{bootstrap([1, 2, 3, 4, 5]):.0f}"
    '3 (1 to 5)'
    """
    rows = check_replicates(rows)
    n = len(rows)
    counts = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), RESAMPLE_COUNT)
    draws = statistic(np.einsum("dr,r...->d...", counts / n, rows))
    # Resampling n of n understates the variance by (n − 1)/n.
    return Estimate(float(statistic(rows.mean(axis=0))), (draws - draws.mean()) * np.sqrt(n / (n - 1)), n)
