"""L1, decoupled decay and dropout against expected NumPy in double precision."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from l2lab import D1, best_lambda, sweep, train
from l2lab.mlp.dropout import hash_counter
from l2lab.mlp.options import GRIDS

X, y = D1.sample(70, seed=0)  # more than one block of samples
X /= 4


def get_mask_uniforms(step, layer, unit_count):
    """The draws behind the engine's masks for seed 0, as (samples, unit_count)."""
    key = int(np.random.SeedSequence([0]).generate_state(1)[0]) + 1 + step
    with np.errstate(over="ignore"):
        bits = [
            divmod(int(hash_counter(key + (layer << 56) + (unit << 36))), 2**32) for unit in range(unit_count)
        ]
    return (
        np.array([[(start + stride * row) % 2**32 >> 8 for stride, start in bits] for row in range(len(y))])
        / 2**24
    )


def train_with_numpy(start, regularizer, lambdas, epochs, rate, adam):
    layers = [np.vstack(pair).astype(float) for pair in zip(start.weights, start.biases, strict=True)]
    means, squares = [0] * len(layers), [0] * len(layers)
    for step in range(epochs):
        h, tape = X, []
        for i, (layer, strength) in enumerate(zip(layers, lambdas, strict=True)):
            mask = (
                (get_mask_uniforms(step, i, h.shape[1]) >= strength) / (1 - strength)
                if regularizer == "dropout"
                else 1
            )
            tape.append((h, mask, np.c_[h * mask, np.ones(len(y))]))
            logits = tape[-1][2] @ layer
            h = np.tanh(logits) if start.activation == "tanh" else np.maximum(logits, 0)
        delta = (1 / (1 + np.exp(-logits)) - y[:, None]) / len(y)
        for i, (h, mask, inputs) in reversed(list(enumerate(tape))):
            gradient, size = inputs.T @ delta, np.full(layers[i].shape, rate)
            delta = delta @ layers[i][:-1].T * mask * (1 - h**2 if start.activation == "tanh" else h > 0)
            if adam:
                means[i], squares[i] = (
                    0.9 * means[i] + 0.1 * gradient,
                    0.999 * squares[i] + 0.001 * gradient**2,
                )
                gradient = means[i] / (1 - 0.9 ** (step + 1))
                size *= np.sqrt(1 - 0.999 ** (step + 1)) / (np.sqrt(squares[i]) + 1e-8)
            if regularizer == "decay":
                layers[i][:-1] *= 1 - rate * lambdas[i]
            layers[i] -= size * gradient
            if regularizer == "l1":
                w = layers[i][:-1]
                w[:] = np.sign(w) * np.maximum(abs(w) - size[:-1] * lambdas[i], 0)
    return layers


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize(("optimizer", "rate"), [("gd", 0.1), ("adam", 0.003)])
@pytest.mark.parametrize(
    ("regularizer", "lambdas"),
    [("l1", (0.02, 0.01, 0.03)), ("decay", (0.5, 0.1, 2)), ("dropout", (0.2, 0.5, 0.3))],
)
def test_training_matches_numpy(regularizer, lambdas, optimizer, rate, activation):
    options = {
        "activation": activation,
        "optimizer": optimizer,
        "learning_rate": rate,
        "regularizer": regularizer,
    }
    (start,) = train(X, y, (12, 5), epochs=0, **options)
    _, network = train(X, y, (12, 5), [0, lambdas], epochs=15, checkpoints=[3], **options)
    expected = train_with_numpy(start, regularizer, lambdas, 15, rate, optimizer == "adam")
    for weights, biases, layer in zip(network.weights, network.biases, expected, strict=True):
        np.testing.assert_allclose(np.vstack([weights, biases]), layer, atol=2e-5)
    probability = network.predict_proba(X)  # measuring and predicting drop nothing
    assert network.history.train_loss[15] == pytest.approx(-np.log(abs(1 - y - probability)).mean(), abs=1e-5)


def test_mask_draws_are_uniform_and_uncorrelated():
    draws = np.array(
        [
            np.hstack([get_mask_uniforms(step, layer, 2)[:4] for layer in (0, 1)]).ravel()
            for step in range(1500)
        ]
    )
    assert np.histogram(draws, 10, (0, 1))[0] / draws.size == pytest.approx([0.1] * 10, abs=0.01)
    assert abs(np.corrcoef(draws.T < 0.3) - np.eye(16)).max() < 0.1
    assert abs(np.corrcoef(draws[1:].ravel(), draws[:-1].ravel())[0, 1]) < 0.03


@pytest.mark.parametrize("options", [{}, {"optimizer": "adam", "learning_rate": 0.02, "anneal": True}])
def test_l1_matches_lasso_with_exact_zeros(options):
    (network,) = train(X, y, (), 0.03, regularizer="l1", **options)
    lasso = LogisticRegression(alpha=len(y) * 0.03, solver="saga", tol=1e-10, max_iter=10000, l1_ratio=1).fit(
        X, y
    )
    np.testing.assert_allclose(network.weights[0].T, lasso.coef_, atol=1e-4)
    assert ((network.weights[0].T == 0) == (lasso.coef_ == 0)).all() and 0 < (lasso.coef_ == 0).sum() < 10
    last = network.history.iloc[-1]
    assert last.objective - last.train_loss == pytest.approx(0.03 * abs(lasso.coef_).sum(), abs=1e-5)
    assert last.gradient_norm < 1e-4


@pytest.mark.parametrize("regularizer", ["l1", "decay", "dropout"])
def test_default_grid_contains_optimum_for_any_n_jobs(regularizer):
    options = {"replicates": 2, "epochs": 1500, "n_val": 500, "regularizer": regularizer}
    one, two = (sweep(D1, 60, n_jobs=n_jobs, **options) for n_jobs in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)
    assert one.lambda_1.unique().tolist() == GRIDS[regularizer]
    assert best_lambda(one).best_lambda.between(GRIDS[regularizer][2], GRIDS[regularizer][-2]).all()


@pytest.mark.parametrize("regularizer", GRIDS)
def test_l2_option_combines_with_any_regularizer(regularizer):
    (expected,), (combined_with_zero, combined) = (
        train(X, y, (4,), 0.03, epochs=50),
        train(X, y, (4,), [0, 0.02], epochs=50, l2=0.03, regularizer=regularizer),
    )
    pd.testing.assert_frame_equal(combined_with_zero.history, expected.history, check_exact=True)
    assert combined.history.train_loss.item() != expected.history.train_loss.item()
