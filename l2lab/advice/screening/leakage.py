"""The statistical tests. Leakage is skill that a model has under random folds, and loses under grouped ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import PredefinedSplit
from sklearn.tree import ExtraTreeRegressor

from l2lab.advice.estimators.groups import Groups, RowIndices, compute_intraclass_correlation
from l2lab.advice.screening.splitters import FOLD_COUNT

type Matrix = NDArray[np.floating]

# The fraction of the skill that is lost, and the z-score of that loss. Clusters only approximate their subjects.
MAJOR_LEAK, CLUSTER_LEAK = (2 / 3, 2.0), (1 / 2, 1.65)
PARTIAL_LEAK = 0.15, 3.0  # the skill that is lost, and its z-score
MIN_LEAK = 0.03  # in skill: noise columns reach less by chance, and then lose all of it
MIN_Z_SCORE = 3.0  # of the intraclass correlation that makes a grouping a candidate
MAX_TEST_ROWS, RUN_LENGTH, TREE_COUNT = 3000, 50, 25
MIN_GROUP_COUNT = 6


class LeakageTest(NamedTuple):
    """Skill is the fraction of the base rate's squared error that a model removes, clipped at zero."""

    baseline_skill: float
    grouped_skill: float
    z_score: float  # of the paired difference, with a cluster-robust standard error

    def compute_leak(self, allow_partial: bool, major: tuple[float, float] = MAJOR_LEAK) -> float:
        """Return the skill that is due to leakage, or 0 if that is small or could be chance."""
        drop = self.baseline_skill - self.grouped_skill
        is_major = drop > max(MIN_LEAK, major[0] * self.baseline_skill) and self.z_score > major[1]
        return drop * (
            is_major or (allow_partial and drop > PARTIAL_LEAK[0] and self.z_score > PARTIAL_LEAK[1])
        )


def measure_leakage(inputs: Matrix, outcomes: Matrix, baseline: Groups, groups: Groups) -> LeakageTest:
    """Score extra trees on folds that keep the `baseline` groups together, and on folds that keep `groups`."""
    if not inputs.size:
        return LeakageTest(0, 0, 0)
    rows = sample_runs(np.argsort(groups, kind="stable"))
    shuffled = np.random.default_rng(0).permutation(baseline.max() + 1)[baseline]
    gains = []
    for indices in (
        shuffled[rows],
        groups[rows],
    ):  # dealt to the folds in turn, so that a trend is interpolated
        errors = np.empty((2, len(rows)))
        for training, held_out in PredefinedSplit(
            np.unique(indices, return_inverse=True)[1] % FOLD_COUNT
        ).split():
            y, expected = outcomes[rows[training]], outcomes[rows[held_out]]
            predicted = _predict_with_trees(inputs[rows[training]], y, inputs[rows[held_out]])
            for index, estimate in enumerate([y.mean(axis=0), predicted.reshape(expected.shape)]):
                errors[index, held_out] = np.square(expected - estimate).sum(axis=1)
        gains.append((errors[0] - errors[1]) / (errors[0].mean() or 1))
    differences = gains[0] - gains[1]
    z_score = differences.mean() / (compute_standard_error(differences, groups[rows]) or np.inf)
    return LeakageTest(max(gains[0].mean(), 0), max(gains[1].mean(), 0), z_score)


def _predict_with_trees(inputs: Matrix, outcomes: Matrix, new_inputs: Matrix) -> Matrix:
    """Average extra trees. On a small table, ExtraTreesRegressor's overhead would take most of the time."""
    tree = ExtraTreeRegressor(
        min_samples_leaf=2,
        max_features=min(100, max(1, inputs.shape[1] // 2)),
        random_state=np.random.RandomState(0),
    )
    inputs, new_inputs = (np.ascontiguousarray(array, np.float32) for array in (inputs, new_inputs))
    fits = (tree.fit(inputs, outcomes, check_input=False) for _ in range(TREE_COUNT))
    return np.mean([fit.predict(new_inputs, check_input=False) for fit in fits], axis=0)


def compute_standard_error(values: NDArray[np.float64], groups: Groups) -> float:
    """Return the cluster-robust standard error of the mean of `values`."""
    sums = pd.Series(values - values.mean()).groupby(groups).sum()
    return float(np.sqrt(sums.var() * len(sums)) / len(values))


def measure_shared_outcome(outcomes: Matrix, groups: Groups) -> float:
    """Return the z-score of the outcomes' intraclass correlation. Without one, a grouping cannot leak."""
    sizes = np.bincount(groups)
    return compute_intraclass_correlation(outcomes, groups) * np.sqrt(np.sum(sizes * (sizes - 1) / 2))


def is_usable(groups: Groups) -> bool:
    sizes = np.bincount(groups)
    return MIN_GROUP_COUNT <= len(sizes) < len(groups) and int(sizes.max()) <= len(groups) / 3


def can_leak(outcomes: Matrix, groups: Groups) -> bool:
    """A column with one value for each class repeats the target, and is no grouping."""
    has_spare_groups = groups.max() + 1 >= 2 * outcomes.shape[1]
    return is_usable(groups) and bool(
        has_spare_groups and measure_shared_outcome(outcomes, groups) > MIN_Z_SCORE
    )


def sample_runs(rows: RowIndices) -> RowIndices:
    """Return at most MAX_TEST_ROWS of `rows`, in runs. A random sample would separate neighbours."""
    return np.concatenate([run[:RUN_LENGTH] for run in np.array_split(rows, MAX_TEST_ROWS // RUN_LENGTH)])


def select_continuous(inputs: Matrix) -> Matrix:
    """Return up to 60 of the inputs that have more than ten values."""
    continuous = inputs[:, pd.DataFrame(inputs[:: 1 + len(inputs) // 5000]).nunique() > 10]
    return continuous[:, :: 1 + continuous.shape[1] // 60]
