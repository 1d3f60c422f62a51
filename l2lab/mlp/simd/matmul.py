"""The matrix product, lane by lane. Most of the arithmetic of training and sampling happens here.

The result is computed in tiles that stay in registers, so that each load feeds several multiply-adds. Every
element is summed in index order whatever the tile shape, so the tile shape changes the speed and not the result.
"""

import itertools
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from l2lab.mlp.simd.compilation import CPU_FEATURES, compiled, inlined
from l2lab.mlp.simd.lanes import (
    FLOAT,
    INT,
    VECTOR,
    Intrinsic,
    Matrix,
    Values,
    emit_broadcast,
    emit_call,
    emit_pointer,
    emit_prefetch,
    unpack_matrix,
)

# AVX-512 has 32 registers of sixteen floats; AVX2 and NEON have room for eight such values.
# A shared `a` needs a register for its broadcast, so there six sums fit only if they share one element of `b`.
TILE_ROWS, TILE_COLUMNS = (5, 5) if "+avx512f" in CPU_FEATURES else (3, 2)
SHARED_TILE_ROWS, SHARED_TILE_COLUMNS = (5, 5) if "+avx512f" in CPU_FEATURES else (6, 1)
STRIP_LENGTH = 64  # terms summed in one call: few enough for a strip of `b` to stay in the L1 cache


class Tile(NamedTuple):
    shared: int  # Matrix.shared of the left factor
    height: int
    width: int


def _emit_strip(builder: ir.IRBuilder, c: Matrix, a: Matrix, b: Matrix, add: ir.Value, tile: Tile) -> None:
    """Emit the loop over the tiles of one strip, with each tile unrolled."""
    shared, height, width = tile
    cells, left_type = list(itertools.product(range(height), range(width))), FLOAT if shared else VECTOR
    sums = {cell: cgutils.alloca_once(builder, VECTOR) for cell in cells}
    # Sixteen large networks exceed the cache, so their full tiles prefetch the next tile of c and the next strip of b.
    prefetch = not shared and (height, width) == (TILE_ROWS, TILE_COLUMNS)

    def point_to(matrix: Matrix, row: ir.Value, column: int) -> ir.Value:
        return emit_pointer(builder, matrix, row, INT(column))

    with cgutils.for_range_slice(builder, INT(0), c.rows, INT(height)) as (top, tile_index):
        rows = [builder.add(top, INT(i)) for i in range(height)]
        for cell in cells:
            builder.store(VECTOR(None), sums[cell])
        with builder.if_then(add):
            for i, j in cells:
                builder.store(builder.load(point_to(c, rows[i], j), align=4), sums[i, j])
                if prefetch:
                    emit_prefetch(builder, point_to(c, builder.add(rows[i], INT(height)), j))
        with cgutils.for_range(builder, b.rows) as term:
            if prefetch:  # each tile prefetches one column
                column = builder.add(INT(width), builder.urem(tile_index, INT(width)))
                emit_prefetch(builder, emit_pointer(builder, b, term.index, column))
            right = [builder.load(point_to(b, term.index, j), align=4) for j in range(width)]
            for i in range(height):
                left = builder.load(emit_pointer(builder, a, rows[i], term.index, left_type), align=4)
                left = emit_broadcast(builder, left) if shared else left
                for j in range(width):
                    total = emit_call("fma", builder, left, right[j], builder.load(sums[i, j]))
                    builder.store(total, sums[i, j])
        for i, j in cells:
            builder.store(builder.load(sums[i, j]), point_to(c, rows[i], j), align=4)


def _get_strip_function(module: ir.Module, tile: Tile, argument_types: list[ir.Type]) -> ir.Function:
    """Each tile shape gets its own function, so that register allocation sees one tile only."""
    signature = ir.FunctionType(ir.VoidType(), argument_types)
    function = cgutils.get_or_insert_function(module, signature, "strip_{}_{}_{}".format(*tile))
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("noinline")
        function.attributes.add("optsize")  # further unrolling would spill registers
        builder = ir.IRBuilder(function.append_basic_block())
        c, a, b = (unpack_matrix(builder, builder.load(pointer)) for pointer in function.args[:3])
        _emit_strip(builder, c, a, b, function.args[3], tile)
        builder.ret_void()
    return function


@intrinsic
def _multiply_strip(
    typing: Context, c: types.Type, a: types.Type, b: types.Type, add: types.Type, height: types.Type
) -> Intrinsic:
    """Compute a `c` that is one tile wide, and whose row count is a multiple of `height`."""
    tiles = [
        Tile(shared, row + 1, column + 1)
        for shared, shape in enumerate([(TILE_ROWS, TILE_COLUMNS), (SHARED_TILE_ROWS, SHARED_TILE_COLUMNS)])
        for row, column in itertools.product(*map(range, shape))
    ]

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        arguments = [*(cgutils.alloca_once_value(builder, matrix) for matrix in values[:3]), values[3]]
        functions = [_get_strip_function(builder.module, tile, [a.type for a in arguments]) for tile in tiles]
        table = cgutils.global_constant(builder, "strips", ir.Constant.literal_array(functions))
        shared, width = unpack_matrix(builder, values[1]).shared, unpack_matrix(builder, values[0]).columns
        max_width = builder.select(
            builder.trunc(shared, ir.IntType(1)), INT(SHARED_TILE_COLUMNS), INT(TILE_COLUMNS)
        )
        index = builder.add(
            builder.mul(builder.sub(values[4], INT(1)), max_width), builder.sub(width, INT(1))
        )
        index = builder.add(index, builder.mul(shared, INT(TILE_ROWS * TILE_COLUMNS)))
        builder.call(builder.load(builder.gep(table, [INT(0), index])), arguments)

    return types.void(c, a, b, types.boolean, types.int64), emit


@inlined
def slice_matrix(m: Matrix, top: int, rows: int, left: int, columns: int) -> Matrix:
    """Return the view m[top : top + rows, left : left + columns]."""
    address = m.address + top * m.row_stride + left * m.column_stride
    return Matrix(address, rows, columns, m.row_stride, m.column_stride, m.shared)


@inlined
def transpose(m: Matrix) -> Matrix:
    return Matrix(m.address, m.columns, m.rows, m.column_stride, m.row_stride, m.shared)


@inlined
def _get_chunk_length(length: int, max_length: int) -> int:
    """Return the first length in the most even split: 11 with max_length 5 splits into 4 + 4 + 3."""
    chunk_count = (length + max_length - 1) // max_length
    return (length + chunk_count - 1) // chunk_count


@compiled
def matmul(c: Matrix, a: Matrix, b: Matrix, add: bool) -> None:
    """Set the top left block of `c` to a·b, or add a·b to it. At most one of `a` and `b` is shared."""
    if b.shared:
        c, a, b = transpose(c), transpose(b), transpose(a)
    height = _get_chunk_length(a.rows, SHARED_TILE_ROWS if a.shared else TILE_ROWS)
    tile_count = (a.rows + height - 1) // height
    upper = (a.rows - tile_count * (height - 1)) * height
    lower = a.rows - upper  # these rows go in tiles of height − 1
    first = 0
    while first < b.rows:
        terms = _get_chunk_length(b.rows - first, STRIP_LENGTH)
        left = 0
        while left < b.columns:
            if a.shared:  # two calls, so that each divides by a constant
                width = _get_chunk_length(b.columns - left, SHARED_TILE_COLUMNS)
            else:
                width = _get_chunk_length(b.columns - left, TILE_COLUMNS)
            strip = slice_matrix(b, first, terms, left, width)
            target, factor = slice_matrix(c, 0, upper, left, width), slice_matrix(a, 0, upper, first, terms)
            _multiply_strip(target, factor, strip, add, height)
            if lower > 0:
                target = slice_matrix(c, upper, lower, left, width)
                _multiply_strip(target, slice_matrix(a, upper, lower, first, terms), strip, add, height - 1)
            left += width
        first += terms
        add = True
