"""The gradient on a large table, summed over shards of its rows so that several threads can compute it."""

from concurrent.futures import Executor

import numpy as np

from l2lab.mlp.architecture import Architecture
from l2lab.mlp.backprop import WEIGHTS, Layout, run_forward_backward
from l2lab.mlp.losses import INVERSE_NOISE, LOSS, NOISE_GRADIENT
from l2lab.mlp.simd.arrays import describe_matrix
from l2lab.mlp.simd.compilation import entry_point
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats, Matrix
from l2lab.mlp.workspace import Workspace

MIN_SHARD_ROWS, MIN_SHARD_WORK = 1000, 8e5  # in weights × rows: about ten times the cost of waking a thread
MAX_SHARDS = 8


def count_shards(architecture: Architecture, sample_count: int) -> int:
    """Return a power of two. It depends on the problem alone, so the thread count never changes a sum's order."""
    limit = min(sample_count / MIN_SHARD_ROWS, sample_count * architecture.cost_per_sample / MIN_SHARD_WORK)
    return 1 << int(np.clip(limit, 1, MAX_SHARDS)).bit_length() - 1


@entry_point
def compute_shard_gradient(layout: Layout, samples: Matrix, with_loss: bool, totals: Doubles) -> None:
    run_forward_backward(layout, samples, bool(np.bool_(True)), with_loss, totals, int(np.int64(0)))


class Shards:
    """A workspace for each shard. The first is `workspace`, and the others read its weights."""

    def __init__(self, architecture: Architecture, workspace: Workspace, samples: Floats) -> None:
        self.samples = np.array_split(samples, count_shards(architecture, len(samples)))
        self.workspaces = [workspace, *(Workspace(architecture) for _ in self.samples[1:])]
        for other in self.workspaces[1:]:
            other.layout.matrices[:, WEIGHTS] = workspace.layout.matrices[:, WEIGHTS]

    def __len__(self) -> int:
        return len(self.samples)

    def compute_gradient(
        self, with_loss: bool, totals: Doubles, executor: Executor, thread_count: int
    ) -> None:
        """Do what `run_forward_backward` does on all rows. This thread is one of the `thread_count`."""
        first, *others = self.workspaces
        shard_totals = np.zeros((len(self), len(totals), LANES))
        for other in others:
            other.layout.noise[0, INVERSE_NOISE] = first.layout.noise[0, INVERSE_NOISE]
            other.layout.noise[0, NOISE_GRADIENT] = 0

        def run_thread(thread: int) -> None:
            for i in range(thread, len(self), thread_count):
                samples = describe_matrix(self.samples[i])
                compute_shard_gradient(self.workspaces[i].layout, samples, with_loss, shard_totals[i])

        futures = [executor.submit(run_thread, thread) for thread in range(1, thread_count)]
        run_thread(0)
        for future in futures:
            future.result()
        with np.errstate(over="ignore", invalid="ignore"):  # the sampler rejects a trajectory that diverges
            totals[LOSS] = sum(shard_totals[:, LOSS])
            for other in others:
                first.layout.noise[0, NOISE_GRADIENT] += other.layout.noise[0, NOISE_GRADIENT]
                for total, gradient in zip(first.gradients, other.gradients, strict=True):
                    total += gradient
