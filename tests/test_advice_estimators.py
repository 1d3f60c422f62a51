import pickle
import sys
import threading
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from l2lab import (
    L2Classifier,
    PosteriorClassifier,
    PosteriorRegressor,
    load_model,
    parallel,
    save_model,
)
from l2lab.advice.estimators.groups import (
    compute_row_weights,
    encode_groups,
    group_duplicates,
    group_identical_rows,
    make_stratified_folds,
)
from l2lab.advice.io.limits import MAX_ROWS
from l2lab.advice.model import UnfamiliarRowsWarning

EACH_ESTIMATOR = pytest.mark.parametrize("estimator_type", [L2Classifier, PosteriorClassifier])


def fit_classifier(patients, groups=None, estimator_type=L2Classifier, **options):
    return estimator_type(**{"random_state": 0} | options).fit(
        patients.drop(columns="outcome"), patients.outcome, groups
    )


@EACH_ESTIMATOR
def test_learns_from_mixed_types_and_missing_values_in_pipeline(patients, estimator_type):
    model = make_pipeline(FunctionTransformer(), estimator_type(random_state=0))
    losses = -cross_val_score(model, patients.iloc[:, :3], patients.outcome, cv=3, scoring="neg_log_loss")
    assert losses.mean() < 0.9 * log_loss(patients.outcome, [np.mean(patients.outcome == "well")] * 120)


@EACH_ESTIMATOR
def test_threads_and_pickling_do_not_change_predictions(patients, estimator_type, monkeypatch):
    threads, report = [], parallel.TaskControl.report
    monkeypatch.setattr(
        parallel.TaskControl,
        "report",
        lambda *arguments: threads[-1].add(threading.get_ident()) or report(*arguments),
    )
    options, predictions = {"chains": 32} if estimator_type is PosteriorClassifier else {}, []
    for n_jobs in 1, 2:
        threads.append(set())
        model = fit_classifier(patients, estimator_type=estimator_type, n_jobs=n_jobs, **options)
        predictions.append(pickle.loads(pickle.dumps(model)).predict_proba(patients.iloc[:, :3]))
    np.testing.assert_array_equal(*predictions)
    assert len(threads[0]) == 1 < len(threads[1])


@pytest.mark.parametrize("labels", [(False, True), (1, 2), (-1, 1), (0.5, 1.5), ("no", "yes")], ids=str)
def test_accepts_any_two_labels(patients, labels):
    model = fit_classifier(
        patients.assign(outcome=[labels[int(age > 50)] for age in patients.age]), lambdas="formula"
    )
    assert model.predict(patients.iloc[:2, :3].assign(age=[20, 80])).tolist() == list(labels)


def test_noise_gives_base_rate_loss():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((2100, 10)), rng.integers(0, 2, 2100)
    assert log_loss(y[100:], L2Classifier(random_state=0).fit(X[:100], y[:100]).predict_proba(X[100:])) < 0.72


def make_visits(noise, patient_count=60):
    """Six rows of each patient, with an outcome that is independent of the features."""
    rng, subjects = np.random.default_rng(0), np.arange(patient_count).repeat(6)
    X = rng.standard_normal((patient_count, 10))[subjects] + noise * rng.standard_normal((len(subjects), 10))
    return X, rng.integers(0, 2, patient_count)[subjects], subjects


def test_groups_prevent_leakage_in_search():
    X, y, subjects = make_visits(0.05)
    leaky, grouped = (
        L2Classifier(random_state=0).fit(X, y, groups).cv_results_.loss.min() for groups in (None, subjects)
    )
    assert leaky < 0.3 < 0.6 < grouped


@EACH_ESTIMATOR
@pytest.mark.parametrize("case", ["wide", "copies", "visits"])
def test_wide_duplicated_or_grouped_noise_gives_base_rate_loss(estimator_type, case):
    rng, (X, y, subjects) = np.random.default_rng(1), make_visits(0.05 * (case == "visits"))
    X, y = (rng.standard_normal((50, 300)), np.arange(50) % 2) if case == "wide" else (X, y)
    model = estimator_type(random_state=0).fit(X, y, subjects if case == "visits" else None)
    p = model.predict_proba(rng.standard_normal((500, X.shape[1])))
    assert -np.log(p).mean() < 0.73  # the expected loss, as either label has the chance ½


def test_chance_matches_are_not_duplicates():
    rng, subjects = np.random.default_rng(0), np.arange(100).repeat(2)
    assert (
        group_duplicates(rng.integers(0, 2, (100, 40)).astype(float)[subjects]).tolist() == subjects.tolist()
    )
    votes = rng.integers(0, 2, (300, 1)) ^ (rng.random((300, 16)) < 0.1)  # two parties
    assert group_identical_rows(votes).max() < 200 and group_duplicates(votes.astype(float)).max() == 299


def test_row_weights_follow_intraclass_correlation():
    _, y, subjects = make_visits(0)
    assert compute_row_weights(y, subjects).sum() == pytest.approx(60)
    assert compute_row_weights(np.random.default_rng(0).permutation(y), subjects).sum() > 250


def test_requests_groups_under_metadata_routing():
    X, y, subjects = make_visits(0.05)
    with sklearn.config_context(enable_metadata_routing=True):
        options = {"cv": GroupKFold(2), "params": {"groups": subjects}, "return_estimator": True}
        actual = cross_validate(L2Classifier(random_state=0), X, y, **options)
    assert min(model.cv_results_.loss.min() for model in actual["estimator"]) > 0.5


def test_posterior_relevance_and_interval_coverage():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((400, 6)), columns=list("abcdef"))
    truth = 1 / (1 + np.exp(-2 * X.c + X.e))
    y = rng.random(400) < truth
    few, many = (PosteriorClassifier(random_state=0).fit(X[:n], y[:n]) for n in (40, 400))
    assert list(many.relevance_.nlargest(2).index) == ["c", "e"] and many.relevance_.sum() == pytest.approx(1)
    low, high = many.predict_interval(X).T
    assert truth.between(low, high).mean() > 0.75
    assert np.ptp(few.predict_interval(X), axis=1).mean() > 1.5 * (high - low).mean()


def test_posterior_memory_is_bounded():
    X = np.random.default_rng(0).standard_normal((30_000, 2))
    model = PosteriorClassifier(random_state=0).fit(X[:40], X[:40, 0] > 0)
    tracemalloc.start()
    model.predict_interval(X.clip(-2, 2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e7 < 8 * len(X) * model.model_.ensemble.size
    wide = PosteriorClassifier(random_state=0).fit(X.reshape(200, -1)[:20], [0, 1] * 10)
    assert len(pickle.dumps(wide)) < 3e6


def test_long_fit_shows_progress(monkeypatch, capsys):
    monkeypatch.delenv("L2LAB_HEADLESS", raising=False)
    monkeypatch.setitem(
        sys.modules, "ipykernel", None
    )  # in a notebook the bar goes to stdout, terminal or not
    monkeypatch.setattr(parallel, "DELAY_SECONDS", 0)
    X = np.random.default_rng(0).standard_normal((1000, 20))
    for progress in False, True:
        PosteriorClassifier(progress=progress).fit(X, X[:, 0] > 0)
        assert ("left" in capsys.readouterr().out) == progress


def test_disagreeing_chains_give_one_actionable_warning(patients, monkeypatch):
    monkeypatch.setattr("l2lab.mlp.sampling.posterior.compute_standard_error", lambda draws: 0.1)
    with warnings.catch_warnings(record=True, action="always") as records:
        fit_classifier(patients, estimator_type=PosteriorClassifier, draws=4)
    assert [str(record.message).split(": ")[-1] for record in records] == ["try draws=16"]


@EACH_ESTIMATOR
def test_single_typo_barely_changes_predictions(patients, estimator_type):
    with_typo = patients.assign(age=patients.age.mask(patients.index == 0, 9999))
    clean, typo = (
        fit_classifier(table, estimator_type=estimator_type).predict_proba(patients.iloc[1:, :3])
        for table in (patients, with_typo)
    )
    assert abs(clean - typo).mean() < 0.05 < clean[:, 0].std()


def test_learns_from_repeated_outliers():
    marker, ill = np.random.default_rng(0).normal(10, 2, (300, 1)), np.arange(300) < 9
    marker[ill] += 500
    assert L2Classifier(random_state=0).fit(marker, ill).predict([[10], [480]]).tolist() == [False, True]


@pytest.mark.parametrize("names", [[0, 1, 2], [7, 3, 5]])
def test_matches_integer_column_names(patients, names):
    X = patients.iloc[:, :3].set_axis(names, axis=1)
    model = L2Classifier(lambdas="formula").fit(X, patients.outcome)
    np.testing.assert_array_equal(model.predict_proba(X.iloc[:, ::-1]), model.predict_proba(X))


@pytest.mark.parametrize("count", [7, 900])
def test_folds_keep_groups_and_hold_out_each_row_once(count):
    rng = np.random.default_rng(0)
    groups, y = encode_groups(rng.integers(0, count, 2000), 2000), rng.integers(0, 2, 2000)
    actual = make_stratified_folds(y, groups, 5, 0)
    assert not any(set(groups[a]) & set(groups[b]) for a, b in actual)
    assert sorted(np.concatenate([b for _, b in actual])) == list(range(2000))


def test_predicts_for_unseen_categories_and_outliers(patients):
    with pytest.warns(UnfamiliarRowsWarning):
        actual = fit_classifier(patients).predict_proba(
            pd.DataFrame({"age": [1e30, np.nan], "dose": [1, None], "ward": ["east", None]})
        )
    assert ((actual > 0) & (actual < 1)).all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"dose": np.inf}, {}, "'dose', which is infinite"),
        ({"dose": pd.Timestamp("2020")}, {}, "'dose' holds date"),
        ({"outcome": "ill"}, {}, "one class"),
        ({"outcome": ["a"] + ["b"] * 119}, {}, "too few examples"),
        ({"outcome": [None] + ["a", "b", "b"] * 39 + ["a", "b"]}, {}, "missing"),
        ({}, {"lambdas": "guess"}, "'search', 'formula'"),
        ({}, {"lambdas": (1, 2, 3)}, "2 weight layers"),
        ({}, {"groups": [1, 2]}, "one entry for each"),
        ({}, {"groups": np.linspace(0.5, 2, 120)}, "weights"),
        ({}, {"groups": np.ones(120)}, "weights"),
    ],
)
def test_invalid_input_error_names_the_cause(patients, change, options, message):
    with pytest.raises(ValueError, match=message):
        fit_classifier(patients.assign(**change), **options)


def test_rejects_table_above_size_limit():
    with pytest.raises(ValueError, match="limit"):
        L2Classifier().fit(np.zeros((MAX_ROWS + 2, 1)), np.arange(MAX_ROWS + 2) % 2)


def test_parses_numeric_text_columns(patients):
    as_text = patients.assign(dose=patients.dose.map(repr).replace("nan", "?"))
    np.testing.assert_array_equal(
        fit_classifier(as_text, epochs=5).predict_proba(as_text.iloc[:, :3]),
        fit_classifier(patients, epochs=5).predict_proba(patients.iloc[:, :3]),
    )
    with pytest.raises(ValueError, match="row 0 has 'five' in column 'dose'"):
        fit_classifier(as_text.replace("?", "five"))


@EACH_ESTIMATOR
@pytest.mark.filterwarnings("ignore::l2lab.advice.model.UnfamiliarRowsWarning")
def test_probability_rises_towards_rare_extremes_and_missing_is_not_extreme(estimator_type):
    """All failures are 35 standard deviations out, and so few that they could be typos."""
    rng, failed = np.random.default_rng(0), np.arange(2600) < 6
    temperature = np.where(failed, rng.uniform(170, 200, 2600), rng.normal(60, 3, 2600)).round()
    X = pd.DataFrame({"temperature": temperature, "load": rng.integers(1, 9, 2600)})
    new = pd.DataFrame({"temperature": [60, 70, 75, 100, 160, np.nan], "load": 4})
    *rising, missing = estimator_type(random_state=0).fit(X, failed).predict_proba(new)[:, 1]
    assert rising == sorted(rising) and rising[0] < 0.01 and rising[-2] > 0.5
    assert failed.mean() / 3 < missing < 3 * failed.mean()


@EACH_ESTIMATOR
@pytest.mark.parametrize("dtype", [float, int])
def test_masked_features_are_missing(estimator_type, dtype):
    rng = np.random.default_rng(0)
    values, mask = rng.integers(0, 100, (60, 3)).astype(dtype), rng.random((60, 3)) < 0.1
    masked, with_nan = np.ma.array(np.where(mask, -999, values), mask=mask), np.where(mask, np.nan, values)
    actual, expected = (
        estimator_type((3,), random_state=0).fit(X, values[:, 0] > 50) for X in (masked, with_nan)
    )
    for rows in masked, list(masked):
        np.testing.assert_array_equal(actual.predict_proba(rows), expected.predict_proba(with_nan))
        pd.testing.assert_frame_equal(actual.model_.predict(rows), expected.model_.predict(with_nan))


@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"]], ids=str)
def test_rejects_masked_labels(labels):
    y = np.ma.array(labels * 10, mask=np.arange(20) == 3)
    with pytest.raises(ValueError, match=r"1 missing .* row 3"):
        L2Classifier().fit(np.arange(20.0)[:, None], y)


def test_masked_groups_are_missing():
    X, y, subjects = make_visits(0.05, patient_count=20)
    mask = subjects < 10
    actual, expected = (
        L2Classifier((3,), epochs=5, random_state=0).fit(X, y, groups).cv_results_
        for groups in (np.ma.array(subjects, mask=mask), np.where(mask, np.nan, subjects))
    )
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.filterwarnings("ignore::l2lab.advice.model.UnfamiliarRowsWarning")
def test_unexpected_missing_value_gets_average_of_nonlinear_effect(tmp_path):
    """The target is 0 at the mean of x, and 1 on average. The linear column keeps its mean."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-(3**0.5), 3**0.5, (300, 2)), columns=["x", "linear"])
    model = PosteriorRegressor(random_state=0).fit(X, X.x**2 + X.linear + rng.normal(0, 0.3, 300))
    save_model(model, tmp_path / "model.json")
    new = pd.DataFrame({"x": [np.nan, 0, 0], "linear": [0, np.nan, X.linear.mean()]})
    predictions = load_model(tmp_path / "model.json").predict(new).prediction
    assert predictions[0] == pytest.approx(1, abs=0.25)
    assert predictions[1] == pytest.approx(predictions[2], abs=0.1)
