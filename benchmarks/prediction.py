"""Time `predict_proba` of a fitted posterior against CatBoost's on one core, on the listed two-class tables."""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier

from benchmarks.estimators import SMALL_ROW_COUNT, build_model, fill_text
from benchmarks.timing import limit_to_one_core, measure_seconds, report_table
from l2lab.advice.model import UnfamiliarRowsWarning
from l2lab.study.real_tables import list_real_tables, read_real_table

REPEATS = {1: 30, 50_000: 2}  # by the number of rows to predict


def measure_table(name: str) -> dict[str, object]:
    (X, y), rng = read_real_table(name), np.random.default_rng(0)
    training, (text, filled), seconds = rng.permutation(len(y))[:SMALL_ROW_COUNT], fill_text(X), {}
    rows = {count: rng.integers(len(y), size=count) for count in REPEATS}
    for method in "posterior", "CatBoost":
        model, features = build_model(method, "binary", text, y, 0), X if method == "posterior" else filled
        model.fit(features.iloc[training], y[training])
        options = {"thread_count": 1} if isinstance(model, CatBoostClassifier) else {}
        for count, repeats in REPEATS.items():
            predict = partial(model.predict_proba, features.iloc[rows[count]], **options)
            seconds[method, count] = measure_seconds(predict, repeats)
    row: dict[str, object] = {"table": name}
    for count in REPEATS:
        row[f"ms for {count:,}"] = 1e3 * seconds["posterior", count]
        row[f"ratio for {count:,}"] = seconds["posterior", count] / seconds["CatBoost", count]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", type=int, default=2, help="time every so many tables")
    warnings.simplefilter("ignore", UnfamiliarRowsWarning)
    with limit_to_one_core():
        table = pd.DataFrame(map(measure_table, list_real_tables().index[:: parser.parse_args().step]))
    report_table(table, "prediction", "The posterior's time, and that over CatBoost's")
    print(table.drop(columns="table").agg(["median", "max"]).round(1))


if __name__ == "__main__":
    main()
