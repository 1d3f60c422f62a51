"""L-BFGS (Nocedal and Wright 2006, chapter 7), with a network in each lane or with one network's samples in them.

An iteration evaluates one trial step in every lane. Each lane accepts or rejects its own, and a rejection shortens
the next trial, so a line search never makes the other lanes wait. A rejected trial still measures the curvature.
"""

from typing import NamedTuple

import numpy as np

from l2lab.mlp.backprop import LAMBDA, PACKED_WEIGHTS, RELU, Layout, get_matrix, run_forward_backward
from l2lab.mlp.losses import LOSS
from l2lab.mlp.optimizers import Settings, compute_l2_strength, compute_objective_gradient, pack_gradient
from l2lab.mlp.simd.arrays import view_matrix
from l2lab.mlp.simd.compilation import compiled, entry_point, inlined
from l2lab.mlp.simd.lanes import (
    LANES,
    Doubles,
    Floats,
    Lanes,
    Matrix,
    fma,
    get_lane,
    load,
    maximum,
    minimum,
    select_positive,
    sqrt,
    store,
    sum_lanes,
)

# The rows of `State.vectors`. The history follows: for each slot, a step and the gradient's change over it.
POSITION, GRADIENT, TRIAL_GRADIENT, PRECONDITIONER, STEP, HISTORY = range(6)
# The columns of `State.scalars`. Two follow for each slot: 1 / (step · change), and the two-loop recursion's α.
IS_ACTIVE, HAS_CONVERGED, ITERATIONS, TOLERANCE, STEP_FACTOR, INVERSE_CURVATURE = range(6)
LOSS_CHANGE, ROUNDING_ERROR, WINDOW_DECREASE, SLOTS = range(6, 10)
SUFFICIENT_DECREASE = 1e-4  # Armijo's constant
MAX_STEP_LENGTH = 2.0  # Euclidean. Where the curvature is nearly zero, the full step would saturate the units
MIN_STEP_FACTOR = 1e-9  # a line search that needs less has failed
# ReLU's gradient does not vanish at a minimum, so there a run ends once a window of iterations gains little.
WINDOW_LENGTH, WINDOW_TOLERANCE = 50, 2e-5


class State(NamedTuple):
    vectors: Floats  # (HISTORY + 2 · slots, coordinates, LANES), in the layout of PACKED_WEIGHTS
    scalars: Floats  # (1, SLOTS + 2 · slots, LANES)
    losses: Doubles  # (LANES,): the mean loss at POSITION
    totals: Doubles  # (2, LANES): of the trial


class Products(NamedTuple):
    """Inner products of the trial's step s and gradient g′, with y = g′ − g, and the preconditioner D."""

    initial_slope: Lanes  # s·g
    curvature: Lanes  # s·y
    squared_change: Lanes  # y·Dy
    squared_gradient: Lanes  # g′·g′
    penalty_change: Lanes


@inlined
def complete_sum(layout: Layout, partial_sums: Lanes) -> Lanes:
    """If the lanes hold one network, each has a part of an inner product: return their sum in every lane."""
    return partial_sums if layout.samples_per_row == 1 else fma(partial_sums, 0.0, sum_lanes(partial_sums))


@compiled
def set_weights(layout: Layout, vectors: Matrix, step_fraction: float) -> None:
    k = 0
    for layer in range(len(layout.matrices)):
        weights = get_matrix(layout, layer, PACKED_WEIGHTS)
        for i in range(weights.rows):
            for j in range(weights.columns):
                store(weights, i, j, fma(load(vectors, STEP, k), step_fraction, load(vectors, POSITION, k)))
                k += 1


@inlined
def measure_trial(layout: Layout, vectors: Matrix, sample_count: int, settings: Settings) -> Products:
    """Store the objective's gradient at the trial, given the loss's in the workspace."""
    k = 0
    slope = curvature = squared_change = squared_gradient = penalty_change = load(vectors, POSITION, 0) * 0.0
    for layer in range(len(layout.matrices)):
        weights, gradients = get_matrix(layout, layer, PACKED_WEIGHTS), pack_gradient(layout, layer)
        for i in range(weights.rows):
            strength = load(get_matrix(layout, layer, LAMBDA), i, 0)
            strength = compute_l2_strength(settings, strength, i == weights.rows - 1)
            for j in range(weights.columns):
                w, s, previous = load(weights, i, j), load(vectors, STEP, k), load(vectors, GRADIENT, k)
                g = compute_objective_gradient(load(gradients, i, j), sample_count, w, strength)
                store(vectors, TRIAL_GRADIENT, k, g)
                y = g - previous
                slope, curvature = fma(s, previous, slope), fma(s, y, curvature)
                squared_change = fma(y * load(vectors, PRECONDITIONER, k), y, squared_change)
                squared_gradient = fma(g, g, squared_gradient)
                penalty_change = fma(strength * s, fma(s, -0.5, w), penalty_change)
                k += 1
    return Products(
        complete_sum(layout, slope),
        complete_sum(layout, curvature),
        complete_sum(layout, squared_change),
        complete_sum(layout, squared_gradient),
        complete_sum(layout, penalty_change),
    )


@inlined
def get_trial_loss(layout: Layout, state: State, lane: int, sample_count: int) -> float:
    total = state.totals[LOSS, lane if layout.samples_per_row == 1 else 0]
    for other in range(1, layout.samples_per_row):
        total += state.totals[LOSS, other]
    return total / sample_count


@inlined
def judge_trial(layout: Layout, state: State, trial: Products, sample_count: int, iteration: int) -> Lanes:
    """Return 1 in the lanes that accept the trial, and 0 in the others. Update the step factor and the status."""
    scalars = view_matrix(state.scalars)
    for lane in range(LANES):  # in double precision, since the change is far smaller than the loss
        loss = get_trial_loss(layout, state, lane, sample_count)
        state.scalars[0, LOSS_CHANGE, lane] = loss - state.losses[lane]
        state.scalars[0, ROUNDING_ERROR, lane] = 2e-6 * (1 + abs(state.losses[lane]))
    change, is_active = load(scalars, 0, LOSS_CHANGE) + trial.penalty_change, load(scalars, 0, IS_ACTIVE)
    slope, curvature = trial.initial_slope, trial.curvature
    # Near a minimum the change is below its rounding error. There the slopes decide (Hager and Zhang 2005).
    max_change = select_positive(
        -1.8 * slope - curvature, load(scalars, 0, ROUNDING_ERROR), SUFFICIENT_DECREASE * slope
    )
    accepted = select_positive(max_change - change, is_active, 0.0) if iteration else is_active
    for lane in range(LANES):
        if get_lane(accepted, lane):
            state.losses[lane] = get_trial_loss(layout, state, lane, sample_count)

    # A rejection shortens the step, and a slope that has hardly flattened lengthens it.
    factor = load(scalars, 0, STEP_FACTOR)
    lengthened = minimum(factor * 2.0, select_positive(-0.1 * slope - curvature, 1e3, 1.0))
    factor = select_positive(accepted, lengthened, minimum(factor, 1.0) * 0.5)
    store(scalars, 0, STEP_FACTOR, factor)

    converged = select_positive(load(scalars, 0, TOLERANCE) - sqrt(trial.squared_gradient), accepted, 0.0)
    if layout.activation == RELU and len(layout.matrices) > 1 and iteration:
        decrease = load(scalars, 0, WINDOW_DECREASE) - select_positive(accepted, change, 0.0)
        if iteration % WINDOW_LENGTH == 0:
            converged = select_positive(WINDOW_TOLERANCE - decrease, is_active, converged)
            decrease = decrease * 0.0
        store(scalars, 0, WINDOW_DECREASE, decrease)
    store(scalars, 0, HAS_CONVERGED, load(scalars, 0, HAS_CONVERGED) + converged)
    store(scalars, 0, ITERATIONS, select_positive(is_active, iteration, load(scalars, 0, ITERATIONS)))
    store(scalars, 0, IS_ACTIVE, select_positive(factor - MIN_STEP_FACTOR, is_active - converged, 0.0))
    return accepted


@inlined
def store_trial(state: State, trial: Products, accepted: Lanes, slot: int) -> None:
    """Move the lanes that accepted. Write the trial to the history, as zeros unless its curvature is positive."""
    vectors, scalars = view_matrix(state.vectors), view_matrix(state.scalars)
    is_convex = select_positive(trial.curvature - 1e-7 * trial.squared_change - 1e-25, 1.0, 0.0)
    store(scalars, 0, SLOTS + 2 * slot, select_positive(is_convex, 1.0 / trial.curvature, 0.0))
    previous = load(scalars, 0, INVERSE_CURVATURE)
    store(
        scalars,
        0,
        INVERSE_CURVATURE,
        select_positive(is_convex, trial.curvature / trial.squared_change, previous),
    )
    for k in range(vectors.columns):
        w, s = load(vectors, POSITION, k), load(vectors, STEP, k)
        g, trial_g = load(vectors, GRADIENT, k), load(vectors, TRIAL_GRADIENT, k)
        store(vectors, HISTORY + 2 * slot, k, select_positive(is_convex, s, 0.0))
        store(vectors, HISTORY + 2 * slot + 1, k, select_positive(is_convex, trial_g - g, 0.0))
        store(vectors, POSITION, k, select_positive(accepted, w + s, w))
        store(vectors, GRADIENT, k, select_positive(accepted, trial_g, g))
        store(vectors, STEP, k, select_positive(accepted, trial_g, g))


@inlined
def add_and_project(layout: Layout, vectors: Matrix, factor: Lanes, row: int, next_row: int) -> Lanes:
    """Add factor · vectors[row] to the step, and return the step's inner product with vectors[next_row]."""
    product = load(vectors, POSITION, 0) * 0.0
    for k in range(vectors.columns):
        q = fma(factor, load(vectors, row, k), load(vectors, STEP, k))
        store(vectors, STEP, k, q)
        product = fma(q, load(vectors, next_row, k), product)
    return complete_sum(layout, product)


@compiled
def choose_step(layout: Layout, state: State, iteration: int) -> None:
    """Turn the gradient in STEP into the next trial step, by the two-loop recursion."""
    vectors, scalars = view_matrix(state.vectors), view_matrix(state.scalars)
    slot_count = (vectors.rows - HISTORY) // 2
    ages = range(min(iteration, slot_count))
    factor, row = load(scalars, 0, IS_ACTIVE) * 0.0, GRADIENT  # the term that the next pass adds to the step
    for age in ages:
        slot = 2 * ((iteration - age) % slot_count)
        alpha = add_and_project(layout, vectors, factor, row, HISTORY + slot) * load(scalars, 0, SLOTS + slot)
        store(scalars, 0, SLOTS + slot + 1, alpha)
        factor, row = -alpha, HISTORY + slot + 1
    scale = load(scalars, 0, INVERSE_CURVATURE)
    for k in range(vectors.columns):
        q = fma(factor, load(vectors, row, k), load(vectors, STEP, k))
        store(vectors, STEP, k, q * (scale * load(vectors, PRECONDITIONER, k)))
    factor = load(scalars, 0, IS_ACTIVE) * 0.0
    for age in range(len(ages) - 1, -1, -1):
        slot = 2 * ((iteration - age) % slot_count)
        beta = add_and_project(layout, vectors, factor, row, HISTORY + slot + 1) * load(
            scalars, 0, SLOTS + slot
        )
        factor, row = load(scalars, 0, SLOTS + slot + 1) - beta, HISTORY + slot
    length = sqrt(add_and_project(layout, vectors, factor, row, STEP))
    factor = -minimum(load(scalars, 0, STEP_FACTOR), MAX_STEP_LENGTH / maximum(length, 1e-20))
    is_active = select_positive(length, load(scalars, 0, IS_ACTIVE), 0.0)
    for k in range(vectors.columns):
        store(vectors, STEP, k, select_positive(is_active, load(vectors, STEP, k) * factor, 0.0))


@entry_point
def run_iterations(
    layout: Layout,
    samples: Matrix,
    settings: Settings,
    state: State,
    iteration_range: tuple[int, int],
    min_active: int,
) -> int:
    """Run range(*iteration_range), or until under `min_active` lanes are active. Return the next iteration.

    Iteration 0 evaluates the initial weights. On return the workspace has the best weights so far.
    """
    vectors, yes, iteration = view_matrix(state.vectors), bool(np.bool_(True)), iteration_range[0]
    slot_count = (vectors.rows - HISTORY) // 2
    while (
        iteration < iteration_range[1]
        and sum_lanes(load(view_matrix(state.scalars), 0, IS_ACTIVE)) >= min_active
    ):
        set_weights(layout, vectors, 1.0)
        state.totals[:] = 0
        run_forward_backward(layout, samples, yes, yes, state.totals, int(np.int64(0)))
        trial = measure_trial(layout, vectors, samples.rows, settings)
        accepted = judge_trial(layout, state, trial, samples.rows, iteration)
        store_trial(state, trial, accepted, iteration % slot_count)
        choose_step(layout, state, iteration)
        iteration += 1
    set_weights(layout, vectors, 0.0)
    return iteration
