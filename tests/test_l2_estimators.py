"""How `L2Classifier` and `L2Regressor` choose λ. test_advice_estimators.py has what all estimators share."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from l2lab import L2Classifier, L2Regressor, predict_lambda
from l2lab.advice.estimators.l2 import apply_one_standard_error_rule
from l2lab.estimation import LambdaPath


def fit_classifier(patients, **parameters):
    return L2Classifier(random_state=0, **parameters).fit(patients.iloc[:, :3], patients.outcome)


def test_lambdas_come_from_search_formula_or_argument(patients):
    assert fit_classifier(patients, lambdas="formula").lambdas_ == predict_lambda(120, 6, (20,))
    assert fit_classifier(patients, lambdas=(0.1, 0.2)).lambdas_ == (0.1, 0.2)
    best, cautious = fit_classifier(patients), fit_classifier(patients, rule="1se")
    assert cautious.lambdas_ == cautious.lambdas_1se_ > best.lambdas_ == best.best_lambdas_
    results = best.cv_results_
    assert best.lambdas_ == pytest.approx(results.lambdas[results.loss.idxmin()], rel=1)
    assert best.shared_lambda_**2 == pytest.approx(np.prod(best.lambdas_), rel=0.02)


@pytest.mark.parametrize(("estimate", "expected"), [(1.5, 2), (2.5, 2.5)])
def test_one_standard_error_rule(estimate, expected):
    losses = np.array([0.5, 0.54, 0.6, np.inf])
    path = LambdaPath(np.arange(1.0, 5)[:, None], losses, losses, np.eye(4)[0], np.full(4, 0.05), (estimate,))
    assert apply_one_standard_error_rule(path) == (expected,)


def test_search_is_capped_at_max_lambda():
    X = np.random.default_rng(0).standard_normal((10, 300))
    assert L2Classifier(random_state=0).fit(X, [0, 1] * 5).cv_results_.lambdas.map(max).max() == 10


@pytest.mark.parametrize("seed", range(3))
def test_classifier_with_counts_as_weights_matches_expanded_rows(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"arm": rng.choice(list("abc"), 1000), "sex": rng.choice(list("fm"), 1000)})
    y = pd.Series(
        rng.random(1000) < expit(-2 + 1.5 * (X.arm == "b") + 3 * (X.arm == "c") + 0.5 * (X.sex == "m"))
    )
    rows = X.assign(y=y).value_counts().reset_index()
    weighted = L2Classifier(random_state=0).fit(rows[list(X)], rows.y, sample_weight=rows["count"])
    actual = weighted.predict_proba(X)[:, 1]
    np.testing.assert_allclose(
        actual, L2Classifier(random_state=0).fit(X, y).predict_proba(X)[:, 1], atol=0.04
    )
    np.testing.assert_allclose(pd.Series(actual).groupby(X.arm).mean(), y.groupby(X.arm).mean(), atol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_regressor_with_counts_as_weights_matches_expanded_rows(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"site": rng.choice(list("abcd"), 1000)})
    y = pd.Series((rng.random(1000) < 0.5) * rng.poisson(X.site.map({"a": 3, "b": 6, "c": 12, "d": 20})))
    rows = X.assign(y=y).value_counts().reset_index()
    actual = L2Regressor(random_state=0).fit(rows[["site"]], rows.y, sample_weight=rows["count"]).predict(X)
    np.testing.assert_allclose(actual, L2Regressor(random_state=0).fit(X, y).predict(X), rtol=0.1)
    np.testing.assert_allclose(actual, y.groupby(X.site).transform("mean"), rtol=0.15)
