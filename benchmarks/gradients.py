"""Check the hand-written gradient of each likelihood against JAX's automatic differentiation."""

import jax
import jax.numpy as jnp
import numpy as np

from l2lab import train

type Layers = list[tuple[jax.Array, jax.Array]]
STRENGTH = 0.1


def compute_objective(layers: Layers, X: jax.Array, y: jax.Array, likelihood: str) -> jax.Array:
    for weights, biases in layers:
        outputs = X @ weights + biases
        X = jnp.tanh(outputs)
    if likelihood == "categorical":
        log_densities = jax.nn.log_softmax(outputs)[jnp.arange(len(y)), y]
    elif likelihood == "bernoulli":
        log_densities = jax.nn.log_sigmoid((2 * y - 1) * outputs[:, 0])
    elif likelihood == "gaussian":
        log_densities = jax.scipy.stats.norm.logpdf(y, outputs[:, 0])
    else:
        log_densities = jax.scipy.stats.t.logpdf(y, 8, outputs[:, 0])
    return STRENGTH / 2 * sum((weights**2).sum() for weights, _ in layers) - log_densities.mean()


def main() -> None:
    rng = np.random.default_rng(0)
    X, numbers = rng.standard_normal((130, 9)), 2 * rng.standard_normal(130)
    labels = {"bernoulli": rng.integers(2, size=130), "categorical": rng.integers(7, size=130)}
    for likelihood, y in (labels | {"gaussian": numbers, "student_t": numbers}).items():
        # At a learning rate of 1, the first step is minus the gradient.
        networks = [
            train(X, y, (11, 6), STRENGTH, epochs=e, learning_rate=1, likelihood=likelihood)[0]
            for e in (0, 1)
        ]
        before, after = (list(zip(network.weights, network.biases, strict=True)) for network in networks)
        expected = jax.grad(compute_objective)(before, X, y, likelihood)
        errors = jax.tree.map(
            lambda old, new, gradient: abs(old - new - gradient).max(), before, after, expected
        )
        print(
            f"{likelihood}: the largest difference from JAX's gradient is {(error := max(jax.tree.leaves(errors))):.1e}"
        )
        assert error < 1e-5


if __name__ == "__main__":
    main()
