"""The default model of `sample_posterior` in JAX, in the same coordinates, for the peers to sample."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from l2lab.mlp.architecture import Architecture
from l2lab.mlp.sampling import SamplingOptions, build_sampler, prior
from l2lab.mlp.simd.lanes import Floats

type Energy = Callable[[jax.Array], jax.Array]


def compute_logits(position: jax.Array, X: jax.Array, architecture: Architecture) -> jax.Array:
    offset = prior.FIRST_LAYER_SCALE + len(architecture.layer_shapes)
    for layer, (rows, columns) in enumerate(architecture.layer_shapes):
        log_std = prior.LATER_LAYER_LOG_STD if layer else prior.FIRST_LAYER_LOG_STD
        std = 2 / (rows - 1) ** 0.5 * jnp.exp(log_std * position[prior.FIRST_LAYER_SCALE + layer])
        z = position[offset : offset + rows * columns].reshape(rows, columns)
        X, offset = X @ (z[:-1] * std), offset + z.size
        if layer < len(architecture.hidden):
            X += z[-1] * jnp.exp(prior.BIAS_LOG_STD * position[prior.BIAS_SCALE])
            X = jnp.tanh(X) if architecture.activation == "tanh" else jax.nn.relu(X)
    return X[:, 0] + prior.OUTPUT_BIAS_STD * z[-1]


def build_energy(X: Floats, y: Floats, hidden: tuple[int, ...], activation: str) -> tuple[Energy, Floats]:
    """Return the energy and each chain's initial position, having checked its gradient against the engine's."""
    sampler = build_sampler(X, y, hidden, None, None, 0, SamplingOptions(activation=activation))

    def compute_energy(position: jax.Array) -> jax.Array:
        logits = compute_logits(position, X, sampler.architecture)
        return (jax.nn.softplus(logits) - y * logits).sum() + position @ position / 2

    (group,), slopes = sampler.groups, sampler.prior.stiffness_slopes
    group.chains.step_sizes[:] = 1e-15
    group.sample_draws(1, lambda _: None)
    starts, gradient = (
        group.chains.state[prior.POSITION].T,
        group.chains.state[prior.ENERGY_GRADIENT, :, 0].copy(),
    )
    gradient[: len(slopes)] -= slopes
    np.testing.assert_allclose(
        jax.jit(jax.grad(compute_energy))(starts[0]), gradient, atol=0.01 * abs(gradient).max()
    )
    return compute_energy, starts
