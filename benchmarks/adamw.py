"""Time minibatch AdamW on one core: `train` against JAX, and `estimate_lambda` against the same search in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.snippets import run_snippet
from benchmarks.timing import (
    limit_to_one_core,
    measure_seconds,
    print_speedups,
    report_table,
)
from l2lab import train
from l2lab.conventions import build_adamw_snippets
from l2lab.estimation import score_lambda_path
from l2lab.mlp.simd.lanes import Doubles, Integers

type Shape = tuple[int, tuple[int, ...], int, int]  # features, hidden layers, classes and batch size
SHAPES: list[Shape] = [
    (10, (32,), 2, 32),
    (20, (64,), 2, 32),
    (64, (64,), 10, 32),
    (40, (128,), 10, 32),
    (64, (256,), 10, 32),
    (40, (128, 128), 10, 64),
]
ROW_COUNT, EPOCHS, FOLD_COUNT, LEARNING_RATE = 640, 50, 5, 0.003
DECAYS = np.geomspace(0.01, 30, 16)


def prepare_jax(X: Doubles, y: Integers, options: dict[str, Any], vectorize: bool) -> Callable[[int], Any]:
    """Optax's AdamW in one compiled loop, with the sixteen decays under vmap or one after another."""
    import jax
    import optax

    (initial,) = train(X, y, **dict[str, Any](options, epochs=0))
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


def prepare_problem(shape: Shape) -> tuple[Doubles, Integers, dict[str, Any]]:
    """Return samples of this shape, and the arguments of `train`."""
    (feature_count, hidden, class_count, batch_size), rng = shape, np.random.default_rng(0)
    X = rng.standard_normal((ROW_COUNT, feature_count))
    y = (X[:, :class_count] + rng.standard_normal((ROW_COUNT, class_count))).argmax(axis=1)
    options = {
        "hidden": hidden,
        "activation": "relu",
        "likelihood": "bernoulli" if class_count == 2 else "categorical",
    }
    schedule = {"learning_rate": LEARNING_RATE, "batch_size": batch_size, "epochs": EPOCHS}
    return X, y, {**options, **schedule, "regularizer": "decay", "optimizer": "adam", "n_jobs": 1}


def get_sizes(shape: Shape) -> tuple[int, ...]:
    return shape[0], *shape[1], 1 if shape[2] == 2 else shape[2]


def compare_with_jax(shape: Shape) -> dict[str, float]:
    """Return the microseconds for one update of one network."""
    X, y, options = prepare_problem(shape)

    def run_l2lab(epochs: int) -> list[float]:
        networks = train(X, y, lambdas=DECAYS, **dict[str, Any](options, epochs=epochs))
        return [network.metrics["train_loss"][-1] for network in networks]

    runs = [run_l2lab, prepare_jax(X, y, options, True), prepare_jax(X, y, options, False)]
    for run in runs[1:]:  # the order of the rows differs
        np.testing.assert_allclose(run(2), run_l2lab(2), rtol=0.1)
    seconds = np.min([[measure_seconds(partial(run, EPOCHS), 1) for run in runs] for _ in range(2)], axis=0)
    ours, *theirs = 1e6 * seconds / (len(DECAYS) * EPOCHS * ROW_COUNT / options["batch_size"])
    return {"l2lab µs": ours, "JAX µs": min(theirs), "over JAX": min(theirs) / ours}


def compare_with_pytorch(shape: Shape) -> dict[str, float]:
    """Return the seconds for the whole search. PyTorch's trainings all take the same time, so one is timed."""
    X, y, options = prepare_problem(shape)
    search = partial(score_lambda_path, X, y, **options)
    training_count, ours = FOLD_COUNT * len(search().lambdas), measure_seconds(search, 2)
    names = "activation", "likelihood", "learning_rate", "batch_size", "epochs"
    code = build_adamw_snippets(1.0, get_sizes(shape), **{name: options[name] for name in names})["PyTorch"]
    rows = slice(ROW_COUNT // FOLD_COUNT, None)
    theirs = training_count * measure_seconds(partial(run_snippet, "PyTorch", code, X[rows], y[rows]))
    return {"l2lab s": ours, "PyTorch s": theirs, "over PyTorch": theirs / ours}


def main() -> None:
    with limit_to_one_core():
        table = pd.DataFrame([compare_with_jax(shape) | compare_with_pytorch(shape) for shape in SHAPES])
    table.insert(0, "shape", ["-".join(map(str, get_sizes(shape))) for shape in SHAPES])
    report_table(table, "adamw", "Minibatch AdamW on one core")
    print_speedups("train, against JAX", table["over JAX"])
    print_speedups("estimate_lambda, against a PyTorch loop", table["over PyTorch"])


if __name__ == "__main__":
    main()
