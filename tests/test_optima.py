import numpy as np
import pandas as pd
import pytest

from l2lab import Planar, best_lambda, power_law, sweep
from l2lab.distributions import Padded
from l2lab.study.optima import average_lambdas, best_runs


def make_runs(losses, replicate=0):
    grid = [0, 0.001, 0.01, 0.1, 1, 10]
    settings = {"hidden": "20", "replicate": replicate, "diverged": False}
    return pd.DataFrame({"lambda_1": grid, "lambda_2": grid, "val_loss": losses, **settings})


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([0, 5, 4, 3, 4, 5], (0.1, "interior", 0.1, 0.1)),
        ([0, 1, 2, 3, 4, 5], (0.001, "edge", 0, 0.001)),
        ([9, 5, 4, 3, 2, 1], (10, "edge", 10, np.inf)),
        ([9, 5, 1.00002, 1, 1.00001, 5], (0.01, "plateau", 0.01, 1)),
        ([9, 5, 4, 3, 1, 1], (1, "plateau", 1, np.inf)),
        ([9, np.nan, 4, 3, 4, 5], (0.1, "interior", 0.1, 0.1)),
    ],
)
def test_classifies_optimum_and_bounds(losses, expected):
    (best,) = best_lambda(make_runs(losses)).itertuples()
    assert (best.best_lambda, best.optimum, best.low, best.high) == expected


def test_averages_lambdas_over_replicates():
    runs = pd.concat([make_runs([9, 5, 1, 3, 4, 5]), make_runs([9, 5, 4, 3, 1, 5], replicate=1)])
    (means,) = average_lambdas(best_lambda(runs), "width").itertuples()
    assert (means.geometric, means.error_factor, means.arithmetic) == pytest.approx((0.1, 10, 0.505))


def test_raises_when_all_runs_diverged():
    with pytest.raises(ValueError, match="diverged"):
        best_lambda(make_runs([1] * 6).assign(diverged=True))


@pytest.mark.parametrize("derived", [range(6), [1, 2, 3, 4, 5, 5], [0, 1, 1, 1, 1, 1]])
def test_error_names_derived_column(derived):
    runs = make_runs([0, 5, 4, 3, 4, 5]).assign(excess=derived)
    with pytest.raises(ValueError, match=r"differ in \['excess'\]"):
        best_lambda(pd.concat([runs.assign(problem=name) for name in "ab"]))


@pytest.mark.parametrize(
    ("unsettled_rows", "expected"),
    [
        ([0, 1], ("interior", 0.1, 0.1)),
        ([2], ("unsettled", 0.001, 1)),
        ([3], ("unsettled", 0.01, 1)),
        ([1, 2, 3], ("unsettled", 0, 1)),
    ],
)
def test_optimum_near_unsettled_runs_is_censored(unsettled_rows, expected):
    runs = make_runs([0, 5, 4, 3, 4, 5]).assign(settled=~np.isin(range(6), unsettled_rows))
    assert tuple(best_lambda(runs).loc[0, ["optimum", "low", "high"]]) == expected


def test_best_runs_breaks_ties_by_epoch():
    runs = pd.DataFrame({"epoch": [30, 20, 10, 5] * 2, "val_loss": [1, 1.00005, 2, 0, 1, 2, 3, np.nan]})
    runs = runs.assign(diverged=runs.epoch == 5, problem=list("aaaabbbb"))
    assert best_runs(runs, ["problem"]).epoch.tolist() == [20, 30]
    assert best_runs(runs).index.tolist() == [1]


class Noise:
    def sample(self, n, seed):
        return np.random.default_rng(seed).standard_normal((n, 5)), np.arange(n) % 2


@pytest.mark.parametrize(("problem", "cause"), [(Planar("moons", 0.05), "edge"), (Noise(), "plateau")])
def test_rejects_slope_when_most_optima_are_censored(problem, cause):
    best = best_lambda(sweep(problem, [30, 100], (5,), replicates=4, epochs=2000))
    with pytest.raises(ValueError, match=cause):
        power_law(best, "n_train")


def test_rejects_average_over_checkpoints():
    best = best_lambda(pd.concat([make_runs([9, 5, 1, 3, 4, 5]).assign(epoch=epoch) for epoch in (10, 20)]))
    assert len(average_lambdas(best, "epoch")) == 2
    with pytest.raises(ValueError, match="several checkpoints"):
        average_lambdas(best, "width")


def test_power_law_names_invalid_argument():
    with pytest.raises(ValueError, match="not the runs themselves"):
        power_law(runs := make_runs(range(6)), "width")
    with pytest.raises(ValueError, match=r"'width'.* not 'N'"):
        power_law(best_lambda(runs), "N")
    with pytest.raises(ValueError, match="noise = 0 has no logarithm"):
        power_law(best_lambda(pd.concat(runs.assign(noise=noise) for noise in (0, 1, 2))), "noise")


def test_per_layer_lambdas_require_layer():
    runs = make_runs([0, 5, 4, 3, 4, 5]).assign(lambda_1=0.5)
    assert best_lambda(runs, layer=2).best_lambda.item() == 0.1
    with pytest.raises(ValueError, match="pass layer"):
        best_lambda(runs)


def test_oscillating_descent_gives_unsettled_optimum():
    best = best_lambda(sweep(Padded(Planar("moons"), 198, "redundant"), [40, 80], replicates=3, epochs=1000))
    assert "unsettled" in set(best.optimum) and (best.settled | (best.low < best.high)).all()
    with pytest.raises(ValueError, match="not settled"):
        power_law(best, "n_train")
