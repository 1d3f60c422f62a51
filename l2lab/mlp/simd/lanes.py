"""A number type with sixteen SIMD lanes, and matrices of it, for code that Numba compiles.

`Lanes` behaves like a float32 and holds sixteen of them, one per network or per sample. LLVM lowers it to the CPU's
vector registers. Each operation is rounded as IEEE 754 prescribes, and the one sum across lanes has a fixed order,
so every CPU computes the same bits.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model
from numpy.typing import NDArray

LANES = 16
FLOAT, WORD, INT = ir.FloatType(), ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(FLOAT, LANES)

type Floats = NDArray[np.float32]
type Doubles = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Operand = Lanes | float  # a float is broadcast to every lane
type Values = Sequence[ir.Value]
type Emitter = Callable[..., ir.Value]
type Intrinsic = tuple[Signature, Emitter]


class Lanes(Protocol):
    """The static type of a sixteen-lane value, which exists only in compiled code."""

    def __add__(self, other: Operand) -> Lanes: ...
    def __radd__(self, other: float) -> Lanes: ...
    def __sub__(self, other: Operand) -> Lanes: ...
    def __rsub__(self, other: float) -> Lanes: ...
    def __mul__(self, other: Operand) -> Lanes: ...
    def __rmul__(self, other: float) -> Lanes: ...
    def __truediv__(self, other: Operand) -> Lanes: ...
    def __rtruediv__(self, other: float) -> Lanes: ...
    def __neg__(self) -> Lanes: ...
    def __abs__(self) -> Lanes: ...


class Matrix(NamedTuple):
    """A strided view of memory. Strides are in bytes, as in NumPy."""

    address: int
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    shared: int  # 1 if an element is one float that all lanes share, 0 if it is Lanes


class LanesType(types.Type):
    """Numba's type for the LLVM vector."""


lanes_type = LanesType("Lanes")


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: LanesType) -> None:
        super().__init__(manager, numba_type, VECTOR)


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    """Copy one number to every lane."""
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(WORD, LANES)(None))


def emit_call(name: str, builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
    """Call the elementwise LLVM intrinsic `name`, such as "fma"."""
    signature = ir.FunctionType(VECTOR, [VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, vectors)


def emit_pointer(
    builder: ir.IRBuilder, matrix: Matrix, row: ir.Value, column: ir.Value, element_type: ir.Type = VECTOR
) -> ir.Value:
    offset = builder.add(builder.mul(row, matrix.row_stride), builder.mul(column, matrix.column_stride))
    base = builder.inttoptr(matrix.address, ir.IntType(8).as_pointer())
    return builder.bitcast(builder.gep(base, [offset]), element_type.as_pointer())


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    """Prefetch into the L2 cache. A prefetch never faults, so `pointer` may be out of bounds."""
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, WORD, WORD, WORD])
    prefetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(prefetch, [pointer, WORD(0), WORD(2), WORD(1)])  # read access, L2 locality, data cache


def unpack_matrix(builder: ir.IRBuilder, matrix: ir.Value) -> Matrix:
    """Return the LLVM values of a compiled `Matrix` by field name."""
    return Matrix(*cgutils.unpack_tuple(builder, matrix))


def _register_elementwise(function: Callable[..., object], arity: int, emit: Emitter) -> None:
    """Let compiled code call `function` on any mix of Lanes and scalars."""

    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, argument_types: Sequence[types.Type], keywords: object) -> Signature | None:
            return lanes_type(*argument_types) if lanes_type in argument_types else None

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        vectors = [
            value
            if value_type == lanes_type
            else emit_broadcast(builder, context.cast(builder, value, value_type, types.float32))
            for value, value_type in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    for argument_types in itertools.product((LanesType, types.Number), repeat=arity):
        if LanesType in argument_types:
            lower_builtin(function, *argument_types)(lower)


def fma(a: Operand, b: Operand, c: Operand) -> Lanes:
    """Return a·b + c, rounded once."""
    raise NotImplementedError("compiled code only")


def sqrt(a: Lanes) -> Lanes:
    raise NotImplementedError("compiled code only")


def minimum(a: Operand, b: Operand) -> Lanes:
    """A NaN in `a` propagates, so a run that has diverged stays NaN."""
    raise NotImplementedError("compiled code only")


def maximum(a: Operand, b: Operand) -> Lanes:
    """A NaN in `a` propagates."""
    raise NotImplementedError("compiled code only")


def select_positive(condition: Operand, if_positive: Operand, otherwise: Operand) -> Lanes:
    """Return `if_positive` in the lanes where condition > 0, and `otherwise` in the others."""
    raise NotImplementedError("compiled code only")


_register_elementwise(operator.add, 2, ir.IRBuilder.fadd)
_register_elementwise(operator.sub, 2, ir.IRBuilder.fsub)
_register_elementwise(operator.mul, 2, ir.IRBuilder.fmul)
_register_elementwise(operator.truediv, 2, ir.IRBuilder.fdiv)
_register_elementwise(operator.neg, 1, ir.IRBuilder.fneg)
_register_elementwise(abs, 1, lambda code, a: emit_call("fabs", code, a))
_register_elementwise(sqrt, 1, lambda code, a: emit_call("sqrt", code, a))
_register_elementwise(fma, 3, lambda code, a, b, c: emit_call("fma", code, a, b, c))
_register_elementwise(minimum, 2, lambda code, a, b: code.select(code.fcmp_ordered("<", b, a), b, a))
_register_elementwise(maximum, 2, lambda code, a, b: code.select(code.fcmp_ordered(">", b, a), b, a))
_register_elementwise(
    select_positive, 3, lambda code, t, a, b: code.select(code.fcmp_ordered(">", t, VECTOR(None)), a, b)
)


@intrinsic
def load(typing: Context, matrix: types.Type, row: types.Type, column: types.Type) -> Intrinsic:
    """Return matrix[row, column] of a matrix of Lanes."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return builder.load(emit_pointer(builder, unpack_matrix(builder, values[0]), *values[1:]), align=4)

    return lanes_type(matrix, types.int64, types.int64), emit


@intrinsic
def load_shared(typing: Context, matrix: types.Type, row: types.Type, column: types.Type) -> Intrinsic:
    """Return matrix[row, column] of a shared matrix, broadcast to every lane."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        pointer = emit_pointer(builder, unpack_matrix(builder, values[0]), values[1], values[2], FLOAT)
        return emit_broadcast(builder, builder.load(pointer))

    return lanes_type(matrix, types.int64, types.int64), emit


@intrinsic
def store(
    typing: Context, matrix: types.Type, row: types.Type, column: types.Type, value: types.Type
) -> Intrinsic:
    """Set matrix[row, column] of a matrix of Lanes."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        # The fence emits no instruction. Without it LLVM turns ReLU into a masked store, which is slow on AMD.
        value = emit_call("arithmetic.fence", builder, values[3])
        builder.store(value, emit_pointer(builder, unpack_matrix(builder, values[0]), *values[1:3]), align=4)

    return types.void(matrix, types.int64, types.int64, lanes_type), emit


@intrinsic
def store_shared(
    typing: Context, matrix: types.Type, row: types.Type, column: types.Type, value: types.Type
) -> Intrinsic:
    """Set matrix[row, column] of a shared matrix to a float."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        pointer = emit_pointer(builder, unpack_matrix(builder, values[0]), values[1], values[2], FLOAT)
        builder.store(values[3], pointer)

    return types.void(matrix, types.int64, types.int64, types.float32), emit


@intrinsic
def sum_lanes(typing: Context, value: types.Type) -> Intrinsic:
    """Return the sum of the lanes as a float32, by adding the upper half to the lower one four times."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        total = values[0]
        for width in 8, 4, 2, 1:
            masks = [ir.VectorType(WORD, width)(list(range(first, first + width))) for first in (0, width)]
            total = builder.fadd(*(builder.shuffle_vector(total, total, mask) for mask in masks))
        return builder.extract_element(total, WORD(0))

    return types.float32(lanes_type), emit


@intrinsic
def arange_lanes(typing: Context, start: types.Type, step: types.Type) -> Intrinsic:
    """Return start + lane · step, computed in int32 with wraparound and then converted."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        start, step = (emit_broadcast(builder, builder.trunc(value, WORD)) for value in values)
        indices = ir.VectorType(WORD, LANES)(list(range(LANES)))
        return builder.sitofp(builder.add(start, builder.mul(step, indices)), VECTOR)

    return lanes_type(types.int64, types.int64), emit


@intrinsic
def get_lane(typing: Context, value: types.Type, index: types.Type) -> Intrinsic:
    """Return lane `index` of `value` as a float32."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return builder.extract_element(*values)

    return types.float32(lanes_type, types.int64), emit
