"""Time each regularizer on one core: against L2, and against the same training in JAX."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import peers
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
from l2lab.mlp.options import GRIDS


def measure_shape(shape: Shape) -> list[dict[str, object]]:
    base_job, runs = peers.Job(*generate_samples(shape), *shape[2:], np.zeros(1, np.float32)), {}
    for name, grid in GRIDS.items():
        job = replace(base_job, lambdas=np.array(grid, np.float32), regularizer=name)
        runs[name], runs[f"JAX {name}"] = peers.prepare_l2lab(job), peers.prepare_jax(job)
        # The libraries draw different dropout masks, so only the rate of zero is comparable.
        compared_count = 1 if name == "dropout" else None
        np.testing.assert_allclose(
            runs[name](4)[:compared_count], runs[f"JAX {name}"](4)[:compared_count], rtol=1e-3
        )
    times = measure_epoch_seconds(runs, 0.15)
    ratios = {
        name: {"over L2": times[name] / times["l2"], "ratio": times[f"JAX {name}"] / times[name]}
        for name in GRIDS
    }
    return [{"shape": format_shape(shape), "regularizer": name, **row} for name, row in ratios.items()]


def main() -> None:
    shapes = [
        shape
        for shape in THESIS_SHAPES + draw_random_shapes(12, 2031)
        if count_weights(shape) <= MAX_SMALL_WEIGHT_COUNT
    ]
    with limit_to_one_core():
        table = pd.DataFrame([row for shape in shapes for row in measure_shape(shape)])
    report_table(table, "regularizers", "Time over L2's, and JAX's time over ours")
    for name, rows in table.groupby("regularizer", sort=False):
        print_speedups(f"{name} against JAX", rows.ratio)
        print(f"  over L2: median {rows['over L2'].median():.2f}, worst {rows['over L2'].max():.2f}")


if __name__ == "__main__":
    main()
