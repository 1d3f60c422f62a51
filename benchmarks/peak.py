"""Measure the CPU's peak rate of float32 multiply-adds on one core."""

import functools
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from benchmarks.timing import measure_seconds
from l2lab.mlp.simd.lanes import LANES, VECTOR, emit_broadcast, emit_call, get_lane, lanes_type
from l2lab.mlp.simd.matmul import TILE_COLUMNS, TILE_ROWS

# Independent sums that stay in registers, so the loop has no loads.
ACCUMULATOR_COUNT = TILE_ROWS * TILE_COLUMNS


@intrinsic
def _accumulate_products(
    typing_context: object, x: types.Type, iteration_count: types.Type
) -> tuple[Signature, Callable[..., ir.Value]]:
    def emit(
        context: object, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        x = emit_broadcast(builder, values[0])
        initial_values = [VECTOR([float(i + j) for j in range(LANES)]) for i in range(ACCUMULATOR_COUNT)]
        accumulators = [cgutils.alloca_once_value(builder, value) for value in initial_values]
        with cgutils.for_range(builder, values[1]):
            for accumulator in accumulators:
                builder.store(emit_call("fma", builder, x, x, builder.load(accumulator)), accumulator)
        return functools.reduce(builder.fadd, map(builder.load, accumulators))

    return lanes_type(types.float32, types.int64), emit


@njit
def _run_fma_loop(x: float, iteration_count: int) -> float:
    sums, total = _accumulate_products(x, iteration_count), 0.0
    for lane in range(LANES):  # LLVM would eliminate any unused lane
        total += get_lane(sums, lane)
    return total


def measure_peak_gflops(iteration_count: int = 20_000_000) -> float:
    seconds = measure_seconds(lambda: _run_fma_loop(0.5, iteration_count), 5)
    return 2 * LANES * ACCUMULATOR_COUNT * iteration_count / seconds / 1e9
