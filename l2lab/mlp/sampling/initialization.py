"""Start the chains near the posterior. On a large table mini-batches get there far sooner than trajectories do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from l2lab.mlp.architecture import Architecture
from l2lab.mlp.losses import ROW_WEIGHT, TARGET
from l2lab.mlp.network import Network, stack_networks
from l2lab.mlp.sampling.adaptation import sum_rows
from l2lab.mlp.sampling.options import SamplingOptions
from l2lab.mlp.sampling.prior import FIRST_LAYER_SCALE, NOISE_SCALE, Prior
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats
from l2lab.mlp.training import train

BATCH_SIZE, LEARNING_RATE = 64, 0.02
PRIOR_PRECISIONS = np.cumprod([0.5] + [1.4] * (LANES - 1))  # the candidates for N·λ
PRECISION_FACTOR = 0.6  # an average of networks needs less L2 than the best single one
# The factors that a scale can start at. A discrete choice needs no logarithm, whose last bit depends on the CPU.
LOG_FACTORS = np.arange(-32, 17) / 4
FACTORS = np.exp(LOG_FACTORS).astype(np.float32).astype(float)


def fit_initial_positions(
    samples: Floats,
    architecture: Architecture,
    prior: Prior,
    options: SamplingOptions,
    seed: Sequence[int],
    n_jobs: int | None,
) -> Doubles:
    """Return positions with shape (coordinates, chains): MAP estimates, with the scales that fit them best."""
    networks, chain_count = _train_networks(samples, architecture, options, seed, n_jobs), options.chains
    scale_count, row_lengths = len(prior.log_scale_stds), np.diff(prior.row_offsets)
    weights = np.hstack([layer.reshape(chain_count, -1) for layer in stack_networks(networks).layers]).T
    weights = weights / np.tile(prior.base_stds[:, 0], chain_count // LANES).repeat(
        row_lengths, axis=0
    ).astype(float)
    layer_scales, scales = prior.row_scales[:, 0].repeat(row_lengths), np.zeros((scale_count, chain_count))
    for scale in np.flatnonzero(prior.log_scale_stds[: FIRST_LAYER_SCALE + len(architecture.layer_shapes)]):
        is_scaled = layer_scales == scale
        if scale == NOISE_SCALE:
            variances = (
                2
                * np.array([network.metrics["train_loss"][-1] for network in networks])
                / prior.base_noise_std**2
            )
        else:
            variances = sum_rows(weights[is_scaled] ** 2) / is_scaled.sum()
        indices = np.searchsorted(FACTORS[:-1], np.sqrt(variances))
        scales[scale] = LOG_FACTORS[indices] / prior.log_scale_stds[scale]
        weights[is_scaled] /= FACTORS[indices]
    return np.vstack([scales, weights])


def _train_networks(
    samples: Floats,
    architecture: Architecture,
    options: SamplingOptions,
    seed: Sequence[int],
    n_jobs: int | None,
) -> list[Network]:
    """Train a network for each chain. Short chains stay near its λ, so a fifth of the rows validate that first."""
    samples = samples[samples[:, ROW_WEIGHT] > 0]
    X, row_weights = samples[:, : architecture.feature_count], samples[:, ROW_WEIGHT].astype(float)
    y = samples[:, TARGET].astype(float).clip(*architecture.likelihood.bounds)
    settings: dict[str, Any] = {
        "hidden": architecture.hidden,
        "likelihood": architecture.likelihood,
        "activation": architecture.activation,
        "optimizer": "adam",
        "anneal": True,
        "batch_size": BATCH_SIZE,
        "learning_rate": LEARNING_RATE,
        "seed": int(np.random.SeedSequence(list(seed)).generate_state(1)[0]),
        "n_jobs": n_jobs,
    }
    lambdas = np.minimum(PRIOR_PRECISIONS / sum_rows(row_weights), 1)
    is_held_out = np.random.default_rng(list(seed)).permutation(len(y)) % 5 == 0
    best_index = LANES // 2
    if np.ptp(y[~is_held_out]):
        candidates = train(
            X[~is_held_out],
            y[~is_held_out],
            lambdas=lambdas,
            row_weights=row_weights[~is_held_out],
            validation=(X[is_held_out], y[is_held_out]),
            epochs=options.init_epochs // 2,
            **settings,
        )
        losses = np.array([network.metrics["val_loss"][-1] for network in candidates])
        best_index = 1 + int(np.argmin(losses[:-2] + losses[1:-1] + losses[2:]))
    strengths, starts = [PRECISION_FACTOR * lambdas[best_index]] * options.chains, range(options.chains)
    return train(
        X,
        y,
        lambdas=strengths,
        row_weights=row_weights,
        starts=starts,
        epochs=options.init_epochs,
        **settings,
    )
