"""The sampler against oracles: finite differences, closed forms, importance sampling, and calibration."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from l2lab import D1, sample_posterior
from l2lab.mlp.losses import LOSS
from l2lab.mlp.sampling import hmc, prior, shards
from l2lab.mlp.sampling.options import SamplingOptions
from l2lab.mlp.sampling.prior import ENERGY_GRADIENT
from l2lab.mlp.sampling.sampler import build_sampler
from tests.oracles import LIKELIHOODS, compute_log_densities, compute_outputs, draw_targets, unpack_position

X, y = D1.sample(30, seed=0)
X /= 4


@given(
    st.lists(st.integers(1, 6), max_size=2),
    st.sampled_from(["tanh", "relu"]),
    st.sampled_from(LIKELIHOODS),
    st.integers(0, 100),
)
def test_energy_gradient_matches_finite_differences(hidden, activation, likelihood, seed):
    targets, weights = (
        draw_targets(likelihood, X[:, 0], np.random.default_rng(seed)),
        np.linspace(0.2, 2, len(y)),
    )
    options = SamplingOptions(activation=activation, likelihood=likelihood, per_input=True)
    sampler = build_sampler(X[:, :3], targets, hidden, None, weights, seed, options)
    (group,) = sampler.groups
    group.chains.step_sizes[:] = 1e-15
    group.sample_draws(1, lambda _: None)
    state = group.chains.state[..., seed % 16].astype(float)
    position, slopes = state[prior.POSITION], sampler.prior.stiffness_slopes

    def compute_energy(at):
        layers, _, noise_std = unpack_position(at, sampler.architecture.sizes)
        densities = compute_log_densities(
            compute_outputs(layers, X[:, :3], activation), targets, likelihood, noise_std
        )
        return at @ at / 2 - weights @ densities + slopes @ at[: len(slopes)]

    steps = 1e-6 * np.eye(len(position))
    expected = [(compute_energy(position + h) - compute_energy(position - h)) / 2e-6 for h in steps]
    np.testing.assert_allclose(
        state[prior.ENERGY_GRADIENT], expected, atol=1e-4 * max(1, np.abs(expected).max())
    )


@pytest.mark.parametrize(
    ("likelihood", "activation"),
    [("bernoulli", "relu"), *((likelihood, "tanh") for likelihood in LIKELIHOODS)],
)
def test_posterior_matches_importance_sampling_from_prior(likelihood, activation):
    """The scales are inferred, so this also tests the time transformation and the centred update."""
    is_regression = likelihood in ("gaussian", "student_t")
    # Repeated features bound a regression's noise from below. Otherwise few draws would have any weight.
    rng, count, new_rows = np.random.default_rng(0), 400_000, X[:8, :2]
    train_rows = X[[0, 1] * 3 if is_regression else range(6), :2]
    targets, output_count = (
        draw_targets(likelihood, 2 * train_rows[:, 0], rng),
        1 + 2 * (likelihood == "categorical"),
    )
    log_factors = rng.standard_normal((4, count, 1, 1)) * np.array([1, 1.5, 1, 1.5])[:, None, None, None]
    first_std, second_std, bias_std, noise_std = (
        np.exp(log_factors) * np.c_[[2 / 2**0.5, 2 / 3**0.5, 1, 0.3]][..., None, None]
    )
    layers = [
        rng.standard_normal((count, 3, 3)) * np.hstack([first_std, first_std, bias_std]),
        rng.standard_normal((count, 4, output_count)) * np.hstack([*[second_std] * 3, 0 * second_std + 2]),
    ]
    outputs = compute_outputs(layers, train_rows, activation)
    weights = special.softmax(
        compute_log_densities(outputs, targets, likelihood, noise_std[:, 0]).sum(axis=1)
    )
    posterior = sample_posterior(
        train_rows, targets, (3,), likelihood=likelihood, activation=activation, draws=1500
    )

    actual_stds = posterior.noise_stds[..., None] / np.sqrt(len(targets) * posterior.lambdas)
    pairs = [
        (actual_stds[..., 0], first_std),
        (actual_stds[..., 1], second_std),
        (posterior.bias_deviations, bias_std),
    ]
    assert 1 / np.sum(weights**2) > 500
    for actual, expected in pairs + [(posterior.noise_stds, noise_std)] * is_regression:
        assert np.log(actual).mean() == pytest.approx(weights @ np.log(expected.ravel()), abs=0.07)
    outputs = compute_outputs(layers, new_rows, activation)
    means = {"bernoulli": special.expit(outputs[..., 0]), "categorical": special.softmax(outputs, axis=-1)}
    means = means.get(likelihood, outputs[..., 0])
    expected = np.tensordot(weights, means, 1)
    tolerances = 0.01 + 4 * np.sqrt(np.tensordot(weights**2, (means - expected) ** 2, 1))  # standard errors
    assert (abs(posterior.ensemble.predict_mean(new_rows) - expected) < tolerances).all()
    assert (abs(means.mean(axis=0) - expected) > 4 * tolerances).any()  # the prior alone would fail


def test_linear_gaussian_posterior_matches_ridge_regression():
    targets, strength, noise_std = X[:, 0] + 0.5 * X[:, 5], 0.2, 0.4
    options = {"likelihood": "gaussian", "noise_std": noise_std, "bias_deviation": 1.0, "draws": 1000}
    posterior = sample_posterior(X[:, :3], targets, (), strength, **options)
    design = np.c_[X[:, :3], np.ones(30)]
    covariance = np.linalg.inv(
        design.T @ design / noise_std**2 + np.diag([30 * strength / noise_std**2] * 3 + [1])
    )
    mean, draws = covariance @ design.T @ targets / noise_std**2, posterior.ensemble.layers[0][..., 0]
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=0.004)
    np.testing.assert_allclose(draws.std(axis=0), np.sqrt(np.diag(covariance)), rtol=0.04)
    stds = np.sqrt(np.einsum("ni,ij,nj->n", design, covariance, design))
    expected = design @ mean + np.outer(stats.norm.ppf([0.1, 0.9]), stds)
    np.testing.assert_allclose(posterior.interval(X[:, :3], 0.8), expected.T, atol=0.02)
    predictive = stats.norm(design @ mean, np.hypot(stds, noise_std))
    np.testing.assert_allclose(
        posterior.ensemble.predict_quantile(X[:, :3], 0.95), predictive.ppf(0.95), atol=0.02
    )
    densities = posterior.ensemble.predict_log_density(X[:, :3], targets)
    np.testing.assert_allclose(densities, predictive.logpdf(targets), atol=0.08)
    assert posterior.lambdas == pytest.approx(strength)


def test_fixed_lambda_ties_weight_scale_to_inferred_noise():
    targets = np.random.default_rng(0).normal(0, 3, 40)
    posterior = sample_posterior(np.zeros((40, 5)), targets, (), 0.1, likelihood="gaussian", draws=500)
    weights = posterior.ensemble.layers[0][:, :-1, 0] / posterior.ensemble.noise_stds[:, None]
    assert weights.var() == pytest.approx(1 / (40 * 0.1), rel=0.05)
    assert np.median(posterior.noise_stds) == pytest.approx(targets.std(), rel=0.05)


def test_unconstrained_weights_keep_prior_under_large_steps():
    """At this acceptance rate the integrator's error is large, so the variance tests the Metropolis step."""
    posterior = sample_posterior(
        np.zeros((2, 5)), [0, 1], (), 0.125, steps=3, draws=3000, target_acceptance=0.5
    )
    assert posterior.ensemble.layers[0][:, :-1].var() == pytest.approx(1 / (2 * 0.125), rel=0.02)
    assert posterior.acceptance.mean() == pytest.approx(0.5, abs=0.12)


def test_kernel_is_fixed_after_warmup():
    (group,) = build_sampler(X, y, (4,), None, None, 0, SamplingOptions()).groups
    group.run_warmup(20, None, lambda _: None)
    step_sizes, step_count = group.chains.step_sizes.copy(), group.step_count
    draws = group.sample_draws(30, lambda _: None)
    assert np.array_equal(group.chains.step_sizes, step_sizes) and group.step_count == step_count
    assert 0.5 < draws.statistics[:, hmc.ACCEPTANCE].mean() < 0.95


@pytest.mark.filterwarnings("ignore:the chains disagree")
@pytest.mark.parametrize("likelihood", ["bernoulli", "gaussian"])
def test_simulation_based_calibration_of_scales(likelihood):
    """A true value drawn from the prior has a uniform rank among independent draws (Talts and others 2018)."""
    rng, inputs, ranks, errors, pairs = np.random.default_rng(0), X[:, :2], [], [], []
    while len(ranks) < (1500 if likelihood == "bernoulli" else 300):
        position = rng.standard_normal(20)
        layers, layer_stds, noise_std = unpack_position(position, (2, 3, 1))
        outputs = compute_outputs(layers, inputs)[:, 0]
        targets = outputs + noise_std * rng.standard_normal(len(y))
        if likelihood == "bernoulli":
            targets = rng.random(len(y)) < special.expit(outputs)
        elif not (
            targets.std() > 0.1 and abs(targets).max() < 10
        ):  # selection on the data keeps the ranks uniform
            continue
        options = {
            "warmup": 20,
            "draws": 20,
            "steps": 30 if likelihood == "bernoulli" else 150,
            "per_input": True,
        }
        posterior = sample_posterior(inputs, targets, (3,), likelihood=likelihood, seed=len(ranks), **options)
        lambdas, noise_stds = (
            np.c_[posterior.lambdas[:, -1], posterior.input_lambdas[:, -1, 0]],
            posterior.noise_stds[:, -1:],
        )
        draws = np.log(
            np.c_[noise_stds / np.sqrt(len(y) * lambdas), posterior.bias_deviations[:, -1], noise_stds]
        )
        truth = np.log(
            [*layer_stds, layer_stds[0] * np.exp(0.7 * position[5]), np.exp(position[1]), noise_std]
        )
        count = 4 + (likelihood == "gaussian")
        ranks.append((draws < truth).sum(axis=0)[:count])
        errors.append((draws.mean(axis=0) - truth)[:count])
        pairs.append([truth[1], draws[:, 1].mean()])
    assert (
        min(stats.chisquare(np.bincount(column, minlength=17)).pvalue for column in np.transpose(ranks))
        > 0.001
    )
    assert (
        np.corrcoef(np.transpose(pairs))[0, 1] > 0.5
    )  # a sampler that ignored the data would be calibrated too
    # The posterior mean of a log scale is unbiased over the prior. The power: a bias of ±10% is rejected.
    biases = np.mean(errors, axis=1)
    assert stats.ttest_1samp(errors, 0).pvalue.min() > 0.001 and stats.ttest_1samp(biases, 0).pvalue > 0.01
    assert max(stats.ttest_1samp(biases + shift, 0).pvalue for shift in np.log([1.1, 0.9])) < 0.01


def test_duplicated_rows_with_split_weight_count_once():
    once = sample_posterior(X, y, (4,), 0.05, draws=500)
    thrice = sample_posterior(
        np.tile(X, (3, 1)), np.tile(y, 3), (4,), 0.05, draws=500, row_weights=[1 / 3] * 90
    )
    np.testing.assert_allclose(thrice.predict_proba(X), once.predict_proba(X), atol=0.02)


def test_large_counts_give_observed_frequencies_and_their_standard_errors():
    inputs, frequencies, count = X[:10, :2], special.expit(2 * X[:10, 0] * X[:10, 1] + X[:10, 0]), 1e4
    weights = count * np.r_[frequencies, 1 - frequencies]
    posterior = sample_posterior(
        np.vstack([inputs, inputs]), np.repeat([1, 0], 10), row_weights=weights, converge="predictions"
    )
    np.testing.assert_allclose(posterior.predict_proba(inputs), frequencies, atol=0.005)
    binomial_stds = np.sqrt(frequencies * (1 - frequencies) / count)
    assert np.median(posterior.predict_draws(inputs).std(axis=(0, 1)) / binomial_stds) == pytest.approx(
        1, abs=0.3
    )


@pytest.mark.parametrize("likelihood", ["bernoulli", "gaussian"])
def test_shards_match_unsharded_chains_and_ignore_thread_count(likelihood, monkeypatch):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((203, 3))
    targets = (inputs[:, 0] + rng.standard_normal(203) > 0).astype(float)
    options = SamplingOptions(likelihood=likelihood, draws=4, warmup=10, steps=5)

    def evaluate_gradient():
        (group,) = build_sampler(inputs, targets, (5,), None, None, 0, options).groups
        group.chains.step_sizes[:], group.step_count = 1e-3, 3
        group.sample_draws(2, lambda _: None)
        return len(group.shards), group.chains.state[ENERGY_GRADIENT], group.chains.totals[LOSS]

    expected = evaluate_gradient()
    monkeypatch.setattr(shards, "MIN_SHARD_ROWS", 50)
    monkeypatch.setattr(shards, "MIN_SHARD_WORK", 1)
    actual = evaluate_gradient()
    assert (expected[0], actual[0]) == (1, 4)
    np.testing.assert_allclose(actual[1], expected[1], rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(actual[2], expected[2], rtol=1e-5)
    serial, threaded = (
        build_sampler(inputs, targets, (5,), None, None, 0, options).run(lambda _: None, n_jobs)
        for n_jobs in (1, 3)
    )
    np.testing.assert_array_equal(serial.ensemble.parameters, threaded.ensemble.parameters)
