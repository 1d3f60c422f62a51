"""Snippets for other libraries. benchmarks/snippets.py runs those for PyTorch and Keras."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from l2lab import D1, train
from l2lab.conventions import (
    REGULARIZERS,
    build_adamw_snippets,
    build_snippets,
    from_becares,
    from_degener,
    spellings,
)
from l2lab.distributions import standardized


@pytest.mark.parametrize(("row_count", "hidden"), [(210, (1,)), (400, (1,)), (210, ())])
def test_scikit_learn_snippet_reaches_our_objective(row_count, hidden):
    """210 rows leave a last mini-batch of 10. At this λ the minimum is unique up to symmetry."""
    X, y = D1.sample(row_count, seed=0)
    X, strength, sizes = standardized(X, X), 0.03, (10, *hidden, 1)
    (network,) = train(X, y, hidden, strength, optimizer="adam", learning_rate=0.05, anneal=True)
    snippets = build_snippets([1.0] * (len(sizes) - 1), sizes, "tanh", row_count, strength)
    namespace = {"X": X, "y": y}
    np.random.seed(0)  # noqa: NPY002  the snippet sets no random_state
    exec(snippets["scikit-learn"], namespace)
    model = namespace["model"]
    probabilities = model.predict_proba(X)[:, 1]
    objective = log_loss(y, probabilities) + strength / 2 * sum(np.sum(w**2) for w in model.coefs_)
    assert objective == pytest.approx(network.history.objective.iloc[-1], abs=1e-5)
    assert model.loss_ == pytest.approx(objective, abs=1e-6)
    np.testing.assert_allclose(probabilities, network.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize(("likelihood", "output_count"), [("categorical", 3), ("gaussian", 1)])
def test_scikit_learn_snippet_reaches_our_objective_for_other_targets(likelihood, output_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 4))
    y = X[:, 0] + 0.5 * rng.normal(size=150)
    y = np.digitize(y, [-0.5, 0.5]) if likelihood == "categorical" else y
    (network,) = train(
        X, y, (1,), 0.03, likelihood=likelihood, optimizer="adam", learning_rate=0.05, anneal=True
    )
    namespace = {"X": X, "y": y}
    np.random.seed(0)  # noqa: NPY002  the snippet sets no random_state
    exec(
        build_snippets([1, 1], (4, 1, output_count), "tanh", 150, 0.03, likelihood)["scikit-learn"], namespace
    )
    assert namespace["model"].loss_ == pytest.approx(network.history.objective.iloc[-1], abs=1e-4)


def test_snippets_compile_with_numpy_arguments():
    snippets = build_snippets(np.array([0.1, 0.0, 1e-5]), np.array([4, 5, 3, 1]), "relu", 50, np.float32(0.5))
    assert list(snippets) == ["PyTorch", "Keras", "scikit-learn"]
    for library, code in snippets.items():
        compile(code, library, "exec")


@pytest.mark.parametrize("regularizer", REGULARIZERS)
def test_spellings_compile(regularizer):
    snippets = spellings(0.01, regularizer)
    assert list(snippets) == ["PyTorch", "Keras"]
    for library, code in snippets.items():
        compile(code, library, "exec")


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (build_snippets, ([0.1], (4, 5, 1), "tanh", 50, 0.1), "lambdas has 1 values.*2 weight layers"),
        (build_snippets, ([0.1], (4, 5), "tanh", 50, 0.1), "output count of 1"),
        (build_snippets, ([-0.1], (4, 1), "tanh", 50, 0.1), "lambdas must be"),
        (build_snippets, ([0.1], (4, 1), "gelu", 50, 0.1), "activation must be"),
        (spellings, (0.1, "l3"), "regularizer must be"),
        (spellings, (1.0, "dropout"), "below 1"),
    ],
)
def test_rejects_invalid_arguments(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_converts_lambda_from_the_theses():
    assert from_degener(0.001) == pytest.approx(0.01)
    assert from_becares(2.0, 200) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("likelihood", "output_count"), [("bernoulli", 1), ("categorical", 3), ("gaussian", 1)]
)
def test_adamw_snippets_compile_and_take_feature_count_from_data(likelihood, output_count):
    sizes = 77, 5, output_count
    adamw = build_adamw_snippets(np.float32(0.5), sizes, "relu", 0.003, 32, 100, likelihood)
    assert all("weight_decay=0.5)" in code for code in adamw.values())
    for code in *adamw.values(), *build_snippets([0.1, 0.1], sizes, "relu", 50, 0.1, likelihood).values():
        compile(code, likelihood, "exec")
        assert "77" not in code
