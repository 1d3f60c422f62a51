"""Time `sample_posterior` on one core: per gradient beside BlackJAX's HMC."""

import argparse
import warnings
from collections.abc import Callable

import blackjax
import jax
import numpy as np
import pandas as pd

from benchmarks.jax_model import Energy, build_energy
from benchmarks.shapes import (
    MAX_SMALL_WEIGHT_COUNT,
    THESIS_SHAPES,
    Shape,
    count_weights,
    draw_random_shapes,
    format_shape,
    generate_samples,
)
from benchmarks.timing import limit_to_one_core, measure_epoch_seconds, print_speedups, report_table
from l2lab import sample_posterior
from l2lab.mlp.simd.lanes import LANES, Floats

STEPS = 40
MAX_WORK = 3e6  # weights × samples: the shortest run of a larger shape takes several seconds
MIN_TRAJECTORIES = 14  # of one call to sample_posterior


def compile_blackjax(energy: Energy, starts: Floats) -> Callable[[int], object]:
    """Sixteen chains under jit + vmap, in a compiled loop. Unlike ours, they neither adapt nor store their draws."""
    kernel = blackjax.hmc(
        lambda position: -energy(position), 1e-3, np.ones(starts.shape[1], np.float32), STEPS
    )

    def run_chain(key: jax.Array, start: jax.Array, trajectory_count: int) -> jax.Array:
        def step(index: int, state: object) -> object:
            return kernel.step(jax.random.fold_in(key, index), state)[0]

        return jax.lax.fori_loop(0, trajectory_count, step, kernel.init(start)).position

    keys = jax.random.split(jax.random.key(0), LANES)
    compiled = jax.jit(jax.vmap(run_chain, (0, 0, None))).lower(keys, starts, 1).compile()
    return lambda trajectory_count: np.asarray(compiled(keys, starts, trajectory_count))


def time_gradient(shape: Shape, budget_seconds: float) -> dict[str, object]:
    (X, y), hidden, activation = generate_samples(shape), *shape[2:]

    def run_l2lab(multiple: int) -> object:
        """A third of a long run is warm-up. Each trajectory evaluates one gradient more than it has steps."""
        count = MIN_TRAJECTORIES * multiple
        warmup = max(10, count // 3)
        return sample_posterior(
            X, y, hidden, activation=activation, steps=STEPS - 1, warmup=warmup, draws=count - warmup
        )

    runs = {"l2lab": run_l2lab, "BlackJAX": compile_blackjax(*build_energy(X, y, hidden, activation))}
    seconds = measure_epoch_seconds(runs, budget_seconds)
    ours, peer = 1e6 * seconds["l2lab"] / MIN_TRAJECTORIES / STEPS, 1e6 * seconds["BlackJAX"] / STEPS
    return {
        "shape": format_shape(shape),
        "weights": count_weights(shape),
        "l2lab": ours,
        "BlackJAX": peer,
        "ratio": peer / ours,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shapes", type=int, default=24, help="random shapes, in addition to the thesis's six"
    )
    parser.add_argument("--seed", type=int, default=2031)
    parser.add_argument("--seconds", type=float, default=0.5, help="length of one timing")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "the chains disagree")  # short ones do
    shapes = THESIS_SHAPES + draw_random_shapes(arguments.shapes, arguments.seed)
    shapes = [shape for shape in shapes if count_weights(shape) * shape[1] <= MAX_WORK]
    with limit_to_one_core():
        table = pd.DataFrame([time_gradient(shape, arguments.seconds) for shape in shapes])
    report_table(table, "sampler", "µs per gradient of 16 chains")
    for is_large, rows in table.groupby(table.weights > MAX_SMALL_WEIGHT_COUNT):
        print_speedups("large" if is_large else "small", rows.ratio)


if __name__ == "__main__":
    main()
