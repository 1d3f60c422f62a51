"""Weight dependent rows. Rows are dependent if their residuals are: a shared target may be due to a predictor."""

import numpy as np
from numpy.typing import NDArray

from l2lab.advice.estimators.groups import Groups, compute_intraclass_correlation

RIDGE_ALPHAS = 10.0 ** np.arange(-3, 3)  # per row
MAX_RIDGE_INPUTS = 1000


def compute_residuals(
    inputs: NDArray[np.floating], outcomes: NDArray[np.number], groups: Groups
) -> NDArray[np.float64]:
    """Return the residuals of a ridge regression that did not see the row's group, with shape (rows, outputs).

    In-sample residuals would hide dependence, since eight inputs can fit the targets of eight subjects.
    """
    X = inputs[:, :: 1 + inputs.shape[1] // MAX_RIDGE_INPUTS].astype(float)
    y = outcomes.reshape(len(X), -1).astype(float)
    X, y, folds = X - X.mean(axis=0), y - y.mean(axis=0), groups % 10
    gram, moments = X.T @ X, X.T @ y
    residuals = np.stack([y] * len(RIDGE_ALPHAS))
    for held_out in (folds == fold for fold in np.unique(folds)):
        eigenvalues, basis = np.linalg.eigh(gram - X[held_out].T @ X[held_out])
        projections = basis.T @ (moments - X[held_out].T @ y[held_out])
        weights = projections / (eigenvalues + len(X) * RIDGE_ALPHAS[:, None])[..., None]
        residuals[:, held_out] -= X[held_out] @ basis @ weights
    return residuals[np.square(residuals).sum(axis=(1, 2)).argmin()]


def compute_design_weights(
    inputs: NDArray[np.floating], outcomes: NDArray[np.number], groups: Groups
) -> NDArray[np.float64]:
    """Return each row's inverse design effect, 1 / (1 + (m − 1)·ρₑ·ρₓ) in a group of m rows (Moulton, 1986).

    ρₑ is the intraclass correlation of the residuals, and ρₓ the largest of any input. So six similar visits with
    one outcome have a total weight near 1, while each patient of a clinic has a weight near 1.
    """
    sizes = np.bincount(groups)[groups]
    if sizes.max() == 1:
        return np.ones(len(groups))
    residual_correlation = compute_intraclass_correlation(compute_residuals(inputs, outcomes, groups), groups)
    varying = inputs.T[np.ptp(inputs, axis=0) > 0].astype(float)
    input_correlation = max((compute_intraclass_correlation(column, groups) for column in varying), default=1)
    return 1 / (1 + (sizes - 1) * residual_correlation * input_correlation)
