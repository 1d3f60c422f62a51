import numpy as np
import pandas as pd
import pytest
from scipy import stats

from l2lab import LAMBDAS, best_lambda, power_law
from l2lab.claims import Comparison, Effect, Level, evaluate_claims, format_claims, summarize_claims
from l2lab.study.estimates import Estimate, bootstrap
from l2lab.study.power_laws import CensoredError

SIZES = np.array([10, 30, 100, 300, 1000])


def simulate_optima(rng, replicates=9, slope=-1.0):
    """Each replicate has an offset and a slope of its own, so its points are not independent."""
    x = np.log(SIZES / 100)
    logs = rng.normal(0, 0.5, (replicates, 1)) + rng.normal(slope, 0.1, (replicates, 1)) * x
    lambdas = 0.02 * np.exp(logs + rng.normal(0, 0.4, logs.shape))
    columns = {"replicate": np.arange(replicates).repeat(len(x)), "n_train": np.tile(SIZES, replicates)}
    return pd.DataFrame(columns | {"best_lambda": lambdas.ravel()})


@pytest.mark.parametrize("on_grid", [False, True])
def test_slope_interval_has_95_percent_coverage(on_grid):
    rng, grid, covered = np.random.default_rng(0), np.log(LAMBDAS[1:]), []
    for _ in range(500):
        best = simulate_optima(rng)
        if on_grid:
            best["best_lambda"] = np.exp(
                grid[abs(np.log(best.best_lambda.to_numpy())[:, None] - grid).argmin(1)]
            )
        fit = power_law(best, "n_train", face_value=True)
        covered.append(fit.low <= -1 <= fit.high)
    assert 0.925 <= np.mean(covered) <= 0.975  # 2.5 standard errors of 500 trials


def test_prediction_interval_has_95_percent_coverage():
    rng = np.random.default_rng(0)
    studies = [bootstrap(rng.normal(size=12)) for _ in range(500)]
    intervals = np.array(
        [study.value + study.compute_prediction_margin(1) * np.array([-1, 1]) for study in studies]
    )
    assert np.mean(np.diff(stats.norm.cdf(intervals))) == pytest.approx(0.95, abs=0.01)


def test_slope_matches_log_log_least_squares():
    best = simulate_optima(np.random.default_rng(1))
    fit, line = (
        power_law(best, "n_train", face_value=True),
        stats.linregress(np.log(best.n_train), np.log(best.best_lambda)),
    )
    assert (fit.slope, np.log(fit.factor)) == pytest.approx((line.slope, line.intercept))


def test_mean_and_paired_difference_match_t_test():
    a, noise = np.random.default_rng(2).normal(size=(2, 9))
    b = a + noise / 10
    for estimate, reference in [
        (bootstrap(a), stats.ttest_1samp(a, 0)),
        (bootstrap(a) - bootstrap(b), stats.ttest_rel(a, b)),
    ]:
        assert (estimate.low, estimate.high) == pytest.approx(
            reference.confidence_interval(), abs=0.03 * estimate.margin
        )


def censor_optima(best, threshold):
    edge, clipped = best.best_lambda < threshold, best.best_lambda.clip(lower=threshold)
    optimum = np.where(edge, "edge", "interior")
    return best.assign(best_lambda=clipped, low=clipped.mask(edge, 0), high=clipped, optimum=optimum)


def test_censored_fit_recovers_slope_that_face_value_biases():
    best = censor_optima(simulate_optima(np.random.default_rng(3), replicates=40), threshold=0.01)
    fit, face_value_fit = power_law(best, "n_train"), power_law(best, "n_train", face_value=True)
    assert fit.low < -1 < fit.high < face_value_fit.low and (fit.estimate - face_value_fit.estimate).high < 0


def test_censored_fit_matches_scipy_at_zero_slope():
    optima = censor_optima(simulate_optima(np.random.default_rng(4), slope=0), threshold=0.015).assign(
        replicate=range(45)
    )
    fit = power_law(pd.concat([optima.assign(n_train=10), optima.assign(n_train=100)]), "n_train")
    mean, _ = stats.norm.fit(stats.CensoredData.left_censored(np.log(optima.high), optima.low == 0))
    assert (fit.slope, np.log(fit.factor)) == pytest.approx((0, mean), abs=1e-3)


def test_slight_censoring_matches_uncensored_fit():
    best = censor_optima(simulate_optima(np.random.default_rng(6)), threshold=0)
    uncensored_fit = power_law(best, "n_train")
    best.loc[0, ["high", "optimum"]] = best.high[0] * 1.001, "plateau"
    fit = power_law(best, "n_train")
    assert (fit.low, fit.high, fit.factor) == pytest.approx(
        (uncensored_fit.low, uncensored_fit.high, uncensored_fit.factor), rel=1e-3
    )


def test_raises_when_most_optima_are_censored():
    with pytest.raises(CensoredError, match=r"of 45, \d+ are at an edge"):
        power_law(censor_optima(simulate_optima(np.random.default_rng(5)), threshold=0.1), "n_train")


def make_estimate(low, high):
    """An estimate from nine replicates, so that its prediction interval is √2 times as wide."""
    return Estimate((low + high) / 2, np.array([(high - low) / 2 / stats.t.ppf(0.975, 8)]), 9)


EFFECT, LEVEL, COMPARISON = Effect("e", "", "", -1), Level("l", "", "", 10, margin=1), Comparison("c", "", "")


@pytest.mark.parametrize(
    ("claim", "low", "high", "verdict"),
    [
        (EFFECT, -1.1, 0.1, "inconclusive"),
        (EFFECT, -0.95, -0.55, "replicated"),
        (EFFECT, -0.6, -0.4, "same direction"),
        (EFFECT, -0.2, 0.2, "not replicated"),
        (EFFECT, 0.4, 0.6, "not replicated"),
        (LEVEL, 10.6, 10.9, "replicated"),
        (LEVEL, 10.1, 11.2, "replicated"),
        (LEVEL, 8, 12, "inconclusive"),
        (LEVEL, 10.9, 11.1, "inconclusive"),
        (LEVEL, 11.1, 11.5, "not replicated"),
        (COMPARISON, 0.1, 0.2, "replicated"),
        (COMPARISON, -0.1, 0.2, "inconclusive"),
        (COMPARISON, -0.2, -0.1, "not replicated"),
    ],
)
def test_verdict_follows_decision_rules(claim, low, high, verdict):
    assert claim.decide_verdict(make_estimate(low, high)) == verdict


def test_tolerance_matches_documented_rules():
    outcomes = set()
    for reported, value, half_width in np.random.default_rng(0).uniform([-2, -2, 0], [2, 2, 1.2], (150, 3)):
        estimate = make_estimate(value - half_width, value + half_width)
        in_prediction_interval = value - half_width * 2**0.5 <= reported <= value + half_width * 2**0.5
        inconclusive = estimate.low <= 0 <= estimate.high and estimate.low <= reported <= estimate.high
        within_margin = reported - 1 <= estimate.low and estimate.high <= reported + 1
        expected = [
            in_prediction_interval and not inconclusive,
            within_margin or (in_prediction_interval and half_width * 2**0.5 <= 1),
        ]
        table = evaluate_claims(
            {Effect("e", "", "", reported): estimate, Level("l", "", "", reported, margin=1): estimate}
        )
        assert (table.verdict == "replicated").tolist() == expected
        assert (abs(reported - value) <= table.tolerance).tolist() == expected
        outcomes.add(tuple(expected))
    assert len(outcomes) == 4


def test_summary_groups_claims_and_excludes_calibration():
    positive, negative = make_estimate(1, 2), make_estimate(-2, -1e-4)
    claims = {
        Comparison("a", "", "1", says="A"): positive,
        Comparison("a", "", "2"): negative,
        Comparison("b", "", "B"): positive,
    }
    table = evaluate_claims(claims | {Comparison("c", "", "", calibration=True): positive})
    text = summarize_claims(table)
    assert "| Of 2 |" in text and "| replicated | 1 | B |" in text and "| mixed | 1 | A |" in text
    assert format_claims(table).loc["A", "2"].tolist() == ["above 0", "−1 (−2 to −0.0001)", "not replicated"]


@pytest.mark.parametrize("level_count", [1, 2])
def test_identical_optima_leave_the_grid_resolution_in_the_interval(level_count):
    """Optima that round to the same point of a grid with step 2 have slopes of up to ±0.5 over a factor of four."""
    runs = pd.DataFrame(
        {
            "replicate": replicate,
            "n_train": n,
            "hidden": "5",
            "lambda_1": 2.0**k,
            "val_loss": abs(k - replicate % level_count),
        }
        for replicate in range(9)
        for n in (10, 40)
        for k in range(-3, 4)
    )
    fit = power_law(best_lambda(runs), "n_train", face_value=True)
    assert fit.slope == pytest.approx(0, abs=1e-12) and 0.4 < fit.high < 0.55


def test_rounding_of_the_source_widens_the_replicated_range():
    estimate = bootstrap(-1.18 + np.linspace(-0.05, 0.05, 36))
    verdicts = [Effect("", "", "", -1.1, rounding=r).decide_verdict(estimate) for r in (0, 0.005, 0.07)]
    assert verdicts == ["same direction", "same direction", "replicated"]
