"""Convergence diagnostics. Arrays of draws have the shape (chains, draws, ...)."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sklearn import exceptions

from l2lab.mlp.simd.lanes import Doubles

if TYPE_CHECKING:
    import pandas as pd

MAX_R_HAT, MIN_EFFECTIVE_SIZE = 1.05, 300


class ConvergenceWarning(exceptions.ConvergenceWarning, RuntimeWarning):
    """The chains have not converged. A filter on scikit-learn's warning of that name also matches this one."""


class Convergence(NamedTuple):
    """Rank-normalised split R-hat and bulk effective sample size (Vehtari and others 2021)."""

    r_hat: float
    effective_size: float

    @property
    def shortfall(self) -> float:
        """The estimated factor by which the chains are too short. They have converged if it is at most 1."""
        return max((self.r_hat**2 - 1) / (MAX_R_HAT**2 - 1), MIN_EFFECTIVE_SIZE / self.effective_size)


def measure_convergence(draws: Doubles) -> Convergence:
    from arviz_stats.base import array_stats  # deferred, since runs of a given length do not need it

    with np.errstate(all="ignore"):  # chains that never moved have no within-chain variance
        r_hat, size = (
            float(f(draws, chain_axis=0, draw_axis=1)) for f in (array_stats.rhat, array_stats.ess)
        )
    return Convergence(np.inf if np.isnan(r_hat) else r_hat, size)


def compute_standard_error(draws: Doubles) -> float:
    """Return the Monte Carlo standard error of the mean, from the chains' halves, as an RMS over further axes."""
    means = np.vstack([half.mean(axis=1) for half in np.array_split(draws, 2, axis=1)])
    return float(np.sqrt(means.var(axis=0, ddof=1).mean() / len(means)))


def tabulate_convergence(
    predictions: Doubles, tolerance: float, scales: Mapping[str, Doubles]
) -> pd.DataFrame:
    """Return `r_hat`, `effective_size`, `mcse` and `converged`, for `predictions` (chains, draws, rows) and each scale.

    `converged` is the sampler's stopping rule: the predictions' MCSE against `tolerance`, or a scale's `shortfall`.
    """
    import pandas as pd

    r_hats, sizes = np.array([measure_convergence(draws) for draws in np.moveaxis(predictions, 2, 0)]).T
    mcse = compute_standard_error(predictions)
    rows = {
        "predictions, median": (np.median(r_hats), np.median(sizes), mcse, mcse <= tolerance),
        "predictions, worst": (r_hats.max(), sizes.min(), mcse, mcse <= tolerance),
    }
    for name, draws in scales.items():
        convergence = measure_convergence(draws)
        rows[name] = *convergence, compute_standard_error(draws), convergence.shortfall <= 1
    return pd.DataFrame(rows.values(), list(rows), ["r_hat", "effective_size", "mcse", "converged"])
