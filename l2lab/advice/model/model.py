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
from l2lab.advice.model.frames import convert_frame
from l2lab.advice.model.preprocessing import Preprocessor
from l2lab.advice.model.regression import RegressionTarget
from l2lab.advice.model.relevance import compute_relevance
from l2lab.advice.model.transformed_target import TransformedTarget
from l2lab.checks import fill_masked
from l2lab.mlp.ensemble import Ensemble

type Label = Hashable  # a class label: text, a number or a boolean
type Rows = pd.DataFrame | ArrayLike | Mapping[str, ArrayLike]

# In fewer rows, a column can be missing throughout by chance, as it is in a single row with one missing value.
MIN_ROWS_FOR_EMPTY_COLUMN = 5


class UnfamiliarRowsWarning(DataWarning):
    """New rows are empty, out of range, or have categories or missing values that the training data did not."""


@dataclass(frozen=True)
class Model:
    """A fitted model, as `load_model` returns it and an estimator's ``model_`` holds it.

    Attributes
    ----------
    preprocessor : Preprocessor
        Maps the columns to the networks' inputs.
    ensemble : Ensemble
        The networks, whose predictions are averaged. A linear model is one network without hidden layers.
    lambdas : list of tuple of float
        Each network's λ by weight layer. They are recorded, and not used to predict.
    classes : list
        The class labels, or none for a regression.
    file_columns : list of str
        All columns of the training file, in order.
    target_name : str or None
        The target among `file_columns`, if the model was fitted to a file.
    positive_index : int
        The index in `classes` of the class to report.
    is_posterior : bool
        Whether the networks are posterior draws, which give credible intervals.
    target : RegressionTarget, TransformedTarget or None
        A regression's scale, support and noise.

    Examples
    --------
    >>> from l2lab import L2Classifier, read_table
    >>> X, y = read_table("patients.csv", target="outcome")
    >>> model = L2Classifier(lambdas=0.01, random_state=0).fit(X, y).model_
    >>> list(model.predict("new.csv"))[:2]
    ['probability of well', 'prediction']
    """

    preprocessor: Preprocessor
    ensemble: Ensemble
    lambdas: list[tuple[float, ...]]
    classes: list[Label]
    file_columns: list[str]
    target_name: str | None
    positive_index: int = 1
    is_posterior: bool = False
    target: RegressionTarget | TransformedTarget | None = None

    @property
    def feature_names(self) -> list[str]:
        """The names of the columns that the model reads."""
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

        Parameters
        ----------
        rows : DataFrame, array-like, mapping or path
            The new rows. Columns are matched by name, or by position if they have none.
        threshold : float, default=0.5
            Of two classes, the positive one is predicted if its probability exceeds this.
        sheet, encoding : str, default=None
            Of a file, as in `read_table`.

        Returns
        -------
        DataFrame
            The positive class's probability and a label; each class's probability and a label; or a regression's
            mean. A regression adds a 90% predictive interval, and a posterior of two classes a 90% credible
            interval. A file's other columns, such as an id, follow.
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
        if interval is not None:
            result["90% from"], result["90% to"] = interval.T
        result |= {
            f"{name} (given)" if name in result else name: cells.array for name, cells in passthrough.items()
        }
        return pd.DataFrame(result, passthrough.index)

    def parse_rows(
        self, rows: Rows, decimal_marks: Collection[str] = ".", *, validate: bool = True
    ) -> Values:
        """Parse the model's columns from `rows`. With `validate`, compare them with the training data.

        :meta private:
        """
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
        """Return the probability of `classes[1]` for two classes, of each class for more, or a regression's mean.

        :meta private:
        """
        inputs = self.preprocessor.transform(values)
        return (
            self.target.predict_mean(self.ensemble, inputs)
            if self.target
            else self.ensemble.predict_mean(inputs)
        )

    def predict_members(self, values: Values) -> NDArray[np.float64]:
        """Return each member's own `predict_mean`, with shape (rows, members, ...).

        :meta private:
        """
        inputs = self.preprocessor.transform(values)
        return (
            self.target.predict_members(self.ensemble, inputs)
            if self.target
            else self.ensemble.predict_members(inputs)
        )

    def predict_observation_interval(self, values: Values, coverage: float) -> NDArray[np.float64]:
        """Return a regression's central predictive interval for a new observation, with shape (rows, 2).

        :meta private:
        """
        assert self.target
        levels = [0.5 - coverage / 2, 0.5 + coverage / 2]
        return self.target.predict_quantiles(self.ensemble, self.preprocessor.transform(values), levels)

    def predict_log_density(self, values: Values, y: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return a regression's log predictive density, in the units of `y`.

        :meta private:
        """
        assert self.target
        return self.target.predict_log_density(self.ensemble, self.preprocessor.transform(values), y)

    def predict_credible_interval(self, values: Values, coverage: float) -> NDArray[np.float64]:
        """Return the central credible interval of the predictive mean, with shape (rows, ..., 2).

        :meta private:
        """
        return self.ensemble.predict_credible_interval(self.preprocessor.transform(values), coverage)

    def orient_to_positive[T: (NDArray[np.float64], pd.DataFrame)](self, probabilities: T) -> T:
        """Convert probabilities of `classes[1]` to those of the positive class.

        :meta private:
        """
        return probabilities if self.positive_index else 1 - probabilities

    def compute_relevance(self, values: Values) -> NDArray[np.float64]:
        """Return each column's fraction of all columns' effect on the predictions, with shape (members, columns).

        :meta private:
        """
        preprocessor = self.preprocessor
        return compute_relevance(
            self.ensemble,
            preprocessor.transform(values),
            preprocessor.source_columns,
            len(preprocessor.columns),
        )

    def _tabulate_predictions(
        self, values: Values, threshold: float
    ) -> tuple[dict[str, object], NDArray[np.float64] | None]:
        """Return the columns of `predict`, and the 90% interval if there is one."""
        mean, interval = self.predict_mean(values), None
        if len(self.classes) != 2 and threshold != 0.5:
            raise ValueError(f"threshold={threshold:g} applies only to a model of two classes")
        if not self.classes:
            # Version 3 took an L2 network's noise from its training residuals, so its interval would be too narrow.
            if (
                isinstance(self.target, RegressionTarget)
                or self.is_posterior
                or not self.ensemble.architecture.hidden
            ):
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
                remedy += ". A trend is not extrapolated, and the intervals may miss" * bool(self.target)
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
        rows = convert_frame(rows)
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
