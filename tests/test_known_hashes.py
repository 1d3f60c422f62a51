"""Confirm on any machine that the engine gives the published bits: `python -m pytest tests/test_known_hashes.py`.

A change to the engine's arithmetic changes these hashes. Record the new ones, and say so in the changelog.
"""

import hashlib
import platform

import numpy as np
import pytest

from l2lab import LAMBDAS, sample_posterior, train

# Small integers over a power of two, so that the input depends on no random generator and no rounding.
X = (np.arange(1, 41)[:, None] ** 2 * [3, 7, 12, 20] % 41 - 20) / 16
TARGETS = X[:, 0] * X[:, 1] + X[:, 2] / 2
LABELS, CLASSES = (TARGETS > 0).astype(int), np.digitize(TARGETS, [-0.5, 0.5])

TRAINING_CASES = {
    "gradient descent": (LABELS, {"lambdas": LAMBDAS}),
    "gradient descent, one network": (TARGETS, {"lambdas": 0.01, "likelihood": "gaussian"}),
    "Adam": (
        CLASSES,
        {"lambdas": LAMBDAS, "optimizer": "adam", "learning_rate": 0.01, "batch_size": 16}
        | {"regularizer": "decay", "activation": "relu", "likelihood": "categorical"},
    ),
    "L-BFGS": (LABELS, {"lambdas": LAMBDAS, "optimizer": "lbfgs"}),
}
SAMPLING_CASES = {
    "posterior of two classes": (LABELS, {}),
    "posterior of a regression": (TARGETS, {"likelihood": "gaussian", "per_input": True}),
}
EXPECTED_HASHES = {
    "gradient descent": "a78bd606d6595975",
    "gradient descent, one network": "a3223bee627d46d6",
    "Adam": "f8252c22f59b3cb7",
    "L-BFGS": "762fbb263409bf91",
    "posterior of two classes": "c5af125c0beeee39",
    "posterior of a regression": "145c2870b69af1d5",
}


def check_hash(case, networks):
    parameters = np.concatenate([array.ravel() for net in networks for array in (*net.weights, *net.biases)])
    assert np.isfinite(parameters).all()
    actual = hashlib.sha256(parameters.astype("<f4").tobytes()).hexdigest()[:16]
    assert actual == EXPECTED_HASHES[case], (
        f"{case!r} has the hash {actual}, not {EXPECTED_HASHES[case]}, "
        f"on {platform.system()} {platform.machine()} with NumPy {np.__version__}"
    )


@pytest.mark.parametrize("case", TRAINING_CASES)
def test_train_gives_known_hash(case):
    y, options = TRAINING_CASES[case]
    check_hash(case, train(X, y, (7, 5), epochs=50, seed=1, **options))


@pytest.mark.filterwarnings("ignore::l2lab.mlp.sampling.ConvergenceWarning")
@pytest.mark.parametrize("case", SAMPLING_CASES)
def test_sample_posterior_gives_known_hash(case):
    y, options = SAMPLING_CASES[case]
    check_hash(case, sample_posterior(X, y, (7,), draws=10, warmup=20, seed=1, **options).networks)
