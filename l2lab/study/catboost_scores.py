"""Summarize data/catboost.csv, the committed table of `benchmarks/estimators.py`."""

import numpy as np
import pandas as pd

from l2lab.study.estimates import bootstrap, format_number

_TASK_NAMES = {"binary": "Two classes", "multiclass": "More classes", "regression": "Regression"}


def summarize_catboost(scores: pd.DataFrame, train_rows: int = 500) -> str:
    """Return a Markdown table of the posterior against CatBoost, with 95% intervals over the real tables."""
    lines = [
        "| Target | Loss against CatBoost's | Median | Lower on | Speed-up: median | Worst |",
        "|---|---|---|---|---|---|",
    ]
    for task, rows in scores[scores.train_rows == train_rows].groupby("task", sort=False):
        loss, seconds = (
            rows.pivot(index="table", columns="method", values=name) for name in ("loss", "seconds")
        )
        if task == "regression":
            excess = np.log(loss.posterior / loss.CatBoost)
            estimate = bootstrap(excess)
            ratio, low, high, median = np.exp([estimate.value, estimate.low, estimate.high, excess.median()])
            cells = [f"RMSE × {ratio:.2f} ({low:.2f} to {high:.2f})", f"× {median:.2f}"]
        else:
            excess = loss.posterior - loss.CatBoost
            cells = [f"log loss {bootstrap(excess):+.3f}", format_number(excess.median(), "+.3f")]
        speedups = seconds.CatBoost / seconds.posterior
        cells += [
            f"{(excess < 0).sum()} of {len(excess)} tables",
            f"{speedups.median():.1f}×",
            f"{speedups.min():.1f}×",
        ]
        lines.append(f"| {_TASK_NAMES[str(task)]} | {' | '.join(cells)} |")
    return "\n".join(lines)
