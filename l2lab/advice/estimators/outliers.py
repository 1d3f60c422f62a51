"""Find gross errors in a regression's target, such as a misplaced decimal point.

A heavy-tailed likelihood would discount them too, but it would also discount the largest genuine values, and so bias
the mean. An error is told apart by its leave-one-out residual: no column explains it, and no other row comes near it.
"""

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeRegressor

from l2lab.advice.estimators.groups import RowIndices
from l2lab.advice.io.messages import DataWarning
from l2lab.advice.model.preprocessing import Vector
from l2lab.advice.model.support import Support, TargetScale

MIN_ROW_COUNT = 15
MAX_OUTLIER_FRACTION = 0.005  # beyond two rows. More are a part of the distribution, and so of its mean
MIN_RESIDUAL_RATIO = 3.0  # to the largest residual of the other rows
# On a log scale residuals have light tails, so a smaller ratio suffices for a value that is off by a large factor.
LARGE_FACTOR, LARGE_FACTOR_RATIO = 20.0, 1.5
RIDGE_ALPHAS = 10.0 ** np.arange(-1, 4)
MAX_FITTED_CELLS = 500_000  # rows × inputs of the ridge regression


class OutlierWarning(DataWarning):
    """Some training rows have a target that is far from all others and that no column explains, and were left out."""


def fit_target_scale(
    inputs: NDArray[np.float32], y: Vector, weights: Vector, support: Support | None = None
) -> tuple[RowIndices, TargetScale]:
    """Return the rows that are neither outliers nor outside a given `support`, and the scale of their targets."""
    lower, upper = (support or Support()).bounds
    is_kept = (lower <= y) & (y <= upper)
    is_kept[find_outliers(inputs, y)] = False
    inputs, y, weights = inputs[is_kept], y[is_kept], weights[is_kept]
    support = support or Support.infer(y)
    return np.flatnonzero(is_kept), TargetScale.fit(y, weights, support, choose_link(inputs, y, support))


def choose_link(inputs: NDArray[np.float32], y: Vector, support: Support) -> bool:
    """Whether the support's link and variance fit y better than the identity, by held-out extended quasi-likelihood."""
    if support.lower is None or np.isin(y, support.bounds).any():  # a point mass needs the link
        return support.lower is not None
    log_below, log_above = (
        np.log(y - support.lower),
        np.log(support.upper - y) if support.upper is not None else 0,
    )
    linked, plain = (
        abs(_compute_held_out_residuals(inputs, values)) for values in (log_below - log_above, y / np.ptp(y))
    )
    # dy/d(link), whose power of ¾ is the noise's scale. The deviance residuals are compared at its geometric mean.
    log_slopes = (
        log_below + log_above - (0 if support.upper is None else np.log(support.upper - support.lower))
    )
    linked = linked * np.exp(log_slopes / 4 + 0.75 * log_slopes.mean())
    return bool(linked.mean(axis=1).min() < np.ptp(y) * plain.mean(axis=1).min())


def find_outliers(inputs: NDArray[np.float32], y: Vector) -> RowIndices:
    """Return the sorted indices of the rows whose target is an isolated gross error."""
    max_count = 2 + int(MAX_OUTLIER_FRACTION * len(y))
    is_minimum = y == y.min()
    rows = np.flatnonzero(
        ~is_minimum | (is_minimum.sum() <= max_count)
    )  # a point mass, such as zero costs, is genuine
    if len(rows) < MIN_ROW_COUNT or not np.ptp(y[rows]):
        return rows[:0]
    inputs, y, is_logarithmic = inputs[rows], y[rows], y.min() >= 0
    residuals = _compute_held_out_residuals(inputs, y / np.ptp(y)) * np.ptp(y)
    if is_logarithmic:  # both an additive and a multiplicative model, with their residuals on the log scale
        logs = np.log(y + (offset := np.quantile(y[y > 0], 0.1)))
        additive = logs - np.log(np.maximum(y - residuals, 0) + offset)
        residuals = np.vstack([additive, _compute_held_out_residuals(inputs, logs)])
    residuals = abs(residuals)
    # A row is a suspect only if no model explains it, and the others are judged by the best model.
    smallest, typical = residuals.min(axis=0), residuals[residuals.mean(axis=1).argmin()]
    order = np.argsort(-smallest, kind="stable")
    for count in range(min(max_count, 1 + len(y) // 30), 0, -1):
        suspects, largest_other = order[:count], typical[order[count:]].max()
        threshold = MIN_RESIDUAL_RATIO * largest_other
        if is_logarithmic:
            threshold = min(threshold, max(LARGE_FACTOR_RATIO * largest_other, np.log(LARGE_FACTOR)))
        if smallest[suspects].min() > threshold and np.ptp(y[order[count:]]):
            # Suspects that share a small region of the inputs are a rare segment, which is nonlinear.
            tree = DecisionTreeRegressor(max_depth=2, min_samples_leaf=2, random_state=0)
            purity = tree.fit(inputs, np.isin(np.arange(len(y)), suspects)).predict(inputs[suspects])
            return np.sort(rows[suspects[purity <= 0.5]])
    return rows[:0]


def _compute_held_out_residuals(inputs: NDArray[np.float32], y: Vector) -> Vector:
    """Return ridge regression's residuals with shape (RIDGE_ALPHAS, rows): leave-one-out for the rows that it fits."""
    rows = slice(None, None, 1 + inputs.size // MAX_FITTED_CELLS)
    centre, y = inputs[rows].mean(axis=0, dtype=float), y - y[rows].mean()
    basis, singular_values, directions = np.linalg.svd(inputs[rows] - centre, full_matrices=False)
    gains = singular_values / (singular_values**2 + RIDGE_ALPHAS[:, None])
    coefficients = (gains * (y[rows] @ basis)) @ directions
    residuals = y - coefficients.astype(np.float32) @ inputs.T + (coefficients @ centre)[:, None]
    residuals[:, rows] /= 1 - (gains * singular_values) @ (basis**2).T - 1 / len(basis)
    return residuals
