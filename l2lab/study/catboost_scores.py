"""Summarize data/catboost.csv, the committed table of `benchmarks/estimators.py`."""

import numpy as np
import pandas as pd

from l2lab.study.estimates import bootstrap, format_number

_TASK_NAMES = {"binary": "Two classes", "multiclass": "More classes", "regression": "Regression"}
_BASELINES = "CatBoost", "linear", "random forest"


def summarize_catboost(scores: pd.DataFrame, train_rows: int = 500) -> str:
    """Return a Markdown table of the posterior against each baseline, with 95% intervals over the real tables."""
    lines = [
        "| Target | Baseline | The posterior's loss against it | Median | Lower on | Speed-up: median, worst |",
        "|---|---|---|---|---|---|",
    ]
    for task, rows in scores[scores.train_rows == train_rows].groupby("task", sort=False):
        loss, seconds = (
            rows.pivot(index="table", columns="method", values=name) for name in ("loss", "seconds")
        )
        for baseline in [name for name in _BASELINES if name in loss]:
            name = {"linear": "ridge" if task == "regression" else "logistic regression"}.get(
                baseline, baseline
            )
            cells = [_TASK_NAMES[str(task)] * (baseline == _BASELINES[0]), name]
            cells += _compare_losses(loss.posterior, loss[baseline], as_ratio=task == "regression")
            speedups = (seconds[baseline] / seconds.posterior).dropna()
            cells.append(f"{speedups.median():.1f}×, {speedups.min():.1f}×" if len(speedups) else "")
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _compare_losses(losses: pd.Series, baseline_losses: pd.Series, as_ratio: bool) -> list[str]:
    """Return the cells for the mean, the median and the count of lower losses."""
    count = f"{(losses < baseline_losses).sum()} of {len(losses)} tables"
    if not as_ratio:
        excess = losses - baseline_losses
        return [f"log loss {bootstrap(excess):+.3f}", format_number(excess.median(), "+.3f"), count]
    estimate = bootstrap(excess := np.log(losses / baseline_losses))
    ratio, low, high, median = np.exp([estimate.value, estimate.low, estimate.high, excess.median()])
    return [f"RMSE × {ratio:.2f} ({low:.2f} to {high:.2f})", f"× {median:.2f}", count]
