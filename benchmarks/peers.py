"""The same training implemented in each library: full-batch descent in float32, one network per λ.

Each `prepare_` function takes a `Job`, does all setup and compilation, and returns a function from a number of
epochs to the final training loss of each network.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from l2lab import Network, train

type Floats = NDArray[np.float32]
type Losses = NDArray[np.floating] | list[float]
type Run = Callable[[int], Losses]
LEARNING_RATE = 0.1


@dataclass(frozen=True)
class Job:
    X: Floats
    y: Floats
    hidden: tuple[int, ...]
    activation: str
    lambdas: Floats
    regularizer: str = "l2"  # only l2lab and JAX have the others

    @property
    def initial_network(self) -> Network:
        return train(self.X, self.y, self.hidden, epochs=0)[0]


def prepare_l2lab(job: Job) -> Run:
    def run(epochs: int) -> Losses:
        options: dict[str, Any] = {"activation": job.activation, "regularizer": job.regularizer}
        networks = train(job.X, job.y, job.hidden, job.lambdas, epochs=epochs, n_jobs=1, **options)
        return [network.metrics["train_loss"][-1] for network in networks]

    return run


def prepare_jax(job: Job, dataset_count: int = 1) -> Run:
    """jit + vmap + a compiled loop. If `dataset_count` > 1, a second vmap runs over the data sets."""
    import jax
    import jax.numpy as jnp
    from jax import Array

    type Layers = list[tuple[Array, Array]]  # weights and biases

    activate = jnp.tanh if job.activation == "tanh" else jax.nn.relu

    def compute_loss(
        layers: Layers, X: Array, y: Array, dropout_rate: Array | None = None, epoch: Array | int = 0
    ) -> Array:
        for i, (weights, biases) in enumerate(layers):
            if dropout_rate is not None:  # as in l2lab, the networks share their random numbers
                key = jax.random.fold_in(jax.random.key(i), epoch)
                X = jnp.where(jax.random.uniform(key, X.shape) >= dropout_rate, X / (1 - dropout_rate), 0)
            logits = X @ weights + biases
            X = activate(logits)
        return jnp.mean(jax.nn.softplus(logits[:, 0]) - y * logits[:, 0])

    def update_weights(w: Array, dw: Array, strength: Array) -> Array:
        if job.regularizer in ("l2", "decay"):  # with plain descent they are the same
            return w - LEARNING_RATE * (dw + strength * w)
        w -= LEARNING_RATE * dw
        return (
            w - jnp.clip(w, -LEARNING_RATE * strength, LEARNING_RATE * strength)
            if job.regularizer == "l1"
            else w
        )

    def fit(layers: Layers, X: Array, y: Array, strength: Array, epochs: Array) -> Array:
        def run_epoch(epoch: Array, layers: Layers) -> Layers:
            gradients = jax.grad(compute_loss)(
                layers, X, y, strength if job.regularizer == "dropout" else None, epoch
            )
            return [
                (update_weights(w, dw, strength), b - LEARNING_RATE * db)
                for (w, b), (dw, db) in zip(layers, gradients, strict=True)
            ]

        return compute_loss(jax.lax.fori_loop(0, epochs, run_epoch, layers), X, y)

    batched, X, y, initial = jax.vmap(fit, (None, None, None, 0, None)), job.X, job.y, job.initial_network
    lambdas = job.lambdas
    if len(lambdas) == 1:  # a batch of one would only slow JAX down
        batched, lambdas = fit, lambdas[0]
    if dataset_count > 1:
        batched = jax.vmap(batched, (None, 0, 0, None, None))
        X, y = np.stack([X] * dataset_count), np.stack([y] * dataset_count)
    arguments = jax.device_put((list(zip(initial.weights, initial.biases, strict=True)), X, y, lambdas))
    compiled = jax.jit(batched).lower(*arguments, 1).compile()
    return lambda epochs: np.asarray(compiled(*arguments, epochs))


def _run_batched_descent(job: Job, xp: ModuleType, epochs: int) -> Losses:
    """Hand-written backprop on stacks of matrices, in the operations that NumPy and PyTorch share."""
    initial, tanh = job.initial_network, job.activation == "tanh"
    X, y, decay = (
        xp.asarray(a) for a in (job.X, job.y[:, None], 1 - LEARNING_RATE * job.lambdas[:, None, None])
    )
    weights = [xp.asarray(np.stack([w] * len(decay))) for w in initial.weights]
    biases = [xp.asarray(np.stack([b[None]] * len(decay))) for b in initial.biases]
    for epoch in range(epochs + 1):
        inputs = [X]
        for w, b in zip(weights[:-1], biases, strict=False):
            z = inputs[-1] @ w
            z += b
            inputs.append(xp.tanh(z, out=z) if tanh else xp.clip(z, 0, None, out=z))
        logits = inputs[-1] @ weights[-1] + biases[-1]
        if epoch == epochs:
            break
        delta = (0.5 + 0.5 * xp.tanh(logits / 2) - y) * (LEARNING_RATE / len(y))
        for w, b, h in zip(weights[::-1], biases[::-1], inputs[::-1], strict=True):
            step = h.mT @ delta
            b -= delta.sum(1)[:, None]
            if h is not X:
                delta = delta * w.mT if w.shape[-1] == 1 else delta @ w.mT
                delta *= 1 - h * h if tanh else h > 0
            w *= decay
            w -= step
    return np.logaddexp(0, np.asarray(logits * (1 - 2 * y))).mean((1, 2))


def prepare_numpy(job: Job) -> Run:
    return partial(_run_batched_descent, job, np)


def prepare_torch(job: Job) -> Run:
    import torch

    torch.set_num_threads(1)
    return torch.inference_mode()(partial(_run_batched_descent, job, torch))


def prepare_scikit_learn(job: Job) -> Run:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    initial, n = job.initial_network, len(job.y)

    class FixedInitializationClassifier(MLPClassifier):
        def _initialize(self, *arguments: object) -> None:
            super()._initialize(*arguments)
            self.coefs_, self.intercepts_ = (
                [w.copy() for w in initial.weights],
                [b.copy() for b in initial.biases],
            )

    def fit(epochs: int, strength: float) -> float:
        settings = {
            "solver": "sgd",
            "momentum": 0,
            "batch_size": n,
            "shuffle": False,
            "n_iter_no_change": np.inf,
        }
        model = FixedInitializationClassifier(
            job.hidden,
            job.activation,
            alpha=n * strength,
            learning_rate_init=LEARNING_RATE,
            max_iter=epochs,
            **settings,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return -np.log(model.fit(job.X, job.y).predict_proba(job.X)[range(n), job.y.astype(int)]).mean()

    return lambda epochs: [fit(epochs, strength) for strength in job.lambdas.tolist()]


PEERS: dict[str, Callable[[Job], Run]] = {
    "JAX": prepare_jax,
    "JAX, 9 data sets": partial(prepare_jax, dataset_count=9),
    "PyTorch": prepare_torch,
    "NumPy": prepare_numpy,
    "scikit-learn": prepare_scikit_learn,
}
