"""Time minibatch AdamW on one core: `train` against JAX, and `estimate_lambda` against the same search in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.snippets import run_snippet
from benchmarks.timing import (
    limit_to_one_core,
    measure_epoch_seconds,
    measure_seconds,
    print_speedups,
    report_table,
)
from l2lab import train
from l2lab.conventions import build_adamw_snippets
from l2lab.estimation import score_lambda_path
from l2lab.mlp.simd.lanes import Doubles, Integers

# Features, hidden layers, classes and batch size.
SHAPES = [
    (10, (32,), 2, 32),
    (20, (64,), 2, 32),
    (64, (64,), 10, 32),
    (40, (128,), 10, 32),
    (64, (256,), 10, 32),
    (40, (128, 128), 10, 64),
]
ROW_COUNT, SEARCH_EPOCHS, FOLD_COUNT, LEARNING_RATE = 640, 50, 5, 0.003
DECAYS = np.geomspace(0.01, 30, 16)


def prepare_jax(X: Doubles, y: Integers, options: dict[str, Any], vectorize: bool) -> Callable[[int], Any]:
    """Optax's AdamW in one compiled loop, with the sixteen decays under vmap or one after another."""
    import jax
    import optax

    (initial,) = train(X, y, **options | {"epochs": 0})
    inputs, labels = jax.device_put((X.astype(np.float32), y))

    def compute_loss(layers: Any, rows: Any) -> Any:
        units = inputs[rows]
        for weights, biases in layers:
            units = jax.nn.relu(logits := units @ weights + biases)
        if options["likelihood"] == "bernoulli":
            return optax.sigmoid_binary_cross_entropy(logits[:, 0], labels[rows]).mean()
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels[rows]).mean()

    def fit(epochs: Any, decay: Any) -> Any:
        layers = list(zip(initial.weights, initial.biases, strict=True))
        optimizer = optax.adamw(LEARNING_RATE, weight_decay=decay, mask=[(True, False)] * len(layers))

        def update(state: Any, rows: Any) -> Any:
            updates, moments = optimizer.update(jax.grad(compute_loss)(state[0], rows), state[1], state[0])
            return (optax.apply_updates(state[0], updates), moments), None

        def run_epoch(epoch: Any, state: Any) -> Any:
            batches = jax.random.permutation(jax.random.key(epoch), len(y)).reshape(-1, options["batch_size"])
            return jax.lax.scan(update, state, batches)[0]

        return compute_loss(
            jax.lax.fori_loop(0, epochs, run_epoch, (layers, optimizer.init(layers)))[0], slice(None)
        )

    @jax.jit
    def fit_all(epochs: Any) -> Any:
        return (
            jax.vmap(partial(fit, epochs))(DECAYS) if vectorize else jax.lax.map(partial(fit, epochs), DECAYS)
        )

    return lambda epochs: np.asarray(fit_all(epochs))


def measure_shape(
    feature_count: int, hidden: tuple[int, ...], class_count: int, batch_size: int
) -> dict[str, object]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROW_COUNT, feature_count))
    y = (X[:, :class_count] + rng.standard_normal((ROW_COUNT, class_count))).argmax(axis=1)
    likelihood, output_count = ("bernoulli", 1) if class_count == 2 else ("categorical", class_count)
    shared: dict[str, Any] = {
        "activation": "relu",
        "likelihood": likelihood,
        "learning_rate": LEARNING_RATE,
        "batch_size": batch_size,
    }
    options = shared | {"hidden": hidden, "regularizer": "decay", "optimizer": "adam", "n_jobs": 1}

    def run_l2lab(epochs: int) -> list[float]:
        return [
            network.metrics["train_loss"][-1]
            for network in train(X, y, lambdas=DECAYS, epochs=epochs, **options)
        ]

    runs = {
        "l2lab": run_l2lab,
        "vmap": prepare_jax(X, y, options, True),
        "map": prepare_jax(X, y, options, False),
    }
    for name in "vmap", "map":  # the order of the rows differs
        np.testing.assert_allclose(runs[name](2), run_l2lab(2), rtol=0.1)
    epoch_seconds = measure_epoch_seconds(runs, 0.2)

    search = partial(score_lambda_path, X, y, epochs=SEARCH_EPOCHS, **options)
    training_count, search_seconds = FOLD_COUNT * len(search().lambdas), measure_seconds(search, 2)
    # The trainings of the PyTorch loop all take the same time, so one of them is timed.
    code = build_adamw_snippets(1.0, (feature_count, *hidden, output_count), epochs=SEARCH_EPOCHS, **shared)[
        "PyTorch"
    ]
    rows = slice(ROW_COUNT // FOLD_COUNT, None)
    pytorch_seconds = training_count * measure_seconds(
        partial(run_snippet, "PyTorch", code, X[rows], y[rows])
    )
    step_count = len(DECAYS) * ROW_COUNT / batch_size
    jax_seconds = min(epoch_seconds["vmap"], epoch_seconds["map"])
    return {
        "shape": "-".join(map(str, (feature_count, *hidden, output_count))),
        "batch": batch_size,
        "l2lab µs/update": 1e6 * epoch_seconds["l2lab"] / step_count,
        "JAX µs/update": 1e6 * jax_seconds / step_count,
        "over JAX": jax_seconds / epoch_seconds["l2lab"],
        "search s": search_seconds,
        "PyTorch s": pytorch_seconds,
        "over PyTorch": pytorch_seconds / search_seconds,
    }


def main() -> None:
    with limit_to_one_core():
        table = pd.DataFrame([measure_shape(*shape) for shape in SHAPES])
    report_table(table, "adamw", "Minibatch AdamW on one core")
    print_speedups("train, against JAX", table["over JAX"])
    print_speedups("estimate_lambda, against a PyTorch loop", table["over PyTorch"])


if __name__ == "__main__":
    main()
