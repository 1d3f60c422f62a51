"""Hamiltonian Monte Carlo (Neal 1996), with one chain in each lane, on the coordinates of `prior`.

The potential energy is the summed loss plus ½|position|². Its curvature grows with the layers' scales, so a fixed
step size would trap a chain that reaches large ones. The integrator therefore runs in a transformed time, in which
the step size is divided by stiffness = exp(stiffness_slopes · position). That map is reversible and preserves the
measure stiffness · d(position) d(momentum), so adding ln(stiffness) to the energy makes the posterior invariant.
"""

from typing import NamedTuple

import numpy as np

from l2lab.mlp.backprop import WEIGHTS, Layout, get_matrix, run_forward_backward
from l2lab.mlp.functions import divide_artanh, exp
from l2lab.mlp.losses import LOSS
from l2lab.mlp.sampling.prior import (
    ENERGY_GRADIENT,
    FACTOR,
    NOISE_SCALE,
    POSITION,
    Prior,
    are_scales_in_range,
    set_energy_gradient,
    set_weights,
    update_scales_centered,
)
from l2lab.mlp.simd.arrays import accumulate, view_matrix
from l2lab.mlp.simd.compilation import compiled, entry_point, inlined
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats, Lanes, Matrix, fma, get_lane, load, store

# The further rows of `Chains.state`. VELOCITY is step size · momentum / mass, and INVERSE_MASS is step size² / mass.
VELOCITY, INVERSE_MASS, START_POSITION, STATE_ROWS = range(3, 7)
# The further rows of `Chains.totals`. ENERGY_ERROR sums the trajectory's change in all but the final loss.
ENERGY_ERROR, START_LOSS, START_STIFFNESS, TOTAL_ROWS = range(2, 6)
ACCEPTANCE, DIVERGED, STATISTIC_COUNT = range(3)
DIVERGENCE_THRESHOLD = 1000.0  # on the energy error, as in Stan
MAX_ENERGY_ERROR = 20.0  # beyond which the acceptance probability is negligible
STEP_SIZE_JITTER = 0.4  # a trajectory's step size is uniform within this fraction, against periodicity
SMALL_STEP_PROBABILITY = 0.125  # of far smaller steps, with which a chain leaves a stiff region


class Chains(NamedTuple):
    state: Floats  # (STATE_ROWS, coordinates, LANES)
    totals: Doubles  # (TOTAL_ROWS, LANES)
    step_sizes: Doubles  # (mass groups, LANES): step size / √mass
    squared_gradients: (
        Doubles  # (mass groups, LANES): summed over the group, at the start of the last trajectory
    )
    scratch: Doubles  # (2, LANES)


class Draws(NamedTuple):
    factors: Floats  # (draws, scales, LANES)
    parameters: Floats  # (draws, parameter_count, LANES)
    statistics: Doubles  # (draws, STATISTIC_COUNT, LANES)


@inlined
def compute_stiffness(prior: Prior, state: Matrix) -> Lanes:
    return exp(compute_log_stiffness(prior, state, POSITION))


@inlined
def compute_log_stiffness(prior: Prior, state: Matrix, row: int) -> Lanes:
    total = load(state, row, 0) * 0.0
    for scale, slope in enumerate(prior.stiffness_slopes):
        if slope:
            total = fma(load(state, row, scale), slope, total)
    return total


@inlined
def kick_velocity(state: Matrix, k: int, duration: Lanes) -> Lanes:
    return fma(
        load(state, ENERGY_GRADIENT, k) * -duration, load(state, INVERSE_MASS, k), load(state, VELOCITY, k)
    )


@compiled
def apply_leapfrog_step(prior: Prior, state: Matrix, kick: float) -> None:
    """Update the velocity over `kick` steps, ½ or 1, and then the position over one step."""
    duration, scale_count = 1.0 / compute_stiffness(prior, state), len(prior.stiffness_slopes)
    kick_duration = duration * kick
    for k in range(scale_count):
        store(state, VELOCITY, k, kick_velocity(state, k, kick_duration))
    # The stiffness changes linearly during the drift, by the fraction r. So the drift lasts ln(1 + r)/r as long.
    r = compute_log_stiffness(prior, state, VELOCITY) * duration
    drift_duration = duration * divide_artanh(r / (r + 2.0)) / (r + 2.0)
    for k in range(state.columns):
        velocity = load(state, VELOCITY, k) if k < scale_count else kick_velocity(state, k, kick_duration)
        store(state, VELOCITY, k, velocity)
        store(state, POSITION, k, fma(velocity, drift_duration, load(state, POSITION, k)))


@compiled
def accumulate_energy(prior: Prior, state: Matrix, totals: Doubles, kick: float, sign: float) -> None:
    """Add `sign` times the energy without the loss to totals[ENERGY_ERROR], after a last kick of `kick` steps."""
    kick_duration = kick / compute_stiffness(prior, state)
    for k in range(state.columns):
        z, velocity = load(state, POSITION, k), kick_velocity(state, k, kick_duration)
        accumulate(
            totals, ENERGY_ERROR, fma(z, z, velocity * velocity / load(state, INVERSE_MASS, k)) * (sign / 2)
        )
    for scale, slope in enumerate(prior.energy_slopes):
        accumulate(totals, ENERGY_ERROR, load(state, POSITION, scale) * (slope * sign))


@inlined
def sample_momentum(prior: Prior, chains: Chains, rng: np.random.Generator) -> None:
    """Start a trajectory from a position whose loss and gradient are current."""
    state, totals, jitters = chains.state, chains.totals, chains.scratch[0]
    stiffness = compute_stiffness(prior, view_matrix(state))
    chains.squared_gradients[:] = 0
    for lane in range(LANES):
        jitters[lane] = 1 + STEP_SIZE_JITTER * (2 * rng.random() - 1)
        if rng.random() < SMALL_STEP_PROBABILITY:
            jitters[lane] *= 0.05 + 0.5 * rng.random()
        totals[ENERGY_ERROR, lane], totals[START_STIFFNESS, lane] = (
            -totals[LOSS, lane],
            get_lane(stiffness, lane),
        )
        noise_term = prior.energy_slopes[NOISE_SCALE] * state[POSITION, NOISE_SCALE, lane]
        totals[START_LOSS, lane] = totals[LOSS, lane] + noise_term
    for k, group in enumerate(prior.mass_group_indices):
        for lane in range(LANES):
            state[VELOCITY, k, lane] = rng.standard_normal()
        for lane in range(LANES):
            step_size, gradient = (
                chains.step_sizes[group, lane] * jitters[lane],
                state[ENERGY_GRADIENT, k, lane],
            )
            state[VELOCITY, k, lane] *= step_size
            state[INVERSE_MASS, k, lane] = step_size * step_size
            state[START_POSITION, k, lane] = state[POSITION, k, lane]
            chains.squared_gradients[group, lane] += float(gradient) * float(gradient)
    accumulate_energy(prior, view_matrix(state), totals, 0.0, -1.0)


@inlined
def apply_metropolis_step(
    prior: Prior, chains: Chains, statistics: Doubles, rng: np.random.Generator
) -> None:
    """Accept the end of each trajectory with probability min(1, exp(−energy error))."""
    state, totals = chains.state, chains.totals
    accumulate_energy(prior, view_matrix(state), totals, 0.5, 1.0)
    for lane in range(LANES):
        error = totals[ENERGY_ERROR, lane] + totals[LOSS, lane]
        # Outside the range of `exp` the energy is wrong, and can be so low that a chain would never leave.
        if error < MAX_ENERGY_ERROR and not are_scales_in_range(prior, state[POSITION], lane):
            error = np.inf
        diverged = not (np.isfinite(error) and error < DIVERGENCE_THRESHOLD)
        statistics[DIVERGED, lane] = diverged
        statistics[ACCEPTANCE, lane] = 0.0 if diverged else exp(-min(max(error, 0.0), MAX_ENERGY_ERROR))
        if error >= rng.standard_exponential() or diverged:
            for k in range(state.shape[1]):
                state[POSITION, k, lane] = state[START_POSITION, k, lane]


@inlined
def store_draw(layout: Layout, prior: Prior, state: Matrix, draws: Draws, index: int) -> None:
    set_weights(layout, prior, state)
    for scale in range(len(prior.log_scale_stds)):
        store(view_matrix(draws.factors), index, scale, load(state, FACTOR, scale))
    parameters, k = view_matrix(draws.parameters), 0
    for layer in range(len(layout.matrices)):
        weights = get_matrix(layout, layer, WEIGHTS)
        for i in range(weights.rows):
            for j in range(weights.columns):
                store(parameters, index, k, load(weights, i, j))
                k += 1


@entry_point
def run_trajectories(
    layout: Layout,
    samples: Matrix,
    prior: Prior,
    chains: Chains,
    step_count: int,
    draws: Draws,
    rng: np.random.Generator,
    stage_range: tuple[int, int],
) -> None:
    """Run the stages in range(*stage_range). Stage 2g moves and evaluates gradient g, and stage 2g + 1 uses it.

    Each draw takes step_count + 1 gradients. If `samples` has no rows, the caller evaluates them between the stages.
    """
    state = view_matrix(chains.state)
    for stage in range(stage_range[0], stage_range[1]):
        draw, step = divmod(stage // 2, step_count + 1)
        if stage % 2 == 0:
            if step == 0:
                update_scales_centered(prior, chains.state[POSITION], chains.scratch, rng)
            else:
                apply_leapfrog_step(prior, state, 0.5 if step == 1 else 1.0)
            set_weights(layout, prior, state)
            chains.totals[LOSS] = 0
            with_loss = step % step_count == 0
            run_forward_backward(
                layout, samples, bool(np.bool_(True)), with_loss, chains.totals, int(np.int64(0))
            )
            continue
        set_energy_gradient(layout, prior, state)
        if step == 0:
            sample_momentum(prior, chains, rng)
        elif step == step_count:
            apply_metropolis_step(prior, chains, draws.statistics[draw], rng)
            store_draw(layout, prior, state, draws, draw)
