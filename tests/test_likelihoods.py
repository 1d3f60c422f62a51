"""Training under each likelihood, against finite differences, SciPy and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from sklearn.linear_model import LogisticRegression, Ridge, TweedieRegressor

from l2lab import Table, best_lambda, sweep, train
from l2lab.distributions import RegressionTeacher
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.ensemble import compute_outputs as compute_engine_outputs
from l2lab.mlp.likelihoods import Gaussian, QuasiLikelihood, StudentT
from l2lab.mlp.network import stack_networks
from l2lab.mlp.options import GRIDS
from l2lab.mlp.simd.arrays import allocate_lanes, describe_matrix
from l2lab.mlp.workspace import Workspace, pack_samples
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
    constant = compute_log_densities(y[:, None], y, likelihood)[0] if start.likelihood.has_noise else 0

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
    if "accuracy" in network.likelihood.metric_names:  # at scale 0 all logits tie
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


@pytest.mark.parametrize("bounds", [(-1.0, np.inf), (-0.5, 2.0), (-1e6, np.inf)], ids=str)
def test_quasi_likelihood_is_the_integral_of_its_score(bounds):
    likelihood, y = QuasiLikelihood(*bounds), TARGETS["gaussian"].clip(*bounds)
    start, stepped = (train(X, y, (), epochs=n, learning_rate=0.01, likelihood=likelihood)[0] for n in (0, 1))
    means = start.predict(X)

    def compute_score(mean, target):
        return (mean - target) / ((1 - mean / bounds[0]) * (1 - mean / bounds[1])) ** 1.5

    expected = [
        integrate.quad(compute_score, t, mean, args=(t,))[0] for t, mean in zip(y, means, strict=True)
    ]
    np.testing.assert_allclose(likelihood.compute_losses(y, means), expected, rtol=1e-5, atol=1e-6)
    assert start.history.train_loss.item() == pytest.approx(np.mean(expected), rel=1e-4)
    outputs = compute_outputs(get_layers(start), X)
    losses = [likelihood.compute_losses(y, likelihood.compute_mean(outputs + h)) for h in (-1e-3, 0, 1e-3)]
    gradients, curvatures = likelihood.differentiate_loss(outputs, y)
    np.testing.assert_allclose(gradients[:, 0], (losses[2] - losses[0]) / 2e-3, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(curvatures.ravel(), np.diff(losses, 2, axis=0)[0] / 1e-6, rtol=1e-2, atol=1e-2)
    np.testing.assert_allclose(
        (start.weights[0] - stepped.weights[0]) / 0.01, X.T @ gradients / 70, atol=1e-3
    )


def test_quasi_likelihood_without_hidden_layer_is_tweedie_regression():
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0] / 2))
    (network,) = train(X, counts - 1, (), 0.1, likelihood=QuasiLikelihood(-1.0))
    expected = TweedieRegressor(power=1.5, alpha=0.1, tol=1e-9).fit(X, counts).predict(X)
    np.testing.assert_allclose(network.predict(X) + 1, expected, rtol=1e-3)
    with pytest.raises(ValueError, match="from -1 to inf"):
        train(X, counts - 2, likelihood=QuasiLikelihood(-1.0))


@pytest.mark.parametrize("epochs", [0, 1])
def test_engine_rejects_unknown_likelihood_code(epochs):
    class Unknown(Gaussian):
        code = 99

    with pytest.raises(ValueError, match=r"no branch for this Likelihood\.code"):
        train(X, TARGETS["gaussian"], epochs=epochs, likelihood=Unknown())


def test_engine_rejects_unknown_activation_code():
    workspace, samples = Workspace(architecture := Architecture(4, (3,))), pack_samples(X, 0)
    parameters, outputs = allocate_lanes(1, architecture.parameter_count), np.empty((70, 16, 1), np.float32)
    with pytest.raises(ValueError, match=r"no branch for this Layout\.activation"):
        compute_engine_outputs(
            workspace.layout._replace(activation=2), parameters, describe_matrix(samples), outputs
        )
