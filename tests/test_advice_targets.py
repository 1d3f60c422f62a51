"""The estimators on regression and multiclass targets, and with sample weights."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from l2lab import L2Classifier, L2Regressor, PosteriorClassifier, PosteriorRegressor, load_model, save_model

REGRESSORS = pytest.mark.parametrize("estimator_type", [L2Regressor, PosteriorRegressor])
CLASSIFIERS = pytest.mark.parametrize("estimator_type", [L2Classifier, PosteriorClassifier])
rng = np.random.default_rng(0)
X = rng.standard_normal((1300, 3))
NOISE, RATE = rng.standard_normal(1300), np.exp(0.6 * X[:, 0])
TRAIN, TEST = slice(300), slice(300, None)
SPECIES = np.array(["wren", "owl", "kite", "tern"])[2 * (X[:, 0] > 0) + (X[:, 1] + 0.2 * NOISE > 0)]


def list_expected_failures(estimator):
    reason = "weights equal repeated rows only within the Monte Carlo error, which a test below checks"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [
        L2Classifier(hidden=(5,), epochs=20, n_jobs=1),
        L2Regressor(hidden=(5,), epochs=20, n_jobs=1),
        PosteriorClassifier(hidden=(5,), draws=8),
        PosteriorRegressor(hidden=(5,), draws=8),
    ],
    expected_failed_checks=list_expected_failures,
)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def compute_coverage(model, y):
    low, high = model.predict_interval(X[TEST], 0.9).T
    return np.mean((low <= y[TEST]) & (y[TEST] <= high))


@REGRESSORS
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e9), (0, 1e-9), (-50, 3)])
def test_regressor_recovers_mean_at_any_scale(estimator_type, offset, scale):
    mean = offset + scale * np.sin(X[:, 0])
    y = mean + 0.2 * scale * NOISE
    model = estimator_type(random_state=0).fit(X[TRAIN], y[TRAIN])
    assert root_mean_squared_error(mean[TEST], model.predict(X[TEST])) < 0.1 * scale
    if estimator_type is PosteriorRegressor:
        assert compute_coverage(model, y) == pytest.approx(0.9, abs=0.04)
        true_density = -np.log(0.2 * scale) - np.log(2 * np.pi * np.e) / 2
        assert model.predict_log_density(X[TEST], y[TEST]).mean() == pytest.approx(true_density, abs=0.1)


def test_skewed_target_gets_positive_intervals_that_widen():
    y = 100 * RATE * np.exp(0.5 * NOISE)
    model = PosteriorRegressor(random_state=0).fit(X[TRAIN], y[TRAIN])
    low, high = model.predict_interval([[-1.5, 0, 0], [1.5, 0, 0]]).T
    assert low.min() > 0 and high[1] - low[1] > 3 * (high[0] - low[0])
    assert compute_coverage(model, y) == pytest.approx(0.9, abs=0.04)
    assert model.predict(X[TEST]).mean() == pytest.approx(100 * np.exp(0.125) * RATE[TEST].mean(), rel=0.06)
    grid = np.linspace(-200, 1500, 3401)
    densities = np.exp(model.predict_log_density(np.zeros((len(grid), 3)), grid))
    assert np.trapezoid(densities, grid) == pytest.approx(1, abs=0.01)
    low, high = model.predict_interval(np.zeros((1, 3)), 0.5)[0]
    assert np.trapezoid(densities * ((low < grid) & (grid < high)), grid) == pytest.approx(0.5, abs=0.01)


@REGRESSORS
def test_counts_with_many_zeros_get_unbiased_nonnegative_mean(estimator_type):
    y = np.random.default_rng(1).poisson(0.4 * RATE)
    model = estimator_type(random_state=0).fit(X[TRAIN], y[TRAIN])
    assert np.mean(y == 0) > 0.6 and model.predict(X).min() >= 0
    assert model.predict(X[TRAIN]).mean() == pytest.approx(y[TRAIN].mean(), rel=0.1)
    assert root_mean_squared_error(0.4 * RATE, model.predict(X)) < 0.75 * (0.4 * RATE).std()
    if estimator_type is PosteriorRegressor:
        assert model.predict_interval(X).min() == 0 and compute_coverage(model, y) > 0.87


@REGRESSORS
def test_typo_in_target_hardly_changes_predictions(estimator_type):
    y = 50 + 5 * X[TRAIN, 0] + NOISE[TRAIN]
    clean, typo = (
        estimator_type(random_state=0).fit(X[TRAIN], y * factor) for factor in (1, [100] + [1] * 299)
    )
    assert root_mean_squared_error(clean.predict(X[TEST]), typo.predict(X[TEST])) < 0.4  # the noise is 1


def test_low_noise_lengthens_trajectories():
    inputs, y = make_friedman1(700, 5, noise=0.05, random_state=0)
    adaptive, short = (PosteriorRegressor(random_state=0, draws=draws) for draws in (None, 25))
    errors = [
        root_mean_squared_error(y[150:], m.fit(inputs[:150], y[:150]).predict(inputs[150:]))
        for m in (adaptive, short)
    ]
    assert errors[0] < 0.7 * errors[1] and errors[0] < 0.05 * y.std()


@REGRESSORS
@pytest.mark.parametrize(
    ("y", "message"),
    [([3.0] * 50, "constant at 3"), ([np.inf, *range(49)], "infinite"), (SPECIES[:50], "finite numbers")],
)
def test_invalid_regression_target_is_named(estimator_type, y, message):
    with pytest.raises(ValueError, match=message):
        estimator_type().fit(X[:50], y)


@CLASSIFIERS
def test_multiclass_with_text_labels_and_rare_classes(estimator_type):
    y = np.r_[["dodo", "dodo", "moa"], SPECIES[3:300]]
    model = estimator_type(random_state=0).fit(X[TRAIN], y)
    probabilities = model.predict_proba(X[TEST])
    assert model.classes_.tolist() == sorted(set(y)) and probabilities.min() > 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert log_loss(SPECIES[TEST], probabilities, labels=model.classes_) < 0.3
    assert model.score(X[TEST], SPECIES[TEST]) > 0.88


@CLASSIFIERS
@pytest.mark.parametrize(
    ("y", "message"), [(NOISE[:202], "Use a regressor"), (np.arange(202) // 2, "101 classes.*2 to 100")]
)
def test_invalid_class_labels_are_named(estimator_type, y, message):
    with pytest.raises(ValueError, match=message):
        estimator_type().fit(X[:202], y)


@pytest.mark.parametrize(
    "estimator_type", [L2Classifier, PosteriorClassifier, L2Regressor, PosteriorRegressor]
)
def test_pipeline_under_cross_validate(estimator_type):
    """The first fold's training rows lack a class."""
    is_classifier = estimator_type in (L2Classifier, PosteriorClassifier)
    y = np.r_[["dodo"] * 2, SPECIES[2:200]] if is_classifier else X[:200, 0] + 0.2 * NOISE[:200]
    pipeline = make_pipeline(StandardScaler(), estimator_type(random_state=0))
    assert cross_validate(pipeline, X[:200], y, cv=KFold(3), error_score="raise")["test_score"].min() > 0.8


@pytest.mark.parametrize(
    "estimator_type", [L2Classifier, PosteriorClassifier, L2Regressor, PosteriorRegressor]
)
def test_weights_equal_repeated_rows_within_monte_carlo_error(estimator_type):
    """Each repeat is perturbed, since exact duplicates are not treated as independent."""
    inputs, y = X[:120], (X[:120, 0] + NOISE[:120] > 0).astype(int)
    counts = np.where(y, 4, np.arange(120) % 2)
    repeats = inputs.repeat(counts, axis=0) + 1e-4 * np.random.default_rng(0).standard_normal(
        (counts.sum(), 3)
    )
    options = (
        {"lambdas": 0.02} if estimator_type in (L2Classifier, L2Regressor) else {"hidden": (2,), "draws": 100}
    )

    def predict(*data, **keywords):
        model = estimator_type(random_state=0, **options).fit(*data, **keywords)
        return model.predict_proba(inputs)[:, 1] if hasattr(model, "classes_") else model.predict(inputs)

    weighted = predict(inputs, y, sample_weight=counts)
    difference = abs(weighted - predict(repeats, y.repeat(counts))).mean()
    assert difference < 0.3 * abs(weighted - predict(inputs, y)).mean()


def test_classifier_fits_large_counts():
    frequencies = expit(2 * X[:15, 0] * X[:15, 1])
    weights = 2e4 * np.r_[frequencies, 1 - frequencies]
    model = PosteriorClassifier(random_state=0).fit(
        np.tile(X[:15], (2, 1)), np.repeat([1, 0], 15), sample_weight=weights
    )
    np.testing.assert_allclose(model.predict_proba(X[:15])[:, 1], frequencies, atol=0.01)


def test_diagnostics_report_unconverged_scales_until_requested():
    y = X[:100, 0] + NOISE[:100] > 0
    quick, full = (
        PosteriorClassifier((4,), converge=name, draws=draws, random_state=0).fit(X[:100], y).diagnostics_
        for name, draws in [("predictions", 10), ("scales", None)]
    )
    assert (
        not quick.converged.filter(like="λ").any() and full.converged.filter(like="λ").tolist() == [True] * 2
    )


def test_relevance_interval_covers_other_seeds():
    y = 2 * X[:200, 0] + X[:200, 1] + NOISE[:200] > 0
    first, *others = (PosteriorClassifier(random_state=seed).fit(X[:200], y) for seed in range(4))
    interval = first.relevance_interval_
    assert all(model.relevance_.between(interval.low, interval.high).all() for model in others)
    assert interval.high.iloc[2] < first.relevance_.iloc[0]


@pytest.mark.parametrize(
    "estimator_type", [L2Classifier, PosteriorClassifier, L2Regressor, PosteriorRegressor]
)
def test_saved_model_predicts_like_estimator(estimator_type, tmp_path):
    table = pd.DataFrame(X[:100], columns=list("abc"))
    is_classifier = estimator_type in (L2Classifier, PosteriorClassifier)
    model = estimator_type(random_state=0).fit(
        table, SPECIES[:100] if is_classifier else (RATE * np.exp(0.3 * NOISE))[:100]
    )
    save_model(model, tmp_path / "model.json")
    table.to_csv(tmp_path / "new.csv", index=False)
    actual = load_model(tmp_path / "model.json").predict(tmp_path / "new.csv")
    if is_classifier:
        assert actual.prediction.tolist() == model.predict(table).tolist()
        np.testing.assert_allclose(
            actual[[f"probability of {c}" for c in model.classes_]], model.predict_proba(table)
        )
    else:
        np.testing.assert_allclose(actual.prediction, model.predict(table))
    if estimator_type is PosteriorRegressor:
        np.testing.assert_allclose(actual[["90% from", "90% to"]], model.predict_interval(table))
