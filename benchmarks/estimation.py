"""Time `estimate_lambda` against five-fold cross-validation of sixteen λ on one core, with gradient descent."""

from functools import partial

import pandas as pd
from sklearn.model_selection import KFold

from benchmarks.shapes import Shape, format_shape, generate_samples
from benchmarks.timing import limit_to_one_core, measure_seconds, report_table
from l2lab import LAMBDAS, estimate_lambda, train

EPOCHS = 2000
SHAPES: list[Shape] = [
    (2, 50, (20,), "tanh"),
    (30, 50, (20,), "tanh"),
    (3, 200, (5,), "relu"),
    (10, 200, (20,), "tanh"),
    (10, 200, (10, 10, 10), "tanh"),
    (60, 400, (20,), "relu"),
    (10, 1000, (20,), "tanh"),
]


def measure_shape(shape: Shape) -> dict[str, object]:
    (X, y), hidden, activation = generate_samples(shape), *shape[2:]

    def cross_validate() -> None:
        for training, held_out in KFold(5).split(X):
            validation = X[held_out], y[held_out]
            train(
                X[training],
                y[training],
                hidden,
                LAMBDAS,
                validation=validation,
                activation=activation,
                epochs=EPOCHS,
            )

    estimator = measure_seconds(
        partial(estimate_lambda, X, y, hidden, n_jobs=1, activation=activation, epochs=EPOCHS)
    )
    search = measure_seconds(cross_validate)
    return {
        "shape": format_shape(shape),
        "estimator": estimator,
        "search": search,
        "ratio": estimator / search,
    }


def main() -> None:
    with limit_to_one_core():
        report_table(pd.DataFrame(map(measure_shape, SHAPES)), "estimation", "Seconds")


if __name__ == "__main__":
    main()
