"""Compare the posterior with default CatBoost, a linear model and a random forest, on the listed real tables.

On the large training sets only CatBoost is compared.
The table of a full run, results/benchmarks/catboost.csv, is the source of data/catboost.csv.
"""

import argparse
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, make_scorer, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.timing import limit_to_one_core, report_table
from l2lab import PosteriorClassifier, PosteriorRegressor
from l2lab.advice.io.messages import DataWarning
from l2lab.study.real_tables import TASKS, list_real_tables, read_real_table

type Tables = Mapping[str, tuple[pd.DataFrame, NDArray[np.number]]]
type Row = dict[str, object]
type Vector = NDArray[np.number]
METHODS = "posterior", "CatBoost", "linear", "random forest", "conformal CatBoost"
TIMED_METHODS = METHODS[:2]
SMALL_ROW_COUNT, LARGE_ROW_COUNT, TEST_ROW_COUNT = 500, 4000, 2000
ALPHAS = np.logspace(3, -2, 8)
MISCOVERAGE = 0.1


class ConformalQuantiles:
    """Conformalized quantile regression (Romano, Patterson and Candès 2019), calibrated on a quarter of the rows."""

    def __init__(self, booster: CatBoostRegressor) -> None:
        self.booster = booster.set_params(
            loss_function=f"MultiQuantile:alpha={MISCOVERAGE / 2},{1 - MISCOVERAGE / 2}"
        )

    def fit(self, X: pd.DataFrame, y: Vector) -> None:
        count = len(y) // 4  # the rows are in random order
        low, high = self.booster.fit(X.iloc[count:], y[count:]).predict(X.iloc[:count]).T
        scores = np.sort(np.maximum(low - y[:count], y[:count] - high))
        self.margin = scores[min(count, int(np.ceil((count + 1) * (1 - MISCOVERAGE)))) - 1]

    def predict_interval(self, X: pd.DataFrame) -> Vector:
        return np.sort(self.booster.predict(X) + np.array([-self.margin, self.margin]))


def fill_text(X: pd.DataFrame) -> tuple[list[str], pd.DataFrame]:
    """Return the names of the text columns, and X with no missing value in them, as the baselines need it."""
    text = [name for name in X if X[name].dtype.kind not in "biuf"]
    return text, X.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "")).astype(
        dict.fromkeys(text, str)
    )


def build_model(
    method: str, task: str, text_columns: list[str], y: NDArray[np.number], seed: int
) -> BaseEstimator:
    if method == "posterior":
        posterior = PosteriorRegressor if task == "regression" else PosteriorClassifier
        return posterior(random_state=seed, n_jobs=1, progress=False)
    if "CatBoost" in method:
        booster = (CatBoostRegressor if task == "regression" else CatBoostClassifier)(
            cat_features=text_columns, random_seed=seed, thread_count=1, verbose=0, allow_writing_files=False
        )
        return booster if method == "CatBoost" else ConformalQuantiles(booster)
    if method == "random forest":  # with a leaf of one row, a class can get the probability 0
        forest = RandomForestRegressor if task == "regression" else RandomForestClassifier
        model = forest(min_samples_leaf=3, random_state=seed)
    elif task == "regression":
        model = RidgeCV(ALPHAS)
    else:
        scorer = make_scorer(
            log_loss, greater_is_better=False, response_method="predict_proba", labels=np.unique(y)
        )
        folds = KFold(3) if np.bincount(y.astype(int)).min() < 3 else 3
        model = GridSearchCV(
            LogisticRegression(solver="newton-cholesky"), {"alpha": ALPHAS}, scoring=scorer, cv=folds
        )
    numbers = make_pipeline(SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=categories
    )
    return make_pipeline(columns, model)


def score_intervals(intervals: Vector, y: Vector, is_hard: NDArray[np.bool_]) -> Row:
    """Return the interval score (Gneiting and Raftery 2007), and the coverage of all rows and of the hard ones."""
    low, high = intervals.T
    distances = np.maximum(low - y, 0) + np.maximum(y - high, 0)
    return {
        "interval_score": np.mean(high - low + 2 / MISCOVERAGE * distances),
        "coverage": np.mean(distances == 0),
        "hard_coverage": np.mean(distances[is_hard] == 0),
    }


def find_hard_rows(X: pd.DataFrame, y: Vector, seed: int) -> NDArray[np.bool_]:
    """Return the third of the test rows with the largest predicted absolute error, by forests that never see their y.

    One forest's out-of-bag errors on these rows are the target of another, whose out-of-bag predictions rank them.
    """
    inputs = pd.get_dummies(X, dtype=float).to_numpy(float)
    forest = RandomForestRegressor(
        40, min_samples_leaf=5, max_features=0.4, oob_score=True, random_state=seed
    )
    errors = abs(y - forest.fit(inputs, y).oob_prediction_)
    difficulty = forest.fit(inputs, errors).oob_prediction_
    return difficulty > np.quantile(difficulty, 2 / 3)


def score_split(
    X: pd.DataFrame, y: NDArray[np.number], task: str, methods: Sequence[str], row_count: int, seed: int
) -> Iterator[Row]:
    """Fit to `row_count` rows or 70% of the table, and score others: by RMSE for a regression, else by log loss."""
    train_size, strata = min(row_count, int(0.7 * len(y))), None if task == "regression" else y
    training, test = train_test_split(
        range(len(y)), train_size=train_size, stratify=strata, random_state=seed
    )
    # A class that the training rows lack has no probability under any method.
    test = [row for row in test[:TEST_ROW_COUNT] if task == "regression" or y[row] in set(y[training])]
    text, filled = fill_text(X)
    for method in methods:
        if method not in TIMED_METHODS and row_count != SMALL_ROW_COUNT:
            continue
        if method == "conformal CatBoost" and task != "regression":
            continue
        model, features = (
            build_model(method, task, text, y[training], seed),
            X if method == "posterior" else filled,
        )
        start = time.process_time()
        model.fit(features.iloc[training], y[training])
        row: Row = {
            "method": method,
            "seconds": time.process_time() - start if method in TIMED_METHODS else np.nan,
        }
        if task != "regression":
            row["loss"] = log_loss(y[test], model.predict_proba(features.iloc[test]), labels=model.classes_)
        elif hasattr(model, "predict"):
            row["loss"] = root_mean_squared_error(y[test], model.predict(features.iloc[test]))
        if task == "regression" and hasattr(model, "predict_interval"):
            is_hard = find_hard_rows(filled.iloc[test], y[test], seed)
            row |= score_intervals(model.predict_interval(features.iloc[test]), y[test], is_hard)
        yield row


def score_tables(
    tables: Tables, task: str, methods: Sequence[str], row_count: int, split_count: int
) -> pd.DataFrame:
    """Return a row for each table and method, averaged over the splits."""
    if "posterior" in methods:  # compile
        X = np.random.default_rng(0).standard_normal((row_count, 2))
        build_model("posterior", task, [], X[:, 0], 0).set_params(hidden=(2,)).fit(X, X[:, 0] > X[:, 1] ** 3)
    rows = [
        {"task": task, "train_rows": row_count, "table": name} | row
        for name, (X, y) in tables.items()
        if row_count == SMALL_ROW_COUNT or 0.7 * len(y) >= row_count
        for seed in range(split_count if row_count == SMALL_ROW_COUNT else 1)
        for row in score_split(X, y, task, methods, row_count, seed)
    ]
    return (
        pd.DataFrame(rows)
        .groupby(["task", "train_rows", "table", "method"], sort=False, as_index=False)
        .mean()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    row_counts = SMALL_ROW_COUNT, LARGE_ROW_COUNT
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--rows", nargs="+", type=int, choices=row_counts, default=row_counts)
    parser.add_argument("--splits", type=int, default=2)
    parser.add_argument("--name", default="catboost", help="of the table")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    with limit_to_one_core():
        scores = [
            score_tables(
                {name: read_real_table(name) for name in list_real_tables(task).index},
                task,
                arguments.methods,
                row_count,
                arguments.splits,
            )
            for task, row_count in product(arguments.tasks, arguments.rows)
        ]
    report_table(pd.concat(scores), arguments.name, "Test loss, and CPU seconds of fitting")


if __name__ == "__main__":
    main()
