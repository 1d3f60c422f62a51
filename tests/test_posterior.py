"""The interface of `sample_posterior`: stopping, diagnostics, threads, ArviZ and errors."""

import threading

import joblib
import numpy as np
import pandas as pd
import pytest

from l2lab import D1, D2, Planar, best_lambda, sample_posterior, sweep
from l2lab.distributions import RegressionTeacher, Teacher, standardized
from l2lab.mlp.network import stack_networks
from l2lab.mlp.sampling import chains
from l2lab.mlp.sampling.sampler import ConvergenceWarning
from tests.oracles import compute_log_densities, compute_outputs

X, y = D1.sample(30, seed=0)
X /= 4
SHORT = {"hidden": (4,), "warmup": 20, "draws": 30, "steps": 10}


@pytest.mark.parametrize("problem", [D1, D2, Planar("moons", 0.2), Teacher()], ids=str)
def test_default_run_converges_and_agrees_across_seeds(problem, recwarn):
    inputs, labels = problem.sample(100, 0)
    first, second = (sample_posterior(standardized(inputs, inputs), labels, seed=seed) for seed in (0, 1))
    scales = first.diagnostics.filter(like="λ", axis=0)
    assert len(scales) == 2 and (scales.r_hat <= 1.05).all() and (scales.effective_size >= 300).all()
    assert not recwarn
    logs = np.log(first.lambdas), np.log(second.lambdas)
    difference = abs(logs[0].mean(axis=(0, 1)) - logs[1].mean(axis=(0, 1)))
    assert (difference < 4 * np.sqrt(2 / 300) * logs[0].std(axis=(0, 1))).all()


def test_exhausted_budget_warns_with_r_hat():
    with pytest.warns(
        ConvergenceWarning, match=r"λ of layer 1 has not converged: its R-hat is \d\.\d+.*max_draws"
    ):
        posterior = sample_posterior(X, y, steps=1, max_draws=60)
    assert posterior.lambdas.shape[1] == 60 and not posterior.diagnostics.converged.all()


def test_converging_on_predictions_stops_earlier():
    scales, predictions = (
        sample_posterior(X, y, steps=5, converge=name) for name in ("scales", "predictions")
    )
    assert predictions.gradients < scales.gradients and predictions.disagreement <= 0.01


def test_short_run_warns_if_chains_disagree():
    with pytest.warns(RuntimeWarning, match="chains disagree"):
        posterior = sample_posterior(30 * X, y, warmup=10, draws=4, steps=3)
    assert posterior.diagnostics.r_hat["predictions, median"] > 1.5


def test_posterior_predictive_beats_best_shared_lambda():
    for problem in D1, D2:
        posterior = sweep(problem, 100, replicates=3, method="posterior")
        assert (
            posterior.val_loss.mean() < best_lambda(sweep(problem, 100, replicates=3)).val_loss.mean() - 0.05
        )
        assert (posterior.r_hat <= 1.05).all() and (posterior.effective_size >= 300).all()


def test_sweep_infers_regression_noise():
    options = {"likelihood": "gaussian", "standardize": False, "draws": 100, "steps": 60, "n_val": 500}
    runs = sweep(RegressionTeacher(3, 2, noise=0.25), 200, (5,), method="posterior", replicates=2, **options)
    assert runs.inferred_noise.mean() == pytest.approx(0.25, rel=0.15)
    assert runs.val_loss.mean() == pytest.approx(0.25**2 / 2, rel=0.25) and "val_accuracy" not in runs


def test_views_of_draws_agree():
    table = pd.DataFrame(X, columns=list("abcdefghij"))
    posterior = sample_posterior(table, y, per_input=list("aabbbcdefg"), chains=32, **SHORT)
    draws = posterior.predict_draws(table.iloc[:, ::-1])
    np.testing.assert_allclose(draws.mean(axis=(0, 1)), posterior.predict_proba(X))
    members = stack_networks(posterior.networks).predict_members(X)
    np.testing.assert_allclose(members.T, draws.swapaxes(0, 1).reshape(-1, len(y)))
    np.testing.assert_array_equal(posterior.thin(4).predict_draws(X), draws[:, [0, 10, 19, 29]])
    assert draws.shape == (32, 30, 30) and posterior.gradients == 32 * (2 + 50 * 11)
    assert len(np.unique(posterior.input_lambdas[0, 0])) == 7


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_n_jobs_uses_threads_and_does_not_change_draws(backend):
    def sample(n_jobs):
        threads = set()
        with joblib.parallel_config(backend=backend):
            posterior = sample_posterior(
                X, y, (4,), chains=32, n_jobs=n_jobs, on_progress=lambda _: threads.add(threading.get_ident())
            )
        return posterior.ensemble.parameters, threads

    (serial, serial_threads), (parallel, parallel_threads) = sample(1), sample(2)
    np.testing.assert_array_equal(serial, parallel)
    assert len(serial_threads) == 1 < len(parallel_threads)
    assert not np.array_equal(serial[0], serial[1])  # the two groups of chains


def test_call_length_does_not_change_draws_and_callback_cancels(monkeypatch):
    expected, fractions = sample_posterior(X, y, **SHORT), []
    monkeypatch.setattr(chains, "WORK_PER_CALL", 1)
    np.testing.assert_array_equal(
        sample_posterior(X, y, on_progress=fractions.append, **SHORT).lambdas, expected.lambdas
    )
    assert fractions == pytest.approx(np.arange(550) / 550)
    assert not np.array_equal(sample_posterior(X, y, seed=1, **SHORT).lambdas, expected.lambdas)
    with pytest.raises(ZeroDivisionError):
        sample_posterior(X, y, on_progress=lambda _: 1 / 0, chains=32, n_jobs=2, **SHORT)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_computes_summary_loo_and_trace_plot():
    import arviz

    posterior = sample_posterior(X, y, (4,), per_input=True, draws=100)
    tree = posterior.to_arviz()
    summary = arviz.summary(tree, round_to="none")
    assert summary.r_hat["lambda[2]"] == pytest.approx(posterior.diagnostics.r_hat["λ of layer 2"])
    layers = [layer[16 * 7 + 3] for layer in posterior.ensemble.layers]
    expected = compute_log_densities(compute_outputs(layers, X), y)
    np.testing.assert_allclose(tree.log_likelihood.y.sel(chain=3, draw=7), expected, atol=1e-4)
    in_sample = posterior.ensemble.predict_log_density(X, y).sum()
    assert in_sample - 15 < arviz.loo(tree).elpd < in_sample
    assert (
        len(arviz.plot_trace(tree, var_names="lambda", backend="matplotlib").viz["figure"].item().axes) == 2
    )


def test_sweep_rows_are_cached_and_independent_of_n_jobs(tmp_path):
    settings = {"method": "posterior", "replicates": 2, "n_val": 200, "bias_deviation": 1.0, **SHORT}
    serial, parallel, cached = (
        sweep(D1, [20, 40], lambdas=[1e-3, 0.03, 1e4], n_jobs=n_jobs, cache=cache, **settings)
        for n_jobs, cache in [(1, None), (2, tmp_path), (2, tmp_path)]
    )
    pd.testing.assert_frame_equal(serial, parallel, check_exact=True)
    pd.testing.assert_frame_equal(serial, cached, check_exact=True)
    by_prior = serial.groupby("lambda_1")[["train_loss", "val_loss"]].mean()
    assert by_prior.train_loss.is_monotonic_increasing and len(best_lambda(serial)) == 4
    assert by_prior.val_loss[1e4] == pytest.approx(np.log(2), abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lambdas": (0.1, 0)}, "above zero"),
        ({"lambdas": [0.1, 0.2]}, "not a list of 2"),
        ({"lambdas": (1, 2, 3)}, "3 values"),
        ({"y": 2 * y}, "0 or 1"),
        ({"X": np.sign(X) * 3e38, "activation": "relu"}, "standardise X"),
        ({"X": np.ma.masked_greater(X, 2)}, "masked"),
        ({"draws": 10**12}, "memory"),
        ({"draws": 1}, "draws must be"),
        ({"chains": 20}, "multiple of 16"),
        ({"epochs": 5}, "one of 'draws'"),
        ({"per_input": [0, 1]}, "each of the 10 features"),
        ({"bias_deviation": 0}, "bias_deviation"),
        ({"noise_std": 1}, "regression likelihood"),
        ({"likelihood": "gaussian", "y": 1e6 + y}, "standardise y"),
        ({"row_weights": -np.ones(30)}, "row_weights"),
        ({"row_weights": np.ones(3)}, "row_weights"),
        ({"row_weights": np.full(30, 1e7)}, "single precision"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sample_posterior(**{"X": X, "y": y, **SHORT} | arguments)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_extracts_draws_and_ignores_rows_of_zero_weight():
    import arviz

    tree = sample_posterior(X, y, row_weights=np.arange(30) % 3 > 0, **SHORT).to_arviz()
    assert arviz.extract(tree, group="log_likelihood").sizes == {"row": 20, "sample": 16 * 30}
    assert arviz.loo(tree).n_data_points == 20 and tree.observed_data.row[:3].values.tolist() == [1, 2, 4]


@pytest.mark.parametrize("tolerance", [1e-4, 0.2])
def test_stopping_rule_diagnostics_and_warning_agree(tolerance, recwarn):
    posterior = sample_posterior(X, y, max_steps=250, tolerance=tolerance, **SHORT)
    is_converged = tolerance > 0.1
    assert posterior.diagnostics.converged.filter(like="predictions").tolist() == [is_converged] * 2
    assert [record.category for record in recwarn] == [ConvergenceWarning] * (not is_converged)
    assert posterior.gradients // (16 * 50) == (11 if is_converged else 11 + 51 + 251)


@pytest.mark.filterwarnings("ignore:the chains disagree")
def test_initial_training_replaces_warmup():
    inputs, targets = RegressionTeacher(5, 4, noise=0.1).sample(3000, 0)
    options = {"likelihood": "gaussian", "warmup": 10, "draws": 4, "steps": 10}
    cold, warm = (sample_posterior(inputs, targets, init_epochs=epochs, **options) for epochs in (0, 40))
    assert np.median(warm.noise_stds) == pytest.approx(0.1, rel=0.2) and np.median(cold.noise_stds) > 0.2
