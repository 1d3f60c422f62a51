"""Backpropagation, written as for one network. Every number is `Lanes`, so it serves sixteen.

The lanes hold sixteen networks, which share the samples. Or they hold sixteen samples, which share the weights of
one network: then a row of each matrix is sixteen samples, and the optimizer sums the lanes' gradients.

Each layer's input ends in a column of ones, so its biases are the last row of its weights. A layer is then
three matrix products:

    output   = f(input · weights)
    gradient = inputᵀ · delta
    delta of the previous layer = (delta · weightsᵀ) ∘ f′(input)

`workspace` allocates the matrices, and describes them in a `Layout`.
"""

from typing import NamedTuple

from l2lab.mlp.dropout import MaskKey, apply_dropout
from l2lab.mlp.functions import flush_denormals, tanh
from l2lab.mlp.losses import ROW_WEIGHT, accumulate_loss, compute_loss_gradient
from l2lab.mlp.simd.arrays import load_any, restore_matrix, view_matrix
from l2lab.mlp.simd.compilation import compiled, inlined
from l2lab.mlp.simd.lanes import (
    LANES,
    Doubles,
    Floats,
    Integers,
    Lanes,
    Matrix,
    fma,
    get_lane,
    load,
    maximum,
    select_positive,
    store,
    store_shared,
)
from l2lab.mlp.simd.matmul import matmul, slice_matrix, transpose

TANH, RELU = range(2)  # the indices in `ACTIVATIONS`
ROLES = range(11)
WEIGHTS, GRADIENT, LAMBDA, OUTPUT, DELTA, MASKED_INPUT, PACKED_DELTA = ROLES[:7]
# The optimizer's matrices. If the lanes hold samples, an element of these is sixteen columns of the one network.
PACKED_WEIGHTS, PACKED_GRADIENT, FIRST_MOMENT, SECOND_MOMENT = ROLES[7:]
# Three layers of decayed weights can shrink a delta to where the next makes it denormal, and slow on Intel CPUs.
MIN_DELTA = 1e-26


class Layout(NamedTuple):
    """An `Architecture` and its `Workspace`, in the form that compiled code takes."""

    matrices: Integers  # (weight layers, ROLES, 6): the fields of each Matrix
    activation: int  # TANH or RELU
    likelihood: int  # Likelihood.code
    noise: Floats  # (1, NOISE_COLUMN_COUNT, LANES): the parameters of a regression likelihood
    block_size: int  # rows that pass through the network together
    samples_per_row: int  # 1 if the lanes hold networks, LANES if they hold samples


@inlined
def get_matrix(layout: Layout, layer: int, role: int) -> Matrix:
    return restore_matrix(layout.matrices[layer, role])


@inlined
def get_layer_input(layout: Layout, layer: int, x: Matrix, masked: bool) -> Matrix:
    """Return a layer's input, before dropout or after it."""
    if layer == 0 and not masked:
        return x
    buffer = get_matrix(layout, layer, MASKED_INPUT) if masked else get_matrix(layout, layer - 1, OUTPUT)
    return slice_matrix(buffer, 0, x.rows, 0, buffer.columns)


@inlined
def apply_activation(activation: int, a: Lanes) -> Lanes:
    return maximum(a, 0.0) if activation == RELU else tanh(a)


@inlined
def backpropagate_activation(activation: int, h: Lanes, delta: Lanes) -> Lanes:
    """Return `delta` times the activation's derivative where its value is `h`."""
    return select_positive(h, delta, 0.0) if activation == RELU else delta * fma(-h, h, 1.0)


@compiled
def run_forward(layout: Layout, x: Matrix, mask: MaskKey) -> Matrix:
    """Compute every layer's output for the samples `x`, and return the last, which has no activation."""
    if layout.activation not in (TANH, RELU):
        raise ValueError("apply_activation has no branch for this Layout.activation")
    for layer in range(len(layout.matrices)):
        weights, output = get_matrix(layout, layer, WEIGHTS), get_matrix(layout, layer, OUTPUT)
        inputs = get_layer_input(layout, layer, x, mask.key != 0)
        if mask.key:
            rates = get_matrix(layout, layer, LAMBDA)
            apply_dropout(inputs, get_layer_input(layout, layer, x, False), rates, layer, mask)
        matmul(output, inputs, weights, False)
        if layer < len(layout.matrices) - 1:
            for unit in range(weights.columns):
                for sample in range(x.rows):
                    a = load(output, sample, unit)
                    store(output, sample, unit, apply_activation(layout.activation, a))
    return slice_matrix(output, 0, x.rows, 0, weights.columns)


@compiled
def compute_packed_gradient(layout: Layout, layer: int, inputs: Matrix, delta: Matrix, add: bool) -> None:
    """Compute inputsᵀ · delta with units in the lanes. For a wide layer that is cheaper than summing the lanes."""
    packed, sample_count = get_matrix(layout, layer, PACKED_DELTA), delta.rows * LANES
    by_sample = Matrix(packed.address, sample_count, delta.columns, packed.row_stride, 4, 1)
    for row in range(delta.rows):
        for unit in range(delta.columns):
            for lane in range(LANES):
                store_shared(by_sample, row * LANES + lane, unit, get_lane(load(delta, row, unit), lane))
    by_input = Matrix(inputs.address, inputs.columns, sample_count, inputs.column_stride, 4, 1)
    factor = slice_matrix(packed, 0, sample_count, 0, packed.columns)
    matmul(get_matrix(layout, layer, PACKED_GRADIENT), by_input, factor, add)


@compiled
def run_backward(layout: Layout, x: Matrix, mask: MaskKey, add: bool) -> None:
    """Given the last layer's delta, set each layer's gradient, or add to it."""
    for layer in range(len(layout.matrices) - 1, -1, -1):
        inputs, weights = get_layer_input(layout, layer, x, mask.key != 0), get_matrix(layout, layer, WEIGHTS)
        delta = slice_matrix(get_matrix(layout, layer, DELTA), 0, x.rows, 0, weights.columns)
        if get_matrix(layout, layer, GRADIENT).shared:
            compute_packed_gradient(layout, layer, inputs, delta, add)
        else:
            matmul(get_matrix(layout, layer, GRADIENT), transpose(inputs), delta, add)
        if layer > 0:
            fan_in, activations = weights.rows - 1, get_matrix(layout, layer - 1, OUTPUT)
            previous = slice_matrix(get_matrix(layout, layer - 1, DELTA), 0, x.rows, 0, fan_in)
            is_outer_product = weights.columns == 1  # which is fused into the loop below
            if not is_outer_product:
                matmul(
                    previous, delta, transpose(slice_matrix(weights, 0, fan_in, 0, weights.columns)), False
                )
            for unit in range(fan_in):
                w = load_any(weights, unit, 0)
                for sample in range(x.rows):
                    d = load(delta, sample, 0) * w if is_outer_product else load(previous, sample, unit)
                    h = load(activations, sample, unit)
                    store(previous, sample, unit, backpropagate_activation(layout.activation, h, d))
            if len(layout.matrices) - layer >= 3:
                for unit in range(fan_in):
                    for sample in range(x.rows):
                        store(
                            previous, sample, unit, flush_denormals(load(previous, sample, unit), MIN_DELTA)
                        )
            if mask.key:
                apply_dropout(previous, previous, get_matrix(layout, layer, LAMBDA), layer, mask)


@inlined
def get_block(layout: Layout, samples: Matrix, first: int) -> Matrix:
    """Return the block of `samples` that starts at sample `first`, as `pack_samples` has laid them out."""
    sample_count = min(layout.block_size * layout.samples_per_row, samples.rows - first)
    block = slice_matrix(samples, first, sample_count, 0, samples.columns)
    if layout.samples_per_row == 1:
        return block
    return Matrix(block.address, -(-sample_count // LANES), block.columns, 4 * LANES, block.column_stride, 0)


@inlined
def get_inputs(block: Matrix) -> Matrix:
    """Return the features and the column of ones."""
    return slice_matrix(block, 0, block.rows, 0, block.columns + ROW_WEIGHT)


@compiled
def run_forward_backward(
    layout: Layout, samples: Matrix, with_gradient: bool, with_loss: bool, totals: Doubles, dropout_key: int
) -> None:
    """Sum the gradient of the loss over `samples` into the workspace, and the loss and accuracy into `totals`."""
    delta, noise = get_matrix(layout, len(layout.matrices) - 1, DELTA), view_matrix(layout.noise)
    for first in range(0, samples.rows, layout.block_size * layout.samples_per_row):
        block, mask = get_block(layout, samples, first), MaskKey(dropout_key, first, layout.samples_per_row)
        outputs = run_forward(layout, get_inputs(block), mask)
        if with_loss:
            accumulate_loss(layout.likelihood, outputs, noise, block, samples.rows - first, delta, totals)
        if with_gradient:
            compute_loss_gradient(layout.likelihood, outputs, noise, block, samples.rows - first, delta)
            run_backward(layout, get_inputs(block), mask, first > 0)
