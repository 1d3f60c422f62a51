"""Time L-BFGS against our Adam, scikit-learn and Optax: sixteen λ from one initialization, to the same objectives.

The target for each λ is the highest objective at which any contender ends, plus MARGIN. scikit-learn and Optax stop
each network at the moment that it reaches its target. l2lab stops all sixteen together, once the last has.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from benchmarks import shapes
from benchmarks.peers import Job
from benchmarks.timing import limit_to_one_core, measure_seconds, print_speedups, report_table
from l2lab import train
from l2lab.mlp.simd.lanes import Doubles

type Contender = tuple[
    Doubles, Callable[[Doubles], float]
]  # the final objectives, and the seconds to given targets

LAMBDAS = np.geomspace(1e-4, 1, 16, dtype=np.float32)
MARGIN, MAX_ITERATIONS = 1e-3, 500
ADAM_EPOCHS = 125 * 2 ** np.arange(6)


def train_l2lab(job: Job, **options: Any) -> Doubles:
    """Return the objectives, with shape (networks, checkpoints)."""
    networks = train(job.X, job.y, job.hidden, job.lambdas, activation=job.activation, **options)
    return np.array([network.metrics["objective"] for network in networks])


def prepare_lbfgs(job: Job) -> Contender:
    curves = train_l2lab(job, optimizer="lbfgs", epochs=MAX_ITERATIONS, checkpoints=range(MAX_ITERATIONS))

    def measure(targets: Doubles) -> float:
        epochs = int((curves <= targets[:, None]).all(axis=0).argmax())
        return measure_seconds(partial(train_l2lab, job, optimizer="lbfgs", epochs=epochs))

    return curves[:, -1], measure


def prepare_adam(job: Job) -> Contender:
    """The learning rate anneals, so each length is a run of its own. The shortest that reaches the targets counts."""
    runs = []
    for epochs in ADAM_EPOCHS.tolist():
        start = time.perf_counter()
        objectives = train_l2lab(job, optimizer="adam", learning_rate=0.05, anneal=True, epochs=epochs)[:, -1]
        runs.append((objectives, time.perf_counter() - start))
    return runs[-1][0], lambda targets: next(seconds for ends, seconds in runs if (ends <= targets).all())


def prepare_scikit_learn(job: Job) -> Contender:
    initial, traces = job.initial_network, list[list[tuple[float, float]]]()

    class TracedClassifier(MLPClassifier):
        def _initialize(self, *arguments: object) -> None:
            super()._initialize(*arguments)
            self.coefs_, self.intercepts_ = (
                [a.copy() for a in part] for part in (initial.weights, initial.biases)
            )

        def _loss_grad_lbfgs(self, *arguments: object) -> tuple[float, Doubles]:
            objective, gradient = super()._loss_grad_lbfgs(*arguments)
            traces[-1].append((objective, time.perf_counter() - start))
            return objective, gradient

    for strength in job.lambdas.tolist():
        options = {"solver": "lbfgs", "alpha": len(job.y) * strength, "max_iter": MAX_ITERATIONS, "tol": 1e-6}
        traces.append([])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            start = time.perf_counter()
            TracedClassifier(job.hidden, job.activation, **options).fit(job.X, job.y)

    def measure(targets: Doubles) -> float:
        pairs = zip(traces, targets, strict=True)
        return sum(next(seconds for value, seconds in trace if value <= target) for trace, target in pairs)

    return np.array([min(trace)[0] for trace in traces]), measure


def prepare_optax(job: Job) -> Contender:
    solver, initial = optax.lbfgs(), job.initial_network
    activate = jnp.tanh if job.activation == "tanh" else jax.nn.relu

    def minimize(case: tuple[jax.Array, jax.Array]) -> jax.Array:
        strength, target = case

        def compute_objective(parameters: Any) -> jax.Array:
            outputs = job.X
            for index, (w, b) in enumerate(zip(*parameters, strict=True)):
                outputs = (activate(outputs) if index else outputs) @ w + b
            penalty = sum(jnp.sum(w * w) for w in parameters[0]) * strength / 2
            return optax.sigmoid_binary_cross_entropy(outputs[:, 0], job.y).mean() + penalty

        def step(carry: Any) -> Any:
            parameters, state = carry
            value, gradient = optax.value_and_grad_from_state(compute_objective)(parameters, state=state)
            updates, state = solver.update(
                gradient, state, parameters, value=value, grad=gradient, value_fn=compute_objective
            )
            return optax.apply_updates(parameters, updates), state

        def is_running(carry: Any) -> jax.Array:
            count, value, gradient = (optax.tree.get(carry[1], name) for name in ("count", "value", "grad"))
            return (count == 0) | (count < MAX_ITERATIONS) & (value > target) & (
                optax.tree.norm(gradient) > 1e-5
            )

        parameters = initial.weights, initial.biases
        return compute_objective(
            jax.lax.while_loop(is_running, step, (parameters, solver.init(parameters)))[0]
        )

    run = jax.jit(lambda targets: jax.lax.map(minimize, (job.lambdas, targets)))
    objectives = np.asarray(run(np.zeros(16, np.float32)), float)
    return objectives, lambda targets: measure_seconds(
        lambda: run(np.float32(targets)).block_until_ready(), 2
    )


def measure_shape(shape: shapes.Shape) -> dict[str, object]:
    job = Job(*shapes.generate_samples(shape), shape[2], shape[3], LAMBDAS)
    contenders = {"l2lab": prepare_lbfgs(job), "Adam": prepare_adam(job)}
    contenders |= {"scikit-learn": prepare_scikit_learn(job), "Optax": prepare_optax(job)}
    ends = np.array([objectives for objectives, _ in contenders.values()])
    seconds = {name: measure(np.nanmax(ends, axis=0) + MARGIN) for name, (_, measure) in contenders.items()}
    excess = np.mean(ends[0] - np.nanmedian(ends[1:], axis=0))
    return {"shape": shapes.format_shape(shape), "excess objective": excess, **seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=8)
    parser.add_argument("--seed", type=int, default=28)
    arguments = parser.parse_args()
    drawn = shapes.draw_random_shapes(100 * arguments.shapes, arguments.seed)
    # Adam's longest run and scikit-learn's take seconds on shapes of this size.
    small = [shape for shape in drawn if shapes.count_weights(shape) <= 5000 and shape[1] <= 500]
    with limit_to_one_core():
        table = pd.DataFrame(map(measure_shape, small[: arguments.shapes]))
    report_table(table, "minimum", "Seconds to the same objectives")
    print_speedups("Over Adam", table.Adam / table.l2lab)
    print_speedups(
        "Over the faster of scikit-learn and Optax",
        table[["scikit-learn", "Optax"]].min(axis=1) / table.l2lab,
    )


if __name__ == "__main__":
    main()
