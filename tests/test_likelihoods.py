"""Training under each likelihood, against finite differences, SciPy and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression, Ridge

from l2lab import Table, best_lambda, sweep, train
from l2lab.distributions import RegressionTeacher
from l2lab.mlp.likelihoods import Gaussian, StudentT
from l2lab.mlp.network import stack_networks
from l2lab.mlp.options import GRIDS
from tests.oracles import LIKELIHOODS, compute_log_densities, compute_outputs, draw_targets

rng = np.random.default_rng(0)
X = rng.standard_normal((70, 4)).astype(np.float32).astype(float)
TARGETS = {likelihood: draw_targets(likelihood, 2 * X[:, 0], rng) for likelihood in LIKELIHOODS}


def get_layers(network):
    return [np.vstack(pair).astype(float) for pair in zip(network.weights, network.biases, strict=True)]


@given(
    st.sampled_from(LIKELIHOODS),
    st.lists(st.integers(1, 7), max_size=2).map(tuple),
    st.sampled_from(["tanh", "relu"]),
    st.integers(0, 100),
)
def test_weighted_step_matches_finite_differences(likelihood, hidden, activation, seed):
    y, weights = TARGETS[likelihood], np.random.default_rng(seed).uniform(0, 3, len(X))
    options = {"likelihood": likelihood, "activation": activation, "seed": seed, "row_weights": weights}
    start, stepped = (train(X, y, hidden, epochs=epochs, learning_rate=1, **options)[0] for epochs in (0, 1))
    layers = get_layers(start)
    # A regression's loss is zero for a perfect fit.
    constant = compute_log_densities(y[:, None], y, likelihood)[0] if start.likelihood.is_regression else 0

    def compute_loss():
        densities = compute_log_densities(compute_outputs(layers, X, activation), y, likelihood)
        return constant - np.average(densities, weights=weights)

    assert start.history.train_loss.item() == pytest.approx(compute_loss(), abs=5e-5)
    for layer, stepped_layer in zip(layers, get_layers(stepped), strict=True):
        for index in np.ndindex(layer.shape):
            value, losses = layer[index], []
            for layer[index] in value + 1e-7, value - 1e-7:
                losses.append(compute_loss())
            layer[index] = value
            assert value - stepped_layer[index] == pytest.approx((losses[0] - losses[1]) / 2e-7, abs=2e-5)


def test_gaussian_without_hidden_layer_is_ridge_regression():
    (network,) = train(X, TARGETS["gaussian"], (), 0.3, likelihood="gaussian")
    np.testing.assert_allclose(
        network.predict(X), Ridge(70 * 0.3).fit(X, TARGETS["gaussian"]).predict(X), atol=1e-4
    )
    with pytest.raises(ValueError, match="call predict"):
        network.predict_proba(X)


def test_categorical_without_hidden_layer_is_multinomial_regression():
    y = TARGETS["categorical"]
    (network,) = train(X, y, (), 0.05, likelihood="categorical")
    expected = LogisticRegression(alpha=70 * 0.05, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(network.predict_proba(X), expected.predict_proba(X), atol=1e-4)
    assert network.history.train_accuracy.item() == expected.score(X, y) == np.mean(network.predict(X) == y)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("scale", [0, 1, 3000])
def test_log_density_and_loss_match_scipy_at_any_scale(likelihood, scale):
    y = TARGETS[likelihood]
    (network,) = train(scale * X, y, (), epochs=0, likelihood=likelihood, bias_start="zero")
    outputs = compute_outputs(get_layers(network), scale * X)
    expected = compute_log_densities(outputs, y, likelihood)
    actual = stack_networks([network]).predict_log_density(scale * X, y)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-3)
    constant = getattr(network.likelihood, "log_normalizer", 0)
    assert network.history.train_loss.item() + constant == pytest.approx(-expected.mean(), rel=1e-4)
    if not network.likelihood.is_regression:  # at scale 0 all logits tie
        assert network.history.train_accuracy.item() == np.mean(network.predict(scale * X) == y)


@pytest.mark.parametrize(("likelihood", "expected"), [(Gaussian(), stats.norm()), (StudentT(), stats.t(8))])
def test_noise_distribution_matches_scipy(likelihood, expected):
    residuals = np.linspace(-30, 30, 601)
    np.testing.assert_allclose(likelihood.compute_noise_cdf(residuals), expected.cdf(residuals), atol=1e-12)
    assert likelihood.noise_variance == pytest.approx(expected.var())


@pytest.mark.parametrize("regularizer", GRIDS)
@pytest.mark.parametrize("likelihood", ["categorical", "gaussian"])
def test_every_regularizer_reduces_overfitting_on_table(likelihood, regularizer):
    inputs, signal = RegressionTeacher(noise=0).sample(600, 0)
    table = Table(inputs, draw_targets(likelihood, signal, np.random.default_rng(0)))
    runs = sweep(table, 60, likelihood=likelihood, regularizer=regularizer, replicates=2, epochs=1000)
    assert best_lambda(runs).val_loss.mean() < 0.8 * runs[runs.lambda_1 == 0].val_loss.mean()


def test_regression_teacher_has_unit_signal_and_given_noise():
    (inputs, noisy), (same_inputs, clean) = (
        RegressionTeacher(noise=noise).sample(5000, 1) for noise in (0.5, 0)
    )
    assert np.array_equal(inputs, same_inputs)
    assert (clean.std(), (noisy - clean).std()) == pytest.approx((1, 0.5), rel=0.05)


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        ("bernoulli", TARGETS["categorical"], 'likelihood="categorical"'),
        ("categorical", TARGETS["gaussian"], "integers from 0"),
        ("categorical", 60 * TARGETS["categorical"], "121 classes"),
        ("gaussian", np.ones(70), "constant"),
        ("gaussian", 1e5 + TARGETS["gaussian"], "standardise y"),
        ("gaussian", np.r_[np.inf, TARGETS["gaussian"][1:]], r"y\[0\] is inf"),
        ("poisson", TARGETS["categorical"], "likelihood must be one of"),
    ],
)
def test_invalid_target_is_named(likelihood, y, message):
    with pytest.raises(ValueError, match=message):
        train(X, y, likelihood=likelihood)
