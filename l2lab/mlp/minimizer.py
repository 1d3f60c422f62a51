"""Run L-BFGS on up to sixteen networks: together in the lanes, and the slowest few one by one."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from l2lab.mlp import lbfgs
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.optimizers import Settings
from l2lab.mlp.options import GRADIENT_TOLERANCE
from l2lab.mlp.simd.arrays import ALIGNMENT, allocate_lanes, describe_matrix
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats
from l2lab.mlp.workspace import Workspace, pack_samples

HISTORY_LENGTH = 6  # 20 saves a fifth of the iterations, and costs more than that
# Where the loss is flat, a gradient g leaves the weights g / λ from the minimum. So a weak λ needs a smaller one.
MAX_DISTANCE, MIN_TOLERANCE = 0.03, 3e-6
LOSS_CURVATURE = 0.1  # a typical value. The preconditioner adds each weight's λ to it


def estimate_minimizer_bytes(architecture: Architecture) -> int:
    """Return an upper bound on the memory of the states of sixteen networks and of one."""
    padded_count = sum(rows * (columns + columns // LANES + 1) for rows, columns in architecture.layer_shapes)
    return ALIGNMENT * (lbfgs.HISTORY + 2 * HISTORY_LENGTH) * padded_count


class Run:
    """The state of L-BFGS for the networks in a workspace, which starts at their weights."""

    def __init__(self, workspace: Workspace, samples: Floats, lambdas: Doubles, settings: Settings) -> None:
        """`lambdas` has the shape (networks, weight layers), and is already in the workspace."""
        self.workspace, self.samples, self.settings = workspace, samples, settings
        self.samples_per_row = workspace.layout.samples_per_row
        self.iteration, lanes = 0, slice(len(lambdas) * self.samples_per_row)
        self.shapes = [layer.shape[:2] for layer in workspace.weights]
        row_count, scalar_count = (first + 2 * HISTORY_LENGTH for first in (lbfgs.HISTORY, lbfgs.SLOTS))
        self.ends = np.cumsum([rows * -(-columns // self.samples_per_row) for rows, columns in self.shapes])
        self.state = lbfgs.State(
            allocate_lanes(row_count, int(self.ends[-1])),
            allocate_lanes(1, scalar_count),
            np.zeros(LANES),
            np.zeros((2, LANES)),
        )
        self.layers = self._split_layers()
        for vectors, weights, strengths in zip(self.layers, workspace.weights, lambdas.T, strict=True):
            vectors[lbfgs.POSITION], vectors[lbfgs.PRECONDITIONER] = weights, 1
            vectors[lbfgs.PRECONDITIONER, :-1, :, : len(lambdas)] = 1 / (
                1 + (strengths + settings.l2) / LOSS_CURVATURE
            )
        self.scalars = self.state.scalars[0]
        self.scalars[[lbfgs.IS_ACTIVE, lbfgs.STEP_FACTOR, lbfgs.INVERSE_CURVATURE], lanes] = 1
        tolerances = MAX_DISTANCE * (lambdas.min(axis=1) + settings.l2)
        self.scalars[lbfgs.TOLERANCE, lanes] = tolerances.clip(MIN_TOLERANCE, GRADIENT_TOLERANCE)

    def _split_layers(self) -> list[Floats]:
        """Return views of the state's vectors, with shape (vectors, fan_in + 1, fan_out, networks)."""
        vectors, network_count = self.state.vectors, LANES // self.samples_per_row
        return [
            layer.reshape(len(vectors), rows, -1, network_count, copy=False)[:, :, :columns]
            for layer, (rows, columns) in zip(
                np.split(vectors, self.ends[:-1], axis=1), self.shapes, strict=True
            )
        ]

    def copy_network(self, index: int, source: Run, source_index: int) -> None:
        """Replace the state of this run's network `index` by that of network `source_index` in `source`."""
        for target, layer in zip(self.layers, source.layers, strict=True):
            target[..., index] = layer[..., source_index]
        lanes = slice(index, index + self.samples_per_row)
        self.scalars[:, lanes] = source.scalars[:, source_index, None]
        self.state.losses[lanes] = source.state.losses[source_index]

    def advance(
        self, end: int, chunk_length: int, min_active: int, check_cancelled: Callable[[], object]
    ) -> None:
        """Run the iterations up to `end`, while `min_active` lanes or more are active."""
        while self.iteration <= end and self.scalars[lbfgs.IS_ACTIVE].sum() >= min_active:
            check_cancelled()
            span = self.iteration, min(self.iteration + chunk_length, end + 1)
            self.iteration = lbfgs.run_iterations(
                self.workspace.layout,
                describe_matrix(self.samples),
                self.settings,
                self.state,
                span,
                min_active,
            )


class Minimizer:
    """Minimizes the networks of `workspace`. Once under `min_lanes` are active, each of those continues alone."""

    def __init__(
        self,
        architecture: Architecture,
        workspace: Workspace,
        samples: Floats,
        lambdas: Doubles,
        settings: Settings,
        min_lanes: int,
    ) -> None:
        self.architecture, self.lambdas, self.min_lanes = architecture, lambdas, min_lanes
        self.together = Run(workspace, samples, lambdas, settings)

    @cached_property
    def alone(self) -> Run:
        """The run of one network, in which the networks take turns."""
        source = self.together.samples
        samples = pack_samples(source[:, : self.architecture.feature_count], 0, LANES)
        samples[:] = source
        return Run(Workspace(self.architecture, LANES), samples, self.lambdas[:1], self.together.settings)

    def advance(self, end: int, chunk_length: int, check_cancelled: Callable[[], object]) -> None:
        """Run up to iteration `end`, and leave the weights in the workspace."""
        together = self.together
        together.advance(end, chunk_length, self.min_lanes, check_cancelled)
        if together.iteration > end:
            return
        for lane in np.flatnonzero(together.scalars[lbfgs.IS_ACTIVE]).tolist():
            alone = self.alone
            for layer, strength in zip(alone.workspace.lambdas, self.lambdas[lane], strict=True):
                layer[:] = strength
            alone.copy_network(0, together, lane)
            alone.iteration = int(together.scalars[lbfgs.ITERATIONS, lane]) + 1
            alone.advance(end, chunk_length * LANES, 1, check_cancelled)
            together.copy_network(lane, alone, 0)
        for weights, layer in zip(together.workspace.weights, together.layers, strict=True):
            weights[...] = layer[lbfgs.POSITION]

    def get_progress(self) -> float:
        """Return the fraction of the networks that have converged."""
        return float(self.together.scalars[lbfgs.HAS_CONVERGED].sum()) / LANES

    def get_status(self) -> Floats:
        """Return each network's HAS_CONVERGED and ITERATIONS, with shape (2, networks)."""
        return self.together.scalars[[lbfgs.HAS_CONVERGED, lbfgs.ITERATIONS], : len(self.lambdas)]
