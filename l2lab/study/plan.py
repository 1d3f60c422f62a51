"""What a sweep runs: its cells, the settings that they share, and their memory."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from l2lab.cache import load_or_compute
from l2lab.distributions import Distribution, draw_splits, standardized
from l2lab.memory import check_memory
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.likelihoods import build_likelihood
from l2lab.mlp.training import Splits
from l2lab.parallel import TaskControl, count_local_workers
from l2lab.study.methods import Columns, Grid, Method

MEMORY_REMEDY = "use fewer samples, hidden units, replicates or checkpoints"


def draw_sweep_splits(
    distribution: Distribution, sizes: dict[str, int], replicate: int, seed: int = 0, standardize: bool = True
) -> Splits:
    """Return the samples that a sweep uses, by name. `sizes` has "train", then "val", and optionally "test"."""
    sequence = np.random.SeedSequence([seed, replicate, sizes["train"]], spawn_key=[0])
    drawn = draw_splits(distribution, list(sizes.values()), sequence.generate_state(len(sizes)).tolist())
    splits = dict(zip(sizes, drawn, strict=True))
    reference = splits["train"][0]
    return {name: (standardized(X, reference) if standardize else X, y) for name, (X, y) in splits.items()}


class Cell(NamedTuple):
    """One task: up to sixteen networks of one architecture on one data set."""

    n_train: int
    architecture: Architecture  # its likelihood is set once the targets are drawn
    replicate: int
    grid: Grid


@dataclass(frozen=True)
class Plan:
    """The settings of all cells. It holds seeds rather than samples, so it is cheap to send to a cluster."""

    distribution: Distribution
    seed: int
    held_out: dict[str, int]
    standardize: bool
    method: Method
    cache: Path | None

    def estimate_bytes(self, n_train: int, architecture: Architecture) -> tuple[int, int]:
        """Return the memory of a running cell, and of its rows."""
        sample_count = n_train + sum(self.held_out.values())
        task_bytes, result_bytes = self.method.estimate_bytes(architecture, sample_count)
        data_bytes = 32 * sample_count * (architecture.feature_count + 1)  # four float64 copies
        return task_bytes + data_bytes, result_bytes

    def check_memory(
        self, n_train: int, architectures: list[Architecture], cell_count: int, n_jobs: int | None
    ) -> None:
        """Refuse a sweep that is too large for this machine. A cluster's workers check their own cells."""
        task_bytes, result_bytes = max(self.estimate_bytes(n_train, each) for each in architectures)
        check_memory(
            result_bytes * cell_count + task_bytes * count_local_workers(n_jobs, cell_count), MEMORY_REMEDY
        )

    def run_cell(self, cell: Cell, control: TaskControl) -> tuple[dict[str, int], Columns]:
        """Return the sizes of the cell's held-out sets, and its rows."""
        check_memory(self.estimate_bytes(cell.n_train, cell.architecture)[0], MEMORY_REMEDY)
        sizes = {"train": cell.n_train, **self.held_out}
        splits = draw_sweep_splits(self.distribution, sizes, cell.replicate, self.seed, self.standardize)
        targets = {f"the distribution's {name} y": y for name, (_, y) in splits.items()}
        likelihood = build_likelihood(self.method.options.likelihood, targets)
        if self.standardize:
            reference = splits["train"][1]
            splits = {
                name: (X, likelihood.standardize_targets(y, reference)) for name, (X, y) in splits.items()
            }
        arguments = (
            splits,
            replace(cell.architecture, likelihood=likelihood),
            cell.grid,
            [self.seed, cell.replicate, cell.n_train],
        )
        fit = partial(self.method.fit, control.report, *arguments)
        actual_sizes = {f"n_{name}": len(splits[name][1]) for name in self.held_out}
        return actual_sizes, load_or_compute(self.cache, (self.method, arguments), fit)
