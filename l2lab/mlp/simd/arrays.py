"""The bridge between NumPy arrays and compiled matrices of Lanes."""

import math

import numpy as np

from l2lab.mlp.simd.compilation import inlined
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats, Integers, Lanes, Matrix, get_lane, load, load_shared

ALIGNMENT = 4 * LANES  # bytes in one Lanes


def allocate_lanes(*shape: int) -> Floats:
    """Return zeros of shape (*shape, LANES), aligned for vector loads."""
    memory = np.zeros(ALIGNMENT * (math.prod(shape) + 1), np.uint8)
    return np.ndarray((*shape, LANES), np.float32, memory, -memory.ctypes.data % ALIGNMENT)


@inlined
def view_matrix(array: Floats) -> Matrix:
    """View an aligned array of shape (rows, columns, LANES)."""
    return Matrix(
        int(np.int64(array.ctypes.data)), len(array), array.shape[1], array.strides[0], ALIGNMENT, 0
    )


def describe_matrix(array: Floats) -> Matrix:
    """Describe an array of shape (rows, columns, LANES), or a shared one of shape (rows, columns). It is not copied."""
    (rows, columns), (row_stride, column_stride) = array.shape[:2], array.strides[:2]
    return Matrix(array.ctypes.data, rows, columns, row_stride, column_stride, int(array.ndim == 2))


@inlined
def restore_matrix(fields: Integers) -> Matrix:
    """Return the matrix whose `describe_matrix` has been stored in an array."""
    return Matrix(fields[0], fields[1], fields[2], fields[3], fields[4], fields[5])


@inlined
def load_any(matrix: Matrix, row: int, column: int) -> Lanes:
    """Return matrix[row, column], whether or not the matrix is shared."""
    return load_shared(matrix, row, column) if matrix.shared else load(matrix, row, column)


@inlined
def accumulate(totals: Doubles, row: int, value: Lanes) -> None:
    """Add `value` to totals[row], in double precision."""
    for lane in range(LANES):
        totals[row, lane] += get_lane(value, lane)
