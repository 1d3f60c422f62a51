"""The memory in which sixteen networks of one architecture, or one, are computed."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from l2lab.mlp import backprop
from l2lab.mlp.architecture import ACTIVATIONS, Architecture
from l2lab.mlp.losses import INVERSE_LOWER, INVERSE_NOISE, INVERSE_UPPER, NOISE_COLUMN_COUNT, TARGET
from l2lab.mlp.simd.arrays import ALIGNMENT, allocate_lanes, describe_matrix
from l2lab.mlp.simd.lanes import LANES, Floats

MIN_WIDE_LAYER_SIZE = 40  # in fan-in and in units, for `compute_packed_gradient`


def choose_block_size(architecture: Architecture) -> int:
    """Return how many rows pass through the network together. It changes the speed and not the result."""
    # A small block stays in the L1 cache. A larger one amortises the loop overhead of a narrow network, and the
    # cache misses on the weights of a large one.
    return 20 if max(architecture.sizes[1:]) >= 10 and architecture.parameter_count <= 5000 else 60


def estimate_workspace_bytes(architecture: Architecture, sample_count: int = 0) -> int:
    """Return an upper bound on the memory of a `Workspace`, and of `sample_count` packed samples."""
    sizes = architecture.sizes
    weights = sum(rows * (4 * (columns + 1) + 5) for rows, columns in architecture.layer_shapes)
    outputs = (choose_block_size(architecture) + 1) * (sizes[0] + 1 + 3 * sum(size + 1 for size in sizes[1:]))
    return ALIGNMENT * (weights + outputs + 1) + 4 * sample_count * (sizes[0] + 3)


def pack_samples(X: NDArray[np.floating], y: ArrayLike, samples_per_row: int = 1) -> Floats:
    """Return the samples as the engine reads them: a row is the features, a one, the row weight and the target."""
    if samples_per_row == 1:
        samples = np.empty((len(X), X.shape[1] + 3), np.float32)
    else:  # column-major, with padding since a batch's last Lanes can reach past the last sample
        columns = allocate_lanes(X.shape[1] + 3, len(X) // LANES + 2 | 1)
        samples = columns.reshape(len(columns), -1).T[: len(X)]
    samples[:, :-3], samples[:, -3:], samples[:, TARGET] = X, 1, y
    return samples


class Workspace:
    """Owns the memory that `layout` points to, so it must outlive every use of `layout`.

    weights[layer] has shape (fan_in + 1, fan_out, LANES), with the biases in the last row, and
    lambdas[layer] has shape (fan_in, LANES). With samples_per_row = LANES, the weights' last axis has length 1.
    """

    def __init__(self, architecture: Architecture, samples_per_row: int = 1) -> None:
        block_size, sizes = choose_block_size(architecture), architecture.sizes
        # One allocation, so that a large one gets huge pages.
        self._free = allocate_lanes(estimate_workspace_bytes(architecture) // ALIGNMENT)
        # Only two adjacent layers need their deltas at the same time.
        deltas = [self._allocate(max(sizes[1:][i::2], default=1), block_size).swapaxes(0, 1) for i in (0, 1)]
        self._layers = []
        for layer, (rows, columns) in enumerate(architecture.layer_shapes):
            packed_columns = -(-columns // samples_per_row)
            matrices = {
                role: self._allocate(rows, packed_columns)
                for role in backprop.ROLES[backprop.PACKED_WEIGHTS :]
            }
            weights, gradient = matrices[backprop.PACKED_WEIGHTS], matrices[backprop.PACKED_GRADIENT]
            matrices[backprop.PACKED_DELTA] = self._allocate(1, 1)
            if samples_per_row > 1:
                weights, gradient = (
                    m.reshape(rows, -1, copy=False)[:, :columns] for m in (weights, gradient)
                )
                if min(rows, columns) >= MIN_WIDE_LAYER_SIZE:
                    matrices[backprop.PACKED_DELTA] = self._allocate(block_size * LANES, packed_columns)
                else:
                    gradient = self._allocate(rows, columns)
            matrices[backprop.WEIGHTS], matrices[backprop.GRADIENT] = weights, gradient
            matrices[backprop.LAMBDA] = self._allocate(rows, 1)
            matrices[backprop.OUTPUT] = self._allocate(columns + 1, block_size).swapaxes(0, 1)
            matrices[backprop.MASKED_INPUT] = self._allocate(rows, block_size).swapaxes(0, 1)
            matrices[backprop.OUTPUT][:, -1] = matrices[backprop.MASKED_INPUT][:, -1] = 1
            matrices[backprop.DELTA] = deltas[layer % 2]
            self._layers.append([matrices[role] for role in backprop.ROLES])
        fields = [[describe_matrix(matrix) for matrix in layer] for layer in self._layers]
        noise = allocate_lanes(1, NOISE_COLUMN_COUNT)
        noise[0, INVERSE_LOWER], noise[0, INVERSE_UPPER] = architecture.likelihood.inverse_bounds
        noise[0, INVERSE_NOISE] = 1
        self.layout = backprop.Layout(
            np.array(fields, np.int64),
            ACTIVATIONS.index(architecture.activation),
            architecture.likelihood.code,
            noise,
            block_size,
            samples_per_row,
        )
        self.weights = [np.atleast_3d(layer[backprop.WEIGHTS]) for layer in self._layers]
        self.gradients = [layer[backprop.GRADIENT] for layer in self._layers]
        self.lambdas = [layer[backprop.LAMBDA][:-1, 0] for layer in self._layers]

    def _allocate(self, rows: int, columns: int) -> Floats:
        """Return a matrix of Lanes. Its row stride is odd, so that a column maps to different cache sets."""
        memory, self._free = self._free[: rows * (columns | 1)], self._free[rows * (columns | 1) :]
        return memory.reshape(rows, -1, LANES)[:, :columns]
