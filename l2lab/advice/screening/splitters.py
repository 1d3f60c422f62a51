"""The encoded target, the groups of dependent rows, and the folds that respect them."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import LeaveOneGroupOut

from l2lab.advice.estimators.groups import Fold, Groups, Labels, make_strata, make_stratified_folds
from l2lab.advice.io.targets import infer_task
from l2lab.checks import fill_masked
from l2lab.mlp.likelihoods import Gaussian, Likelihood, build_likelihood

FOLD_COUNT = 5
BLOCK_COUNT = 2 * FOLD_COUNT  # of an ordered table
PURGE_MARGIN = 1 / 24  # of an ordered table: rows this close to a held-out block are not trained on


@dataclass(frozen=True)
class Target:
    values: NDArray[np.float64]  # class indices, or a regression's numbers
    outcomes: NDArray[np.float64]  # (rows, outputs): one-hot classes, or the numbers' ranks from 0 to 1
    likelihood: Likelihood

    @classmethod
    def encode(cls, y: ArrayLike, task: str | None = None) -> Self:
        series = pd.Series(fill_masked(y)).reset_index(drop=True)
        if series.hasnans:
            raise ValueError(
                f"y has {series.isna().sum()} missing labels, as in row {series.isna().argmax()}"
            )
        if infer_task(series, task) == "regression":
            return cls(series.to_numpy(float), series.rank(pct=True).to_numpy()[:, None], Gaussian())
        labels = pd.factorize(series, sort=True)[0]
        likelihood = build_likelihood("categorical" if labels.max() > 1 else "bernoulli", {"y": labels})
        return cls(
            labels.astype(float), np.eye(labels.max() + 1)[labels, -likelihood.output_count :], likelihood
        )

    def stratify(self, groups: Groups) -> Labels:
        return make_strata(self.values, self.likelihood, groups, FOLD_COUNT)

    def interleave_classes(self, ranks: pd.Series) -> NDArray[np.float64]:
        """Return `ranks`, or the ranks within each class if one lies in half of the order: each fold needs each."""
        strata = self.stratify(np.arange(len(ranks)))
        fractions = pd.crosstab(cut_blocks(ranks.to_numpy(), 2), strata, normalize="columns")
        is_sorted = self.likelihood.task == "classification" and (fractions.max() == 1).any()
        return (ranks.groupby(strata).rank(pct=True) if is_sorted else ranks).to_numpy()


@dataclass(frozen=True)
class Grouping:
    """The rows that must share a fold, and statements about them."""

    groups: Groups
    source: str = ""  # what defines the groups, for messages: "'patient'" or "the order of the file"
    # Each row's position from 0 to 1, if the groups are blocks of an order.
    positions: NDArray[np.float64] | None = None
    notes: list[str] = field(default_factory=list)
    unresolved_leaks: list[str] = field(default_factory=list)  # that the folds do not prevent
    # Whether the target and the columns only drift along the order, as chance would allow.
    is_confounded: bool = False

    def split(self, target: Target, seed: int) -> list[Fold]:
        """Return stratified group folds, or for an order, contiguous folds without their neighbouring rows."""
        if (positions := self.positions) is None:
            return make_stratified_folds(target.stratify(self.groups), self.groups, FOLD_COUNT, seed)
        folds = []
        for training, held_out in LeaveOneGroupOut().split(positions, groups=self.groups // 2):
            low, high = np.quantile(positions[held_out], [0.02, 0.98])  # a group may reach into another block
            distances = np.maximum(low - positions[training], positions[training] - high)
            folds.append((training[distances > PURGE_MARGIN], held_out))
        return folds


def cut_blocks(positions: NDArray[np.float64], block_count: int) -> Groups:
    return np.ceil(positions * block_count).clip(1).astype(np.intp) - 1


def nest_groups(inner: Groups, outer: Groups) -> Groups:
    """Move each `inner` group to the `outer` group of its first row. Unlike their union, this forms no chains."""
    return np.unique(outer[np.unique(inner, return_index=True)[1]], return_inverse=True)[1][inner]
