"""Measure serial dependence along an order. What its sort keys explain is no dependence."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander

from l2lab.advice.estimators.design_effect import compute_residuals
from l2lab.advice.estimators.groups import Groups, RowIndices, compute_intraclass_correlation
from l2lab.advice.io.dates import is_date_column, parse_dates
from l2lab.advice.screening.leakage import MIN_Z_SCORE, Matrix, sample_runs, select_continuous
from l2lab.advice.screening.roles import Roles
from l2lab.advice.screening.splitters import BLOCK_COUNT

MIN_AUTOCORRELATION = 0.1
MIN_DRIFT = 0.5  # the autocorrelation of a column that drifts
SLOW_TARGET = 0.3  # its intraclass correlation in the blocks of an order
POLYNOMIAL_DEGREE, LAG_COUNT = 6, 5


class SerialDependence(NamedTuple):
    is_significant: bool = False  # whether neighbours share both their residual and an input
    has_drift: bool = False  # whether a continuous input changes slowly
    is_confounded: bool = False  # whether a slow target drifts beside it, as an unrelated random walk would


def list_orders(table: pd.DataFrame, roles: Roles) -> Iterator[tuple[str, pd.Series]]:
    """Yield the source and the key of the file's order, of each date, and of each id or evenly spaced column."""
    yield "the order of the file", table.index.to_series()
    for name, cells in table.items():
        if is_date_column(cells):
            yield f"'{name}'", parse_dates(cells)
        elif cells.nunique() <= max(2, len(cells) / 2):
            continue
        elif cells.dtype.kind in "iuf":
            steps = np.diff(np.unique(cells.dropna()))
            if name in roles.excluded or np.isclose(steps, np.median(steps), 0.1, 0).mean() > 0.9:
                yield f"'{name}'", cells
        elif name in roles.excluded:  # padding sorts W9 before W10
            yield f"'{name}'", cells.astype(str).str.replace(r"\d+", lambda run: run[0].zfill(12), regex=True)


def sample_order(ranks: pd.Series, baseline: Groups) -> RowIndices:
    """Return the first row of each run of one group, in order. The folds already cover dependence within a group."""
    rows = ranks.to_numpy().argsort()
    return sample_runs(rows[np.diff(baseline[rows], prepend=-1) != 0])


def find_sort_keys(table: pd.DataFrame, y: pd.Series) -> list[str]:
    """Return the columns that nearly always step one way where the keys before them, `y` included, are tied."""
    codes = [
        cells.to_numpy(float) if cells.dtype.kind in "biuf" else pd.factorize(cells, use_na_sentinel=False)[0]
        for _, cells in [*table.items(), ("y", y)]
    ]
    steps, keys = np.nan_to_num(np.sign(np.diff(codes))), []
    while steps.shape[1] > len(y) / 10 and (is_key := abs(steps.sum(1)) > 0.6 * abs(steps).sum(1)).any():
        keys += table.columns[is_key[:-1]].tolist()
        steps = steps[:, ~steps[is_key].any(axis=0)]
    return keys


def measure_serial_dependence(inputs: Matrix, outcomes: Matrix, keys: Matrix) -> SerialDependence:
    """Regress out the sort `keys`, and measure what neighbouring rows still share."""
    threshold = max(MIN_AUTOCORRELATION, MIN_Z_SCORE / len(outcomes) ** 0.5)
    blocks = np.arange(len(outcomes)) * 2 * BLOCK_COUNT // len(outcomes)
    if (
        not inputs.size
        or _compute_autocorrelations(unsorted := _regress_out(outcomes, keys)).max() < threshold
    ):
        return SerialDependence()
    residuals = compute_residuals(_regress_out(inputs, keys), unsorted, blocks)
    # In a file that is sorted by its target, the residuals are dependent, but the inputs given the target are not.
    regressors, continuous = np.column_stack([keys, outcomes]), select_continuous(inputs)
    of_inputs, of_continuous = (
        _compute_autocorrelations(_regress_out(values, regressors)).max(initial=0)
        for values in (inputs, continuous)
    )
    if min(_compute_autocorrelations(residuals).max(), of_inputs) < threshold:
        return SerialDependence()
    has_drift = bool(of_continuous > MIN_DRIFT)
    is_slow = has_drift and compute_intraclass_correlation(outcomes, blocks) > SLOW_TARGET
    is_confounded = is_slow and not any(_changes_with_target(column, outcomes) for column in continuous.T)
    return SerialDependence(True, has_drift, is_confounded)


def _regress_out(values: Matrix, regressors: Matrix) -> Matrix:
    """Return the residuals of an additive model, with a polynomial in the rank of each non-binary regressor."""
    ranks = [2 * column.rank(pct=True) - 1 for _, column in pd.DataFrame(regressors).items()]
    polynomials = [legvander(rank, POLYNOMIAL_DEGREE) for rank in ranks if rank.nunique() > 2]
    design = np.column_stack([np.ones(len(values)), regressors, *polynomials])
    return values - design @ np.linalg.lstsq(design, values, rcond=1e-6)[0]


def _compute_autocorrelations(residuals: Matrix) -> Matrix:
    """Return each column's at lag one. The constant keeps rounding errors from counting."""
    return np.sum(residuals[1:] * residuals[:-1], axis=0) / (np.sum(residuals**2, axis=0) + 1e-3)


def _changes_with_target(column: Matrix, outcomes: Matrix) -> bool:
    """Whether the target explains a column beyond that column's own past. Independent random walks fail this."""
    past = np.lib.stride_tricks.sliding_window_view(column[:-1].astype(float), LAG_COUNT)
    design, present = (
        np.column_stack([past, np.ones(len(past))]),
        np.column_stack([column, outcomes])[LAG_COUNT:],
    )
    residuals = pd.DataFrame(present - design @ np.linalg.lstsq(design, present)[0])
    # A regressor that is a step has a wider null distribution (Perron, 1989), hence the higher threshold.
    return bool(residuals.corr()[0][1:].abs().max() * np.sqrt(len(past)) > MIN_Z_SCORE + 1)
