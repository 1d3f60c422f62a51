"""The engine against independent oracles: finite differences, NumPy and scikit-learn."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

from l2lab import LAMBDAS, train
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.likelihoods import Bernoulli
from l2lab.mlp.sampling.shards import compute_shard_gradient
from l2lab.mlp.simd.arrays import describe_matrix
from l2lab.mlp.workspace import Workspace, pack_samples


def make_samples(n, inputs, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, inputs)).astype(np.float32).astype(float)
    return X, (X[:, 0] + rng.standard_normal(n) > 0).astype(int)


def compute_logits(weights, biases, X, activation):
    for w, b in zip(weights[:-1], biases, strict=False):
        X = np.tanh(X @ w + b) if activation == "tanh" else np.maximum(X @ w + b, 0)
    return (X @ weights[-1] + biases[-1])[:, 0]


def compute_objective(weights, biases, X, y, lambdas, activation):
    loss = np.logaddexp(0, (1 - 2 * y) * compute_logits(weights, biases, X, activation)).mean()
    return loss + sum(strength * np.sum(w**2) for strength, w in zip(lambdas, weights, strict=True)) / 2


@given(
    n=st.integers(1, 130),
    inputs=st.integers(1, 12),
    hidden=st.lists(st.integers(1, 13), max_size=3).map(tuple),
    activation=st.sampled_from(["tanh", "relu"]),
    seed=st.integers(0, 100),
)
def test_step_matches_finite_differences(n, inputs, hidden, activation, seed):
    X, y = make_samples(n, inputs, seed)
    lambdas = tuple(np.random.default_rng(seed).uniform(0, 1, len(hidden) + 1))
    start, after = (
        train(X, y, hidden, lambdas, epochs=epochs, learning_rate=1, activation=activation, seed=seed)[0]
        for epochs in (0, 1)
    )
    weights, biases = [w.astype(float) for w in start.weights], [b.astype(float) for b in start.biases]
    squared_norm = 0
    for array, stepped in zip(weights + biases, after.weights + after.biases, strict=True):
        for index in np.ndindex(array.shape):
            value, objectives = array[index], []
            for array[index] in value + 1e-7, value - 1e-7:
                objectives.append(compute_objective(weights, biases, X, y, lambdas, activation))
            array[index] = value
            gradient = (objectives[0] - objectives[1]) / 2e-7
            squared_norm += gradient**2
            assert value - stepped[index] == pytest.approx(gradient, abs=1e-5)
    assert start.history.gradient_norm.item() == pytest.approx(np.sqrt(squared_norm), abs=1e-4)
    assert start.history.objective.item() == pytest.approx(
        compute_objective(weights, biases, X, y, lambdas, activation), rel=1e-5
    )


def fit_scikit_learn(start, X, y, alpha, epochs, **options):
    options = {"solver": "sgd", "momentum": 0, "batch_size": len(y), "learning_rate_init": 0.1} | options

    class SameStart(MLPClassifier):
        def _initialize(self, *arguments):
            super()._initialize(*arguments)
            self.coefs_ = [w.astype(float) for w in start.weights]
            self.intercepts_ = [b.astype(float) for b in start.biases]

    model = SameStart(start.sizes[1:-1], start.activation, alpha=alpha, **options)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(epochs):
            model.partial_fit(X, y, classes=[0, 1])
    return model


@pytest.mark.parametrize(
    ("n", "inputs", "hidden", "activation", "optimizer"),
    [
        (1, 1, (1,), "tanh", "gd"),
        (1, 3, (4,), "relu", "gd"),
        (61, 10, (20,), "tanh", "gd"),
        (23, 2, (20, 10), "relu", "gd"),
        (40, 7, (3, 1, 6), "tanh", "gd"),
        (131, 70, (90, 67), "tanh", "gd"),  # more terms than one strip of the matrix product holds
        (50, 5, (7,), "tanh", "adam"),
    ],
)
def test_trained_weights_match_scikit_learn(n, inputs, hidden, activation, optimizer):
    X, y = make_samples(n, inputs)
    lambdas, rate = [*LAMBDAS, 0.03], 0.1 if optimizer == "gd" else 0.01
    (start,) = train(X, y, hidden, epochs=0, activation=activation)
    networks = train(
        X, y, hidden, lambdas, epochs=30, activation=activation, optimizer=optimizer, learning_rate=rate
    )
    for i in 0, 10, 16:
        solver = {"solver": "adam"} if optimizer == "adam" else {}
        peer = fit_scikit_learn(start, X, y, n * lambdas[i], 30, learning_rate_init=rate, **solver)
        for actual, expected in zip(
            networks[i].weights + networks[i].biases, peer.coefs_ + peer.intercepts_, strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=5e-5)
        probability = peer.predict_proba(X)[:, 1]
        np.testing.assert_allclose(networks[i].predict_proba(X), probability, atol=5e-5)
        assert networks[i].history.train_loss.item() == pytest.approx(
            log_loss(y, probability, labels=[0, 1]), abs=5e-5
        )
        assert networks[i].history.train_accuracy.item() == peer.score(X, y)


def test_epoch_takes_one_step_per_batch():
    """With equal rows the order does not matter, so 10 rows in fours are three full steps, the last of two rows."""
    X, y = np.tile([[0.5, -1.0]], (10, 1)), np.ones(10)
    (batched,), (full,) = train(X, y, (3,), 0.1, epochs=2, batch_size=4), train(X, y, (3,), 0.1, epochs=6)
    np.testing.assert_allclose(batched.weights[0], full.weights[0], atol=1e-6)


def test_shuffling_keeps_rows_with_labels():
    """At a tiny learning rate, an epoch of five batches adds up to five times the full gradient."""
    X, y = make_samples(40, 3)
    start, batched, full = (
        train(X, y, (4,), **options)[0].weights[0]
        for options in [
            {"epochs": 0},
            {"epochs": 1, "batch_size": 8, "learning_rate": 1e-3},
            {"epochs": 1, "learning_rate": 5e-3},
        ]
    )
    np.testing.assert_allclose(batched - start, full - start, atol=0.02 * abs(full - start).max())


def test_annealing_decays_learning_rate_linearly():
    """With no input only the decay acts on the first layer."""
    X, y = np.zeros((2, 1)), [0, 1]
    (start,), (network,) = train(X, y, (2,), epochs=0), train(X, y, (2,), 1.0, epochs=4, anneal=True)
    np.testing.assert_allclose(
        network.weights[0], start.weights[0] * np.prod(1 - 0.1 * np.array([1, 0.75, 0.5, 0.25])), rtol=1e-6
    )


@pytest.mark.parametrize("scale", [1e-4, 1, 30, 1e4])
def test_loss_is_accurate_for_small_and_huge_logits(scale):
    X, y = make_samples(200, 1)
    (network,) = train(X * scale, y, (), epochs=0)
    expected = compute_objective(network.weights, network.biases, X * scale, y, [0], "tanh")
    assert network.history.train_loss.item() == pytest.approx(expected, rel=2e-6)


def test_strong_decay_reaches_exactly_zero():
    (network,) = train(*make_samples(20, 3), (4,), 4.0, epochs=3000)
    assert not network.weights[0].any()


def test_deep_network_with_decayed_weights_has_no_denormal_gradient():
    """Each layer multiplies the delta by 5e-7, so the first layer's would be about 1e-39."""
    workspace = Workspace(Architecture(2, (5,) * 6, "tanh", Bernoulli()))
    for layer in workspace.weights:
        layer[:-1], layer[-1] = 1e-7, 0.1
    samples = pack_samples(np.ones((1, 2)), 1)
    compute_shard_gradient(workspace.layout, describe_matrix(samples), False, np.zeros((2, 16)))
    magnitudes = [abs(gradient[gradient != 0]) for gradient in workspace.gradients]
    assert magnitudes[-3].size and np.concatenate(magnitudes).min() >= np.finfo(np.float32).smallest_normal
