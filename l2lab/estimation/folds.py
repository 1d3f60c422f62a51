"""Assign rows to cross-validation folds, so that no fold is scored on rows that it has in effect seen."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

type Groups = NDArray[np.intp]  # each row's group index, from zero

MAX_CHANCE_RATIO = 4  # of the observed pairs of identical rows over those that chance explains


def encode_groups(groups: ArrayLike | None, row_count: int) -> Groups:
    """Return group indices. A row whose group is missing forms a group of its own."""
    if groups is None:
        return np.arange(row_count)
    if np.shape(groups) != (row_count,):
        raise ValueError(
            f"groups needs one entry for each of {row_count} rows, not the shape {np.shape(groups)}"
        )
    indices = pd.factorize(pd.Series(groups))[0]
    indices[indices < 0] = indices.max() + 1 + np.arange(np.sum(indices < 0))
    return indices


def merge_groups(first: Groups, second: Groups) -> Groups:
    """Return the connected components of the rows that share a group in `first` or in `second`."""
    row_count = len(first)
    edges = coo_array((np.ones(row_count), (first, row_count + second)), shape=(2 * row_count, 2 * row_count))
    return pd.factorize(connected_components(edges, directed=False)[1][first])[0]


def group_identical_rows(values: NDArray[np.number]) -> Groups:
    return pd.factorize(np.array([row.tobytes() for row in values], object))[0]


def group_copies(inputs: NDArray[np.floating], targets: NDArray[np.floating]) -> Groups:
    """Group the copies of each row. Rows of a few discrete columns also match by chance, and those stay apart.

    By chance, two rows match about as often as their left halves do, times as often as their right halves do.
    """
    rows = np.column_stack([inputs, targets.astype(inputs.dtype)])
    identical = group_identical_rows(rows)
    left, right = (
        _compute_match_rate(group_identical_rows(half)) for half in np.array_split(rows, 2, axis=1)
    )
    if _compute_match_rate(identical) > MAX_CHANCE_RATIO * left * right:
        return identical
    # Chance does not make every count a multiple of k. Such a table was repeated k times.
    groups = np.empty_like(identical)
    groups[np.argsort(identical, kind="stable")] = np.arange(len(rows)) // np.gcd.reduce(
        np.bincount(identical)
    )
    return pd.factorize(groups)[0]


def _compute_match_rate(groups: Groups) -> float:
    """Return the fraction of the pairs of rows that share a group."""
    sizes = np.bincount(groups)
    return float(sizes @ (sizes - 1) / max(1, len(groups) * (len(groups) - 1)))


def assign_folds(targets: NDArray[np.floating], groups: Groups, fold_count: int, seed: int) -> Groups:
    """Return each row's fold. Groups take turns in the order of their mean targets, which stratifies any target."""
    mean_targets = np.bincount(groups, targets) / np.bincount(groups)
    if len(mean_targets) < 2:
        raise ValueError(
            "cross-validation needs at least 2 distinct rows or groups, but there is only 1 sample"
        )
    order = np.lexsort([np.random.default_rng(seed).random(len(mean_targets)), mean_targets])
    return (np.argsort(order) % fold_count)[groups]
