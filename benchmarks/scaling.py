"""Time parallel scaling, overheads, training options, start-up and growth with the problem size."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.timing import measure_seconds
from l2lab import D1, LAMBDAS, L2Classifier, PosteriorClassifier, plots, sweep, train
from l2lab.explorer.experiment import Settings, run_experiment
from l2lab.explorer.figure import ExplorerFigure

type Workload = Callable[[], object]


def print_time_ratio(name: str, workload: Workload, reference: Workload) -> None:
    """Interleave the two timings, so that drift in CPU speed affects both."""
    seconds, reference_seconds = np.min(
        [(measure_seconds(workload, 1), measure_seconds(reference, 1)) for _ in range(3)], axis=0
    )
    print(
        f"{name:<58}{seconds:7.3f} s /{reference_seconds:7.3f} s = {seconds / reference_seconds:5.2f}",
        flush=True,
    )


def make_training_workload(n: int, repeat_count: int = 1, **options: Any) -> Workload:
    X, y = D1.sample(n, seed=0)
    settings: dict[str, Any] = {"lambdas": LAMBDAS, "n_jobs": 1} | options
    return lambda: [train(X / 3, y, **settings) for _ in range(repeat_count)]


def measure_peak_megabytes(workload: Workload) -> float:
    tracemalloc.start()
    workload()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def time_startup() -> None:
    code = "import l2lab; l2lab.train(*l2lab.D1.sample(20, 0), epochs=100)"
    with tempfile.TemporaryDirectory() as cache_directory:
        run_interpreter = partial(
            subprocess.run,
            [sys.executable, "-c", code],
            env=os.environ | {"NUMBA_CACHE_DIR": cache_directory},
            check=True,
        )
        cold, warm = measure_seconds(run_interpreter, 1), measure_seconds(run_interpreter)
        print(f"import and a first train: {cold:.1f} s the first time, then {warm:.1f} s")


def time_explorer() -> None:
    plots.use_style()
    figure = ExplorerFigure(run_experiment(Settings()))
    redraw, retrain = (
        measure_seconds(lambda: figure.render_png(6)),
        measure_seconds(lambda: ExplorerFigure(run_experiment(Settings())).render_png(6)),
    )
    print(f"the explorer: {redraw:.2f} s to redraw, {retrain:.2f} s to train and draw")


def main() -> None:
    run_sweep = partial(sweep, D1, progress=False)
    for name, sizes in {"equal sizes": [200], "sizes from 10 to 1,000": [10, 100, 1000]}.items():
        workload = partial(run_sweep, sizes, replicates=9 if len(sizes) > 1 else 18)
        print_time_ratio(
            f"sweep on one core / on two, {name}", partial(workload, n_jobs=1), partial(workload, n_jobs=2)
        )
    lambdas = np.geomspace(1e-4, 1, 64)
    print_time_ratio(
        "train with 64 λ on one core / on two",
        make_training_workload(400, lambdas=lambdas),
        make_training_workload(400, lambdas=lambdas, n_jobs=2),
    )
    X, y = D1.sample(4000, seed=0)
    print_time_ratio(
        "PosteriorClassifier on 4,000 rows on one core / on two",
        *(partial(PosteriorClassifier(random_state=0, n_jobs=n, progress=False).fit, X, y) for n in (1, 2)),
    )
    for n in 100, 10:
        print_time_ratio(
            f"sweep / its training, N = {n}",
            partial(run_sweep, n, n_jobs=1),
            make_training_workload(n, repeat_count=9),
        )
    print_time_ratio(
        "λ = 4 / λ = 0",
        make_training_workload(400, lambdas=[4.0] * 16),
        make_training_workload(400, lambdas=[0.0] * 16),
    )
    print_time_ratio(
        "one network / sixteen", make_training_workload(400, lambdas=0.01), make_training_workload(400)
    )
    for batch_size in 100, 32, 8, 1:
        print_time_ratio(
            f"batches of {batch_size} / the full batch",
            make_training_workload(400, batch_size=batch_size),
            make_training_workload(400),
        )
    print_time_ratio(
        "Adam / plain descent",
        make_training_workload(400, optimizer="adam", learning_rate=0.01),
        make_training_workload(400),
    )
    for step in 50, 1:
        curves = make_training_workload(
            400, checkpoints=np.arange(0, 5000, step), validation=D1.sample(400, seed=1)
        )
        print_time_ratio(f"a checkpoint every {step} epochs / none", curves, make_training_workload(400))
    pairs = {
        "N = 10,000 / 1,000": [partial(run_sweep, n, replicates=2, epochs=1000) for n in (10_000, 1000)],
        "90 replicates / 9": [partial(run_sweep, 50, replicates=r) for r in (90, 9)],
    }
    for name, (large, small) in pairs.items():
        print_time_ratio(name, large, small)
        print(
            f"{'  peak memory':<58}{measure_peak_megabytes(large):6.1f} MB /{measure_peak_megabytes(small):6.1f} MB"
        )
    X = np.random.default_rng(0).standard_normal((10_000, 50))
    y = (X[:, 0] * X[:, 1] > X[:, 2]).astype(int)
    for estimator_type, row_count in (
        (L2Classifier, 10_000),
        (PosteriorClassifier, 2500),
        (PosteriorClassifier, 10_000),
    ):
        fit = partial(estimator_type(random_state=0).fit, X[:row_count], y[:row_count])
        seconds, megabytes = measure_seconds(fit, 2), measure_peak_megabytes(fit)
        print(f"{estimator_type.__name__} on {row_count:,} × 50: {seconds:.1f} s, {megabytes:.0f} MB")
    time_explorer()
    time_startup()


if __name__ == "__main__":
    main()
