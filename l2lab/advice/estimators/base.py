"""The estimators' base class: input validation, preprocessing and groups. A subclass only fits the networks."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from typing import ClassVar, NamedTuple, Self, override

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from l2lab.advice.estimators.groups import (
    Fold,
    Groups,
    RowIndices,
    are_duplicates_dependent,
    count_min_groups_per_class,
    encode_groups,
    group_duplicates,
    make_strata,
    make_stratified_folds,
    merge_groups,
)
from l2lab.advice.estimators.outliers import OutlierWarning, fit_target_scale
from l2lab.advice.io.columns import Values
from l2lab.advice.io.dataset import Dataset, Schema, parse_features
from l2lab.advice.io.layout import make_default_names
from l2lab.advice.io.messages import truncate_list
from l2lab.advice.model import Label, Model, Preprocessor
from l2lab.advice.model.frames import convert_frame
from l2lab.advice.model.imputation import choose_imputed_values
from l2lab.advice.model.noise import NoiseModel, Predictions
from l2lab.advice.model.regression import RegressionTarget, approximate_leave_one_out, summarize_members
from l2lab.advice.model.support import Support, TargetScale
from l2lab.checks import check_fraction, check_row_weights, check_vector, fill_masked
from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.likelihoods import Bernoulli, Categorical, Likelihood, Targets
from l2lab.mlp.network import Network, stack_networks

type Features = pd.DataFrame | ArrayLike
type RandomState = int | np.random.RandomState | None

MAX_EXPANDED_ROWS = 5000  # of counts as weights: beyond this total, the copies of a row keep a weight above 1
MAX_NOISE_CELLS = 200_000  # rows × inputs to which the noise is fitted


@dataclass(frozen=True)
class TrainingData:
    preprocessor: Preprocessor  # fitted to all of `values`
    values: Values
    targets: Targets  # class indices, or a regression's standardised target
    likelihood: Likelihood
    groups: Groups
    sample_weights: NDArray[np.float64]  # all positive

    def compute_inputs(self) -> NDArray[np.float32]:
        return self.preprocessor.transform(self.values)

    def make_folds(self, seed: int, fold_count: int = 4) -> list[Fold]:
        strata = make_strata(self.targets, self.likelihood, self.groups, fold_count)
        return make_stratified_folds(strata, self.groups, fold_count, seed)


class EncodedTargets(NamedTuple):
    rows: RowIndices  # those to fit, among the rows that were passed
    targets: Targets
    likelihood: Likelihood
    classes: list[Label]
    scale: TargetScale | None = None


class FitResult(NamedTuple):
    ensemble: Ensemble
    lambdas: list[tuple[float, ...]]  # of each member, by weight layer
    # Fits the chosen λ to some rows of `TrainingData.compute_inputs`. A regression's noise is measured on the others.
    refit: Callable[[RowIndices], Ensemble] | None = None

    @classmethod
    def from_networks(
        cls, networks: Sequence[Network], refit: Callable[[RowIndices], Ensemble] | None = None
    ) -> Self:
        return cls(stack_networks(networks), [network.lambdas for network in networks], refit)


class TableEstimator(BaseEstimator):
    """An estimator for a numeric array, or a DataFrame that may also hold text. NaN and masked entries are missing.

    The fitted preprocessor and networks are `model_`, which predicts and which `save_model` writes.
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    _is_posterior = False
    random_state: RandomState = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(
        self,
        X: Features,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit to all rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A pandas or polars DataFrame may also hold text. NaN and masked entries are missing.
        y : array-like of shape (n_samples,)
            The class labels, or a regression's numbers.
        groups : array-like of shape (n_samples,), default=None
            Rows with the same entry, such as a patient's visits, are not treated as independent. Nor are duplicates.
        sample_weight : array-like of shape (n_samples,), default=None
            A row with the weight w counts as w rows. Weights with a mean under 1 are relative, and scaled to 1.

        Returns
        -------
        self
            The fitted estimator.
        """
        schema = Schema.from_frame(X) if isinstance(X, pd.DataFrame) else Schema()
        return self._fit(X, y, groups, sample_weight, schema)

    def fit_dataset(self, dataset: Dataset, groups: ArrayLike | None = None) -> Self:
        """Fit as `fit` does, and store the dataset's schema in `model_`.

        :meta private:
        """
        return self._fit(dataset.features, dataset.target, groups, None, dataset.schema)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _encode_targets(
        self,
        y: NDArray[np.generic],
        rows: RowIndices,
        weights: NDArray[np.float64],
        inputs: NDArray[np.float32],
    ) -> EncodedTargets:
        """Encode y[rows], which have the given `weights` and network `inputs`."""
        raise NotImplementedError

    def _fit_networks(self, data: TrainingData, seed: int) -> FitResult:
        raise NotImplementedError

    def _complete_model(
        self,
        model: Model,
        result: FitResult,
        data: TrainingData,
        encoded: EncodedTargets,
        y: NDArray[np.generic],
        seed: int,
    ) -> Model:
        """Add what the task needs beyond the networks. `y` holds the raw targets of `data`."""
        return model

    def _fit(
        self,
        X: Features,
        y: ArrayLike,
        groups: ArrayLike | None,
        sample_weight: ArrayLike | None,
        schema: Schema,
    ) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:  # discard the previous fit
            delattr(self, name)
        table = self._validate_features(X, reset=True)
        if not isinstance(table, pd.DataFrame):
            table = pd.DataFrame(table, columns=make_default_names(table.shape[1]))
        raw_targets = _validate_targets(y, table)
        rows, weights = _validate_weights(sample_weight, len(table))
        columns, values = parse_features(table.iloc[rows], schema)
        # Folds must split the copies that a count stands for. The posterior has no folds.
        if not self._is_posterior and weights.max() >= 2 and not are_duplicates_dependent(values, weights):
            counts = np.ceil(weights * min(1, MAX_EXPANDED_ROWS / weights.sum())).astype(int)
            rows, values, weights = (
                rows.repeat(counts),
                values.repeat(counts, axis=0),
                (weights / counts).repeat(counts),
            )
        preprocessor = Preprocessor.fit(columns, values, for_posterior=self._is_posterior)
        inputs = preprocessor.transform(values)
        encoded = self._encode_targets(raw_targets, rows, weights, inputs)
        kept = encoded.rows
        rows, values, weights, inputs = rows[kept], values[kept], weights[kept], inputs[kept]
        row_groups = group_duplicates(values, weights)
        if groups is not None:
            row_groups = merge_groups(_validate_groups(groups, len(table), rows, encoded), row_groups)
        data = TrainingData(preprocessor, values, encoded.targets, encoded.likelihood, row_groups, weights)
        seed = int(check_random_state(self.random_state).randint(2**31))
        result = self._fit_networks(data, seed)
        if set(table) <= set(schema.columns):
            file_columns, target_name = list(schema.columns), schema.target_name
        else:  # the features no longer correspond to the file's columns
            file_columns, target_name = list(map(str, table)), None
        model = Model(
            preprocessor,
            result.ensemble,
            result.lambdas,
            encoded.classes,
            file_columns,
            target_name,
            is_posterior=self._is_posterior,
        )
        relevance = model.compute_relevance(values)
        ranking = np.argsort(-relevance.mean(axis=0), kind="stable").tolist()
        model = replace(
            model, preprocessor=choose_imputed_values(preprocessor, result.ensemble, inputs, ranking)
        )
        self.model_ = self._complete_model(model, result, data, encoded, raw_targets[rows], seed)
        self.relevance_ = pd.Series(relevance.mean(axis=0), table.columns)
        if self._is_posterior:
            ends = np.quantile(relevance, [0.05, 0.95], axis=0).T
            self.relevance_interval_ = pd.DataFrame(ends, table.columns, ["low", "high"])
        return self

    def _parse_rows(self, X: Features) -> Values:
        check_is_fitted(self, "model_")
        rows = self._validate_features(X, reset=False)
        # If X has column names and the training data had none, scikit-learn has warned, and matches by position.
        has_names = isinstance(rows, pd.DataFrame) and isinstance(rows.columns[0], str)
        is_positional = has_names and not hasattr(self, "feature_names_in_")
        return self.model_.parse_rows(np.asarray(rows, object) if is_positional else rows)

    def _validate_features(self, X: Features, reset: bool) -> pd.DataFrame | NDArray[np.number]:
        if isinstance(X := convert_frame(X), pd.DataFrame) and X.size:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, fill_masked(X), reset=reset, ensure_all_finite="allow-nan")


class TableClassifier(ClassifierMixin, TableEstimator):
    """A `TableEstimator` for 2 to MAX_CLASSES classes."""

    def predict_proba(self, X: Features) -> NDArray[np.float64]:
        """Return the probability of each class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The new rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        values = self._parse_rows(X)
        probabilities = self.model_.predict_mean(values)
        return (
            np.column_stack([1 - probabilities, probabilities]) if probabilities.ndim == 1 else probabilities
        )

    def predict(self, X: Features) -> NDArray[np.generic]:
        """Return the most probable class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The new rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Entries of ``classes_``.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    @override
    def _encode_targets(
        self,
        y: NDArray[np.generic],
        rows: RowIndices,
        weights: NDArray[np.float64],
        inputs: NDArray[np.float32],
    ) -> EncodedTargets:
        try:
            classes, labels = np.unique(y, return_inverse=True)
        except TypeError:
            raise ValueError(f"y mixes text with other labels: {truncate_list(pd.unique(y))}") from None
        if len(classes) > 2 and any(isinstance(label, float) and label % 1 for label in classes):
            raise ValueError(
                f"Unknown label type: y is continuous, with {truncate_list(classes)}. Use a regressor"
            )
        if not np.ptp(labels[rows]):
            raise ValueError(f"y has only one class, {y[rows[:1]].tolist()}, and needs at least two")
        likelihood = Bernoulli() if len(classes) == 2 else Categorical(len(classes))
        self.classes_ = classes
        return EncodedTargets(np.arange(len(rows)), labels[rows], likelihood, classes.tolist())


class TableRegressor(RegressorMixin, TableEstimator):
    """A `TableEstimator` for a numeric target. The networks fit its mean, and a `NoiseModel` its distribution."""

    _support: Support | None = (
        None  # overrides the inferred one, so that the densities of several fits are comparable
    )

    def predict(self, X: Features) -> NDArray[np.float64]:
        """Return the mean of the predictive distribution.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The new rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            In the units of y.
        """
        values = self._parse_rows(X)
        return self.model_.predict_mean(values)

    def predict_interval(self, X: Features, share: float = 0.9) -> NDArray[np.float64]:
        """Return the central predictive interval of a new observation, noise included.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The new rows.
        share : float, default=0.9
            The probability that the interval holds y. It is higher where an end falls on a point mass.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lower and the upper end, within the target's bounds.
        """
        coverage, values = check_fraction("share", share), self._parse_rows(X)
        return self.model_.predict_observation_interval(values, coverage)

    def predict_log_density(self, X: Features, y: ArrayLike) -> NDArray[np.float64]:
        """Return the log predictive density of each target.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The new rows.
        y : array-like of shape (n_samples,)
            Their targets.

        Returns
        -------
        ndarray of shape (n_samples,)
            In the units of y. At a bound of the target, such as a cost of zero, it is the log probability.
        """
        values = self._parse_rows(X)
        return self.model_.predict_log_density(
            values, _convert_numbers(np.asarray(fill_masked(y)), len(values))
        )

    @override
    def _encode_targets(
        self, y: pd.Series, rows: RowIndices, weights: NDArray[np.float64], inputs: NDArray[np.float32]
    ) -> EncodedTargets:
        numbers = _convert_numbers(y, len(y))[rows]
        if not np.ptp(numbers):
            raise ValueError(
                f"y is constant at {numbers[0]:g} in its {len(numbers)} sample(s): there is nothing to regress"
            )
        if abs(numbers).max() > 1e150 or np.ptp(numbers) < 1e-150:
            raise ValueError("the squares of y overflow or underflow: rescale it to between 1e-150 and 1e150")
        kept, scale = fit_target_scale(inputs, numbers, weights, self._support)
        self.outlier_rows_ = np.setdiff1d(rows, rows[kept])
        if len(self.outlier_rows_):
            entries = ", ".join(f"y[{row}] = {y[row]}" for row in self.outlier_rows_[:8])
            message = f"left out {len(self.outlier_rows_)} extreme row(s) that no column explains"
            warnings.warn(
                f"{message}: {entries}. Check for typos; outlier_rows_ has the indices",
                OutlierWarning,
                stacklevel=4,
            )
        return EncodedTargets(kept, scale.transform(numbers[kept]), scale.likelihood, [], scale)

    @override
    def _complete_model(
        self,
        model: Model,
        result: FitResult,
        data: TrainingData,
        encoded: EncodedTargets,
        y: NDArray[np.generic],
        seed: int,
    ) -> Model:
        assert encoded.scale
        inputs = data.compute_inputs()
        rows = np.random.default_rng(0).permutation(len(y))[
            : max(1000, MAX_NOISE_CELLS // max(20, inputs.shape[1]))
        ]
        if self._is_posterior:
            held_out = approximate_leave_one_out(
                result.ensemble, inputs[rows], data.targets[rows].astype(float)
            )
        elif result.refit and data.groups.max() >= 3:
            means = np.empty(len(y))
            for training, fold in data.make_folds(seed):
                refitted = result.refit(training) if np.ptp(data.targets[training]) else result.ensemble
                means[fold] = refitted.predict_mean(inputs[fold])
            held_out = Predictions(inputs[rows], means[rows], np.zeros(len(rows)))
        else:
            held_out = summarize_members(result.ensemble, inputs[rows])
        noise = NoiseModel.fit(
            encoded.scale, held_out, _convert_numbers(y[rows], len(rows)), data.sample_weights[rows]
        )
        return replace(
            model, preprocessor=model.preprocessor.narrow_spans(data.values), target=RegressionTarget(noise)
        )


def _convert_numbers(y: NDArray[np.generic], row_count: int) -> NDArray[np.float64]:
    """Return a regression's targets as floats: a Decimal's value, and a duration in seconds as in X."""
    if y.dtype.kind in "Om" and y.ndim == 1:
        y = np.array([_convert_number(value) for value in pd.Series(y)], object)
    return check_vector(y, "y", row_count)


def _convert_number(value: object) -> object:
    if isinstance(value, timedelta):
        return value / timedelta(seconds=1)
    return float(value) if isinstance(value, Decimal) else value


def _validate_weights(
    sample_weight: ArrayLike | None, row_count: int
) -> tuple[RowIndices, NDArray[np.float64]]:
    """Return the rows of positive weight, and their weights with a mean of at least 1."""
    weights = (
        np.ones(row_count)
        if sample_weight is None
        else check_row_weights(sample_weight, row_count, "sample_weight")
    )
    rows = np.flatnonzero(weights)
    return rows, weights[rows] / min(1, weights[rows].mean())


def _validate_targets(y: ArrayLike | None, table: pd.DataFrame) -> NDArray[np.generic]:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    targets = column_or_1d(fill_masked(y), warn=True)
    check_consistent_length(table, targets)
    if (is_invalid := pd.isna(targets) | pd.Series(targets).isin([np.inf, -np.inf]).to_numpy()).any():
        raise ValueError(
            f"y has {is_invalid.sum()} missing (NaN or masked) or infinite values, as in row {is_invalid.argmax()}"
        )
    return targets


def _validate_groups(groups: ArrayLike, row_count: int, rows: RowIndices, encoded: EncodedTargets) -> Groups:
    """Return the group indices of `rows`."""
    groups = fill_masked(groups)
    indices, entries = pd.factorize(encode_groups(groups, row_count)[rows])[0], pd.Series(groups)
    has_fractions = entries.dtype.kind == "f" and (entries % 1 > 0).any()
    strata = make_strata(encoded.targets, encoded.likelihood, indices, 2)
    if has_fractions or count_min_groups_per_class(strata, indices) < 2:
        raise ValueError(
            "groups must name patients or sites, at least 2 for each class or 4 for a regression. "
            "Pass weights as sample_weight"
        )
    return indices
