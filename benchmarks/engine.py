"""Time `train` against other libraries on one core, and check that all reach the same losses."""

import argparse

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.peak import measure_peak_gflops
from benchmarks.shapes import (
    LARGEST_SHAPES,
    MAX_SMALL_WEIGHT_COUNT,
    THESIS_SHAPES,
    Shape,
    count_weights,
    draw_random_shapes,
    format_shape,
    generate_samples,
)
from benchmarks.timing import (
    OUTPUT_DIRECTORY,
    limit_to_one_core,
    measure_epoch_seconds,
    print_speedups,
    report_table,
)
from l2lab import LAMBDAS


def list_peers(network_count: int) -> list[str]:
    """A second vmap, over data sets, has no counterpart in a call that trains one network."""
    return [name for name in peers.PEERS if network_count > 1 or "sets" not in name]


def measure_shape(shape: Shape, lambdas: list[float], budget_seconds: float) -> dict[str, object]:
    feature_count, sample_count, hidden, activation = shape
    job = peers.Job(*generate_samples(shape), hidden, activation, np.array(lambdas, np.float32))
    runs = {"l2lab": peers.prepare_l2lab(job)} | {
        name: peers.PEERS[name](job) for name in list_peers(len(lambdas))
    }
    losses = {name: np.atleast_2d(run(4)) for name, run in runs.items()}  # a row for each data set
    for name in list_peers(len(lambdas)):
        np.testing.assert_allclose(
            losses[name][0], losses["l2lab"][0], rtol=1e-3, err_msg=f"{name} on {shape}"
        )
    times = {
        name: time / len(losses[name]) for name, time in measure_epoch_seconds(runs, budget_seconds).items()
    }
    fastest = min(list_peers(len(lambdas)), key=times.__getitem__)
    # Of the matrix products alone.
    flop_count = 2 * len(lambdas) * sample_count * (3 * count_weights(shape) - feature_count * hidden[0])
    return {
        "shape": format_shape(shape),
        "weights": count_weights(shape),
        **{name: 1e6 * time for name, time in times.items()},
        "fastest peer": fastest,
        "ratio": times[fastest] / times["l2lab"],
        "GFLOP/s": flop_count / times["l2lab"] / 1e9,
    }


def plot_speedups(table: pd.DataFrame, name: str) -> None:
    import matplotlib.pyplot as plt

    from l2lab import plots

    plots.use_style()
    figure, ax = plt.subplots(figsize=(7, 3.8))
    for peer in table.columns.intersection(list(peers.PEERS)):
        ax.loglog(table.weights, table[peer] / table["l2lab"], linestyle="", label=peer)
    ax.axhline(1, **plots.FLOOR)
    ax.set(xlabel="weights per network", ylabel="peer's time / l2lab's time")
    figure.legend(loc="outside right center")
    figure.savefig(OUTPUT_DIRECTORY / f"{name}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shapes", type=int, default=24, help="random shapes, in addition to the thesis's six"
    )
    parser.add_argument("--largest", action="store_true", help="time the largest shapes instead")
    parser.add_argument("--one", action="store_true", help="train one network, not sixteen")
    parser.add_argument("--seed", type=int, default=2031)
    parser.add_argument("--seconds", type=float, default=1.0, help="length of one timing")
    parser.add_argument("--name", default="engine", help="file name of the table and the plot")
    arguments = parser.parse_args()
    lambdas = [0.01] if arguments.one else LAMBDAS
    with limit_to_one_core():
        shapes = THESIS_SHAPES + draw_random_shapes(arguments.shapes, arguments.seed)
        shapes = LARGEST_SHAPES if arguments.largest else shapes
        table = pd.DataFrame([measure_shape(shape, lambdas, arguments.seconds) for shape in shapes])
    peak = measure_peak_gflops()
    table["% of peak"] = 100 * table["GFLOP/s"] / peak
    report_table(
        table,
        arguments.name,
        f"µs per epoch of {len(lambdas)} networks on one core (peak {peak:.0f} GFLOP/s)",
    )
    if arguments.largest:
        return
    small = table.weights <= MAX_SMALL_WEIGHT_COUNT
    groups = {
        "all": table,
        "thesis": table[: len(THESIS_SHAPES)],
        "small": table[small],
        "large": table[~small],
    }
    for name, rows in groups.items():
        print_speedups(f"{name}, against the fastest peer", rows.ratio)
        print_speedups(f"{name}, against JAX", rows.filter(like="JAX").min(axis=1) / rows["l2lab"])
        print(f"  mean share of peak: {rows['% of peak'].mean():.0f}%")
    plot_speedups(table, arguments.name)


if __name__ == "__main__":
    main()
