"""Predict each row by nested cross-validation, and repeat that while the verdict could depend on the folds."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import LinAlgWarning
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from l2lab.advice import boosting
from l2lab.advice.estimators.base import Features, TableEstimator, TableRegressor
from l2lab.advice.estimators.groups import (
    Groups,
    RowIndices,
    count_min_groups_per_class,
    encode_groups,
    make_strata,
    make_stratified_folds,
)
from l2lab.advice.estimators.linear import Array, ConstantRegressor, pad_probabilities
from l2lab.advice.estimators.names import BASE_RATE, POSTERIOR
from l2lab.advice.estimators.outliers import OutlierWarning, fit_target_scale
from l2lab.advice.io.dataset import parse_features
from l2lab.advice.model import Model, Preprocessor
from l2lab.advice.model.support import Support
from l2lab.advice.report.scores import COVERAGE_LEVELS, OutOfFold, choose_model, measure_evidence
from l2lab.advice.screening.splitters import Grouping, Target
from l2lab.parallel import TaskControl, run_tasks

MAX_REPEATS = 6
MAX_REPEATED_ROWS = 3000  # rows × repeats
FOLD_NOISE = 0.5  # the standard deviation of a z-score between two draws of the folds


@contextmanager
def ignore_convergence_warnings() -> Iterator[None]:
    """A fit that does not converge shows in its score, and the user of `advise` cannot change its options.

    Outliers are reported once, from `outlier_rows_`.
    """
    with warnings.catch_warnings():
        for category in ConvergenceWarning, LinAlgWarning, OutlierWarning:
            warnings.simplefilter("ignore", category)
        yield


def select_fit_groups(target: Target, groups: Groups, rows: RowIndices) -> Groups | None:
    """Return the groups of `rows`, or None if they are too few for an estimator's inner folds."""
    indices = encode_groups(groups[rows], len(rows))
    subset = Target.encode(target.values[rows], target.likelihood.task)
    strata = make_strata(subset.values, subset.likelihood, indices, 2)
    return indices if count_min_groups_per_class(strata, indices) > 1 else None


@dataclass(frozen=True)
class CrossValidation:
    """`candidates` are the models that can be saved, the default first. None stands for gradient boosting."""

    candidates: Mapping[str, TableEstimator | None]
    X: pd.DataFrame
    target: Target
    grouping: Grouping
    seed: int

    @cached_property
    def support(self) -> Support | None:
        """A regression's support, from all rows. The folds share it, so that their densities are comparable."""
        if self.target.likelihood.task != "regression":
            return None
        columns, values = parse_features(self.X)
        inputs = Preprocessor.fit(columns, values).transform(values)
        return fit_target_scale(inputs, self.target.values, np.ones(len(inputs)))[1].support

    def evaluate(self) -> tuple[str, dict[str, OutOfFold]]:
        """Return the name of the model to save, and each model's results, averaged over its repeats."""
        groups = self.grouping.groups
        if groups.max() < 2 or count_min_groups_per_class(self.target.stratify(groups), groups) < 2:
            needed = "4 groups" if self.support else "3 groups, and each class in 2"
            raise ValueError(
                f"too few independent rows: a score needs {needed}, but grouping by "
                f"{self.grouping.source or 'copied rows'} gives {groups.max() + 1}"
                + (", and one holds a whole class" if groups.max() > 2 else "")
            )
        repeats = {name: [result] for name, result in self.predict(list(self.candidates), 0).items()}
        repeats = {BASE_RATE: [self._predict_base_rate()]} | repeats
        max_repeats = (
            min(MAX_REPEATS, MAX_REPEATED_ROWS // len(groups)) if self.grouping.positions is None else 1
        )
        while True:
            results = {name: OutOfFold.average(runs) for name, runs in repeats.items()}
            name = choose_model(results, groups)
            count, margin = len(repeats[name]), abs(measure_evidence(results, name, groups))
            if count >= max_repeats or margin > 2 * FOLD_NOISE / np.sqrt(count):
                return name, results
            repeats[name].append(self.predict([name], count)[name])

    def predict(self, names: Sequence[str], repeat: int) -> dict[str, OutOfFold]:
        """Return the out-of-fold predictions of one draw of the folds."""
        seed = int(np.random.SeedSequence([self.seed, repeat]).generate_state(1)[0] >> 1)
        folds = self.grouping.split(self.target, seed)
        tasks = [(name, *fold, seed, repeat == 0) for name in names for fold in folds]
        costs = [3 if task[0] == POSTERIOR else 1 for task in tasks]
        with ignore_convergence_warnings(), threadpool_limits(1, "blas"):
            parts = run_tasks(self._predict_fold, tasks, -1, costs, progress=True)
        rows = np.concatenate([held_out for _, held_out in folds]).argsort()
        return {
            name: OutOfFold.concatenate(parts[index * len(folds) : (index + 1) * len(folds)], rows)
            for index, name in enumerate(names)
        }

    def _fit_estimator(
        self, estimator: TableEstimator, X: Features, y: Array, groups: Groups | None
    ) -> Model:
        if isinstance(estimator, TableRegressor):
            estimator._support = self.support
        return estimator.fit(X, y, groups).model_

    def _predict_base_rate(self) -> OutOfFold:
        """Fit to all rows. An out-of-fold estimate would be worse, and so easier to beat."""
        y, rows = self.target.values, np.arange(len(self.X))
        if self.support is None:
            return self._score_probabilities(np.tile(np.bincount(y.astype(int)) / len(y), (len(y), 1)), rows)
        constant = np.zeros((len(y), 1))
        with ignore_convergence_warnings():
            model = self._fit_estimator(ConstantRegressor(), constant, y, None)
        return OutOfFold(-model.predict_log_density(constant, y), np.full(len(y), y.mean()))

    def _predict_fold(
        self,
        name: str,
        training: RowIndices,
        held_out: RowIndices,
        seed: int,
        with_coverage: bool,
        _: TaskControl,
    ) -> OutOfFold:
        y = self.target.values
        if not np.ptp(y[training]):  # all other values are in the held-out groups
            base_rate = self._predict_base_rate()
            return OutOfFold(base_rate.losses[held_out], base_rate.means[held_out])
        groups = select_fit_groups(self.target, self.grouping.groups, training)
        if (candidate := self.candidates[name]) is None:
            return self._predict_with_boosting(training, held_out, groups, seed)
        estimator = clone(candidate).set_params(random_state=seed)
        model = self._fit_estimator(estimator, self.X.iloc[training], y[training], groups)
        # A held-out group may lack a whole column or have new categories. That belongs in the score, and is no error.
        values = model.parse_rows(self.X.iloc[held_out], validate=False)
        means = model.predict_mean(values)
        if self.support is None:
            probabilities = np.column_stack([1 - means, means]) if means.ndim == 1 else means
            classes = np.array(model.classes, np.intp)
            return self._score_probabilities(
                pad_probabilities(probabilities, classes, int(y.max()) + 1, len(training)), held_out
            )
        result = OutOfFold(-model.predict_log_density(values, y[held_out]), means)
        if not with_coverage:
            return result
        intervals = [model.predict_observation_interval(values, level) for level in COVERAGE_LEVELS]
        return replace(result, intervals=np.stack(intervals, axis=1))

    def _predict_with_boosting(
        self, training: RowIndices, held_out: RowIndices, groups: Groups | None, seed: int
    ) -> OutOfFold:
        (columns, values), y = parse_features(self.X), self.target.values
        inputs = Preprocessor.fit(columns, values[training]).transform(values)
        groups = encode_groups(groups, len(training))
        strata = make_strata(y[training], self.target.likelihood, groups, 2)
        fold = make_stratified_folds(strata, groups, 4, seed)[0]
        with threadpool_limits(1, "openmp"):  # the folds already run in parallel
            if self.support:
                means, log_densities = boosting.predict_numbers(
                    inputs[training], y[training], fold, inputs[held_out], y[held_out], self.support, seed
                )
                return OutOfFold(-log_densities, means)
            labels = y.astype(np.intp)
            probabilities = boosting.predict_classes(
                inputs[training], labels[training], fold, inputs[held_out], int(y.max()) + 1, seed
            )
        return self._score_probabilities(probabilities, held_out)

    def _score_probabilities(self, probabilities: Array, rows: RowIndices) -> OutOfFold:
        of_true_class = probabilities[np.arange(len(rows)), self.target.values[rows].astype(int)]
        return OutOfFold(-np.log(of_true_class.clip(1e-15)), probabilities)
