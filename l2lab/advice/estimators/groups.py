"""Group, weight and split rows that are not independent."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from l2lab.advice.io.columns import Values
from l2lab.estimation.folds import Groups as Groups
from l2lab.estimation.folds import encode_groups as encode_groups
from l2lab.estimation.folds import group_identical_rows as group_identical_rows
from l2lab.estimation.folds import merge_groups as merge_groups
from l2lab.mlp.likelihoods import Bernoulli, Likelihood, Targets

type Labels = NDArray[np.intp]  # each row's class index
type RowIndices = NDArray[np.intp]
type Fold = tuple[RowIndices, RowIndices]  # the training rows and the held-out rows


def are_duplicates_dependent(values: Values, weights: NDArray[np.float64] | None = None) -> bool:
    """Whether identical rows are too many for chance, under which rows that differ in one column are frequent too.

    A row with a weight of 2 or more counts as duplicated.
    """
    groups, expected_by_chance = group_identical_rows(values), 0.0
    if duplicate_count := np.sum(np.bincount(groups, weights) >= 2):
        distinct = values[np.unique(groups, return_index=True)[1]]
        hashes = pd.util.hash_array(distinct.ravel()).reshape(distinct.shape)
        hashes += np.arange(values.shape[1], dtype="u8")  # salts the second hash with the column index
        hashes = pd.util.hash_array(hashes.ravel()).reshape(distinct.shape)
        for column_hashes, other_hashes in zip(hashes.T, hashes.sum(axis=1) - hashes.T, strict=True):
            sizes = np.bincount(pd.factorize(other_hashes)[0])
            frequencies = np.bincount(pd.factorize(column_hashes)[0]) / len(column_hashes)
            expected_by_chance += np.sum(sizes * (sizes - 1) / 2) * np.sum(frequencies**2)
    return bool(duplicate_count > 4 * expected_by_chance)


def group_duplicates(values: Values, weights: NDArray[np.float64] | None = None) -> Groups:
    """Group identical rows, unless chance explains them."""
    return (
        group_identical_rows(values) if are_duplicates_dependent(values, weights) else np.arange(len(values))
    )


def compute_intraclass_correlation(outcomes: NDArray[np.number], groups: Groups) -> float:
    """Return ρ, the correlation between the outcomes of two rows in the same group, clipped to [0, 1].

    `outcomes` has the shape (rows,), or (rows, classes) for one-hot labels.
    """
    sizes, cross_products, maximum = np.bincount(groups), 0.0, 0.0
    for column in outcomes.reshape(len(groups), -1).T:
        residuals = column - column.mean()
        cross_products += np.sum(np.bincount(groups, residuals) ** 2) - np.sum(residuals**2)
        maximum += np.sum(sizes * (sizes - 1)) * residuals.var()
    return float(np.clip(round(cross_products / maximum, 3), 0, 1)) if maximum else 1.0


def compute_row_weights(outcomes: NDArray[np.number], groups: Groups) -> NDArray[np.float64]:
    """Return each row's inverse design effect, 1 / (1 + (m − 1)·ρ) in a group of m rows.

    Six visits with one outcome have a total weight of 1, while each patient of a clinic has a weight near 1.
    """
    return 1 / (1 + (np.bincount(groups)[groups] - 1) * compute_intraclass_correlation(outcomes, groups))


def count_groups_per_class(labels: Labels, groups: Groups) -> NDArray[np.intp]:
    return np.bincount(np.unique(np.column_stack([labels, groups]), axis=0)[:, 0], minlength=2)


def count_min_groups_per_class(labels: Labels, groups: Groups) -> int:
    return int(count_groups_per_class(labels, groups).min())


def make_strata(targets: Targets, likelihood: Likelihood, groups: Groups, fold_count: int) -> Labels:
    """Return labels to stratify by. Among more than two classes, a rare one may be missing from a fold."""
    if likelihood.task == "regression":  # the lower and the upper half of the groups
        group_means = np.bincount(groups, targets.astype(float)) / np.bincount(groups)
        return (2 * group_means.argsort(kind="stable").argsort() // len(group_means))[groups]
    labels = targets.astype(np.intp)
    if isinstance(likelihood, Bernoulli):
        return labels
    counts = count_groups_per_class(labels, groups)
    strata = np.unique(np.where(counts[labels] >= fold_count, labels, counts.argmax()), return_inverse=True)[
        1
    ]
    return strata if strata.any() else groups % 2


def make_stratified_folds(labels: Labels, groups: Groups, fold_count: int, seed: int) -> list[Fold]:
    """Return stratified folds that split no group: fewer than `fold_count` if a class has fewer groups."""
    if (group_count := count_min_groups_per_class(labels, groups)) < 2:
        raise ValueError("too few examples: one class has only 1 sample or group, and the folds need 2")
    fold_count = min(fold_count, group_count)
    if groups.max() + 1 == len(labels):
        return list(StratifiedKFold(fold_count, shuffle=True, random_state=seed).split(groups, labels))
    # The splitter's run time grows with the number of groups, so they are first assigned to random buckets.
    buckets = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % max(200, 20 * fold_count)
    folds = StratifiedGroupKFold(fold_count).split(labels, labels, buckets)
    return [(training, held_out) for training, held_out in folds if len(held_out)]
