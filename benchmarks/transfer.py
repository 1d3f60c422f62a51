"""Type `estimate_lambda`'s decay into AdamW in PyTorch and Keras, and assert that no other decay is much better there.

The libraries keep their default initialization and their decay of the biases, which `train` does not share.
"""

import sys
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.snippets import Case, compute_objective, run_snippet
from benchmarks.timing import report_table
from l2lab import Table, estimate_lambda
from l2lab.conventions import build_adamw_snippets
from l2lab.distributions import standardized
from l2lab.study.images import load_digits, load_mnist1d
from l2lab.study.plan import draw_sweep_splits
from l2lab.study.real_tables import list_real_tables, real_problem

SCHEDULE: dict[str, Any] = {"learning_rate": 0.003, "batch_size": 32, "epochs": 100}
DEFAULT_DECAYS = {"PyTorch": 0.01, "Keras": 0.004}
FACTORS = [0.25, 0.5, 1.0, 2.0, 4.0]  # of the estimate
SEEDS = range(2)
TOLERANCE = 0.02


def measure_transfer(table: Table, row_count: int, width: int, likelihood: str) -> list[dict[str, object]]:
    (X, y), (X_test, y_test) = draw_sweep_splits(
        table, {"train": row_count, "val": 2000}, 0, seed=30
    ).values()
    if likelihood == "gaussian":
        y, y_test = standardized(y, y), standardized(y_test, y)
    options: dict[str, Any] = {"activation": "relu", "likelihood": likelihood, **SCHEDULE}
    estimate, *_ = estimate_lambda(X, y, (width,), regularizer="decay", optimizer="adam", **options)
    sizes = X.shape[1], width, int(y.max()) + 1 if likelihood == "categorical" else 1

    def compute_test_loss(library: str, decay: float) -> float:
        code = build_adamw_snippets(decay, sizes, **options)[library]
        case = Case(library, code, (width,), "relu", likelihood, "decay", (decay, decay), TOLERANCE)
        losses = [
            compute_objective(run_snippet(library, code, X, y, seed), X_test.astype(float), y_test, case)
            for seed in SEEDS
        ]
        return float(np.mean(losses))

    rows: list[dict[str, object]] = []
    for library, default in DEFAULT_DECAYS.items():
        losses = {f"× {factor:g}": compute_test_loss(library, factor * estimate) for factor in FACTORS}
        losses["default"] = compute_test_loss(library, default)
        description = {"problem": str(table), "rows": row_count, "library": library, "estimate": estimate}
        rows.append(description | losses | {"regret": losses["× 1"] - min(losses.values())})
    return rows


def main() -> None:
    binary, regression = (
        real_problem(list_real_tables(task).rows.idxmax()) for task in ("binary", "regression")
    )
    problems = [
        (load_mnist1d(), 1600, 128, "categorical"),
        (load_digits(), 500, 64, "categorical"),
        (binary, 300, 64, "bernoulli"),
        (regression, 300, 64, "gaussian"),
    ]
    table = pd.DataFrame([row for problem in problems for row in measure_transfer(*problem)])
    report_table(table, "transfer", "Test loss at multiples of the estimated weight decay")
    if failure_count := int((table.regret > TOLERANCE).sum()):
        sys.exit(f"in {failure_count} of {len(table)} cases another decay is better by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
