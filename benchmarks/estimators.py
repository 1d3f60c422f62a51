"""Compare the estimators with default CatBoost on one core, in test loss and in CPU time, on the listed real tables.

The table of a full run, results/benchmarks/catboost.csv, is the source of data/catboost.csv.
"""

import argparse
import time
import warnings
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from benchmarks.timing import limit_to_one_core, report_table
from l2lab import L2Classifier, L2Regressor, PosteriorClassifier, PosteriorRegressor
from l2lab.advice.model import UnfamiliarRowsWarning
from l2lab.study.real_tables import TASKS, list_real_tables, read_real_table

type Tables = Mapping[str, tuple[pd.DataFrame, NDArray[np.number]]]
type Row = dict[str, object]
SMALL_ROW_COUNT, LARGE_ROW_COUNT, TEST_ROW_COUNT = 500, 4000, 2000


def build_models(
    X: pd.DataFrame, is_regression: bool, seed: int
) -> dict[str, tuple[BaseEstimator, pd.DataFrame]]:
    """Return each method's estimator, and the features in the form that it takes."""
    text = [name for name in X if X[name].dtype.kind not in "biuf"]
    filled = (
        X.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "")).astype(dict.fromkeys(text, str))
    )
    posterior, search, catboost = (
        (PosteriorRegressor, L2Regressor, CatBoostRegressor)
        if is_regression
        else (PosteriorClassifier, L2Classifier, CatBoostClassifier)
    )
    booster = catboost(
        cat_features=text, random_seed=seed, thread_count=1, verbose=0, allow_writing_files=False
    )
    return {
        "posterior": (posterior(random_state=seed, n_jobs=1, progress=False), X),
        "search": (search(random_state=seed, n_jobs=1), X),
        "CatBoost": (booster, filled),
    }


def score_split(
    X: pd.DataFrame, y: NDArray[np.number], task: str, row_count: int, seed: int
) -> Iterator[Row]:
    """Fit to `row_count` rows or 70% of the table, and score others: by RMSE for a regression, else by log loss."""
    is_regression = task == "regression"
    train_size, strata = min(row_count, int(0.7 * len(y))), None if is_regression else y
    training, test = train_test_split(
        range(len(y)), train_size=train_size, stratify=strata, random_state=seed
    )
    # A class that the training rows lack has no probability under any method.
    test = [row for row in test[:TEST_ROW_COUNT] if is_regression or y[row] in set(y[training])]
    for method, (model, features) in build_models(X, is_regression, seed).items():
        start = time.process_time()
        model.fit(features.iloc[training], y[training])
        row: Row = {"method": method, "seconds": time.process_time() - start}
        if is_regression:
            row["loss"] = root_mean_squared_error(y[test], model.predict(features.iloc[test]))
        else:
            row["loss"] = log_loss(y[test], model.predict_proba(features.iloc[test]), labels=model.classes_)
        if isinstance(model, PosteriorRegressor):
            low, high = model.predict_interval(features.iloc[test], 0.9).T
            row["coverage"] = np.mean((low <= y[test]) & (y[test] <= high))
        yield row


def score_tables(tables: Tables, task: str, split_count: int) -> pd.DataFrame:
    """Return a row for each table, training size and method, averaged over the splits."""
    list(score_split(*next(iter(tables.values())), task, 100, 0))  # compile
    rows = [
        {"task": task, "train_rows": row_count, "table": name} | row
        for row_count, count in [(SMALL_ROW_COUNT, split_count), (LARGE_ROW_COUNT, 1)]
        for name, (X, y) in tables.items()
        if row_count == SMALL_ROW_COUNT or 0.7 * len(y) >= row_count
        for seed in range(count)
        for row in score_split(X, y, task, row_count, seed)
    ]
    return (
        pd.DataFrame(rows)
        .groupby(["task", "train_rows", "table", "method"], sort=False, as_index=False)
        .mean()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--splits", type=int, default=2)
    parser.add_argument("--name", default="catboost", help="of the table")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UnfamiliarRowsWarning)
    with limit_to_one_core():
        scores = [
            score_tables(
                {name: read_real_table(name) for name in list_real_tables(task).index}, task, arguments.splits
            )
            for task in arguments.tasks
        ]
    report_table(pd.concat(scores), arguments.name, "Test loss, and CPU seconds of fitting")


if __name__ == "__main__":
    main()
