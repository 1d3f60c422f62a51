import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from l2lab.advice import evaluation
from l2lab.advice.estimators.linear import LinearClassifier, LinearRegressor
from l2lab.advice.estimators.names import BASE_RATE, BOOSTING, LINEAR, POSTERIOR, RIDGE
from l2lab.advice.evaluation import CrossValidation
from l2lab.advice.report.scores import OutOfFold, choose_model, measure_evidence, tabulate_scores
from l2lab.advice.screening.splitters import Grouping, Target


def simulate_results(posterior, linear, boosting=0.0, row_count=4000, copies=1):
    """Each model predicts this fraction of the true logit."""
    rng = np.random.default_rng(0)
    logits, groups = rng.normal(0, 2, row_count), np.arange(row_count).repeat(copies)
    y, results = (rng.random(row_count) < 1 / (1 + np.exp(-logits)))[groups].astype(int), {}
    for name, fraction in {BASE_RATE: 0, POSTERIOR: posterior, LINEAR: linear, BOOSTING: boosting}.items():
        p = 1 / (1 + np.exp(-fraction * logits[groups]))
        results[name] = OutOfFold(-np.log(abs(1 - y - p)), np.column_stack([1 - p, p]))
    return results, Target.encode(y), groups


def test_scores_match_scikit_learn_and_scipy():
    results, target, groups = simulate_results(1, 0.3)
    actual, y, p = (
        tabulate_scores(results, POSTERIOR, target, groups).loc[LINEAR],
        target.values,
        results[LINEAR].means[:, 1],
    )
    expected = [metrics.log_loss(y, p), metrics.roc_auc_score(y, p), np.mean((p > 0.5) == y)]
    assert actual[["loss", "AUC", "accuracy"]].tolist() == pytest.approx(expected)
    paired = stats.ttest_rel(results[LINEAR].losses, results[POSTERIOR].losses)
    assert (
        actual.loss_difference - actual.ci_half_width,
        actual.loss_difference + actual.ci_half_width,
    ) == pytest.approx(paired.confidence_interval())
    t_statistic = stats.ttest_rel(results[BASE_RATE].losses, results[LINEAR].losses).statistic
    assert measure_evidence(results, LINEAR, groups) == pytest.approx(t_statistic - 1.645, abs=1e-3)


def test_duplicate_rows_do_not_narrow_interval():
    tables = [simulate_results(1, 0.3, row_count=200, copies=copies) for copies in (1, 4)]
    pd.testing.assert_frame_equal(*(tabulate_scores(results, POSTERIOR, *rest) for results, *rest in tables))


@pytest.mark.parametrize(
    ("fractions", "expected"),
    [
        ((0.3, 1), LINEAR),
        ((0.9, 1), POSTERIOR),
        ((0.3, 0.3, 1), POSTERIOR),
        ((-0.01, -0.02), POSTERIOR),
        ((0.5, 1, 0, 40), POSTERIOR),
    ],
)
def test_saves_posterior_unless_savable_model_is_clearly_better(fractions, expected):
    results, _, groups = simulate_results(*fractions)
    assert choose_model(results, groups) == expected


def run_validation(X, y, candidates, groups=None, source=""):
    grouping = Grouping(np.arange(len(y)) if groups is None else groups, source)
    return CrossValidation(candidates, pd.DataFrame(X), Target.encode(y), grouping, 0).evaluate()[1]


@pytest.mark.parametrize(("margin", "repeat_count"), [(2, 1), (-0.8, 2), (0.1, 3)])
def test_repeats_until_verdict_is_independent_of_folds(monkeypatch, margin, repeat_count):
    monkeypatch.setattr(evaluation, "measure_evidence", lambda *_: margin)
    monkeypatch.setattr(evaluation, "MAX_REPEATS", 3)
    X, y = np.hsplit(np.random.default_rng(0).normal(size=(40, 3)), [2])
    validation = CrossValidation(
        {RIDGE: LinearRegressor()}, pd.DataFrame(X), Target.encode(y[:, 0]), Grouping(np.arange(40)), 0
    )
    actual = validation.evaluate()[1][RIDGE]
    first = validation.predict([RIDGE], 0)[RIDGE]
    assert actual.repeat_count == repeat_count and np.array_equal(actual.losses, first.losses) == (
        repeat_count == 1
    )


def test_regression_losses_are_densities_in_the_units_of_the_target():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1))
    y = 1000 * (3 * X[:, 0] + rng.normal(size=300))
    results = run_validation(X, y, {RIDGE: LinearRegressor(), BOOSTING: None})
    expected = [stats.norm(scale=1000 * std).entropy() for std in (10**0.5, 1, 1)]
    assert [result.losses.mean() for result in results.values()] == pytest.approx(expected, abs=0.2)


def test_multiclass_linear_model_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr("l2lab.advice.estimators.linear.ALPHAS", np.array([0.1]))
    X = stats.zscore(np.random.default_rng(0).normal(size=(60, 2)))
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    expected = LogisticRegression(alpha=0.1, tol=1e-8).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(LinearClassifier().fit(X, y).predict_proba(X), expected, atol=1e-4)


def test_class_absent_from_training_fold_has_finite_loss():
    y = np.append(np.arange(45) % 3, 3)
    results = run_validation(
        {"x": y + np.linspace(0, 0.5, 46)}, y, {LINEAR: LinearClassifier(), BOOSTING: None}
    )
    assert all(3 < result.losses[-1] < 6 for result in results.values())


def test_scores_groups_that_lack_a_column_or_a_class():
    rng, sites = np.random.default_rng(0), np.arange(80) // 20
    X = pd.DataFrame(rng.normal(size=(80, 2)), columns=["a", "b"])
    X.loc[sites == 0, "b"] = np.nan
    y = np.arange(80) % 2 * (sites > 1)
    with warnings.catch_warnings(action="error"):
        assert np.isfinite(run_validation(X, y, {LINEAR: LinearClassifier()}, sites)[LINEAR].losses).all()
    with pytest.raises(ValueError, match="grouping by 'site' gives 4, and one holds a whole class"):
        run_validation(X, y * (sites > 2), {LINEAR: LinearClassifier()}, sites, "'site'")


def test_deprecation_warnings_are_not_suppressed():
    class DeprecatedClassifier(LinearClassifier):
        def fit(self, *args):
            warnings.warn("deprecated", FutureWarning, stacklevel=1)

    with warnings.catch_warnings(action="error"), pytest.raises(FutureWarning):
        run_validation({"x": np.arange(40.0)}, np.arange(40) % 2, {LINEAR: DeprecatedClassifier()})
