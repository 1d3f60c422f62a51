"""The estimators' base class: input validation, preprocessing and groups. A subclass only fits the networks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self, override

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from l2lab.advice.estimators.groups import (
    Groups,
    RowIndices,
    count_min_groups_per_class,
    encode_groups,
    group_duplicates,
    make_strata,
    merge_groups,
)
from l2lab.advice.io.columns import Values
from l2lab.advice.io.dataset import Dataset, Schema, parse_features
from l2lab.advice.io.layout import make_default_names
from l2lab.advice.io.messages import truncate_list
from l2lab.advice.model import Label, Model, Preprocessor, TargetTransform
from l2lab.advice.model.imputation import choose_imputed_values
from l2lab.advice.model.preprocessing import MAX_Z_SCORE
from l2lab.advice.model.targets import has_point_mass
from l2lab.checks import check_row_weights, check_vector, fill_masked
from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood, StudentT, Targets
from l2lab.mlp.network import Network, stack_networks

type Features = pd.DataFrame | ArrayLike
type RandomState = int | np.random.RandomState | None

MAX_TARGET = 30.0  # in standard deviations. The Student-t gives so distant an outlier almost no influence


@dataclass(frozen=True)
class TrainingData:
    preprocessor: Preprocessor  # fitted to all of `values`
    values: Values
    targets: Targets  # class indices, or a regression's transformed target
    likelihood: Likelihood
    groups: Groups
    sample_weights: NDArray[np.float64]  # all positive

    def compute_inputs(self) -> NDArray[np.float32]:
        return self.preprocessor.transform(self.values)


class EncodedTargets(NamedTuple):
    targets: Targets
    likelihood: Likelihood
    classes: list[Label]
    transform: TargetTransform | None = None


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
        """Fit to all rows. Duplicates, and rows with the same entry in `groups`, are not treated as independent.

        A row with the `sample_weight` w counts as w independent rows.
        """
        schema = Schema.from_frame(X) if isinstance(X, pd.DataFrame) else Schema()
        return self._fit(X, y, groups, sample_weight, schema)

    def fit_dataset(self, dataset: Dataset, groups: ArrayLike | None = None) -> Self:
        """Fit as `fit` does, and store the dataset's schema in `model_`."""
        return self._fit(dataset.features, dataset.target, groups, None, dataset.schema)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _encode_targets(
        self, y: NDArray[np.generic], is_used: NDArray[np.bool_], inputs: NDArray[np.float32]
    ) -> EncodedTargets:
        """Encode y[is_used], whose network inputs are `inputs`."""
        raise NotImplementedError

    def _fit_networks(self, data: TrainingData, seed: int) -> FitResult:
        raise NotImplementedError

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
        raw_targets, weights = _validate_targets(y, table), np.ones(len(table))
        if sample_weight is not None:
            weights = check_row_weights(sample_weight, len(table), "sample_weight")
        is_used = weights > 0
        columns, values = parse_features(table[is_used], schema)
        preprocessor = Preprocessor.fit(columns, values, for_posterior=self._is_posterior)
        inputs = preprocessor.transform(values)
        encoded = self._encode_targets(raw_targets, is_used, inputs)
        row_groups = _resolve_groups(groups, is_used, values, encoded)
        data = TrainingData(
            preprocessor, values, encoded.targets, encoded.likelihood, row_groups, weights[is_used]
        )
        ensemble, lambdas, _ = self._fit_networks(
            data, int(check_random_state(self.random_state).randint(2**31))
        )
        if set(table) <= set(schema.columns):
            file_columns, target_name = list(schema.columns), schema.target_name
        else:  # the features no longer correspond to the file's columns
            file_columns, target_name = list(map(str, table)), None
        model = Model(
            preprocessor,
            ensemble,
            lambdas,
            encoded.classes,
            file_columns,
            target_name,
            is_posterior=self._is_posterior,
            target_transform=encoded.transform,
        )
        relevance = model.compute_relevance(values)
        ranking = np.argsort(-relevance.mean(axis=0), kind="stable").tolist()
        self.model_ = replace(
            model, preprocessor=choose_imputed_values(preprocessor, ensemble, inputs, ranking)
        )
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
        if isinstance(X, pd.DataFrame) and X.size:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, fill_masked(X), reset=reset, ensure_all_finite="allow-nan")


class TableClassifier(ClassifierMixin, TableEstimator):
    """A `TableEstimator` for 2 to MAX_CLASSES classes."""

    def predict_proba(self, X: Features) -> NDArray[np.float64]:
        """Return the probability of each of `classes_`, with shape (rows, classes)."""
        values = self._parse_rows(X)
        probabilities = self.model_.predict_mean(values)
        return (
            np.column_stack([1 - probabilities, probabilities]) if probabilities.ndim == 1 else probabilities
        )

    def predict(self, X: Features) -> NDArray[np.generic]:
        """Return the most probable class."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    @override
    def _encode_targets(
        self, y: NDArray[np.generic], is_used: NDArray[np.bool_], inputs: NDArray[np.float32]
    ) -> EncodedTargets:
        try:
            classes, labels = np.unique(y, return_inverse=True)
        except TypeError:
            raise ValueError(f"y mixes text with other labels: {truncate_list(pd.unique(y))}") from None
        if len(classes) > 2 and any(isinstance(label, float) and label % 1 for label in classes):
            raise ValueError(
                f"Unknown label type: y is continuous, with {truncate_list(classes)}. Use a regressor"
            )
        if not np.ptp(labels[is_used]):
            raise ValueError(f"y has only one class, {y[is_used][:1].tolist()}, and needs at least two")
        likelihood = Bernoulli() if len(classes) == 2 else Categorical(len(classes))
        self.classes_ = classes
        return EncodedTargets(labels[is_used], likelihood, classes.tolist())


class TableRegressor(RegressorMixin, TableEstimator):
    """A `TableEstimator` for a numeric target, which it fits on a transformed scale."""

    def predict(self, X: Features) -> NDArray[np.float64]:
        """Return the predictive mean, in the units of y."""
        values = self._parse_rows(X)
        return self.model_.predict_mean(values)

    @override
    def _encode_targets(
        self, y: NDArray[np.generic], is_used: NDArray[np.bool_], inputs: NDArray[np.float32]
    ) -> EncodedTargets:
        numbers = check_vector(y, "y", len(y))[is_used]
        if not np.ptp(numbers):
            raise ValueError(
                f"y is constant at {numbers[0]:g} in its {len(numbers)} sample(s): there is nothing to regress"
            )
        if abs(numbers).max() > 1e150 or np.ptp(numbers) < 1e-150:
            raise ValueError("the squares of y overflow or underflow: rescale it to between 1e-150 and 1e150")
        transform = TargetTransform.fit(numbers, inputs)
        targets = transform.transform(numbers)
        if has_point_mass(numbers):  # the Student-t would take the other rows for outliers, and bias the mean
            low, high = transform.z_range
            targets = targets.clip(min(-MAX_Z_SCORE, low), max(MAX_Z_SCORE, high))
            return EncodedTargets(targets, Gaussian(), [], transform)
        return EncodedTargets(targets.clip(-MAX_TARGET, MAX_TARGET), StudentT(), [], transform)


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


def _resolve_groups(
    groups: ArrayLike | None, is_used: NDArray[np.bool_], values: Values, encoded: EncodedTargets
) -> Groups:
    """Merge the user's groups with the groups of duplicate rows."""
    if groups is None:
        return group_duplicates(values)
    groups = fill_masked(groups)
    indices, entries = pd.factorize(encode_groups(groups, len(is_used))[is_used])[0], pd.Series(groups)
    has_fractions = entries.dtype.kind == "f" and (entries % 1 > 0).any()
    strata = make_strata(encoded.targets, encoded.likelihood, indices, 2)
    if has_fractions or count_min_groups_per_class(strata, indices) < 2:
        raise ValueError(
            "groups must name patients or sites, at least 2 for each class or 4 for a regression. "
            "Pass weights as sample_weight"
        )
    return merge_groups(indices, group_duplicates(values))
