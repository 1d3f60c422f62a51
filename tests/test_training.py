from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from l2lab import D1, train
from l2lab.mlp import training
from l2lab.mlp.options import GRIDS

X, y = D1.sample(30, seed=0)
X /= 4


def have_same_weights(first, second):
    pairs = zip(first.weights + first.biases, second.weights + second.biases, strict=True)
    return all(np.array_equal(a, b) for a, b in pairs)


@given(st.lists(st.floats(0, 5), min_size=16, max_size=16), st.integers(0, 15))
def test_network_is_independent_of_other_lanes(lambdas, lane):
    network = train(X, y, (3,), lambdas, epochs=10)[lane]
    assert have_same_weights(network, train(X, y, (3,), [lambdas[lane]] * 16, epochs=10)[0])


@pytest.mark.parametrize("likelihood", ["bernoulli", "categorical", "gaussian", "student_t"])
@given(
    sample_count=st.integers(8, 1100),
    hidden=st.lists(st.integers(1, 35) | st.integers(40, 70), min_size=1, max_size=3),
    batch_size=st.none() | st.integers(3, 100),
    regularizer=st.sampled_from(["l2", "l1", "decay", "dropout"]),
)
def test_samples_in_lanes_match_networks_in_lanes(likelihood, sample_count, hidden, batch_size, regularizer):
    rng = np.random.default_rng(sample_count)
    inputs = rng.standard_normal((sample_count, 3))
    targets = np.arange(sample_count) % (2 if likelihood == "bernoulli" else 3)
    options = {
        "likelihood": likelihood,
        "batch_size": batch_size,
        "regularizer": regularizer,
        "epochs": 5,
        "learning_rate": 0.03,
        "row_weights": rng.uniform(0.5, 2, sample_count),
        "validation": (inputs[:7] + 1, targets[:7]),
    }
    results = []
    for samples_per_row in 16, 1:
        with mock.patch.object(training, "choose_samples_per_row", return_value=samples_per_row):
            results.append(train(inputs, targets, hidden, [0.02, 0.2], starts=[0, 1], **options))
    for actual, expected in zip(*results, strict=True):
        for name in "weights", "biases":
            for pair in zip(getattr(actual, name), getattr(expected, name), strict=True):
                np.testing.assert_allclose(*pair, atol=1e-5)
        np.testing.assert_allclose(actual.history.astype(float), expected.history.astype(float), 1e-4, 1e-6)


def test_rounding_difference_stays_small_over_default_training():
    alone, together = (train(X, y, (20,), [0.01] * count)[0] for count in (1, 16))
    np.testing.assert_allclose(alone.predict_proba(X), together.predict_proba(X), atol=1e-5)


def test_exploded_weights_are_flagged_although_loss_is_small():
    grid = GRIDS["dropout"]
    networks = [
        network
        for seed in range(4)
        for network in train(X, y, (20, 20), grid, regularizer="dropout", activation="relu", seed=seed)
    ]
    exploded = [network for network in networks if network.metrics["weight_norm"][-1] > 1e4]
    assert any(network.metrics["train_loss"][-1] < 1 for network in exploded)
    assert all(network.diverged for network in exploded)
    assert not any(network.diverged for network in networks if network.lambdas[0] <= 0.5)


def test_tuple_is_one_network_and_list_is_many():
    assert [network.lambdas for network in train(X, y, (2,), (0.1, 0.2), epochs=0)] == [(0.1, 0.2)]
    assert [network.lambdas for network in train(X, y, (2,), [0.1, 0.2], epochs=0)] == [
        (0.1, 0.1),
        (0.2, 0.2),
    ]


@pytest.mark.parametrize(("bias_start", "std"), [("fan_in", 0.1**0.5), ("zero", 0), ("unit", 1)])
def test_initial_weights_have_requested_variance(bias_start, std):
    (network,) = train(X, y, (2000,), epochs=0, weight_variance=4, bias_start=bias_start)
    assert network.weights[0].var() == pytest.approx(4 / 10, rel=0.05)
    assert network.weights[1].var() == pytest.approx(4 / 2000, rel=0.1)
    assert network.biases[0].std() == pytest.approx(std, rel=0.05)


def test_starts_select_initialisation():
    first, second, third = train(X, y, (3,), [0, 0, 0], starts=[0, 1, 0], epochs=0)
    assert have_same_weights(first, third) and not have_same_weights(first, second)


@pytest.mark.parametrize("options", [{}, {"batch_size": 7}, {"optimizer": "adam", "learning_rate": 0.01}])
def test_checkpoints_and_short_calls_do_not_change_training(options, monkeypatch):
    validation = D1.sample(50, seed=1)
    full, shorter = (train(X, y, (4,), 0.01, epochs=e, validation=validation, **options)[0] for e in (20, 7))
    monkeypatch.setattr(training, "WORK_PER_CALL", 1)
    (checkpointed,) = train(X, y, (4,), 0.01, epochs=20, validation=validation, checkpoints=[0, 7], **options)
    assert have_same_weights(full, checkpointed)
    assert checkpointed.history.index.tolist() == [0, 7, 20]
    pd.testing.assert_frame_equal(checkpointed.history.loc[[7]], shorter.history)


def test_inputs_are_not_modified():
    given = X.astype(np.float32)
    train(given, y, epochs=2, batch_size=4)
    np.testing.assert_array_equal(given, X.astype(np.float32))


def test_progress_increases_and_callback_cancels(monkeypatch):
    monkeypatch.setattr(training, "WORK_PER_CALL", 1)
    fractions = []

    def cancel_halfway(done):
        fractions.append(done)
        if done > 0.5:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train(X, y, epochs=9, on_progress=cancel_halfway)
    assert fractions == pytest.approx(np.arange(7) / 10)


def replace_cell(value):
    changed = X.copy()
    changed[2, 3] = value
    return changed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": replace_cell(np.nan)}, r"X\[2, 3\] is NaN"),
        ({"X": replace_cell(np.inf)}, r"X\[2, 3\] is infinite"),
        ({"X": replace_cell(1e200)}, "too large"),
        ({"X": np.ma.masked_equal(replace_cell(-999), -999)}, r"X\[2, 3\] is NaN or masked"),
        ({"y": np.ma.masked_array(y, np.arange(30) == 4)}, r"y\[4\] is nan"),
        ({"X": X + 1e5 * (np.arange(10) == 4)}, r"X\[:, 4\] has values of magnitude 1e\+05.*standardise"),
        ({"X": pd.DataFrame(X).assign(year=2005)}, "column 'year' of X .* saturate"),
        ({"X": X[:, 0]}, "shape"),
        ({"X": X.astype(str).astype(object) + "x"}, "table of numbers"),
        ({"y": 2 * y - 1}, "0 or 1"),
        ({"y": np.where(y, "a", "b")}, "finite numbers"),
        ({"y": y[1:]}, "30 rows, but y has 29"),
        ({"X": X[:0], "y": y[:0]}, "no rows"),
        ({"lambdas": [0.1, -0.1]}, r"lambdas\[1\]"),
        ({"lambdas": np.nan}, "finite"),
        ({"lambdas": []}, "empty"),
        ({"lambdas": [(1, 2, 3)]}, "3 values.*2 weight layers"),
        ({"lambdas": [{1: 0.1, 2: 0.2}]}, "must be a tuple"),
        ({"validation": X}, "must be a pair"),
        ({"hidden": (5, 0)}, "units in each layer"),
        ({"lambdas": 20}, "decay itself"),
        ({"hidden": (10**6, 10**6)}, "memory"),
        ({"epochs": -1}, "epochs"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"activation": "sine"}, "activation"),
        ({"checkpoints": [9], "epochs": 5}, "after the last"),
        ({"validation": (X[:, :3], y)}, "3 columns"),
        ({"learningrate": 1}, "one of 'epochs', 'learning_rate'.*not 'learningrate'"),
        ({"regularizer": "l3"}, "'l2', 'l1', 'decay', 'dropout'"),
        ({"regularizer": "dropout", "lambdas": [0.5, (0, 1)]}, "under 1"),
        ({"regularizer": "dropout", "lambdas": 1 - 1e-12}, "under 1"),
        ({"regularizer": "decay", "optimizer": "adam", "lambdas": 20}, "decay itself"),
        ({"regularizer": "dropout", "l2": 20}, "decay itself"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        train(**{"X": X, "y": y} | arguments)


def test_divergence_is_flagged():
    (unstable,), (stable,) = (
        train(X, y, (8, 8), activation="relu", epochs=50, learning_rate=r) for r in (500, 0.1)
    )
    assert unstable.diverged and not stable.diverged


@pytest.mark.parametrize("strength", [0.04, 0.1])
def test_oscillation_is_flagged(strength):
    """At the larger λ it alternates between two points of the same loss."""
    rng = np.random.default_rng(0)
    common = rng.standard_normal((100, 1))
    inputs, labels = common + 0.2 * rng.standard_normal((100, 200)), common[:, 0] + rng.logistic(size=100) > 0
    (oscillating,), (stable,) = (
        train(inputs, labels, lambdas=strength, learning_rate=r) for r in (0.1, 0.01)
    )
    assert not oscillating.settled and not oscillating.diverged and stable.settled


@pytest.mark.parametrize("names", [list("abcdefghij"), list(range(10))])
def test_columns_are_matched_by_name(names):
    table = pd.DataFrame(X, columns=names)
    reversed_table = table[names[::-1]]
    (network,) = train(table, y, epochs=20, validation=(reversed_table, y))
    assert network.history.val_loss.item() == network.history.train_loss.item()
    for rows in reversed_table, reversed_table.assign(other="text"), X:
        np.testing.assert_array_equal(network.predict_proba(rows), network.predict_proba(table))
    with pytest.raises(ValueError, match=f"lacks the columns \\[{names[2]!r}\\]"):
        network.predict_proba(table.rename(columns={names[2]: "z"}))
    with pytest.raises(ValueError, match="a name repeats"):
        network.predict_proba(table[[*names, names[0]]])


def test_one_outlier_does_not_count_as_saturation():
    assert train(replace_cell(1e5), y)[0].history.train_accuracy.item() > 0.9
