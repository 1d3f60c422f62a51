"""`predict_lambda` against notebook 10's fit."""

import warnings
from dataclasses import asdict

import pandas as pd
import pytest

from l2lab import predict_lambda
from l2lab.formula import FITTED, ExtrapolationWarning
from scripts.notebooks import ROOT


def test_constants_match_stored_fit():
    assert asdict(FITTED) == pd.read_csv(ROOT / "data" / "formula-constants.csv").iloc[0].to_dict()


def test_centre_of_design_gives_constants():
    assert predict_lambda(100, 10, (20,)) == pytest.approx((10**FITTED.log_c1, 10**FITTED.log_c2), rel=0.005)


def test_ends_of_range_do_not_warn():
    with warnings.catch_warnings(action="error"):
        assert len(predict_lambda(30, 2, 5)) == 2 and len(predict_lambda(3000, 100, (256,) * 3, 20)) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((50_000, 10), "n_train is 50,000, but the formula was fitted on 30 to 3,000"),
        ((100, 784), "n_inputs is 784"),
        ((100, 10, (20, 512)), "width is 512"),
        ((100, 10, (20,) * 4), "hidden layers is 4"),
        ((100, 10, (20,), 100), "n_classes is 100"),
    ],
)
def test_warns_outside_fitted_range(arguments, message):
    with pytest.warns(ExtrapolationWarning, match=message):
        predict_lambda(*arguments)


def test_result_is_capped():
    assert FITTED.predict_lambdas(0.01, 10, (3, 4), 2) == (10, 10, 10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((0, 10), "n_train"), ((100, 10, ()), "hidden"), ((100, 10, 20, 1), "n_classes")],
)
def test_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        predict_lambda(*arguments)
