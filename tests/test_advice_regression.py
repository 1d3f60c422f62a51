"""A regression's mean, intervals and density on costs, counts, proportions and unequal noise, and its weights."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from sklearn.linear_model import Ridge, TweedieRegressor

from benchmarks.stability import check_fit
from l2lab import L2Classifier, L2Regressor, PosteriorRegressor, load_model, save_model
from l2lab.advice.estimators.linear import LinearRegressor
from l2lab.advice.estimators.outliers import OutlierWarning, find_outliers
from l2lab.advice.model import UnfamiliarRowsWarning
from l2lab.advice.model.predictive import PredictiveDistribution, Shape
from l2lab.advice.model.regression import approximate_leave_one_out
from l2lab.advice.model.support import Support
from l2lab.mlp.sampling import sample_posterior

pytestmark = [
    pytest.mark.filterwarnings("ignore::l2lab.advice.model.UnfamiliarRowsWarning"),
    pytest.mark.filterwarnings("error::l2lab.advice.estimators.outliers.OutlierWarning"),
    pytest.mark.filterwarnings("error:.*encountered in:RuntimeWarning"),
]
REGRESSORS = pytest.mark.parametrize("estimator_type", [PosteriorRegressor, L2Regressor, LinearRegressor])
_rng = np.random.default_rng(0)
X, NOISE, UNIFORM = _rng.standard_normal((2500, 3)), _rng.standard_normal(2500), _rng.random(2500)
TRAIN, TEST = slice(500), slice(500, None)


def find_covered_rows(model, features, y):
    low, high = model.predict_interval(features).T
    return pd.Series((low <= y) & (y <= high))


@REGRESSORS
def test_rare_segment_gets_its_own_mean(estimator_type):
    table = pd.DataFrame({"segment": np.where(UNIFORM < 0.03, "wholesale", "retail"), "x": X[:, 0]})[TRAIN]
    y = pd.Series(np.where(UNIFORM < 0.03, 100, 1) * (50 + 5 * NOISE))[TRAIN]
    predictions = pd.Series(estimator_type(random_state=0).fit(table, y).predict(table))
    np.testing.assert_allclose(
        predictions.groupby(table.segment).mean(), y.groupby(table.segment).mean(), rtol=0.05
    )


@REGRESSORS
@pytest.mark.parametrize("zero_fraction", [0, 0.15, 0.6, 0.95])
def test_costs_get_unbiased_mean_and_probability_of_zero(estimator_type, zero_fraction):
    y = (zero_fraction <= UNIFORM) * np.exp(7 + 0.3 * X[:, 0] + 1.2 * NOISE)
    model = estimator_type(random_state=0).fit(X[TRAIN], y[TRAIN])
    assert model.predict(X[TRAIN]).mean() == pytest.approx(y[TRAIN].mean(), rel=0.1, abs=stats.sem(y[TRAIN]))
    assert np.exp(model.predict_log_density(X, 0 * y)).mean() == pytest.approx(
        np.mean(y[TRAIN] == 0), abs=0.02
    )
    assert 0.86 < find_covered_rows(model, X[TEST], y[TEST]).mean() < 0.98


@REGRESSORS
@pytest.mark.parametrize("codes", [["a", "b", "c"], [1, 2, 3]], ids=str)
def test_intervals_cover_each_group_under_unequal_noise(estimator_type, codes):
    group = (3 * UNIFORM).astype(int)
    table, y = (
        pd.DataFrame({"device": np.array(codes)[group], "x": X[:, 0]}),
        3 * X[:, 0] + np.where(group == 1, 5, 1) * NOISE,
    )
    model = estimator_type(random_state=0).fit(table[TRAIN], y[TRAIN])
    assert (
        find_covered_rows(model, table[TEST], y[TEST]).groupby(group[TEST]).mean().between(0.84, 0.96).all()
    )


@REGRESSORS
@pytest.mark.parametrize("upper", [1, 100])
@pytest.mark.parametrize("has_ties", [False, True])
def test_proportion_stays_within_bounds(estimator_type, upper, has_ties):
    latent = 1.5 + 1.2 * X[:, 0] + 0.7 * NOISE
    y = upper * ((latent / 3).clip(0, 1) if has_ties else special.expit(latent))
    model = estimator_type(random_state=0).fit(X[TRAIN], y[TRAIN])
    intervals = model.predict_interval(X, 0.999)
    assert intervals.min() >= 0 and intervals.max() <= upper and model.score(X[TEST], y[TEST]) > 0.65
    assert (
        0.86 < find_covered_rows(model, X[TEST], y[TEST]).mean() < 0.97
    )  # an end on a point mass covers more


def test_trend_is_covered_or_warned_of():
    model = PosteriorRegressor(random_state=0).fit(
        10 * UNIFORM[:200, None], 30 + 50 * UNIFORM[:200] + 2 * NOISE[:200]
    )
    assert find_covered_rows(model, [[-2.5], [12.5]], np.array([17.5, 92.5])).all()
    with pytest.warns(UnfamiliarRowsWarning, match="rows 0, 2 are far.*not extrapolated"):
        model.predict([[-3.5], [12.5], [13.5]])


@given(
    st.sampled_from([Support(), Support(0.0), Support(0.0, 1.0)]),
    st.tuples(st.floats(0.3, 0.7), st.floats(0.02, 0.1)),
    st.builds(Shape, st.floats(0.05, 0.7), st.floats(1, 3), st.floats(-2, 2)),
    st.tuples(st.floats(0, 0.3), st.floats(0, 0.3)),
)
def test_predictive_distribution_has_given_mean_and_matching_quantiles(support, moments, shape, fractions):
    fractions = [
        fraction * (bound is not None)
        for fraction, bound in zip(fractions, (support.lower, support.upper), strict=True)
    ]
    distribution = PredictiveDistribution(support, *np.array(moments)[:, None], shape, 0.0, *fractions)
    grid = np.linspace(*np.clip(support.bounds, -4, 5), 20_001)[1:-1]
    densities, (lower_mass, upper_mass) = np.exp(distribution.compute_log_density(grid)), distribution.masses
    cdf = lower_mass + integrate.cumulative_trapezoid(densities, grid, initial=0)
    assert cdf[-1] + upper_mass == pytest.approx(1, abs=2e-3)
    assert np.trapezoid(grid * densities, grid) + upper_mass == pytest.approx(moments[0], abs=2e-3)
    assert np.interp(distribution.compute_quantile(0.6), grid, cdf) == pytest.approx(0.6, abs=2e-3)


def test_prediction_is_mean_of_predictive_density():
    y = (UNIFORM > 0.3) * np.exp(3 + 0.5 * X[:, 0] + 0.6 * NOISE)
    model, grid = PosteriorRegressor(random_state=0).fit(X[:200], y[:200]), np.linspace(0, 400, 4001)
    densities = np.exp(model.predict_log_density(np.ones((len(grid), 3)), grid))
    assert densities[0] + np.trapezoid(densities[1:], grid[1:]) == pytest.approx(1, abs=0.01)
    assert np.trapezoid(grid * densities, grid) == pytest.approx(model.predict(np.ones((1, 3)))[0], rel=0.01)
    assert np.isfinite(model.predict_log_density(X[:2], [-5, 1e200])).all()


def test_leave_one_out_matches_ridge_refits():
    inputs, y = X[:20], X[:20, 0] + 0.5 * NOISE[:20]
    posterior = sample_posterior(
        inputs, y, (), 0.1, likelihood="gaussian", noise_std=0.5, bias_deviation=10.0, draws=500
    )
    expected = [
        Ridge(2).fit(np.delete(inputs, i, 0), np.delete(y, i)).predict(inputs[[i]])[0] for i in range(20)
    ]
    np.testing.assert_allclose(
        approximate_leave_one_out(posterior.ensemble, inputs, y).means, expected, atol=0.04
    )
    assert abs(posterior.predict(inputs) - expected).max() > 0.12


def test_linear_regressor_with_link_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr("l2lab.advice.estimators.linear.ALPHAS", np.array([1e-6]))
    y = np.random.default_rng(0).poisson(np.exp(X[TRAIN, 0]))
    expected = TweedieRegressor(power=1.5, alpha=0, tol=1e-9).fit(X[TRAIN], y).predict(X[TRAIN])
    np.testing.assert_allclose(LinearRegressor().fit(X[TRAIN], y).predict(X[TRAIN]), expected, rtol=1e-3)


@REGRESSORS
@pytest.mark.parametrize(
    "y", [np.exp(3 + X[:, 0] + 0.3 * NOISE), 5 * X[:, 0] + NOISE - 8], ids=["cost", "real"]
)
def test_typo_is_named_and_costs_next_to_nothing(estimator_type, y):
    with pytest.warns(OutlierWarning, match=r"y\[7\] = "):
        typo = estimator_type(random_state=0).fit(X[TRAIN], np.where(np.arange(500) == 7, 100, 1) * y[TRAIN])
    clean = estimator_type(random_state=0).fit(X[TRAIN], y[TRAIN])
    assert typo.outlier_rows_.tolist() == [7] and not len(clean.outlier_rows_)
    assert typo.score(X[TEST], y[TEST]) > clean.score(X[TEST], y[TEST]) - 0.02


@pytest.mark.parametrize(
    "draw_target",
    [
        lambda x, rng: 10 + 3 * x[:, 0],
        lambda x, rng: x[:, 0] * x[:, 1] + 0.1 * rng.standard_normal(len(x)),
        lambda x, rng: rng.standard_t(4, len(x)),
        lambda x, rng: rng.lognormal(x[:, 0], 1.2) * (rng.random(len(x)) < 0.3),
        lambda x, rng: rng.poisson(np.exp(x[:, 0])),
        lambda x, rng: np.where(x[:, 0].argsort().argsort() < 3, 100, 1) * rng.normal(50, 5, len(x)),
    ],
    ids=["noiseless", "product", "heavy tails", "costs", "counts", "three rows beyond a threshold"],
)
def test_genuine_extremes_are_rarely_outliers(draw_target):
    rng = np.random.default_rng(0)
    tables = rng.standard_normal((100, 300, 4)).astype(np.float32)
    assert sum(len(find_outliers(x, draw_target(x, rng).astype(float))) > 0 for x in tables) <= 5


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (NOISE, Support()),
        (1000 + NOISE, Support()),
        (np.exp(NOISE), Support(0)),
        (100 * UNIFORM, Support(0, 100)),
        (50 * UNIFORM, Support(0)),
        (NOISE.clip(-1), Support(-1)),
        (np.ceil(5 * UNIFORM), Support(1, 5)),
    ],
)
def test_support_is_inferred(y, expected):
    assert Support.infer(y) == expected


@REGRESSORS
@pytest.mark.parametrize(
    "y",
    [
        UNIFORM[:60] < 0.5,
        np.arange(60) == 3,
        np.arange(60) != 3,
        1e140 * np.exp(NOISE[:60]),
        1e-140 * NOISE[:60],
        X[:60, 0],
    ],
    ids=["binary", "one nonzero", "one zero", "huge", "tiny", "noiseless"],
)
def test_degenerate_target_gives_finite_results(estimator_type, y):
    model = estimator_type(random_state=0).fit(X[:60], 1.0 * y)
    low, high = model.predict_interval(X[:200]).T
    assert np.isfinite([low, high, model.predict(X[:200])]).all() and (low <= high).all()
    assert np.isfinite(model.predict_log_density(X[:60], 1.0 * y)).all()


def test_no_stuck_chain_reaches_predictions():
    assert not any(is_ruined for is_ruined, _ in map(check_fit, range(90)))


@pytest.mark.filterwarnings("ignore::l2lab.mlp.sampling.ConvergenceWarning")
@pytest.mark.parametrize("weight", [1 / 200, 100, 1500])
def test_uniform_weights_keep_the_fit(weight):
    y = 10 + 2 * X[:, 0] + NOISE
    model = PosteriorRegressor(random_state=0).fit(X[:200], y[:200], sample_weight=np.full(200, weight))
    assert model.score(X[TEST], y[TEST]) > 0.7  # the noise allows 0.8


@pytest.mark.parametrize("estimator_type", [L2Classifier, L2Regressor, PosteriorRegressor])
def test_counts_as_weights_give_the_group_means(estimator_type):
    rng = np.random.default_rng(0)
    sites = pd.DataFrame({"site": rng.choice(list("abcd"), 1400)})
    y = pd.Series(rng.poisson(sites.site.map({"a": 0.3, "b": 0.6, "c": 1.2, "d": 2.4})))
    y = y.clip(upper=1) if estimator_type is L2Classifier else y
    rows = sites.assign(y=y).value_counts().reset_index()
    model = estimator_type(random_state=0).fit(rows[["site"]], rows.y, sample_weight=rows["count"])
    means = pd.Series(model.model_.predict_mean(model.model_.parse_rows(sites)))
    np.testing.assert_allclose(means.groupby(sites.site).mean(), y.groupby(sites.site).mean(), rtol=0.1)


def test_relevance_is_fraction_of_explained_variance():
    terms = np.column_stack([3 * X[:, 0], np.sin(3 * X[:, 1]), 0 * X[:, 2]])[TRAIN]
    model = PosteriorRegressor(random_state=0).fit(X[TRAIN], terms.sum(axis=1) + 0.5 * NOISE[TRAIN])
    np.testing.assert_allclose(model.relevance_, terms.var(axis=0) / terms.var(axis=0).sum(), atol=0.02)


def test_decimal_and_duration_targets_are_numbers():
    y = (100 + 3 * X[:50, 0] + NOISE[:50]).round(2)
    expected = LinearRegressor(0).fit(X[:50], y).predict(X[:50])
    for target in (
        [Decimal(str(v)) for v in y],
        [timedelta(seconds=v) for v in y],
        pd.Series(pd.to_timedelta(y, "s")),
    ):
        np.testing.assert_allclose(
            LinearRegressor(0).fit(X[:50], target).predict(X[:50]), expected, rtol=1e-6
        )


def test_polars_frame_keeps_names_categories_and_durations():
    columns = {"a": X[:80, 0], "ward": [*"123", None] * 20, "stay": [timedelta(days=v) for v in UNIFORM[:80]]}
    frames = (
        pd.DataFrame(columns).astype({"ward": "category"}),
        pl.DataFrame(columns).cast({"ward": pl.Categorical}),
    )
    expected, actual = (
        LinearRegressor(0).fit(frame, X[:80, 0] + 9 * UNIFORM[:80] + NOISE[:80]) for frame in frames
    )
    assert actual.feature_names_in_.tolist() == list(columns) and actual.relevance_.idxmax() == "stay"
    assert actual.model_.preprocessor.columns[1].categories == ["1", "2", "3"]
    np.testing.assert_allclose(
        actual.model_.predict(frames[1][["stay", "a", "ward"]]).prediction, expected.predict(frames[0])
    )


@REGRESSORS
def test_saved_model_gives_the_same_intervals_from_any_thread(estimator_type, tmp_path):
    model = estimator_type(random_state=0).fit(X[:100], np.exp(X[:100, 0] + NOISE[:100]).round())
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(save_model, [model] * 8, [tmp_path / "model.json"] * 8))
    actual = load_model(tmp_path / "model.json").predict(X[:100])
    np.testing.assert_array_equal(
        actual, np.column_stack([model.predict(X[:100]), model.predict_interval(X[:100])])
    )


def test_loads_format_version_3():
    """The expected values are those of the release that wrote the file. It must never be regenerated."""
    model = load_model(Path(__file__).with_name("model-version-3.json"))
    rows = pd.DataFrame({"dose": [-1.0, 0.5]})
    np.testing.assert_allclose(
        model.predict(rows),
        [[2.6336704, 1.3893146, 4.376063], [12.8080375, 6.7915353, 21.4340693]],
        rtol=1e-6,
    )
    np.testing.assert_allclose(
        model.predict_log_density(model.parse_rows(rows), np.array([1.0, 90.0])),
        [-3.0295226, -12.3644969],
        rtol=1e-6,
    )


@pytest.mark.parametrize("key", ["noise_std", "target_transform", "noise", "log_std"])
def test_model_file_without_its_noise_is_refused(key, tmp_path):
    save_model(LinearRegressor().fit(X[:30], NOISE[:30]), path := tmp_path / "model.json")
    source = path if key in ("noise", "log_std") else Path(__file__).with_name("model-version-3.json")
    content = json.loads(
        source.read_text(), object_hook=lambda entry: {k: v for k, v in entry.items() if k != key}
    )
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match=f"damaged.*{key}"):
        load_model(path)
