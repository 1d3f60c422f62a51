"""Turn out-of-fold predictions into scores, a choice of model, and the evidence for skill."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import r2_score, roc_auc_score

from l2lab.advice.estimators.groups import Groups, RowIndices
from l2lab.advice.estimators.names import BASE_RATE, BOOSTING
from l2lab.advice.screening.leakage import compute_standard_error
from l2lab.advice.screening.splitters import Grouping, Target

type Array = NDArray[np.float64]
type Verdict = Literal["can predict", "may predict", "no evidence"]

# In nats per row. A fraction of the loss would depend on the units of a regression's target.
TIE_TOLERANCE = 0.005
COVERAGE_LEVELS = 0.5, 0.8, 0.9


@dataclass(frozen=True)
class OutOfFold:
    losses: Array  # each row's negative log density
    means: Array  # (rows,) for a regression, and otherwise the probabilities, (rows, classes)
    intervals: Array | None = None  # of a regression: (rows, COVERAGE_LEVELS, 2)
    repeat_count: int = 1

    @classmethod
    def concatenate(cls, folds: Sequence[Self], rows: RowIndices) -> Self:
        """Join the folds, and sort their rows by `rows`."""
        intervals = [fold.intervals for fold in folds if fold.intervals is not None]
        return cls(
            np.concatenate([fold.losses for fold in folds])[rows],
            np.concatenate([fold.means for fold in folds])[rows],
            np.concatenate(intervals)[rows] if len(intervals) == len(folds) else None,
        )

    @classmethod
    def average(cls, repeats: Sequence[Self]) -> Self:
        """Average the losses themselves: the loss of the averaged predictions would fall with more repeats."""
        losses, means = [repeat.losses for repeat in repeats], [repeat.means for repeat in repeats]
        return cls(np.mean(losses, axis=0), np.mean(means, axis=0), repeats[0].intervals, len(repeats))


def measure_evidence(results: Mapping[str, OutOfFold], name: str, groups: Groups) -> float:
    """Return by how many cluster-robust standard errors the gain over the base rate passes a one-sided test at 5%."""
    gains = results[BASE_RATE].losses - results[name].losses
    return gains.mean() / max(compute_standard_error(gains, groups), 1e-12) - stats.t.ppf(0.95, groups.max())


def decide_verdict(
    results: Mapping[str, OutOfFold],
    name: str,
    target: Target,
    ties: Grouping,
    outlier_rows: Sequence[int] = (),
) -> Verdict:
    """A density can gain through its noise alone, while users get the mean. So that must beat a constant too."""
    has_worse_mean = (
        target.likelihood.task == "regression" and compute_r2(results[name], target, outlier_rows) <= 0
    )
    if ties.is_confounded or has_worse_mean or measure_evidence(results, name, ties.groups) <= 0:
        return "no evidence"
    return "may predict" if ties.unresolved_leaks else "can predict"


def compute_r2(result: OutOfFold, target: Target, excluded_rows: Sequence[int]) -> float:
    return float(r2_score(*np.delete([target.values, result.means], list(excluded_rows), axis=1)))


def choose_model(results: Mapping[str, OutOfFold], groups: Groups) -> str:
    """Return the first model that can be saved, or the best of those that are clearly better than it."""
    names = [name for name in results if name not in (BASE_RATE, BOOSTING)]
    comparison = compare_losses(results, names[0], groups).loc[names]
    better = comparison.loss[comparison.verdict == "better"]
    return better.idxmin() if len(better) else names[0]


def compare_losses(results: Mapping[str, OutOfFold], reference: str, groups: Groups) -> pd.DataFrame:
    """Return each model's `loss`, its `loss_difference` to `reference`, and that one's 95% `ci_half_width`."""
    losses = pd.DataFrame({name: result.losses for name, result in results.items()})
    differences = losses.sub(losses[reference], axis=0)
    errors = differences.apply(lambda column: compute_standard_error(column.to_numpy(), groups))
    mean, half_width = differences.mean(), stats.t.ppf(0.975, groups.max()) * errors
    conditions = [mean.index == reference, abs(mean) <= TIE_TOLERANCE, abs(mean) <= half_width, mean > 0]
    verdict = np.select(conditions, ["saved", "a tie", "too close to call", "worse"], "better")
    return pd.DataFrame(
        {"loss": losses.mean(), "loss_difference": mean, "ci_half_width": half_width, "verdict": verdict}
    )


def tabulate_scores(
    results: Mapping[str, OutOfFold], saved: str, target: Target, groups: Groups
) -> pd.DataFrame:
    """Add the task's metrics to `compare_losses`: accuracy and for two classes AUC, or MAE, RMSE and R²."""
    scores = compare_losses(results, saved, groups)
    metrics = pd.DataFrame(
        [_compute_metrics(result.means, target) for result in results.values()], scores.index
    )
    return pd.concat([scores.drop(columns="verdict"), metrics, scores.verdict], axis=1)


def _compute_metrics(means: Array, target: Target) -> dict[str, float]:
    y = target.values
    if target.likelihood.task == "regression":
        return {
            "MAE": abs(means - y).mean(),
            "RMSE": np.sqrt(np.square(means - y).mean()),
            "R²": r2_score(y, means),
        }
    auc = {"AUC": roc_auc_score(y, means[:, 1])} if means.shape[1] == 2 else {}
    return auc | {"accuracy": np.mean(means.argmax(axis=1) == y)}
