"""Measure and report run times."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from threadpoolctl import threadpool_limits

MIN_EPOCHS = 8  # with fewer, a large network's timing would be mostly its initialisation
OUTPUT_DIRECTORY = Path(__file__).parents[1] / "results" / "benchmarks"


@contextmanager
def limit_to_one_core() -> Iterator[None]:
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):  # JAX sizes its thread pool by this; macOS has no such call
        process.cpu_affinity(process.cpu_affinity()[:1])
    with threadpool_limits(1):
        yield


def report_table(table: pd.DataFrame, name: str, title: str) -> None:
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    table.round(4).to_csv(OUTPUT_DIRECTORY / f"{name}.csv", index=False)
    print(title, table.round(3).to_string(index=False), sep="\n", flush=True)


def print_speedups(name: str, ratios: pd.Series) -> None:
    mean = np.exp(np.log(ratios).mean())
    print(f"{name}: {len(ratios)} shapes, geometric mean {mean:.1f}×, worst {ratios.min():.1f}×", flush=True)


def measure_seconds(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum of `repeats` timings, which is the least affected by other load."""
    timings = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        timings.append(time.perf_counter() - start)
    return min(timings)


def _calibrate_epochs(run: Callable[[int], object], budget_seconds: float) -> int:
    epochs = 1
    while (elapsed := measure_seconds(partial(run, epochs), 1)) < budget_seconds / 8:
        epochs *= 4
    return max(epochs, MIN_EPOCHS, round(epochs * budget_seconds / elapsed))


def measure_epoch_seconds(
    runs: Mapping[str, Callable[[int], object]], budget_seconds: float
) -> dict[str, float]:
    """Return each run's minimum of three timings of `budget_seconds`, interleaved against drift in CPU speed."""
    epochs = {name: _calibrate_epochs(run, budget_seconds) for name, run in runs.items()}
    rounds = [
        {name: measure_seconds(partial(run, epochs[name]), 1) for name, run in runs.items()} for _ in range(3)
    ]
    return {name: min(timings[name] for timings in rounds) / epochs[name] for name in runs}
