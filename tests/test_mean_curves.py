from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from l2lab import LAMBDAS, sweep
from l2lab.distributions import LinearTeacher
from l2lab.study.mean_curves import fit_mean_curve_slope, locate_minimum

GRID = np.array(LAMBDAS[1:])  # unevenly spaced


@given(st.floats(-12, 4), st.floats(0.01, 10))
def test_minimum_of_parabola_is_exact_and_stays_on_grid(vertex, curvature):
    expected = np.clip(vertex, *np.log(GRID[[0, -1]]))
    assert locate_minimum(curvature * (np.log(GRID) - vertex) ** 2, GRID) == pytest.approx(expected, abs=1e-6)


def test_slope_is_recovered_from_shuffled_rows():
    runs = pd.DataFrame(product(range(3), [10, 30, 100], GRID), columns=["replicate", "n_train", "lambda_1"])
    runs["val_loss"] = np.log(runs.lambda_1 * runs.n_train**0.7) ** 2 + runs.replicate
    assert fit_mean_curve_slope(runs.sample(frac=1, random_state=0), "n_train").value == pytest.approx(-0.7)
    with pytest.raises(ValueError, match="missing"):
        fit_mean_curve_slope(runs[1:], "n_train")


def test_ridge_optimum_matches_theory():
    options = {"likelihood": "gaussian", "standardize": False, "replicates": 40, "epochs": 300, "n_val": 500}
    curve = sweep(LinearTeacher(20, 1.5), 100, (), GRID, **options).groupby("lambda_1").val_loss.mean()
    assert np.exp(locate_minimum(curve.to_numpy(), GRID)) == pytest.approx(1.5**2 * 20 / 100, rel=0.2)
