"""Fit power laws to λ*."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import log_ndtr

from l2lab.checks import check_choice
from l2lab.study.estimates import Estimate, FloatArray, bootstrap, check_replicates

CENSORING_CAUSES = {
    "edge": "at an edge of the grid (widen it)",
    "plateau": "on a plateau (no λ is better than its neighbours)",
    "unsettled": "beside runs that have not settled (lower the learning rate, or set anneal=True)",
}


class CensoredError(ValueError):
    """Too few optima are uncensored to fit a slope."""


@dataclass(frozen=True)
class PowerLaw:
    """A fit of λ* = factor · x^slope, as `power_law` returns it. Calling it evaluates the law at x.

    Attributes
    ----------
    slope, low, high : float
        The exponent, and the ends of its 95% confidence interval.
    factor : float
        The fitted λ* at x = 1.
    span : tuple of float
        The minimum and maximum of the fitted x.
    estimate : Estimate
        The slope, for formatting and for paired differences.

    Examples
    --------
    >>> from l2lab import D1, best_lambda, power_law, sweep
    >>> runs = sweep(D1, n_train=[20, 80], replicates=3, optimizer="lbfgs", n_val=300)
    >>> fit = power_law(best_lambda(runs), over="n_train", face_value=True)
    >>> bool(fit(20) > fit(80))
    True
    """

    slope: float
    low: float
    high: float
    factor: float
    span: tuple[float, float]
    estimate: Estimate

    def __call__(self, x: ArrayLike) -> FloatArray:
        return self.factor * np.asarray(x, float) ** self.slope


def power_law(
    best: pd.DataFrame, over: str, mean: str = "geometric", *, face_value: bool = False
) -> PowerLaw:
    """Fit a line to the logarithm of the mean λ* against that of a setting, with an interval over replicates.

    An optimum that is not interior is censored: it is only known to lie between its ``low`` and ``high``. If most
    are, a `CensoredError`, which is a `ValueError`, says why.

    Parameters
    ----------
    best : DataFrame
        Rows of `best_lambda`: one for each replicate and value of `over`.
    over : str
        A column of positive numbers, such as ``"n_train"``.
    mean : {"geometric", "arithmetic"}, default="geometric"
        How λ* is averaged over the replicates.
    face_value : bool, default=False
        Take every λ* as uncensored. The slope may then describe the grid. Where all replicates have the same λ*, the
        interval includes the grid's resolution.

    Returns
    -------
    PowerLaw
        The slope, its 95% confidence interval and the factor.

    Examples
    --------
    >>> from l2lab import D1, best_lambda, power_law, sweep
    >>> runs = sweep(D1, n_train=[20, 80], replicates=3, optimizer="lbfgs", n_val=300)
    >>> fit = power_law(best_lambda(runs), over="n_train", face_value=True)
    >>> fit.low < fit.slope < 0
    True
    """
    check_choice("mean", mean, ("geometric", "arithmetic"))
    bound_columns = ["best_lambda"] * 2 if face_value else ["low", "high"]
    if not set(bound_columns) <= set(best):
        raise ValueError(
            "best must be the whole table that best_lambda(runs) returns, not the runs themselves"
        )
    check_choice("over", over, list(best))
    if not pd.api.types.is_numeric_dtype(best[over]) or best[over].nunique() < 2:
        raise ValueError(f"a slope needs at least two numbers in {over}, not {best[over].unique().tolist()}")
    if len(invalid := best[over][~best[over].between(0, np.inf, inclusive="neither")]):
        raise ValueError(
            f"{over} = {invalid.iloc[0]:g} has no logarithm: fit the rest, best[best[{over!r}] > 0]"
        )
    if best.duplicated(["replicate", over]).any():
        raise ValueError(f"a replicate has several λ* for one {over}: select one value of the other settings")
    low, high = (best.pivot(index="replicate", columns=over, values=end) for end in bound_columns)
    check_replicates(low)
    x = np.log(low.columns.to_numpy(float))
    if (censored := best[bound_columns[0]] < best[bound_columns[1]]).any():
        _check_censoring(best, censored, over, mean)
        slope, intercept = _fit_censored_line(x - x.mean(), low.to_numpy(), high.to_numpy())
    else:
        rows, log = (np.log(low), np.asarray) if mean == "geometric" else (low, np.log)
        weights = (x - x.mean()) / np.sum((x - x.mean()) ** 2)
        slope = bootstrap(rows, lambda means: np.sum(log(means) * weights, axis=-1))
        slope = _add_rounding_error(slope, rows, weights, best.get("grid_step", np.ones(1)).max())
        intercept = np.mean(log(rows.mean().to_numpy()))
    factor, span = (
        np.exp(intercept - slope.value * x.mean()),
        (float(best[over].min()), float(best[over].max())),
    )
    return PowerLaw(slope.value, slope.low, slope.high, float(factor), span, slope)


def _add_rounding_error(
    slope: Estimate, rows: pd.DataFrame, weights: FloatArray, grid_step: float
) -> Estimate:
    """Where all replicates agree, resampling shows no error, but the optimum is anywhere within a step."""
    has_one_slope = np.ptp(slope.deviations) < 1e-9  # as when each replicate has one λ* at every x
    is_unanimous = (rows.nunique() == 1).to_numpy() | has_one_slope
    stds = weights * is_unanimous * np.log(grid_step) / np.sqrt(12)
    # Seeded by the slope, so that the errors of two fits do not cancel in their difference.
    rng = np.random.default_rng(round(1e4 * abs(slope.value)))
    return replace(
        slope, deviations=slope.deviations + rng.normal(0, np.linalg.norm(stds), len(slope.deviations))
    )


def _check_censoring(best: pd.DataFrame, censored: pd.Series, over: str, mean: str) -> None:
    if censored.mean() > 0.5 or best[over][~censored].nunique() < 2:
        reason = f"too few clear optima for a slope over {over}"
    elif mean == "arithmetic":
        reason = "an arithmetic mean needs clear optima throughout"
    else:
        return
    causes = [
        f"{n} are {CENSORING_CAUSES[kind]}" for kind, n in best.optimum[censored].value_counts().items()
    ]
    raise CensoredError(
        f"{reason}: of {len(best)}, {' and '.join(causes)}. face_value=True fits them as they stand"
    )


def _fit_censored_line(x: FloatArray, low: FloatArray, high: FloatArray) -> tuple[Estimate, float]:
    """Return the slope and the intercept, given bounds on λ* of shape (replicates, len(x))."""
    with np.errstate(divide="ignore"):
        points = np.stack([np.broadcast_to(x, low.shape), np.log(low), np.log(high)])
    (slope, intercept), n = _maximize_likelihood(*points.reshape(3, -1)), len(low)
    leave_one_out_slopes = np.array(
        [_maximize_likelihood(*np.delete(points, r, axis=1).reshape(3, -1))[0] for r in range(n)]
    )
    # The jackknife's pseudo-values act as per-replicate slopes, so the result is paired with other estimates.
    return replace(bootstrap(n * slope - (n - 1) * leave_one_out_slopes), value=slope), intercept


def _maximize_likelihood(x: FloatArray, low: FloatArray, high: FloatArray) -> list[float]:
    """Return the slope and intercept of a Gaussian regression on targets censored to [`low`, `high`]."""
    is_exact = low == high

    def compute_negative_log_likelihood(parameters: FloatArray) -> float:
        slope, intercept, log_std = parameters
        z = (np.array([low, high]) - intercept - slope * x) / np.exp(log_std)
        a, b = z[:, ~is_exact]
        # Mirror intervals in the upper tail into the lower one, where log_ndtr is accurate.
        a, b = log_ndtr(np.where(a > 0, [-b, -a], [a, b]))
        total = np.sum(z[0, is_exact] ** 2 / 2 + log_std) - np.sum(b + np.log(-np.expm1(a - b)))
        return float(total) / len(x)

    initial_parameters = [*np.linalg.lstsq(np.vander(x[is_exact], 2), low[is_exact])[0], 1.0]
    bounds, options = [(None, None), (None, None), (-2, 4)], {"ftol": 1e-15, "gtol": 1e-9}
    result = minimize(
        compute_negative_log_likelihood, initial_parameters, jac="3-point", bounds=bounds, options=options
    )
    return result.x[:2].tolist()
