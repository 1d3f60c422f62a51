"""The result of `advise`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import geometric_mean
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve

from l2lab.advice.estimators.groups import compute_row_weights
from l2lab.advice.estimators.l2 import L2Estimator
from l2lab.advice.estimators.names import BASE_RATE
from l2lab.advice.io.dataset import Dataset
from l2lab.advice.io.tables import ensure_list
from l2lab.advice.io.targets import Task
from l2lab.advice.model import Label, Model
from l2lab.advice.report.commands import Settings, format_command
from l2lab.advice.report.diagnostics import count_sentinel_values
from l2lab.advice.report.effects import PartialDependence, compute_partial_dependence
from l2lab.advice.report.rendering import render_template
from l2lab.advice.report.scores import COVERAGE_LEVELS, OutOfFold, measure_evidence, tabulate_scores
from l2lab.advice.screening import Screening
from l2lab.advice.screening.splitters import Target
from l2lab.conventions import build_snippets


class MissingCodeHint(NamedTuple):
    warning: str
    codes: list[str]  # the user's, and the suspected ones
    command: str


@dataclass(frozen=True, repr=False)
class Advice:
    file: Path
    settings: Settings
    dataset: Dataset
    screening: Screening
    results: dict[str, OutOfFold]  # by model name
    recommended: str
    model: Model  # the recommended model, refitted to all rows
    effects_model: (
        Model  # the posterior if it was fitted, since it gives credible bands, and otherwise `model`
    )
    l2_network: L2Estimator  # fitted to all rows, for its λ
    folder: Path  # the output directory

    @property
    def X(self) -> pd.DataFrame:
        return self.dataset.to_frame()

    @property
    def y(self) -> pd.Series:
        return self.dataset.target

    @property
    def task(self) -> Task:
        return self.dataset.task

    @cached_property
    def scores(self) -> pd.DataFrame:
        target = Target.encode(self.y, self.task)
        return tabulate_scores(self.results, self.recommended, target, self.screening.ties.groups)

    @property
    def loss(self) -> float:
        """The saved model's cross-validated mean negative log density: for classes, the log loss."""
        return float(self.scores.loss[self.recommended])

    @property
    def base_rate_loss(self) -> float:
        return float(self.scores.loss[BASE_RATE])

    @property
    def verdict(self) -> Literal["can predict", "may predict", "no evidence"]:
        """The second is a significant gain over the base rate under folds that leave a known leak."""
        ties = self.screening.ties
        if ties.is_confounded or measure_evidence(self.results, self.recommended, ties.groups) <= 0:
            return "no evidence"
        return "may predict" if ties.unresolved_leaks else "can predict"

    @property
    def used(self) -> list[str]:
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
        """Return the verdict and the notes. Missing-value codes come with a command, or with the Python setting."""
        excluded = ", ".join(f"'{name}' ({reason})" for name, reason in self.screening.excluded.items())
        notes = [*self.dataset.notes, *self.screening.ties.notes, *self.screening.cautions]
        if hint := self.suggest_missing_codes():
            notes.append(
                f"{hint.warning} If so, "
                + (f"run: {hint.command}" if for_shell else f"set missing={hint.codes}")
            )
        return "\n".join(
            [*self.render("summary.txt").splitlines(), f"Excluded: {excluded or 'nothing'}.", *notes]
        )

    def count_errors(self, threshold: float = 0.5) -> tuple[int, int]:
        """Return the numbers of false negatives and false positives at `threshold`."""
        if self.task != "binary":
            raise ValueError(f"count_errors needs two classes, but the task is {self.task}")
        actual, predicted = self.y == self.positive, self.predictions[self.recommended] > threshold
        return int((actual & ~predicted).sum()), int((~actual & predicted).sum())

    def tabulate_confusion(self) -> pd.DataFrame:
        """Return the row counts by actual class (index) and most probable class (columns)."""
        counts = np.zeros((len(self.model.classes),) * 2, int)
        np.add.at(counts, self._get_class_indices(), 1)
        return pd.DataFrame(counts, self.model.classes, self.model.classes)

    def estimate_accuracy(self) -> tuple[float, float, float]:
        """Return the accuracy and its 95% confidence interval, at the effective sample size."""
        is_correct = np.equal(*self._get_class_indices())
        effective_size = round(compute_row_weights(is_correct, self.screening.ties.groups).sum())
        accuracy = is_correct.mean()
        low, high = binomtest(round(accuracy * effective_size), effective_size).proportion_ci()
        return float(accuracy), low, high

    def compute_calibration(self) -> NDArray[np.float64]:
        """Return (predicted, observed) by bin: for the positive class, or of more classes for the most probable."""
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
        """Return the `coverage` and the median `width` of a regression's predictive intervals, by nominal level."""
        if (intervals := self.results[self.recommended].intervals) is None:
            return pd.DataFrame(columns=["coverage", "width"])
        y, low, high = self.y.to_numpy(float)[:, None], intervals[..., 0], intervals[..., 1]
        columns = {
            "coverage": ((low <= y) & (y <= high)).mean(axis=0),
            "width": np.median(high - low, axis=0),
        }
        return pd.DataFrame(columns, COVERAGE_LEVELS)

    def compute_effects(self) -> list[PartialDependence]:
        return compute_partial_dependence(self.effects_model, self.screening.features)

    def suggest_missing_codes(self) -> MissingCodeHint | None:
        """Return a warning about undeclared missing-value codes, and the command that declares them."""
        if not (counts := count_sentinel_values(self.screening.features)):
            return None
        codes = [*map(str, ensure_list(self.settings["missing"])), *counts]
        command = format_command(["advise", str(self.file)], {**self.settings, "missing": codes})
        return MissingCodeHint(
            f"{sum(counts.values()):,} values stand apart, and may mean missing.", codes, command
        )

    def format_commands(self) -> dict[str, str]:
        """Return the shell command that repeats this run, and the one that predicts with its model."""
        file_settings = {name: self.settings[name] for name in ("sheet", "encoding")}
        return {
            "advise": format_command(["advise", str(self.file)], self.settings),
            "predict": format_command(
                ["predict", str(self.folder / "model.json"), str(self.file)], file_settings
            ),
        }

    def build_snippets(self) -> dict[str, str]:
        """Return code that trains the L2 network in other libraries, by library name."""
        lambdas, architecture = self.l2_network.lambdas_, self.l2_network.model_.ensemble.architecture
        likelihood = "gaussian" if self.task == "regression" else architecture.likelihood.name
        shared_lambda = float(f"{geometric_mean(lambdas):.3g}")
        return build_snippets(
            lambdas, architecture.sizes, architecture.activation, len(self.y), shared_lambda, likelihood
        )

    def render(self, template_name: str) -> str:
        return render_template(
            template_name, advice=self, unit=self.dataset.schema.columns[str(self.y.name)].unit
        )

    def _get_class_indices(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return each row's actual class, and its most probable one."""
        if self.task == "regression":
            raise ValueError("a regression has no classes: see `scores` and `tabulate_coverage`")
        return pd.factorize(self.y, sort=True)[0], self.results[self.recommended].means.argmax(axis=1)
