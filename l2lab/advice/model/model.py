"""The fitted model. The estimators predict through it, and a model file stores it."""

import warnings
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from l2lab.advice.io.cells import canonicalize_label, is_missing
from l2lab.advice.io.columns import UNSEEN_CATEGORY, Values
from l2lab.advice.io.layout import FilePath, find_column, make_default_names, read_raw_table
from l2lab.advice.io.messages import DataWarning, truncate_list
from l2lab.advice.model.preprocessing import Preprocessor
from l2lab.advice.model.targets import TargetTransform
from l2lab.checks import fill_masked
from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.likelihoods import Gaussian

type Label = Hashable  # a class label: text, a number or a boolean
type Rows = pd.DataFrame | ArrayLike | Mapping[str, ArrayLike]

# In fewer rows, a column can be missing throughout by chance, as it is in a single row with one missing value.
MIN_ROWS_FOR_EMPTY_COLUMN = 5


class UnfamiliarRowsWarning(DataWarning):
    """New rows are empty, out of range, or have categories or missing values that the training data did not."""


@dataclass(frozen=True)
class Model:
    """A preprocessor and an ensemble. Logistic regression is an ensemble of one network without hidden layers."""

    preprocessor: Preprocessor
    ensemble: Ensemble
    lambdas: list[tuple[float, ...]]  # of each member, by weight layer; recorded, but not used to predict
    classes: list[Label]  # empty for a regression
    file_columns: list[str]  # all columns of the training file, in order
    target_name: str | None  # among `file_columns`, if the model was fitted to a file
    positive_index: int = 1  # in `classes`, of the class to report
    is_posterior: bool = False  # whether the members are posterior draws, which give credible intervals
    target_transform: TargetTransform | None = None  # of a regression

    @property
    def feature_names(self) -> list[str]:
        return [column.name for column in self.preprocessor.columns]

    def predict(
        self,
        rows: Rows | FilePath,
        *,
        threshold: float = 0.5,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Return a prediction for each row of a DataFrame or a file.

        That is the positive class's probability and a label; each class's probability and a label; or a regression's
        mean. Columns are matched by name. A file's other columns, such as an id, are copied to the result. A posterior
        adds a 90% interval, except for more than two classes. `sheet` and `encoding` are as in `read_table`.
        """
        if not 0 < threshold < 1:
            raise ValueError(f"the threshold must be between 0 and 1, such as 0.3, not {threshold:g}")
        if isinstance(rows, str | PathLike):
            table, decimal_marks = self._read_file(rows, sheet, encoding)
            values = self.parse_rows(table, decimal_marks)
            used = [find_column(list(table), name) for name in self.feature_names]
            passthrough = table.drop(columns=[*used, self.target_name], errors="ignore")
        else:
            table = self._name_columns(rows)
            values, passthrough = self.parse_rows(table), table.iloc[:, :0]
        result, interval = self._tabulate_predictions(values, threshold)
        result |= {
            f"{name} (given)" if name in result else name: cells.array for name, cells in passthrough.items()
        }
        if interval is not None:
            result["90% from"], result["90% to"] = interval.T
        return pd.DataFrame(result, passthrough.index)

    def parse_rows(
        self, rows: Rows, decimal_marks: Collection[str] = ".", *, validate: bool = True
    ) -> Values:
        """Parse the model's columns from `rows`. With `validate`, compare them with the training data."""
        table = self._name_columns(rows)
        names = list(map(str, table.columns.tolist()))
        if names != self.feature_names:
            table = table.iloc[:, [names.index(find_column(names, name)) for name in self.feature_names]]
        values = np.empty(table.shape, order="F")
        for index, (column, (_, cells)) in enumerate(
            zip(self.preprocessor.columns, table.items(), strict=True)
        ):
            values[:, index] = column.parse(cells, decimal_marks)
        if validate and not self._are_familiar(values):
            self._reject_empty_columns(values)
            self._warn_of_unfamiliar_rows(table, values)
        return values

    def predict_mean(self, values: Values) -> NDArray[np.float64]:
        """Return the probability of `classes[1]` for two classes, of each class for more, or a regression's mean."""
        inputs, transform = self.preprocessor.transform(values), self.target_transform
        if transform is None:
            return self.ensemble.predict_mean(inputs)
        return self.ensemble.reduce_members(
            inputs, partial(transform.compute_mean, noise_stds=self._noise_stds)
        )

    def predict_members(self, values: Values) -> NDArray[np.float64]:
        """Return each member's own `predict_mean`, with shape (rows, members, ...)."""
        means = self.ensemble.predict_members(self.preprocessor.transform(values))
        if self.target_transform is None:
            return means
        noise_stds = np.broadcast_to(self._noise_stds, means.shape).reshape(-1, 1)
        return self.target_transform.compute_mean(means.reshape(-1, 1), noise_stds).reshape(means.shape)

    @property
    def _noise_stds(self) -> NDArray[np.float64] | float:
        """A regression's standard deviations, which exceed the scales of Student-t noise."""
        likelihood = self.ensemble.architecture.likelihood
        assert isinstance(likelihood, Gaussian)
        return self.ensemble.noise_stds * np.sqrt(likelihood.noise_variance)

    def predict_observation_interval(self, values: Values, coverage: float) -> NDArray[np.float64]:
        """Return a regression's central predictive interval for a new observation, with shape (rows, 2)."""
        transform = self.target_transform
        assert transform
        inputs = self.preprocessor.transform(values)
        ends = [self.ensemble.predict_quantile(inputs, 0.5 + sign * coverage / 2) for sign in (-1, 1)]
        return transform.clip_predictions(transform.invert(np.column_stack(ends)))

    def predict_log_density(self, values: Values, y: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return a regression's log predictive density, in the units of `y`."""
        transform = self.target_transform
        assert transform
        densities = self.ensemble.predict_log_density(
            self.preprocessor.transform(values), transform.transform(y)
        )
        return densities + np.log(transform.differentiate(y))

    def predict_credible_interval(self, values: Values, coverage: float) -> NDArray[np.float64]:
        """Return the central credible interval of the predictive mean, with shape (rows, ..., 2)."""
        return self.ensemble.predict_credible_interval(self.preprocessor.transform(values), coverage)

    def orient_to_positive[T: (NDArray[np.float64], pd.DataFrame)](self, probabilities: T) -> T:
        """Convert probabilities of `classes[1]` to those of the positive class."""
        return probabilities if self.positive_index else 1 - probabilities

    def compute_relevance(self, values: Values) -> NDArray[np.float64]:
        """Return each column's fraction of the variance that reaches the first layer, with shape (members, columns)."""
        squared_weights = np.square(self.ensemble.layers[0][:, :-1], dtype=float).sum(axis=2)
        input_variances = squared_weights * self.preprocessor.transform(values).var(axis=0)
        variances = np.zeros((len(self.feature_names), self.ensemble.size))
        np.add.at(variances, self.preprocessor.source_columns, input_variances.T)
        totals = variances.sum(axis=0)
        return (variances / np.where(totals, totals, 1)).T

    def _tabulate_predictions(
        self, values: Values, threshold: float
    ) -> tuple[dict[str, object], NDArray[np.float64] | None]:
        """Return the columns of `predict`, and the 90% interval if there is one."""
        mean, interval = self.predict_mean(values), None
        if len(self.classes) != 2 and threshold != 0.5:
            raise ValueError(f"threshold={threshold:g} applies only to a model of two classes")
        if not self.classes:
            # An L2 network's noise comes from its training residuals, so its interval would be too narrow.
            if self.is_posterior or not self.ensemble.architecture.hidden:
                interval = self.predict_observation_interval(values, 0.9)
            return {"prediction": mean}, interval
        if len(self.classes) == 2:
            probabilities = {self.classes[self.positive_index]: self.orient_to_positive(mean)}
            indices = np.where(
                self.orient_to_positive(mean) > threshold, self.positive_index, 1 - self.positive_index
            )
            if self.is_posterior:
                interval = np.sort(self.orient_to_positive(self.predict_credible_interval(values, 0.9)))
        else:
            probabilities, indices = dict(zip(self.classes, mean.T, strict=True)), mean.argmax(axis=1)
        columns: dict[str, object] = {f"probability of {label}": p for label, p in probabilities.items()}
        return columns | {"prediction": [self.classes[index] for index in indices]}, interval

    def _are_familiar(self, values: Values) -> bool:
        """Whether all values are known categories or within their spans, and so none is missing."""
        spans = [
            column.span or (-np.inf if column.categories is None else 0, np.inf)
            for column in self.preprocessor.columns
        ]
        low, high = np.transpose(spans)
        return bool(((low <= values) & (values <= high)).all())

    def _reject_empty_columns(self, values: Values) -> None:
        indices = self.preprocessor.find_complete_columns().intersection(_find_empty_columns(values))
        if names := truncate_list(self.feature_names[index] for index in sorted(indices)):
            raise ValueError(
                f"all {len(values):,} rows are missing {names}, which no training row was: "
                "supply the values, or fit a model without them"
            )

    def _warn_of_unfamiliar_rows(self, table: pd.DataFrame, values: Values) -> None:
        warn = partial(warnings.warn, category=UnfamiliarRowsWarning, stacklevel=4)
        row_noun = f"{table.index.name or 'row'}s"
        complete_columns, empty_columns = (
            self.preprocessor.find_complete_columns(),
            _find_empty_columns(values),
        )
        for index, (column, column_values) in enumerate(
            zip(self.preprocessor.columns, values.T, strict=True)
        ):
            if column.categories is not None and (is_unseen := column_values == UNSEEN_CATEGORY).any():
                unseen = truncate_list(table.iloc[is_unseen, index].unique())
                warn(f"'{column.name}' has categories that training did not: {unseen}")
            low, high = column.span or (-np.inf, np.inf)
            if outliers := truncate_list(table.index[(column_values < low) | (column_values > high)]):
                remedy = "check the units and the missing-value codes"
                warn(f"{row_noun} {outliers} are far from the training rows in '{column.name}': {remedy}")
            if index in complete_columns and (
                incomplete := truncate_list(table.index[np.isnan(column_values)])
            ):
                fallback = "a neutral value is imputed" if column.categories is None else "no category is set"
                warn(
                    f"{row_noun} {incomplete} are missing '{column.name}', which no training row was: {fallback}"
                )
            elif index in empty_columns and (column.span or column.categories):
                warn(
                    f"all {len(values):,} rows are missing '{column.name}', which only some training rows were"
                )
        if empty_rows := truncate_list(table.index[np.isnan(values).all(axis=1)]):
            warn(f"{row_noun} {empty_rows} have none of the values that the model uses")

    def _name_columns(self, rows: Rows) -> pd.DataFrame:
        """Match columns by position if they are unnamed, or have integer names that the model does not know."""
        table = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(fill_masked(rows))
        names = table.columns.tolist()
        has_feature_names = isinstance(rows, pd.DataFrame) and set(self.feature_names) <= set(map(str, names))
        if has_feature_names or any(isinstance(name, str) for name in names):
            return table
        if self.target_name and set(names) == set(range(len(self.file_columns))):  # read with header=None
            return table.set_axis([self.file_columns[index] for index in names], axis=1)
        is_complete = len(names) == len(self.feature_names)
        return table.set_axis(self.feature_names if is_complete else make_default_names(len(names)), axis=1)

    def _read_file(
        self, path: FilePath, sheet: str | None, encoding: str | None
    ) -> tuple[pd.DataFrame, set[str]]:
        """Return the cells and the decimal marks."""
        table = read_raw_table(path, self.feature_names, sheet, encoding)
        return table.cells if table.has_header else self._align_headerless(table.cells), table.decimal_marks

    def _align_headerless(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Name the columns, which must be those of the training file in order, with or without the target."""
        names = self.file_columns
        while cells.shape[1] > len(names) and not cells.iloc[:, -1].any():  # a trailing delimiter
            cells = cells.iloc[:, :-1]
        labels = set(map(canonicalize_label, self.classes))
        target_index = names.index(self.target_name) if self.target_name else None
        value_sets = [
            {canonicalize_label(cell) for cell in cells[name].unique() if not is_missing(cell)}
            for name in cells
        ]
        # A regression's target looks like any other number, so it must keep its column, even if that is empty.
        has_target = (
            target_index is None
            or not labels
            or (target_index < len(value_sets) and value_sets[target_index] <= labels)
        )
        if len(value_sets) == len(names) and has_target:
            return cells.set_axis(names, axis=1)
        if labels and target_index is not None and len(value_sets) == len(names) - 1:
            # If another column was omitted instead, the target's labels are at its index or the one before.
            candidates = value_sets[max(target_index - 1, 0) : target_index + 1]
            if candidates and not any(value_set and value_set <= labels for value_set in candidates):
                return cells.set_axis([name for name in names if name != self.target_name], axis=1)
        raise ValueError(
            f"the file has no header, and its {len(value_sets)} columns could be shifted against those of the training "
            f"file: add a header, or give all of {truncate_list(names, 60)} in order, leaving the target empty"
        )


def _find_empty_columns(values: Values) -> set[int]:
    if len(values) < MIN_ROWS_FOR_EMPTY_COLUMN:
        return set()
    return set(np.flatnonzero(np.isnan(values).all(axis=0)).tolist())
