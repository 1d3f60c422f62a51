"""Approximate leave-one-out against real refits, and `estimate_lambda` against test losses."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge

from l2lab import LAMBDAS, Network, Planar, estimate_lambda, predict_lambda, train
from l2lab.distributions import standardized
from l2lab.estimation import score_lambda_path
from l2lab.mlp import leave_one_out
from l2lab.mlp.leave_one_out import compute_jacobian, estimate_optimism
from l2lab.mlp.likelihoods import Bernoulli, Categorical, Gaussian

rng = np.random.default_rng(0)
X = rng.standard_normal((120, 4)).astype(np.float32)
SIGNAL = X[:, 0] - X[:, 1] + 0.7 * rng.standard_normal(120)
TARGETS = {
    "bernoulli": (SIGNAL > 0).astype(int),
    "categorical": np.digitize(SIGNAL, [-0.6, 0.6]),
    "gaussian": SIGNAL / 1.6,
    "student_t": SIGNAL / 1.6,
}


def compare_with_refits(model, likelihood, inputs, y, weights, alpha):
    """Return ALO's optimism for a linear `model` with the penalty `alpha`, and that of refitting without each row."""
    design = np.column_stack([inputs, np.ones(len(y))])  # so that the bias is penalised too

    def fit_network(rows):
        coefficients = np.atleast_2d(model.fit(design[rows], y[rows], sample_weight=weights[rows]).coef_).T
        return Network([coefficients[:-1]], [coefficients[-1]], "tanh", likelihood=likelihood)

    def compute_losses(network):
        return likelihood.compute_losses(
            y, likelihood.compute_mean(inputs @ network.weights[0] + network.biases[0])
        )

    indices = np.arange(len(y))
    network, strength = fit_network(indices), alpha / weights.sum()
    left_out = [compute_losses(fit_network(indices != i))[i] for i in indices]
    expected = np.average(left_out - compute_losses(network), weights=weights)
    return estimate_optimism(network, inputs, y, weights, [strength], strength), expected


@given(st.integers(3, 15), st.integers(1, 20), st.floats(0.05, 20))
def test_optimism_is_exact_for_ridge_regression(row_count, feature_count, alpha):
    rng = np.random.default_rng(row_count)
    inputs, y = rng.standard_normal((row_count, feature_count)), rng.standard_normal(row_count)
    weights = rng.uniform(0.2, 2, row_count)
    actual, expected = compare_with_refits(
        Ridge(alpha, fit_intercept=False), Gaussian(), inputs, y, weights, alpha
    )
    assert actual == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("likelihood", [Bernoulli(), Categorical(3)], ids=repr)
def test_optimism_approximates_refits_of_logistic_regression(likelihood):
    model = LogisticRegression(alpha=2.0, fit_intercept=False, solver="newton-cg", tol=1e-8)
    y = TARGETS[likelihood.name]
    actual, expected = compare_with_refits(model, likelihood, X.astype(float), y, np.ones(len(y)), 2.0)
    assert actual == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_jacobian_matches_finite_differences(activation):
    options = {"likelihood": "categorical", "activation": activation, "epochs": 5}
    (network,) = train(X, TARGETS["categorical"], (5, 3), **options)
    jacobian = compute_jacobian(network, X, [1, 1, 1], 1)
    for layer in range(3):
        weights = [matrix.astype(float) for matrix in network.weights]
        weights[layer][1, 2] += 1e-7
        shifted = compute_jacobian(replace(network, weights=weights), X, [1, 1, 1], 1).outputs
        actual = jacobian.inputs[layer][:, 1, None] * jacobian.deltas[layer][:, :, 2]
        np.testing.assert_allclose(actual, (shifted - jacobian.outputs) / 1e-7, atol=1e-5)
    np.testing.assert_allclose(
        network.likelihood.compute_mean(jacobian.outputs), network.predict_proba(X), atol=1e-6
    )


def test_landmarks_and_subsampling_preserve_optimism(monkeypatch):
    rng = np.random.default_rng(1)
    inputs = rng.standard_normal((1200, 12)).astype(np.float32)
    y = (inputs[:, 0] * inputs[:, 1] + rng.standard_normal(1200) > 0).astype(int)
    arguments = (
        train(inputs, y, lambdas=0.003, epochs=2000)[0],
        inputs,
        y,
        np.ones(1200),
        [0.003, 0.003],
        5e-4,
    )
    monkeypatch.setattr(leave_one_out, "MAX_ROWS", 600)
    approximate = estimate_optimism(*arguments)
    monkeypatch.setattr(leave_one_out, "MAX_ROWS", 1200)
    monkeypatch.setattr(leave_one_out, "LANDMARK_COUNT", 1200)
    assert approximate == pytest.approx(estimate_optimism(*arguments), rel=0.25)


@pytest.mark.parametrize("hidden", [(), (20,), (6, 6)])
@pytest.mark.parametrize("likelihood", TARGETS)
def test_estimate_has_low_regret(likelihood, hidden):
    y, options = TARGETS[likelihood], {"likelihood": likelihood, "epochs": 2000}
    lambdas = estimate_lambda(X[:60], y[:60], hidden, **options)
    networks = train(X[:60], y[:60], hidden, [lambdas, *LAMBDAS], validation=(X[60:], y[60:]), **options)
    estimated, *on_grid = (network.history.val_loss.item() for network in networks)
    assert len(lambdas) == len(hidden) + 1
    assert estimated - min(on_grid) < 0.2 * (on_grid[-1] - min(on_grid))


def test_estimate_follows_label_noise():
    inputs, y = Planar("moons", 0.1).sample(200, 0)
    inputs, formula = standardized(inputs, inputs), predict_lambda(200, 2)[0]
    assert estimate_lambda(inputs, y)[0] < formula / 3
    shuffled = [estimate_lambda(inputs, np.random.default_rng(seed).permutation(y))[0] for seed in range(5)]
    assert np.median(shuffled) > formula


def test_rows_of_zero_weight_and_scale_of_weights_have_no_effect():
    y = TARGETS["bernoulli"]
    weighted = estimate_lambda(X, y, row_weights=1e6 * (np.arange(120) < 80), epochs=500)
    assert weighted == pytest.approx(estimate_lambda(X[:80], y[:80], epochs=500), rel=0.01)


def test_path_respects_learning_rate():
    path = score_lambda_path(X[:10], TARGETS["bernoulli"][:10], learning_rate=1.5, epochs=200)
    assert path.lambdas.max() == pytest.approx(1 / 1.5)


def test_diverged_networks_get_no_probability(monkeypatch):
    def train_and_explode(*arguments, **options):
        networks = train(*arguments, **options)
        for network in networks[:12]:
            network.weights[0][:], network.metrics["train_loss"][-1], network.metrics["diverged"][-1] = (
                np.nan,
                np.nan,
                True,
            )
        return networks

    monkeypatch.setattr("l2lab.estimation.train", train_and_explode)
    path = score_lambda_path(X, TARGETS["bernoulli"], epochs=200)
    assert path.probabilities[12:].sum() == pytest.approx(1)
    assert path.estimate[0] >= 0.99 * path.lambdas[12, 0]


@pytest.mark.parametrize(
    "overrides",
    [
        {"X": np.where(X > 2, np.nan, X)},
        {"X": 1e4 * X},
        {"y": SIGNAL},
        {"y": TARGETS["bernoulli"][1:]},
        {"hidden": (0,)},
        {"row_weights": -np.ones(120)},
        {"epoch": 5},
        {"seed": -1},
    ],
    ids=lambda overrides: next(iter(overrides)),
)
def test_invalid_input_gets_error_of_train(overrides):
    arguments = {"X": X, "y": TARGETS["bernoulli"]} | overrides
    with pytest.raises((ValueError, TypeError)) as expected:
        train(**arguments)
    with pytest.raises(expected.type) as actual:
        estimate_lambda(**arguments)
    assert str(actual.value) == str(expected.value)


def test_other_regularizer_and_divergence_are_named():
    with pytest.raises(ValueError, match='needs regularizer="l2"'):
        estimate_lambda(X, TARGETS["bernoulli"], regularizer="dropout")
    with pytest.raises(ValueError, match="diverged at every λ"):
        estimate_lambda(X, SIGNAL, likelihood="gaussian", learning_rate=50, epochs=50)


@pytest.mark.parametrize(("row_count", "feature_count", "width"), [(20_000, 10, 20), (2000, 100, 100)])
def test_memory_is_bounded(row_count, feature_count, width):
    inputs = np.random.default_rng(0).standard_normal((row_count, feature_count), np.float32)
    tracemalloc.start()
    estimate_lambda(inputs, inputs[:, 0] > 0, width, epochs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
