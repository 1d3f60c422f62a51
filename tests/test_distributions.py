import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.metrics import log_loss

from l2lab import D1, D2, GaussianClouds, Planar, Table
from l2lab.distributions import Padded, Teacher, draw_splits, standardized


def test_clouds_have_thesis_centres_and_widths():
    X, y = D1.sample(20000, seed=0)
    assert y.sum() == 10000
    np.testing.assert_allclose(X[y == 1].mean(axis=0), [4] + [0] * 9, atol=0.1)
    np.testing.assert_allclose(
        [X[y == 0].std(axis=0), X[y == 1].std(axis=0)], [[4] * 10, [2] * 10], rtol=0.03
    )


@pytest.mark.parametrize(
    "clouds", [D1, D2, GaussianClouds(1, 2, (1, 1)), GaussianClouds(2), GaussianClouds(40)], ids=str
)
def test_posterior_and_bayes_loss_match_scipy_densities(clouds):
    X, y = clouds.sample(200_000, seed=0)
    centre = np.eye(clouds.n_inputs)[0] * clouds.distance
    densities = [multivariate_normal(centre * label, clouds.widths[label] ** 2).pdf(X) for label in (0, 1)]
    posterior = densities[1] / sum(densities)
    np.testing.assert_allclose(clouds.posterior(X), posterior, atol=1e-9)
    assert clouds.bayes_loss() == pytest.approx(log_loss(y, posterior), rel=0.01, abs=0.001)


@pytest.mark.parametrize("problem", [D2, Planar("moons"), Teacher(), Padded(D1, 3)], ids=str)
def test_sample_depends_only_on_seed(problem):
    first, repeated, other = (problem.sample(9, seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)


@pytest.mark.parametrize(("kind", "rank"), [("noise", 15), ("redundant", 10)])
def test_padding_preserves_original_features(kind, rank):
    X, _ = Padded(D1, 5, kind).sample(100, seed=0)
    assert np.array_equal(X[:, :10], D1.sample(100, seed=0)[0])
    assert np.linalg.matrix_rank(X) == rank


def test_teacher_flips_requested_fraction_of_labels():
    clean, noisy = (Teacher(label_noise=fraction).sample(20000, seed=0)[1] for fraction in (0, 0.2))
    assert np.mean(clean != noisy) == pytest.approx(0.2, abs=0.01)


def test_standardized_uses_reference_and_handles_constant_column():
    np.testing.assert_allclose(standardized(np.array([[4, 0.3]]), np.array([[0, 0.1], [2, 0.1]])), [[3, 0.2]])


@given(st.integers(1, 198), st.integers(1, 300), st.integers(1, 300), st.integers(1, 199), st.integers(0, 99))
def test_table_splits_are_disjoint_and_stratified(n, n_val, n_test, positive_count, seed):
    table = Table(np.arange(200)[:, None], np.arange(200) < positive_count)
    sets = table.split([n, n_val, n_test], seed)
    rows, sizes = np.concatenate([X[:, 0] for X, _ in sets]), [len(y) for _, y in sets]
    assert len(set(rows)) == len(rows) >= min(199, n + n_val + n_test)
    assert sizes[0] == n and 0 < sizes[1] <= n_val and 0 < sizes[2] <= n_test
    assert np.array_equal(sets[0][0], table.sample(n, seed)[0])
    for X, y in sets:
        assert (
            np.array_equal(y, X[:, 0] < positive_count) and abs(y.sum() - len(y) * positive_count / 200) <= 1
        )


def test_table_drops_duplicates_but_keeps_chance_repeats():
    X, y = D1.sample(100, seed=0)
    assert np.array_equal(Table(np.tile(X, (3, 1)), np.tile(y, 3)).X, X)
    assert len(Table(X[:, :3] > 0, y).y) == 100
    with pytest.raises(ValueError, match="has 100 rows"):
        Table(X, y).split([100, 10], 0)


@pytest.mark.parametrize("coarsen", [np.sign, np.round, lambda X: X.round(1), lambda X: X * (X[:, :1] > 0)])
def test_chance_repeats_are_not_rejected_as_overlap(coarsen):
    class Coarse:
        def sample(self, n, seed):
            X, y = GaussianClouds(2).sample(n, seed)
            return coarsen(X), y

    (X, _), (other, _) = draw_splits(Coarse(), [1000, 2000], [0, 1])
    assert set(map(tuple, X)) & set(map(tuple, other))
