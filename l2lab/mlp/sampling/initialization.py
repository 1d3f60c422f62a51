"""Start the chains near the posterior. On a large table mini-batches get there far sooner than trajectories do."""

from collections.abc import Sequence

import numpy as np

from l2lab.mlp.architecture import Architecture
from l2lab.mlp.losses import ROW_WEIGHT, TARGET
from l2lab.mlp.network import stack_networks
from l2lab.mlp.sampling.adaptation import sum_rows
from l2lab.mlp.sampling.options import SamplingOptions
from l2lab.mlp.sampling.prior import FIRST_LAYER_SCALE, NOISE_SCALE, Prior
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats
from l2lab.mlp.training import train

BATCH_SIZE, LEARNING_RATE = 64, 0.02
PRIOR_PRECISION = 10.0  # N·λ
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
    row_weights, chain_count = samples[:, ROW_WEIGHT].astype(float), options.chains
    networks = train(
        samples[:, : architecture.feature_count],
        samples[:, TARGET].astype(float).clip(*architecture.likelihood.bounds),
        architecture.hidden,
        [min(1, PRIOR_PRECISION / sum_rows(row_weights))] * chain_count,
        row_weights=row_weights,
        seed=int(np.random.SeedSequence(list(seed)).generate_state(1)[0]),
        starts=range(chain_count),
        n_jobs=n_jobs,
        likelihood=architecture.likelihood,
        activation=architecture.activation,
        optimizer="adam",
        anneal=True,
        epochs=options.init_epochs,
        batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
    )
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
