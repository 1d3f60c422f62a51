"""Compare the posterior with sklearn-contrib-bde, a Bayesian deep ensemble sampled by MCLMC, on a few real tables.

It pins an older BlackJAX than the other benchmarks use, so it needs an environment of its own.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from bde import BdeClassifier, BdeRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from benchmarks.timing import limit_to_one_core, report_table
from l2lab import PosteriorClassifier, PosteriorRegressor
from l2lab.distributions import standardized
from l2lab.study.real_tables import list_real_tables, real_problem

# Its defaults are those of a smoke test, so it gets a longer run, with its default of two members.
BDE_OPTIONS = {
    "hidden_layers": [16, 16],
    "epochs": 300,
    "patience": 20,
    "lr": 0.01,
    "warmup_steps": 2000,
    "n_samples": 1000,
    "n_thinning": 10,
}


def compare_on_table(task: str, name: str) -> dict[str, object]:
    """Both get the same standardised inputs and target. The time of bde includes compiling, as in every fit."""
    table, is_regression = real_problem(name), task == "regression"
    y = standardized(table.y, table.y) if is_regression else table.y
    X, X_test, y, y_test = train_test_split(
        table.X, y, train_size=min(500, int(0.7 * len(y))), random_state=0
    )
    posterior, peer = (
        (PosteriorRegressor, BdeRegressor) if is_regression else (PosteriorClassifier, BdeClassifier)
    )
    posterior(draws=4).fit(X, y)  # compile
    row: dict[str, object] = {"task": task, "table": name}
    for method, model in {"posterior": posterior(random_state=0), "bde": peer(**BDE_OPTIONS)}.items():
        start = time.process_time()
        model.fit(X, y)
        row[f"{method}, s"] = time.process_time() - start
        if is_regression:
            row[method] = root_mean_squared_error(y_test, model.predict(X_test))
        else:
            row[method] = log_loss(y_test, np.asarray(model.predict_proba(X_test)))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=3, help="the first so many of each task")
    count = parser.parse_args().tables
    warnings.simplefilter("ignore", UserWarning)
    with limit_to_one_core():
        rows = [
            compare_on_table(task, name)
            for task in ("regression", "multiclass")
            for name in list_real_tables(task).index[:count]
        ]
    report_table(pd.DataFrame(rows), "bde", "RMSE in standard deviations or log loss, and CPU seconds")


if __name__ == "__main__":
    main()
