"""`estimate_lambda` against test losses and scikit-learn's cross-validation, and its folds."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from l2lab import Planar, estimate_lambda, train
from l2lab.distributions import standardized
from l2lab.estimation import score_lambda_path, search
from l2lab.estimation.folds import assign_folds, group_copies
from l2lab.mlp.options import GRIDS

rng = np.random.default_rng(0)
X = rng.standard_normal((1100, 8)).astype(np.float32)
SIGNAL = X[:, 0] - X[:, 1] + 0.7 * rng.standard_normal(len(X))
TARGETS = {
    "bernoulli": (SIGNAL > 0).astype(int),
    "categorical": np.digitize(SIGNAL, [-0.6, 0.6]),
    "gaussian": SIGNAL / 1.6,
    "student_t": SIGNAL / 1.6,
}
X_TRAIN, LABELS = X[:100], TARGETS["bernoulli"][:100]
LBFGS = {"optimizer": "lbfgs", "epochs": 60}
ADAM = {"optimizer": "adam", "learning_rate": 0.01, "batch_size": 32, "epochs": 60, "activation": "relu"}


def assert_low_regret(hidden, likelihood="bernoulli", **options):
    """The estimate must lose under a quarter of what the worse end of the default grid loses."""
    y, grid = TARGETS[likelihood], GRIDS[options.get("regularizer", "l2")]
    lambdas = estimate_lambda(X_TRAIN, y[:100], hidden, likelihood=likelihood, **options)
    validation = X[100:], y[100:]
    networks = train(
        X_TRAIN, y[:100], hidden, [lambdas, *grid], validation=validation, likelihood=likelihood, **options
    )
    estimated, *on_grid = (network.history.val_loss.item() for network in networks)
    assert len(lambdas) == len(hidden) + 1
    assert estimated - min(on_grid) < 0.25 * (max(on_grid) - min(on_grid))
    return lambdas


@pytest.mark.parametrize("hidden", [(), (20,), (6, 6)])
@pytest.mark.parametrize("likelihood", TARGETS)
def test_l2_has_low_regret(likelihood, hidden):
    assert_low_regret(hidden, likelihood, **LBFGS)


@pytest.mark.parametrize("options", [ADAM, {"epochs": 500}], ids=["adam", "gd"])
@pytest.mark.parametrize("regularizer", GRIDS)
def test_every_regularizer_has_low_regret(regularizer, options):
    lambdas = assert_low_regret((32,), regularizer=regularizer, **options)
    assert (len(set(lambdas)) == 1) == (regularizer in ("decay", "dropout"))


def test_losses_match_cross_validated_ridge():
    y, groups, weights = TARGETS["gaussian"][:60], np.arange(60) % 3, np.linspace(1, 3, 20).repeat(3)
    path = score_lambda_path(X[:60], y, (), groups, cv=3, row_weights=weights, likelihood="gaussian", **LBFGS)
    for (strength,), actual in zip(path.lambdas[:12], path.estimated_losses, strict=False):
        folds = LeaveOneGroupOut().split(X[:60], y, groups)
        ridge = Ridge(strength * weights.sum())
        predictions = cross_val_predict(ridge, X[:60], y, cv=folds, params={"sample_weight": weights})
        assert actual == pytest.approx(np.average((predictions - y) ** 2 / 2, weights=weights), rel=2e-3)
    assert (path.training_losses[:12] < path.estimated_losses[:12]).all()
    assert path.probabilities.sum() == pytest.approx(1)


def test_estimate_follows_label_noise():
    inputs, y = Planar("moons", 0.1).sample(200, 0)
    inputs = standardized(inputs, inputs)
    clean, shuffled = (
        estimate_lambda(inputs, labels, **LBFGS)[0] for labels in (y, np.random.default_rng(0).permutation(y))
    )
    assert clean < shuffled / 5


@pytest.mark.parametrize("is_discrete", [False, True])
def test_repeated_table_gives_same_estimate(is_discrete):
    inputs = np.sign(X_TRAIN) if is_discrete else X_TRAIN
    actual = estimate_lambda(np.tile(inputs, (2, 1)), np.tile(LABELS, 2), **LBFGS)
    assert actual == pytest.approx(estimate_lambda(inputs, LABELS, **LBFGS), rel=0.3)  # the folds differ


def test_resampled_rows_are_copies():
    rows = np.random.default_rng(0).integers(0, 100, 150)
    groups = group_copies(X_TRAIN[rows], LABELS[rows])
    np.testing.assert_array_equal(groups[:, None] == groups, rows[:, None] == rows)


@pytest.mark.parametrize("level_counts", [[2], [4], [30], [3, 2, 3]], ids=str)
def test_one_hot_rows_that_match_by_chance_are_not_copies(level_counts):
    rng = np.random.default_rng(0)
    codes = [rng.integers(0, count, 1000) for count in level_counts]
    inputs = np.hstack([np.eye(count)[code] for count, code in zip(level_counts, codes, strict=True)])
    assert group_copies(inputs, rng.random(1000) < 0.2 + 0.6 * (codes[0] % 2)).max() == 999


def test_groups_prevent_leakage():
    rng, patients = np.random.default_rng(0), np.arange(50).repeat(4)
    inputs, y = X[patients] + 0.05 * rng.standard_normal((200, 8)), rng.integers(0, 2, 50)[patients]
    names = [f"patient {index}" for index in patients]
    leaky, grouped = (score_lambda_path(inputs, y, groups=groups, **LBFGS) for groups in (None, names))
    assert leaky.estimated_losses.min() < 0.3 < 0.6 < grouped.estimated_losses.min()
    assert grouped.estimate[0] > 10 * leaky.estimate[0]


@given(st.lists(st.integers(0, 2), min_size=2, max_size=60), st.integers(2, 7), st.integers(1, 3))
def test_folds_are_stratified_and_keep_groups(labels, fold_count, group_size):
    groups = np.arange(len(labels)).repeat(group_size)
    folds = assign_folds(np.array(labels, float)[groups], groups, fold_count, 0).reshape(-1, group_size)
    assert (folds == folds[:, :1]).all()
    for label in set(labels):
        assert np.ptp(np.bincount(folds[np.equal(labels, label), 0], minlength=fold_count)) <= 1


@pytest.mark.parametrize("initial_steps", [[-5, -4, -3], [2, 3, 4]], ids=["weak", "strong"])
def test_search_follows_loss_past_end_of_grid(monkeypatch, initial_steps):
    options = {"regularizer": "decay", **ADAM}
    expected = estimate_lambda(X_TRAIN, LABELS, **options)
    monkeypatch.setattr(search, "INITIAL_STEPS", np.array(initial_steps))
    assert estimate_lambda(X_TRAIN, LABELS, **options) == pytest.approx(expected, rel=0.02)


def test_rows_of_zero_weight_and_scale_of_weights_have_no_effect():
    weighted = estimate_lambda(X_TRAIN, LABELS, row_weights=1e6 * (np.arange(100) < 80), **LBFGS)
    assert weighted == estimate_lambda(X[:80], LABELS[:80], **LBFGS)


def test_threads_do_not_change_result_and_report_progress():
    fractions = []
    assert estimate_lambda(
        X_TRAIN, LABELS, n_jobs=1, on_progress=fractions.append, **ADAM
    ) == estimate_lambda(X_TRAIN, LABELS, n_jobs=2, **ADAM)
    assert fractions == sorted(fractions) and 0 < fractions[-1] <= 1


@pytest.mark.parametrize("regularizer", ["l2", "decay"])
def test_path_respects_learning_rate(regularizer):
    path = score_lambda_path(X[:10], LABELS[:10], learning_rate=1.5, epochs=200, regularizer=regularizer)
    assert path.lambdas.max() == pytest.approx(1 / 1.5)
    assert len(np.unique(path.lambdas, axis=0)) == len(path.lambdas)


@pytest.mark.parametrize("stable_count", [1, 4])
def test_diverged_networks_get_no_probability(monkeypatch, stable_count):
    def train_and_diverge(*arguments, **options):
        networks = train(*arguments, **options)
        for network in networks[:-stable_count]:
            network.weights[0][:], network.metrics["diverged"][-1] = np.nan, True
        return networks

    monkeypatch.setattr(search, "train", train_and_diverge)
    monkeypatch.setattr(search, "MAX_EXTENSIONS", 0)
    path = score_lambda_path(X_TRAIN, LABELS, **LBFGS)
    assert path.probabilities[-stable_count:].sum() == pytest.approx(1)
    assert path.estimate[0] > path.lambdas[-stable_count - 1, 0]


def test_class_with_one_row_is_accepted():
    assert estimate_lambda(X[:20], np.arange(20) == 0, **LBFGS)[0] > 0
    assert estimate_lambda(X[:20], [*LABELS[:19], 2], likelihood="categorical", **LBFGS)[0] > 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"X": np.where(X_TRAIN > 2, np.nan, X_TRAIN)}, "NaN"),
        ({"X": 1e4 * X_TRAIN}, "standardise X"),
        ({"y": SIGNAL[:100]}, "labels must be 0 or 1"),
        ({"y": LABELS[1:]}, "y has 99 values"),
        ({"y": 0 * LABELS}, "y is constant"),
        ({"hidden": (0,)}, "hidden"),
        ({"row_weights": -np.ones(100)}, "row_weights"),
        ({"epoch": 5}, "not 'epoch'"),
        ({"seed": -1}, "seed"),
        ({"cv": 1}, "cv must be"),
        ({"groups": [1, 2]}, "groups needs one entry"),
        ({"groups": np.zeros(100)}, "at least 2 distinct rows or groups"),
        ({"y": SIGNAL[:100], "likelihood": "gaussian", "learning_rate": 50}, "diverged at every λ"),
    ],
)
def test_invalid_input_is_named(overrides, message):
    with pytest.raises(ValueError, match=message):
        estimate_lambda(**{"X": X_TRAIN, "y": LABELS, "epochs": 50} | overrides)


def test_memory_is_bounded():
    inputs = np.random.default_rng(0).standard_normal((20_000, 10), np.float32)
    tracemalloc.start()
    estimate_lambda(inputs, inputs[:, 0] > 0, epochs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
