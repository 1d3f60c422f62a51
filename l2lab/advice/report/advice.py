"""The result of `advise`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve

from l2lab.advice.estimators.groups import compute_row_weights
from l2lab.advice.estimators.l2 import L2Estimator, L2Regressor
from l2lab.advice.estimators.names import BASE_RATE
from l2lab.advice.io.dataset import Dataset
from l2lab.advice.io.tables import ensure_list
from l2lab.advice.io.targets import Task
from l2lab.advice.model import Label, Model
from l2lab.advice.report.commands import Settings, format_command
from l2lab.advice.report.diagnostics import count_sentinel_values
from l2lab.advice.report.effects import PartialDependence, compute_partial_dependence
from l2lab.advice.report.regularization import Regularization
from l2lab.advice.report.rendering import render_template
from l2lab.advice.report.scores import (
    COVERAGE_LEVELS,
    OutOfFold,
    Verdict,
    compute_r2,
    decide_verdict,
    tabulate_scores,
)
from l2lab.advice.screening import Screening
from l2lab.advice.screening.splitters import Target


class MissingCodeHint(NamedTuple):
    warning: str
    codes: list[str]  # the user's, and the suspected ones
    command: str


@dataclass(frozen=True, repr=False)
class Advice:
    """The result of `advise`. Its text is the verdict, followed by the notes.

    Attributes
    ----------
    file : Path
        The table's file.
    settings : dict
        The keyword arguments of `advise`.
    dataset : Dataset
        The parsed table, with the reader's notes.
    screening : Screening
        As `screen` returns it.
    results : dict
        The out-of-fold losses and predictions, by model name.
    recommended : str
        The name of the saved model.
    model : Model
        The saved model, fitted to all rows.
    effects_model : Model
        The posterior if it was fitted, since it gives credible bands, and otherwise `model`.
    l2_network : L2Classifier or L2Regressor
        The L2 network, fitted to all rows.
    regularization : Regularization
        For training one network yourself: AdamW's ``weight_decay``, and the L2 ``lambdas`` and ``shared_lambda``.
    folder : Path
        The output directory, with ``model.json`` and ``report.html``.

    Examples
    --------
    >>> from l2lab import advise
    >>> advice = advise("patients.csv", target="outcome", model="linear", hidden=4, out="trial")
    >>> advice.loss < advice.base_rate_loss
    True
    >>> list(advice.tabulate_confusion()), advice.tabulate_coverage().empty
    (['ill', 'well'], True)
    >>> advice.count_errors(threshold=0)[0]
    0
    >>> accuracy, low, high = advice.estimate_accuracy()
    >>> predicted, observed = advice.compute_calibration().T
    >>> advice.compute_effects()[0].name
    'age'
    """

    file: Path
    settings: Settings
    dataset: Dataset
    screening: Screening
    results: dict[str, OutOfFold]
    recommended: str
    model: Model
    effects_model: Model
    l2_network: L2Estimator
    regularization: Regularization
    folder: Path

    @property
    def X(self) -> pd.DataFrame:
        """The features, the excluded columns included."""
        return self.dataset.to_frame()

    @property
    def y(self) -> pd.Series:
        """The target."""
        return self.dataset.target

    @property
    def task(self) -> Task:
        """The task: "binary", "multiclass" or "regression"."""
        return self.dataset.task

    @cached_property
    def scores(self) -> pd.DataFrame:
        """By model, the cross-validated loss and metrics, and a paired comparison with the saved model."""
        return tabulate_scores(self.results, self.recommended, self._target, self.screening.ties.groups)

    @property
    def loss(self) -> float:
        """The saved model's cross-validated mean negative log density: for classes, the log loss."""
        return float(self.scores.loss[self.recommended])

    @property
    def base_rate_loss(self) -> float:
        """The loss of a model that ignores every column."""
        return float(self.scores.loss[BASE_RATE])

    @property
    def verdict(self) -> Verdict:
        """Whether the model beats the base rate. "may predict" means that it does, but under a known leak."""
        return decide_verdict(
            self.results, self.recommended, self._target, self.screening.ties, self._outlier_rows
        )

    @property
    def used(self) -> list[str]:
        """The names of the columns that the model uses."""
        return self.model.feature_names

    @property
    def positive(self) -> Label:
        """The class that the probabilities are of, or None unless there are two classes."""
        return self.model.classes[self.model.positive_index] if self.task == "binary" else None

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """By model, the out-of-fold mean, the probability of `positive`, or a column for each of more classes."""
        means = {name: result.means for name, result in self.results.items()}
        if self.task == "multiclass":
            return pd.concat(
                {name: pd.DataFrame(p, columns=self.model.classes) for name, p in means.items()}, axis=1
            )
        return pd.DataFrame(
            {name: p if p.ndim == 1 else p[:, self.model.positive_index] for name, p in means.items()}
        )

    def __repr__(self) -> str:
        return self.summarize(for_shell=False)

    def summarize(self, for_shell: bool) -> str:
        """Return the verdict and the notes. Missing-value codes come with a command, or with the Python setting.

        :meta private:
        """
        excluded = ", ".join(f"'{name}' ({reason})" for name, reason in self.screening.excluded.items())
        notes = [
            *self.dataset.notes,
            *self.screening.ties.notes,
            *self.screening.cautions,
            *self.describe_outliers(),
        ]
        if hint := self.suggest_missing_codes():
            notes.append(
                f"{hint.warning} If so, "
                + (f"run: {hint.command}" if for_shell else f"set missing={hint.codes}")
            )
        verdict = self.render("summary.txt").splitlines()
        return "\n".join(
            [*verdict, self.regularization.summarize(), f"Excluded: {excluded or 'nothing'}.", *notes]
        )

    def count_errors(self, threshold: float = 0.5) -> tuple[int, int]:
        """Count the out-of-fold errors of two classes.

        Parameters
        ----------
        threshold : float, default=0.5
            A higher probability gets the positive label.

        Returns
        -------
        tuple of int
            The false negatives and the false positives.
        """
        if self.task != "binary":
            raise ValueError(f"count_errors needs two classes, but the task is {self.task}")
        actual, predicted = self.y == self.positive, self.predictions[self.recommended] > threshold
        return int((actual & ~predicted).sum()), int((~actual & predicted).sum())

    def tabulate_confusion(self) -> pd.DataFrame:
        """Return the out-of-fold confusion matrix.

        Returns
        -------
        DataFrame of shape (classes, classes)
            The row counts by actual class (index) and most probable class (columns).
        """
        counts = np.zeros((len(self.model.classes),) * 2, int)
        np.add.at(counts, self._get_class_indices(), 1)
        return pd.DataFrame(counts, self.model.classes, self.model.classes)

    def estimate_accuracy(self) -> tuple[float, float, float]:
        """Estimate the accuracy on new rows.

        Returns
        -------
        tuple of float
            The accuracy and the ends of its 95% confidence interval, at the effective sample size.
        """
        is_correct = np.equal(*self._get_class_indices())
        effective_size = round(compute_row_weights(is_correct, self.screening.ties.groups).sum())
        accuracy = is_correct.mean()
        low, high = binomtest(round(accuracy * effective_size), effective_size).proportion_ci()
        return float(accuracy), low, high

    def compute_calibration(self) -> NDArray[np.float64]:
        """Compute the calibration curve of the positive class, or of more classes of the most probable one.

        Returns
        -------
        ndarray of shape (bins, 2)
            The predicted probability and the observed frequency.
        """
        if self.task == "binary":
            events, probabilities = self.y == self.positive, self.predictions[self.recommended]
        else:
            events, probabilities = (
                np.equal(*self._get_class_indices()),
                self.results[self.recommended].means.max(axis=1),
            )
        bin_count = min(8, 1 + len(events) // 20)
        curve = calibration_curve(events, probabilities.clip(0, 1), n_bins=bin_count, strategy="quantile")
        return np.column_stack(curve[::-1])

    def tabulate_coverage(self) -> pd.DataFrame:
        """Check a regression's predictive intervals on the held-out rows.

        Returns
        -------
        DataFrame
            The ``coverage`` and the median ``width``, by nominal level. It is empty for classes.
        """
        if (intervals := self.results[self.recommended].intervals) is None:
            return pd.DataFrame(columns=["coverage", "width"])
        y, low, high = self.y.to_numpy(float)[:, None], intervals[..., 0], intervals[..., 1]
        columns = {
            "coverage": ((low <= y) & (y <= high)).mean(axis=0),
            "width": np.median(high - low, axis=0),
        }
        return pd.DataFrame(columns, COVERAGE_LEVELS)

    def compute_effects(self) -> list[PartialDependence]:
        """Compute the partial dependence on the eight strongest columns, the strongest first.

        Returns
        -------
        list of PartialDependence
            A column's ``name``, its ``points``, and the ``label`` of the class: one entry for each class that moves.
        """
        return compute_partial_dependence(self.effects_model, self.screening.features, self.dataset.units)

    def suggest_missing_codes(self) -> MissingCodeHint | None:
        """Return a warning about undeclared missing-value codes, and the command that declares them.

        :meta private:
        """
        if not (counts := count_sentinel_values(self.screening.features)):
            return None
        codes = [*map(str, ensure_list(self.settings["missing"])), *map("=".join, counts)]
        command = format_command(["advise", str(self.file)], {**self.settings, "missing": codes})
        found = [f"{value} in '{name}' ({count:,} rows)" for (name, value), count in counts.items()]
        listed = ", ".join(found[:8]) + f" and {len(found) - 8} more" * (len(found) > 8)
        return MissingCodeHint(f"These values stand apart, and may mean missing: {listed}.", codes, command)

    def format_commands(self) -> dict[str, str]:
        """Return the shell command that repeats this run, and the one that predicts with its model.

        :meta private:
        """
        file_settings = {name: self.settings[name] for name in ("sheet", "encoding")}
        return {
            "advise": format_command(["advise", str(self.file)], self.settings),
            "predict": format_command(
                ["predict", str(self.folder / "model.json"), str(self.file)], file_settings
            ),
        }

    def describe_outliers(self) -> list[str]:
        """Return a warning about the rows that the models were not fitted to, if there are any.

        :meta private:
        """
        if not (rows := self._outlier_rows):
            return []
        listed = ", ".join(f"line {self.dataset.lines[row]} ({self.y[row]:.10g})" for row in rows[:8])
        return [
            f"Check '{self.y.name}' for typos on {listed}{', …' * (len(rows) > 8)}: no column explains a value so far "
            "from the others. The models were fitted without such rows, but the scores count them. Without them R² is "
            f"{compute_r2(self.results[self.recommended], self._target, rows):z.2f}."
        ]

    def render(self, template_name: str) -> str:
        """Fill in a template.

        :meta private:
        """
        return render_template(template_name, advice=self, unit=self.dataset.units[str(self.y.name)])

    @cached_property
    def _target(self) -> Target:
        return Target.encode(self.y, self.task)

    @property
    def _outlier_rows(self) -> list[int]:
        return self.l2_network.outlier_rows_.tolist() if isinstance(self.l2_network, L2Regressor) else []

    def _get_class_indices(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return each row's actual class, and its most probable one."""
        if self.task == "regression":
            raise ValueError("a regression has no classes: see `scores` and `tabulate_coverage`")
        return pd.factorize(self.y, sort=True)[0], self.results[self.recommended].means.argmax(axis=1)
