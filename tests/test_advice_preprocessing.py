"""Properties of the numeric transforms, on generated columns."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from l2lab.advice.io.columns import Column
from l2lab.advice.model.preprocessing import MAX_Z_SCORE, Preprocessor

DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(60, 3, size),
    "right-skewed": lambda rng, size: rng.lognormal(0, 2, size),
    "left-skewed": lambda rng, size: -rng.exponential(1, size),
    "heavy-tailed": lambda rng, size: rng.standard_cauchy(size),
    "counts": lambda rng, size: rng.poisson(2, size).astype(float),
    "mostly zero": lambda rng, size: rng.exponential(1, size) * (rng.random(size) < 0.03),
}


def fit_transform(training_values, new_values, for_posterior):
    preprocessor = Preprocessor.fit([Column("x")], training_values[:, None], for_posterior)
    return preprocessor.transform(np.asarray(new_values, float)[:, None])


@pytest.mark.parametrize("for_posterior", [False, True])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**32),
    size=st.integers(5, 3000),
    outliers=st.lists(st.sampled_from([-1e12, -999.0, 180.0, 9999.0, 1e12]), max_size=4),
    missing_count=st.integers(0, 3),
)
def test_numeric_transform_is_monotonic_and_bounded(
    distribution, for_posterior, seed, size, outliers, missing_count
):
    present = np.r_[DISTRIBUTIONS[distribution](np.random.default_rng(seed), size), outliers]
    magnitudes = np.logspace(-3, 150, 600)
    grid = np.unique(np.r_[present, -magnitudes, magnitudes, np.linspace(0, 300, 301)])
    outputs = fit_transform(np.r_[present, [np.nan] * missing_count], [*grid, np.nan], for_posterior)
    levels, missing_level = outputs[:-1, 0], outputs[-1, 0]
    assert (np.diff(levels) >= 0).all()
    # Standardizing n values again, after the rank is added, can move one of them up to √n out.
    assert abs(outputs).max() <= MAX_Z_SCORE + for_posterior * np.sqrt(len(present))
    assert np.ptp(present) == 0 or levels[0] < missing_level < levels[-1]


@pytest.mark.parametrize("typo", [-9999, 6000, 1e12])
def test_single_typo_does_not_change_the_scale(typo):
    values = np.random.default_rng(0).normal(60, 3, 200)
    with_typo, clean = (fit_transform(training, values, False) for training in (np.r_[values, typo], values))
    np.testing.assert_allclose(with_typo, clean, atol=1e-6)
