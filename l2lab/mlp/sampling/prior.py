"""The hierarchical prior, in its non-centred parameterisation.

A chain's position is a vector in which every coordinate has the prior N(0, 1): first the scales, then the weights.
Scale s has the factor exp(log_scale_stds[s] · coordinate). A weight is its coordinate times its row's standard
deviation, which is a base value times two such factors: the layer's and the feature's. A fixed scale has a
log_scale_std of zero.
"""

from typing import NamedTuple

import numpy as np

from l2lab.checks import Hidden, check_lambdas
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.backprop import GRADIENT, WEIGHTS, Layout, get_matrix
from l2lab.mlp.functions import exp
from l2lab.mlp.losses import INVERSE_NOISE, NOISE_GRADIENT
from l2lab.mlp.sampling.options import SamplingOptions
from l2lab.mlp.simd.arrays import allocate_lanes, view_matrix
from l2lab.mlp.simd.compilation import compiled, inlined
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats, Integers, Lanes, Matrix, fma, load, store

CONSTANT_SCALE, BIAS_SCALE, NOISE_SCALE, FIRST_LAYER_SCALE = range(
    4
)  # then the other layers, then the features
POSITION, ENERGY_GRADIENT, FACTOR = range(3)  # the first rows of a chain's state

# The hyperpriors are log-normal. The medians are 2/√fan_in for a layer, 1 for the hidden biases and for a feature's
# factor, and NOISE_MEDIAN for a regression's noise. These are the standard deviations of the logarithms.
FIRST_LAYER_LOG_STD, LATER_LAYER_LOG_STD, BIAS_LOG_STD, FEATURE_LOG_STD, NOISE_LOG_STD = (
    1.0,
    1.5,
    1.0,
    0.7,
    1.5,
)
NOISE_MEDIAN = 0.3
MAX_LOG_FACTOR = 10.0  # the hyperpriors are truncated to the range of `exp`, over six standard deviations out
OUTPUT_BIAS_STD = 2.0  # fixed, since one bias does not identify its scale
# The stable step size falls about as these powers of a hidden layer's scale, and of the output layer's.
HIDDEN_STIFFNESS_EXPONENT, OUTPUT_STIFFNESS_EXPONENT = 0.3, 0.4


class Prior(NamedTuple):
    """A row is a row of a layer's weights. Rows are counted through all layers, from the input side."""

    base_stds: Floats  # (rows, 1, LANES)
    row_scales: Integers  # (rows, 2): the scales whose factors multiply the base
    row_offsets: Integers  # (rows + 1,): the first coordinate of each row
    log_scale_stds: Floats  # (scales,)
    base_noise_std: float
    stiffness_slopes: Floats  # (scales,): ln(stiffness) = stiffness_slopes · position; see `hmc`
    energy_slopes: Floats  # (scales,): of the energy's linear terms, ln(stiffness) and a regression's N·ln σ
    mass_group_indices: Integers  # (coordinates,): coordinates in one group share a mass


def check_priors(lambdas: object, hidden: Hidden) -> Doubles:
    """Return λ with shape (priors, weight layers). NaN means that λ is inferred."""
    if lambdas is None:
        return np.full((1, len(hidden) + 1), np.nan)
    if not (priors := check_lambdas(lambdas, hidden)).all():
        raise ValueError("a prior needs every λ above zero: with λ = 0 the posterior is improper")
    return priors


def build_prior(
    architecture: Architecture,
    total_weight: float,
    density_weight: float,
    lambdas: Doubles,
    options: SamplingOptions,
) -> Prior:
    """Lane i gets lambdas[i % len(lambdas)]. `total_weight` is N, the sum of the row weights.

    `density_weight` is that sum over `Likelihood.select_density_rows`.
    """
    fan_ins, has_noise = architecture.sizes[:-1], architecture.likelihood.has_noise
    layer_count, feature_groups = len(fan_ins), options.group_features(architecture.feature_count)
    base_noise_std = (options.noise_std or NOISE_MEDIAN) if has_noise else 1.0
    noise_log_std = NOISE_LOG_STD * (has_noise and options.noise_std is None)
    if is_inferred := np.isnan(lambdas).all():
        layer_stds = np.tile(2 / np.sqrt(fan_ins), (LANES, 1))
        layer_scales = [FIRST_LAYER_SCALE + layer for layer in range(layer_count)]
    else:  # λ = σ²_noise / (N·σ²_weight), so the weights' scale follows the noise's
        layer_stds = base_noise_std / np.sqrt(total_weight * np.resize(lambdas, (LANES, layer_count)))
        layer_scales = [NOISE_SCALE] * layer_count
    layer_log_stds = is_inferred * np.array([FIRST_LAYER_LOG_STD] + [LATER_LAYER_LOG_STD] * (layer_count - 1))
    bias_log_std = BIAS_LOG_STD * (options.bias_deviation is None and layer_count > 1)
    feature_log_stds = np.full(feature_groups.max() + 1, FEATURE_LOG_STD)
    log_stds = np.hstack([0, bias_log_std, noise_log_std, layer_log_stds, feature_log_stds])
    layer_exponents = [HIDDEN_STIFFNESS_EXPONENT] * (layer_count - 1) + [OUTPUT_STIFFNESS_EXPONENT]
    exponents = np.hstack([0, 0, -1.0 * is_inferred, layer_exponents, 0 * feature_log_stds])
    energy_slopes = exponents * log_stds
    energy_slopes[NOISE_SCALE] += density_weight * noise_log_std

    feature_scales = np.where(
        feature_groups < 0, CONSTANT_SCALE, FIRST_LAYER_SCALE + layer_count + feature_groups
    )
    stds, row_scales, row_lengths, mass_groups = [], [], [], [*range(len(log_stds))]
    for layer, (row_count, fan_out) in enumerate(architecture.layer_shapes):
        fan_in, is_output = row_count - 1, layer == layer_count - 1
        bias_std = options.bias_deviation or (OUTPUT_BIAS_STD if is_output else 1.0)
        stds += [layer_stds[:, layer]] * fan_in + [np.full(LANES, bias_std)]
        row_scales += [
            (layer_scales[layer], s) for s in (feature_scales if layer == 0 else [CONSTANT_SCALE] * fan_in)
        ]
        row_scales.append((CONSTANT_SCALE if is_output else BIAS_SCALE, CONSTANT_SCALE))
        row_lengths += [fan_out] * row_count
        # Hidden units are exchangeable, so their outgoing rows share a mass.
        groups = np.arange(row_count) // (1 if layer == 0 else fan_in)
        mass_groups += np.repeat(mass_groups[-1] + 1 + groups, fan_out).tolist()
    base_stds = allocate_lanes(len(stds), 1)
    base_stds[:, 0] = stds
    return Prior(
        base_stds=base_stds,
        row_scales=np.array(row_scales, np.int64),
        row_offsets=np.cumsum([len(log_stds), *row_lengths]),
        log_scale_stds=log_stds.astype(np.float32),
        base_noise_std=float(base_noise_std),
        stiffness_slopes=(exponents * log_stds).astype(np.float32),
        energy_slopes=energy_slopes.astype(np.float32),
        mass_group_indices=np.array(mass_groups),
    )


@inlined
def are_scales_in_range(prior: Prior, position: Floats, lane: int) -> bool:
    is_in_range = True
    for scale, log_std in enumerate(prior.log_scale_stds):
        is_in_range &= abs(position[scale, lane] * log_std) <= MAX_LOG_FACTOR
    return is_in_range


@inlined
def get_row_std(prior: Prior, state: Matrix, row: int) -> Lanes:
    factor = load(state, FACTOR, prior.row_scales[row, 0]) * load(state, FACTOR, prior.row_scales[row, 1])
    return load(view_matrix(prior.base_stds), row, 0) * factor


@compiled
def set_weights(layout: Layout, prior: Prior, state: Matrix) -> None:
    """Map the position to the scales' factors, the network's weights and the noise."""
    for scale in range(len(prior.log_scale_stds)):
        store(state, FACTOR, scale, exp(load(state, POSITION, scale) * prior.log_scale_stds[scale]))
    noise = view_matrix(layout.noise)
    inverse_factor = exp(load(state, POSITION, NOISE_SCALE) * -prior.log_scale_stds[NOISE_SCALE])
    store(noise, 0, INVERSE_NOISE, inverse_factor / prior.base_noise_std)
    store(noise, 0, NOISE_GRADIENT, inverse_factor * 0.0)
    row = 0
    for layer in range(len(layout.matrices)):
        weights = get_matrix(layout, layer, WEIGHTS)
        for i in range(weights.rows):
            std, offset = get_row_std(prior, state, row), prior.row_offsets[row]
            for j in range(weights.columns):
                store(weights, i, j, std * load(state, POSITION, offset + j))
            row += 1


@compiled
def set_energy_gradient(layout: Layout, prior: Prior, state: Matrix) -> None:
    """Pull backprop's gradient back to the position by the chain rule, and add the prior's."""
    for scale in range(len(prior.log_scale_stds)):
        gradient = load(state, POSITION, scale) + prior.energy_slopes[scale]
        if scale == NOISE_SCALE:
            gradient = fma(
                load(view_matrix(layout.noise), 0, NOISE_GRADIENT), prior.log_scale_stds[scale], gradient
            )
        store(state, ENERGY_GRADIENT, scale, gradient)
    row = 0
    for layer in range(len(layout.matrices)):
        gradients = get_matrix(layout, layer, GRADIENT)
        for i in range(gradients.rows):
            std, offset = get_row_std(prior, state, row), prior.row_offsets[row]
            log_std_gradient = std * 0.0
            for j in range(gradients.columns):
                z, g = load(state, POSITION, offset + j), std * load(gradients, i, j)
                store(state, ENERGY_GRADIENT, offset + j, g + z)
                log_std_gradient = fma(g, z, log_std_gradient)
            for scale in prior.row_scales[row, 0], prior.row_scales[row, 1]:
                gradient = fma(
                    log_std_gradient, prior.log_scale_stds[scale], load(state, ENERGY_GRADIENT, scale)
                )
                store(state, ENERGY_GRADIENT, scale, gradient)
            row += 1


@inlined
def update_scales_centered(
    prior: Prior, position: Floats, scratch: Doubles, rng: np.random.Generator
) -> None:
    """Update each scale by random-walk Metropolis with the weights held fixed, which leaves the likelihood unchanged.

    HMC moves a scale slowly where the data determine its weights. This centred update is efficient exactly there.
    """
    for scale, log_std in enumerate(prior.log_scale_stds):
        if not log_std or scale == NOISE_SCALE:
            continue
        squares, factors, count = scratch[0], scratch[1], 0
        squares[:] = 0
        for row in range(len(prior.row_scales)):
            if scale in (prior.row_scales[row, 0], prior.row_scales[row, 1]):
                for k in range(prior.row_offsets[row], prior.row_offsets[row + 1]):
                    count += 1
                    for lane in range(LANES):
                        squares[lane] += position[k, lane] * position[k, lane]
        proposal_width = 8 / np.sqrt(
            2 * count + 1 / (log_std * log_std)
        )  # 2.3 conditional standard deviations
        for lane in range(LANES):
            factors[lane] = 1
            for _ in range(3):
                shift = (rng.random() - 0.5) * proposal_width
                old, factor = position[scale, lane], exp(-shift)
                new, squared_norm = old + shift / log_std, squares[lane] * factors[lane] * factors[lane]
                energy_change = (
                    count * shift + (squared_norm * (factor * factor - 1) + new * new - old * old) / 2
                )
                if energy_change < rng.standard_exponential():
                    position[scale, lane] = new
                    factors[lane] *= factor
        for row in range(len(prior.row_scales)):
            if scale in (prior.row_scales[row, 0], prior.row_scales[row, 1]):
                for k in range(prior.row_offsets[row], prior.row_offsets[row + 1]):
                    for lane in range(LANES):
                        position[k, lane] *= factors[lane]
