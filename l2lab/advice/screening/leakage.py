"""The statistical tests. Leakage is skill that a model has under random folds, and loses under grouped ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import PredefinedSplit
from sklearn.tree import ExtraTreeRegressor

from l2lab.advice.estimators.groups import Groups, compute_intraclass_correlation
from l2lab.advice.screening.splitters import FOLD_COUNT

type Matrix = NDArray[np.floating]

MAJOR_LEAK = 2 / 3, 2.0  # the fraction of the skill that is lost, and the z-score of that loss
PARTIAL_LEAK = 0.15, 3.0  # the skill that is lost, and its z-score
MIN_LEAK = 0.03  # in skill: noise columns reach less by chance, and then lose all of it
MIN_Z_SCORE = 3.0  # of the intraclass correlation that makes a grouping a candidate
MAX_TEST_ROWS, TREE_COUNT = 1500, 25
# A column drifts if its squared step to the next row is this fraction of that to a distant one.
MAX_STEP_RATIO = 0.5


class LeakageTest(NamedTuple):
    """Skill is the fraction of the base rate's squared error that a model removes, clipped at zero."""

    baseline_skill: float
    grouped_skill: float
    z_score: float  # of the paired difference, with a cluster-robust standard error

    def compute_leak(self, allow_partial: bool) -> float:
        """Return the skill that is due to leakage, or 0 if that is small or could be chance."""
        drop = self.baseline_skill - self.grouped_skill
        is_major = drop > max(MIN_LEAK, MAJOR_LEAK[0] * self.baseline_skill) and self.z_score > MAJOR_LEAK[1]
        return drop * (
            is_major or (allow_partial and drop > PARTIAL_LEAK[0] and self.z_score > PARTIAL_LEAK[1])
        )


def measure_leakage(inputs: Matrix, outcomes: Matrix, baseline: Groups, groups: Groups) -> LeakageTest:
    """Score extra trees on folds that keep the `baseline` groups together, and on folds that keep `groups`."""
    if not inputs.size:
        return LeakageTest(0, 0, 0)
    rows = np.argsort(groups, kind="stable")
    if len(rows) > MAX_TEST_ROWS:  # runs of rows keep the groups that a random sample would break up
        rows = np.concatenate([run[: MAX_TEST_ROWS // 30] for run in np.array_split(rows, 30)])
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


def find_drifting_columns(inputs: Matrix, outcomes: Matrix) -> NDArray[np.bool_]:
    """Find the columns of an ordered table that change slowly, beyond the target's effect. Sort keys do not count."""
    design, lag = np.column_stack([outcomes, np.ones(len(outcomes))]), 1 + len(inputs) // 12
    residuals = inputs - design @ np.linalg.lstsq(design, inputs)[0]
    near, far = (np.square(residuals[step:] - residuals[:-step]).mean(axis=0) for step in (1, lag))
    return (near < MAX_STEP_RATIO * far) & ~find_sort_keys(inputs)


def find_sort_keys(inputs: Matrix) -> NDArray[np.bool_]:
    """Find the columns that nearly always step one way, as a second sort key does within the first."""
    signs = np.sign(np.diff(inputs, axis=0))
    return abs(signs.sum(axis=0)) > 0.6 * abs(signs).sum(axis=0)


def has_synchronous_change(inputs: Matrix, outcomes: Matrix, lag_count: int = 5) -> bool:
    """Whether the target explains a column beyond that column's own past. Independent random walks fail this."""
    for column in inputs.T.astype(float):
        past = np.lib.stride_tricks.sliding_window_view(column[:-1], lag_count)
        design, present = (
            np.column_stack([past, np.ones(len(past))]),
            np.column_stack([column, outcomes])[lag_count:],
        )
        residuals = pd.DataFrame(present - design @ np.linalg.lstsq(design, present)[0])
        # A regressor that is a step has a wider null distribution (Perron, 1989), hence the higher threshold.
        if residuals.corr()[0][1:].abs().max() * np.sqrt(len(past)) > MIN_Z_SCORE + 1:
            return True
    return False
