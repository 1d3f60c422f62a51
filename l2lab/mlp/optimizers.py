"""Gradient descent and Adam: the update with each regularizer, and the loop over epochs, batches and checkpoints."""

from typing import NamedTuple

import numpy as np

from l2lab.mlp.backprop import (
    FIRST_MOMENT,
    GRADIENT,
    LAMBDA,
    PACKED_GRADIENT,
    PACKED_WEIGHTS,
    SECOND_MOMENT,
    Layout,
    get_matrix,
    run_forward_backward,
)
from l2lab.mlp.functions import flush_denormals
from l2lab.mlp.simd.arrays import accumulate, restore_matrix
from l2lab.mlp.simd.compilation import compiled, entry_point, inlined
from l2lab.mlp.simd.lanes import (
    Doubles,
    Integers,
    Lanes,
    Matrix,
    fma,
    get_lane,
    load,
    load_shared,
    maximum,
    minimum,
    select_positive,
    sqrt,
    store,
    store_shared,
    sum_lanes,
)
from l2lab.mlp.simd.matmul import slice_matrix

L2, L1, DECAY, DROPOUT = range(4)
# A checkpoint's record has one set of totals for the weights, with these rows, then one for each set of samples.
PENALTY, SQUARED_GRADIENT, SQUARED_WEIGHTS = RECORD_ROWS = range(3)
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8  # Adam's defaults
# Decay would shrink unused weights to denormal numbers, on which some CPUs are a hundred times slower.
FLUSH_THRESHOLD = 1e-10
MIN_SQUARE = 1e-33  # added to Adam's second moment, which then stays normal. Its root is far below EPSILON


class Settings(NamedTuple):
    """`TrainingOptions`, in the form that compiled code takes."""

    regularizer: int
    l2: float
    bias_l2: float
    adam: bool
    anneal: bool
    learning_rate: float
    epochs: int
    batch_size: int
    dropout_key: int  # of the first step


@inlined
def compute_objective_gradient(summed_gradient: Lanes, sample_count: int, w: Lanes, l2: Lanes) -> Lanes:
    """Return the derivative of eq. 2.9 with respect to the weight `w`."""
    return fma(l2, w, summed_gradient * (1 / sample_count))


@inlined
def compute_l2_strength(settings: Settings, strength: Lanes, is_bias: bool) -> Lanes:
    return strength * int(settings.regularizer == L2) + (settings.bias_l2 if is_bias else settings.l2)


@inlined
def apply_soft_threshold(value: Lanes, threshold: Lanes) -> Lanes:
    """Return sign(value) · max(|value| − threshold, 0), the proximal operator of L1."""
    return value - maximum(minimum(value, threshold), -threshold)


@compiled
def pack_gradient(layout: Layout, layer: int) -> Matrix:
    """Return the layer's gradient in the layout of PACKED_WEIGHTS, summing the lanes if they hold samples."""
    gradient, packed = get_matrix(layout, layer, GRADIENT), get_matrix(layout, layer, PACKED_GRADIENT)
    if layout.samples_per_row > 1 and not gradient.shared:
        sums = Matrix(packed.address, gradient.rows, gradient.columns, packed.row_stride, 4, 1)
        for i in range(gradient.rows):
            for j in range(gradient.columns):
                store_shared(sums, i, j, sum_lanes(load(gradient, i, j)))
    return packed


@compiled
def update_moments(layout: Layout, settings: Settings, layer: int, sample_count: int) -> None:
    """Update Adam's moving averages of the objective's gradient and of its square."""
    weights, gradient = get_matrix(layout, layer, PACKED_WEIGHTS), pack_gradient(layout, layer)
    means, squares = get_matrix(layout, layer, FIRST_MOMENT), get_matrix(layout, layer, SECOND_MOMENT)
    for i in range(weights.rows):
        strength = load(get_matrix(layout, layer, LAMBDA), i, 0)
        l2 = compute_l2_strength(settings, strength, i == weights.rows - 1)
        for j in range(weights.columns):
            g = compute_objective_gradient(load(gradient, i, j), sample_count, load(weights, i, j), l2)
            mean = fma(load(means, i, j), BETA_1, g * (1 - BETA_1))
            store(means, i, j, flush_denormals(mean, FLUSH_THRESHOLD**2))
            store(squares, i, j, fma(load(squares, i, j), BETA_2, fma(g * (1 - BETA_2), g, MIN_SQUARE)))


@compiled
def apply_adam(layout: Layout, settings: Settings, layer: int, rate: float, step: int) -> None:
    """Move one layer's weights by Adam's step. A loop of its own lets the CPU overlap the slow roots and quotients."""
    # The bias correction is folded into these two learning rates.
    l1_rate = rate * np.sqrt(1 - BETA_2**step)
    gradient_rate = rate * (np.sqrt(1 - BETA_2**step) / (1 - BETA_1**step))
    weights = get_matrix(layout, layer, PACKED_WEIGHTS)
    means, squares = get_matrix(layout, layer, FIRST_MOMENT), get_matrix(layout, layer, SECOND_MOMENT)
    for i in range(weights.rows):
        strength = load(get_matrix(layout, layer, LAMBDA), i, 0)  # zero in the row of the biases
        decay = strength * (-rate if settings.regularizer == DECAY else 0.0)
        if settings.regularizer == L1:
            for j in range(weights.columns):
                scale = sqrt(load(squares, i, j)) + EPSILON
                w = fma(load(means, i, j) / scale, -gradient_rate, load(weights, i, j))
                # L1 is preconditioned like the gradient, so that the two cancel at the objective's minimum.
                w = apply_soft_threshold(w, strength / scale * l1_rate)
                store(weights, i, j, flush_denormals(w, FLUSH_THRESHOLD))
        else:
            for j in range(weights.columns):
                w, direction = load(weights, i, j), load(means, i, j) / (sqrt(load(squares, i, j)) + EPSILON)
                w = fma(direction, -gradient_rate, fma(decay, w, w))
                store(weights, i, j, flush_denormals(w, FLUSH_THRESHOLD))


@compiled
def apply_descent(layout: Layout, settings: Settings, layer: int, sample_count: int, rate: float) -> None:
    """Move one layer's weights against the objective's gradient."""
    weights, gradient = get_matrix(layout, layer, PACKED_WEIGHTS), pack_gradient(layout, layer)
    for i in range(weights.rows):
        strength = load(get_matrix(layout, layer, LAMBDA), i, 0)  # zero in the row of the biases
        l2 = compute_l2_strength(settings, strength, i == weights.rows - 1)
        for j in range(weights.columns):
            w = load(weights, i, j)
            g = compute_objective_gradient(load(gradient, i, j), sample_count, w, l2)
            if settings.regularizer == DECAY:
                w = fma(strength * -rate, w, w)
            w = fma(g, -rate, w)
            if settings.regularizer == L1:
                w = apply_soft_threshold(w, strength * rate)
            store(weights, i, j, flush_denormals(w, FLUSH_THRESHOLD))


@compiled
def update_weights(layout: Layout, settings: Settings, sample_count: int, rate: float, step: int) -> None:
    """Apply update number `step`, counted from 1, given the summed gradient of `sample_count` samples."""
    for layer in range(len(layout.matrices)):
        if settings.adam:
            update_moments(layout, settings, layer, sample_count)
            apply_adam(layout, settings, layer, rate, step)
        else:
            apply_descent(layout, settings, layer, sample_count, rate)


@compiled
def measure_weights(layout: Layout, settings: Settings, sample_count: int, totals: Doubles) -> None:
    """Sum the penalty, the squared weights and the objective's squared gradient into `totals`."""
    for layer in range(len(layout.matrices)):
        weights, gradient = get_matrix(layout, layer, PACKED_WEIGHTS), pack_gradient(layout, layer)
        for i in range(weights.rows):
            strength = load(get_matrix(layout, layer, LAMBDA), i, 0)
            l2 = compute_l2_strength(settings, strength, i == weights.rows - 1)
            l1 = strength * int(settings.regularizer == L1)
            squared_weights = absolute_weights = squared_gradient = strength * 0.0
            for j in range(weights.columns):
                w = load(weights, i, j)
                g = compute_objective_gradient(load(gradient, i, j), sample_count, w, l2)
                # At w = 0, take L1's subgradient of least magnitude.
                g = select_positive(abs(w), g + select_positive(w, l1, -l1), apply_soft_threshold(g, l1))
                squared_weights, squared_gradient = fma(w, w, squared_weights), fma(g, g, squared_gradient)
                absolute_weights = absolute_weights + abs(w)
            accumulate(totals, PENALTY, l2 * squared_weights * 0.5 + l1 * absolute_weights)
            accumulate(totals, SQUARED_GRADIENT, squared_gradient)
            if i < weights.rows - 1:
                accumulate(totals, SQUARED_WEIGHTS, squared_weights)


@inlined
def shuffle_rows(samples: Matrix, rng: np.random.Generator) -> None:
    for i in range(samples.rows - 1, 0, -1):
        j = int(rng.random() * (i + 1))
        for column in range(samples.columns):
            a, b = load_shared(samples, i, column), load_shared(samples, j, column)
            store_shared(samples, i, column, get_lane(b, 0))
            store_shared(samples, j, column, get_lane(a, 0))


@entry_point
def run_epochs(
    layout: Layout,
    settings: Settings,
    sets: Integers,
    rng: np.random.Generator,
    epoch_range: tuple[int, int],
    checkpoints: Integers,
    records: Doubles,
) -> None:
    """Run the epochs in range(*epoch_range), and fill in `records` for those in `checkpoints`.

    A row of `sets` describes a matrix of samples, and set 0 is the training set. Checkpoint e is after e epochs.
    """
    # NumPy booleans are not literals to Numba, so run_forward_backward is compiled once.
    yes, no = bool(np.bool_(True)), bool(np.bool_(False))
    samples, index, dropout = restore_matrix(sets[0]), 0, settings.regularizer == DROPOUT
    batch_count = (samples.rows + settings.batch_size - 1) // settings.batch_size
    for epoch in range(epoch_range[0], epoch_range[1]):
        is_checkpoint = index < len(checkpoints) and checkpoints[index] == epoch
        if is_checkpoint:
            for s in range(len(sets)):
                rows = restore_matrix(sets[s])
                run_forward_backward(layout, rows, s == 0, yes, records[index, s + 1], int(np.int64(0)))
            measure_weights(layout, settings, samples.rows, records[index, 0])
            index += 1
        if epoch == settings.epochs:
            return
        if batch_count > 1:
            shuffle_rows(samples, rng)
        for b in range(batch_count):
            first = b * settings.batch_size
            batch = slice_matrix(
                samples, first, min(settings.batch_size, samples.rows - first), 0, samples.columns
            )
            step = epoch * batch_count + b
            if batch_count > 1 or dropout or not is_checkpoint:  # else the checkpoint has the gradient
                run_forward_backward(
                    layout, batch, yes, no, records[0, 0], settings.dropout_key + step if dropout else 0
                )
            decay = 1 - step / (settings.epochs * batch_count) if settings.anneal else 1.0
            update_weights(layout, settings, batch.rows, settings.learning_rate * decay, step + 1)
