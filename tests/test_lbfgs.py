"""L-BFGS against scikit-learn's linear models, and against SciPy on the oracle's objective in double precision."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from sklearn.linear_model import LogisticRegression, Ridge

from l2lab import D1, LAMBDAS, best_lambda, sweep, train
from l2lab.distributions import standardized
from tests import oracles


def draw_problem(likelihood, sample_count=60, seed=0):
    X = (rng := np.random.default_rng(seed)).standard_normal((sample_count, 3))
    return X, oracles.draw_targets(likelihood, 2 * np.sin(2 * X[:, 0]) + X[:, 1], rng)


def build_objective(network, X, y, likelihood):
    """Return the objective as a function of the flat parameters, and the network's parameters."""
    layers = [np.vstack(pair).astype(float) for pair in zip(network.weights, network.biases, strict=True)]

    def compute_objective(parameters):
        parts = np.split(parameters, np.cumsum([layer.size for layer in layers])[:-1])
        parts = [part.reshape(layer.shape) for part, layer in zip(parts, layers, strict=True)]
        outputs = oracles.compute_outputs(parts, X, network.activation)
        penalties = [
            strength * np.sum(w[:-1] ** 2) / 2 for strength, w in zip(network.lambdas, parts, strict=True)
        ]
        return sum(penalties) - oracles.compute_log_densities(outputs, y, likelihood).mean()

    return compute_objective, np.concatenate([layer.ravel() for layer in layers])


@pytest.mark.parametrize("count", [1, 16], ids=["samples in lanes", "networks in lanes"])
def test_linear_models_match_scikit_learn(count):
    strengths, weights = np.geomspace(1e-3, 3, count), np.arange(60) % 3 + 1.0
    for likelihood in "gaussian", "bernoulli":
        X, y = draw_problem(likelihood)
        options = {"optimizer": "lbfgs", "likelihood": likelihood, "row_weights": weights}
        for strength, network in zip(strengths, train(X, y, (), strengths, **options), strict=True):
            alpha = strength * weights.sum()
            model = Ridge(alpha) if likelihood == "gaussian" else LogisticRegression(alpha=alpha, tol=1e-9)
            assert network.converged
            assert network.weights[0].ravel() == pytest.approx(
                model.fit(X, y, weights).coef_.ravel(), abs=2e-3
            )


@pytest.mark.parametrize("likelihood", oracles.LIKELIHOODS)
def test_weak_lambda_ends_at_a_minimum_and_not_on_a_plateau(likelihood):
    X, y = draw_problem(likelihood)
    networks = train(X, y, (3,), LAMBDAS, optimizer="lbfgs", likelihood=likelihood)
    assert all(network.converged for network in networks[1:])
    for network in networks[1], networks[4], networks[10]:
        compute_objective, parameters = build_objective(network, X, y, likelihood)
        polished = optimize.minimize(
            compute_objective, parameters, method="BFGS", options={"maxiter": 30, "gtol": 1e-7}
        )
        assert np.linalg.norm(optimize.approx_fprime(parameters, compute_objective)) < 1.2e-4
        assert compute_objective(parameters) - polished.fun < 2e-5


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_objective_never_rises_and_checkpoints_change_nothing(seed, activation):
    rng = np.random.default_rng(seed)
    X, y = draw_problem("bernoulli", int(rng.integers(5, 200)), seed)
    arguments = X, y, tuple(rng.integers(1, 45, seed % 2 + 1).tolist()), LAMBDAS[1:]
    options = {"optimizer": "lbfgs", "activation": activation, "l2": 1e-3 * (seed // 2), "epochs": 150}
    recorded = train(*arguments, **options, checkpoints=range(0, 150, 7))
    for network, plain in zip(recorded, train(*arguments, **options), strict=True):
        assert np.diff(network.metrics["objective"]).max() < 2e-5
        assert all(map(np.array_equal, network.weights, plain.weights, strict=True))


def test_each_network_stops_at_its_own_tolerance():
    X, y = D1.sample(100, 0)
    X = standardized(X, X)
    weak, *_, strong = train(X, y, (20,), LAMBDAS[1:], optimizer="lbfgs", epochs=30)
    assert (weak.converged, weak.settled, weak.history.iterations.item()) == (False, False, 30)
    assert strong.converged and strong.history.iterations.item() < 20
    for network, initial in zip(
        *(train(X, y, 5, LAMBDAS, epochs=0, optimizer=name) for name in ("lbfgs", "gd")), strict=True
    ):
        assert np.array_equal(network.weights[0], initial.weights[0])


@pytest.mark.parametrize("optimizer", ["lbfgs", "gd"])
def test_bias_l2_matches_ridge_on_a_column_of_ones(optimizer):
    X, y = draw_problem("gaussian")
    (network,) = train(X, y + 2, (), 0.3, optimizer=optimizer, likelihood="gaussian", bias_l2=0.3)
    ridge = Ridge(0.3 * len(y), fit_intercept=False).fit(np.column_stack([X, np.ones(len(y))]), y + 2)
    assert [*network.weights[0].ravel(), *network.biases[0]] == pytest.approx(ridge.coef_, abs=1e-3)


def test_relu_reaches_the_objective_of_adam():
    X, y = draw_problem("bernoulli")
    objectives = [
        [
            network.metrics["objective"][-1]
            for network in train(X, y, 30, LAMBDAS[4:], activation="relu", **options)
        ]
        for options in ({"optimizer": "lbfgs"}, {"optimizer": "adam", "learning_rate": 0.05, "anneal": True})
    ]
    assert np.subtract(*objectives).mean() < 2e-3


def test_sweep_reports_convergence_for_any_thread_count():
    runs, serial = (sweep(D1, [20, 70], replicates=2, n_val=200, optimizer="lbfgs", n_jobs=n) for n in (2, 1))
    pd.testing.assert_frame_equal(runs, serial, check_exact=True)
    assert len(best := best_lambda(runs)) == 4 and best.converged.all()


@pytest.mark.parametrize(
    "option",
    [*({"regularizer": name} for name in ("dropout", "l1", "decay")), {"batch_size": 10}, {"anneal": True}],
    ids=str,
)
def test_rejects_what_it_cannot_serve(option):
    with pytest.raises(ValueError, match=f"cannot serve {next(iter(option))}="):
        train(*draw_problem("bernoulli"), optimizer="lbfgs", **option)
