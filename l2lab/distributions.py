"""Problems to draw samples from. Anything with `sample(n, seed)` works in `sweep`."""

import threading
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from l2lab.checks import check_choice, check_inputs, check_integer, check_real, check_samples
from l2lab.mlp.likelihoods import MAX_CLASSES

type Samples = tuple[NDArray[np.float64], NDArray[np.number]]  # X and y
_SAMPLE_LOCK = threading.RLock()  # a user's `sample` may seed a global generator, such as np.random


class Distribution(Protocol):
    """What `sweep` needs of a problem: a method ``sample(n, seed)``. No base class is required.

    The seed must choose the samples only. scikit-learn's ``make_classification`` will not do, since its
    seed also changes the problem.

    Examples
    --------
    >>> import numpy as np
    >>> from l2lab import sweep
    >>> class Rings:
    ...     def sample(self, n, seed):
    ...         X = np.random.default_rng(seed).standard_normal((n, 2))
    ...         return X, np.hypot(*X.T).astype(int) % 2
    >>> Rings().sample(5, seed=0)[0].shape
    (5, 2)
    >>> sweep(Rings(), n_train=20, replicates=1, epochs=10).distribution.unique().tolist()
    ['Rings']
    """

    def sample(self, n: int, seed: int) -> Samples:
        """Draw samples.

        Parameters
        ----------
        n : int
            The number of samples.
        seed : int
            The seed that chooses the samples. The problem does not depend on it.

        Returns
        -------
        X : ndarray of shape (n, n_features)
            The features, not standardised.
        y : ndarray of shape (n,)
            Labels of 0 or 1, or the targets of another ``likelihood``.
        """


def standardized(X: ArrayLike, reference: ArrayLike) -> NDArray[np.float64]:
    """Standardise `X` with the mean and the standard deviation of `reference`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features) or (n_samples,)
        The features, or a regression's targets.
    reference : array-like of shape (n_train, n_features) or (n_train,)
        The training set. A feature that is constant there is only centred.

    Returns
    -------
    ndarray of the shape of X
        The standardised values.

    Examples
    --------
    >>> from l2lab.distributions import standardized
    >>> standardized([[5.0, 8.0]], reference=[[0.0, 7.0], [2.0, 7.0]]).tolist()
    [[4.0, 1.0]]
    """
    X, reference = np.asarray(X), np.asarray(reference)
    std = np.where(np.ptp(reference, axis=0) > 0, reference.std(axis=0, dtype=float), 1)
    return (X - reference.mean(axis=0, dtype=float)) / std


@dataclass(frozen=True)
class GaussianClouds:
    """Two equally likely spherical Gaussians: class 0 at the origin, and class 1 at (distance, 0, …, 0).

    ``l2lab.D1`` and ``l2lab.D2`` are Degener's two instances, with the widths (4, 2) and (32, 8).

    Parameters
    ----------
    n_inputs : int, default=10
        The number of features.
    distance : float, default=4.0
        The distance between the two means.
    widths : tuple of two floats, default=(4.0, 2.0)
        The standard deviations of class 0 and of class 1.

    Examples
    --------
    >>> from l2lab import GaussianClouds
    >>> problem = GaussianClouds(n_inputs=1, distance=2.0, widths=(1.0, 1.0))
    >>> X, y = problem.sample(100, seed=0)
    >>> X.shape, int(y.sum())
    ((100, 1), 50)
    >>> problem.posterior([[1.0], [2.0]]).round(2).tolist()
    [0.5, 0.88]
    >>> round(problem.bayes_loss(), 2)
    0.36
    """

    n_inputs: int = 10
    distance: float = 4.0
    widths: tuple[float, float] = (4.0, 2.0)

    def __post_init__(self) -> None:
        check_integer("n_inputs", self.n_inputs)
        check_real("distance", self.distance, allow_zero=True)
        if np.shape(self.widths) != (2,):
            raise ValueError(f"widths must hold one width for each of the two clouds, not {self.widths!r}")
        object.__setattr__(self, "widths", tuple(check_real("a width", width) for width in self.widths))

    def __str__(self) -> str:
        name = f"clouds-{self.n_inputs}-{self.distance:g}-{self.widths[0]:g}-{self.widths[1]:g}"
        return {D1: "D1", D2: "D2"}.get(self, name)

    def sample(self, n: int, seed: int) -> Samples:
        """Draw samples, half from each class, in random order.

        Parameters
        ----------
        n : int
            The number of samples.
        seed : int
            The seed that chooses the samples. The problem does not depend on it.

        Returns
        -------
        X : ndarray of shape (n, n_features)
            The features, not standardised.
        y : ndarray of shape (n,)
            Labels of 0 or 1.
        """
        rng = np.random.default_rng(seed)
        y = rng.permutation(check_integer("n", n)) % 2
        X = rng.standard_normal((n, self.n_inputs)) * np.array(self.widths)[y, None]
        X[:, 0] += self.distance * y
        return X, y

    def _compute_log_odds(
        self, first: NDArray[np.float64], squared_norm: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """The log odds of class 1 depend on the first feature, and on the squared norm of the others."""
        s0, s1 = self.widths
        distances = (first**2 + squared_norm) / s0**2 - ((first - self.distance) ** 2 + squared_norm) / s1**2
        return distances / 2 + self.n_inputs * np.log(s0 / s1)

    def posterior(self, X: ArrayLike) -> NDArray[np.float64]:
        """Compute the true probability of class 1.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Features as `sample` returns them, not standardised.

        Returns
        -------
        ndarray of shape (n_samples,)
            The probabilities.
        """
        X = np.asarray(X)
        return np.exp(-np.logaddexp(0, -self._compute_log_odds(X[:, 0], np.sum(X[:, 1:] ** 2, axis=1))))

    def bayes_loss(self) -> float:
        """Compute the Bayes loss, which no classifier can beat on average.

        Returns
        -------
        float
            The expected cross-entropy of the true class probabilities, in nats.
        """
        degrees = self.n_inputs - 1
        z = np.linspace(-8, 8, 801)[:, None]  # the midpoint rule, over a normal and a chi variable
        radius = max(0, np.sqrt(degrees) - 8) + np.arange(0.01, 16, 0.02) if degrees else np.zeros(1)
        log_weights = -(z**2 + radius**2) / 2 + ((degrees - 1) * np.log(radius) if degrees else 0)
        weights, loss = np.exp(log_weights - log_weights.max()), 0.0
        for label, width in enumerate(self.widths):
            log_odds = self._compute_log_odds(width * z + label * self.distance, (width * radius) ** 2)
            loss += np.average(np.logaddexp(0, (1 - 2 * label) * log_odds), weights=weights) / 2
        return float(loss)


D1 = GaussianClouds(widths=(4, 2))  # Degener's Table 1
D2 = GaussianClouds(widths=(32, 8))  # and Table 2


@dataclass(frozen=True)
class Planar:
    """scikit-learn's two circles (the inner of half the radius) or two moons, with Gaussian noise.

    Parameters
    ----------
    kind : {"circles", "moons"}, default="circles"
        The shape of the two classes.
    noise : float, default=0.2
        The standard deviation of the noise on both features.

    Examples
    --------
    >>> from l2lab import Planar
    >>> X, y = Planar("moons", noise=0.1).sample(40, seed=0)
    >>> X.shape, int(y.sum())
    ((40, 2), 20)
    """

    kind: str = "circles"
    noise: float = 0.2

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, ("circles", "moons"))
        check_real("noise", self.noise, allow_zero=True)

    def __str__(self) -> str:
        return f"{self.kind}-{self.noise:g}"

    def sample(self, n: int, seed: int) -> Samples:
        """Draw samples, half from each class.

        Parameters
        ----------
        n : int
            The number of samples.
        seed : int
            The seed that chooses the samples. The problem does not depend on it.

        Returns
        -------
        X : ndarray of shape (n, n_features)
            The features, not standardised.
        y : ndarray of shape (n,)
            Labels of 0 or 1.
        """
        from sklearn.datasets import make_circles, make_moons  # slow to import, and rarely needed

        if self.kind == "circles":
            return make_circles(n, noise=self.noise, factor=0.5, random_state=seed)
        return make_moons(n, noise=self.noise, random_state=seed)


@dataclass(frozen=True)
class Teacher:
    """Standard normal features, labelled by a fixed random tanh network.

    Parameters
    ----------
    n_inputs : int, default=10
        The number of features.
    nodes : int, default=5
        The number of the teacher's hidden units.
    label_noise : float, default=0.1
        The probability that a label is flipped, at most 0.5.
    network : int, default=0
        The seed of the teacher's weights.

    Examples
    --------
    >>> from l2lab.distributions import Teacher
    >>> X, y = Teacher(n_inputs=3).sample(50, seed=0)
    >>> X.shape, sorted(set(y.tolist()))
    ((50, 3), [0, 1])
    """

    n_inputs: int = 10
    nodes: int = 5
    label_noise: float = 0.1
    network: int = 0

    def __post_init__(self) -> None:
        check_integer("n_inputs", self.n_inputs)
        check_integer("nodes", self.nodes)
        if check_real("label_noise", self.label_noise, allow_zero=True) > 0.5:
            raise ValueError(f"label_noise is a fraction of at most 0.5, not {self.label_noise!r}")

    def __str__(self) -> str:
        return f"teacher-{self.n_inputs}-{self.nodes}-{self.label_noise:g}-{self.network}"

    def sample(self, n: int, seed: int) -> Samples:
        """Draw samples.

        Parameters
        ----------
        n : int
            The number of samples.
        seed : int
            The seed that chooses the samples. The problem does not depend on it.

        Returns
        -------
        X : ndarray of shape (n, n_features)
            The features, not standardised.
        y : ndarray of shape (n,)
            Labels of 0 or 1.
        """
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((n, self.n_inputs))
        clean = _evaluate_teacher(X, self.nodes, self.network) > 0
        return X, (clean ^ (rng.random(n) < self.label_noise)).astype(np.int64)


@dataclass(frozen=True)
class RegressionTeacher:
    """Standard normal features. The target is a fixed random tanh network of unit variance, plus Gaussian noise.

    Parameters
    ----------
    n_inputs : int, default=10
        The number of features.
    nodes : int, default=5
        The number of the teacher's hidden units.
    noise : float, default=0.3
        The standard deviation of the noise.
    network : int, default=0
        The seed of the teacher's weights.

    Examples
    --------
    >>> from l2lab.distributions import RegressionTeacher
    >>> X, y = RegressionTeacher(noise=0.0).sample(5000, seed=1)
    >>> round(float(y.std()), 1)
    1.0
    """

    n_inputs: int = 10
    nodes: int = 5
    noise: float = 0.3
    network: int = 0

    def __post_init__(self) -> None:
        check_integer("n_inputs", self.n_inputs)
        check_integer("nodes", self.nodes)
        check_real("noise", self.noise, allow_zero=True)

    def __str__(self) -> str:
        return f"regression-teacher-{self.n_inputs}-{self.nodes}-{self.noise:g}-{self.network}"

    def sample(self, n: int, seed: int) -> Samples:
        """Draw samples.

        Parameters
        ----------
        n : int
            The number of samples.
        seed : int
            The seed that chooses the samples. The problem does not depend on it.

        Returns
        -------
        X : ndarray of shape (n, n_features)
            The features, not standardised.
        y : ndarray of shape (n,)
            The targets.
        """
        rng, reference = (
            np.random.default_rng(seed),
            np.random.default_rng(0).standard_normal((2000, self.n_inputs)),
        )
        X = rng.standard_normal((n, self.n_inputs))
        signal, reference_signal = (
            _evaluate_teacher(inputs, self.nodes, self.network) for inputs in (X, reference)
        )
        return X, signal / reference_signal.std() + self.noise * rng.standard_normal(n)


@dataclass(frozen=True)
class LinearTeacher:
    """A linear function of unit variance plus Gaussian noise. The best ridge λ is exactly noise² · n_inputs / N.

    Parameters
    ----------
    n_inputs : int, default=40
        The number of features, which are standard normal.
    noise : float, default=1.0
        The standard deviation of the noise.

    Examples
    --------
    >>> from l2lab.distributions import LinearTeacher
    >>> X, y = LinearTeacher(n_inputs=4, noise=0.0).sample(10, seed=0)
    >>> bool((y == X.sum(axis=1) / 2).all())
    True
    """

    n_inputs: int = 40
    noise: float = 1.0

    def __post_init__(self) -> None:
        check_integer("n_inputs", self.n_inputs)
        check_real("noise", self.noise, allow_zero=True)

    def __str__(self) -> str:
        return f"linear-teacher-{self.n_inputs}-{self.noise:g}"

    def sample(self, n: int, seed: int) -> Samples:
        """Draw samples.

        Parameters
        ----------
        n : int
            The number of samples.
        seed : int
            The seed that chooses the samples. The problem does not depend on it.

        Returns
        -------
        X : ndarray of shape (n, n_features)
            The features, not standardised.
        y : ndarray of shape (n,)
            The targets.
        """
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((n, self.n_inputs))
        return X, X.sum(axis=1) / np.sqrt(self.n_inputs) + self.noise * rng.standard_normal(n)


def _evaluate_teacher(X: NDArray[np.float64], unit_count: int, seed: int) -> NDArray[np.float64]:
    rng, feature_count = np.random.default_rng([seed, unit_count]), X.shape[1]
    # Twice the usual std, so that the units leave their linear range.
    weights = rng.normal(0, 2 / np.sqrt(feature_count), (feature_count, unit_count))
    return np.tanh(X @ weights) @ rng.standard_normal(unit_count)


@dataclass(frozen=True)
class Padded:
    """A problem with more features and the same Bayes loss.

    Parameters
    ----------
    base : Distribution
        The problem to extend.
    extra : int
        The number of features to append.
    kind : {"noise", "redundant"}, default="noise"
        Whether they are independent standard normal noise, or fixed linear mixtures of the real features.

    Examples
    --------
    >>> from l2lab import D1
    >>> from l2lab.distributions import Padded
    >>> Padded(D1, extra=5).sample(20, seed=0)[0].shape
    (20, 15)
    """

    base: Distribution
    extra: int
    kind: str = "noise"

    def __post_init__(self) -> None:
        check_integer("extra", self.extra, minimum=0)
        check_choice("kind", self.kind, ("noise", "redundant"))

    def __str__(self) -> str:
        return f"{get_name(self.base)}+{self.extra}-{self.kind}"

    def sample(self, n: int, seed: int) -> Samples:
        """Draw samples of `base`, and append the extra features.

        Parameters
        ----------
        n : int
            The number of samples.
        seed : int
            The seed that chooses the samples. The problem does not depend on it.

        Returns
        -------
        X : ndarray of shape (n, n_features)
            The features, not standardised.
        y : ndarray of shape (n,)
            The targets of `base`.
        """
        return self.pad(*self.base.sample(n, seed), seed)

    def pad(self, X: NDArray[np.float64], y: NDArray[np.number], seed: int) -> Samples:
        """Append the extra features to `X`.

        :meta private:
        """
        if self.kind == "noise":
            return np.hstack([X, np.random.default_rng([seed, 1]).standard_normal((len(y), self.extra))]), y
        mixtures = np.random.default_rng(0).standard_normal((self.extra, X.shape[1]))
        return np.hstack([X, np.einsum("ni,ei->ne", X, mixtures)]), y


class Table:
    """A finite table as a problem for `sweep`, whose training and held-out sets share no rows.

    Rows that are repeated far beyond chance count once. Replicates from one table overlap, so their
    confidence interval describes that table.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        Numeric features, on any scale.
    y : array-like of shape (n_rows,)
        Class indices from 0, or a regression's targets.
    name : str, default="table"
        The value of the column ``distribution`` in a sweep.

    Examples
    --------
    >>> from l2lab import D1, Table
    >>> table = Table(*D1.sample(100, seed=0))
    >>> table.sample(10, seed=0)[0].shape
    (10, 10)
    >>> [len(y) for X, y in table.split([60, 2000], seed=0)]
    [60, 40]
    """

    def __init__(self, X: ArrayLike, y: ArrayLike, name: str = "table") -> None:
        targets = check_samples(X, y)[1]
        if not np.ptp(targets):
            raise ValueError(
                f"a Table needs both classes, or a varying target, but every y is {targets[0]:g}"
            )
        rows = np.column_stack([np.asarray(X, float), targets])
        _, first, counts = np.unique(rows, axis=0, return_index=True, return_counts=True)
        has_duplicates = _exceeds_chance(rows, int(np.sum(counts > 1)), len(rows) ** 2 / 2)
        kept = np.sort(first) if has_duplicates else slice(None)
        self.has_classes = bool(np.isin(targets, range(MAX_CLASSES)).all())
        self.X, self.y = rows[kept, :-1], targets[kept].astype(np.int64 if self.has_classes else float)
        self.name = name

    def __str__(self) -> str:
        return self.name

    def sample(self, n: int, seed: int) -> Samples:
        """Draw samples without replacement, stratified by class.

        Parameters
        ----------
        n : int
            The number of samples.
        seed : int
            The seed that chooses the samples. The problem does not depend on it.

        Returns
        -------
        X : ndarray of shape (n, n_features)
            The features, not standardised.
        y : ndarray of shape (n,)
            The targets.
        """
        return self.split([check_integer("n", n)], seed)[0]

    def split(self, sizes: list[int], seed: int) -> list[Samples]:
        """Draw disjoint sets, stratified by class.

        Parameters
        ----------
        sizes : list of int
            The size of each set. The first has its full size, and the others share the remaining rows.
        seed : int
            The seed that chooses the rows.

        Returns
        -------
        list of (X, y)
            One pair of arrays per entry of `sizes`.
        """
        n, *others = sizes
        if (remaining := len(self.y) - n) < len(others):
            raise ValueError(
                f"{self} has {len(self.y)} rows, without duplicates: too few for {n} to train on and more to hold out"
            )
        rng, ranks = np.random.default_rng(seed), np.zeros(len(self.y))
        strata = self.y * self.has_classes
        for stratum in np.unique(strata):  # evenly spaced, so that every range of ranks is stratified
            members = strata == stratum
            ranks[members] = (rng.permutation(members.sum()) + rng.random()) / members.sum()
        if sum(others) > remaining:
            others = [1 + (remaining - len(others)) * size // sum(others) for size in others]
            others[0] = min(sizes[1], remaining - sum(others[1:]))
        parts = np.split(np.argsort(ranks, kind="stable"), np.cumsum([n, *others]))[:-1]
        return [(self.X[part], self.y[part]) for part in parts]


def _exceeds_chance(X: NDArray[np.float64], duplicate_count: int, pair_count: float) -> bool:
    """Whether `duplicate_count` among `pair_count` pairs of rows is far above chance. Discrete rows often match."""
    if duplicate_count <= 2:
        return False
    frequencies = [np.unique(column, return_counts=True)[1] / len(X) for column in X.T]
    chance = np.prod([np.sum(p**2) for p in frequencies])  # that two rows agree, if columns are independent
    return max(map(len, frequencies)) > 10 and bool(duplicate_count > 2 + 100 * chance * pair_count)


def draw_splits(distribution: Distribution, sizes: list[int], seeds: list[int]) -> list[Samples]:
    """Return validated sets of samples that share no rows, the training set first."""
    if isinstance(distribution, Table):
        return distribution.split(sizes, seeds[0])
    if isinstance(distribution, Padded):  # padding would hide the shared rows
        unpadded = draw_splits(distribution.base, sizes, seeds)
        return [distribution.pad(X, y, seed) for (X, y), seed in zip(unpadded, seeds, strict=True)]
    splits: list[Samples] = []
    seen: set[int] = set()
    for n, seed in zip(sizes, seeds, strict=True):
        with _SAMPLE_LOCK:
            X, y = distribution.sample(n, seed)
        if len(check_samples(X, y, "the distribution's ")[1]) != n:
            raise ValueError(f"the distribution returned {len(y)} samples when asked for {n}")
        splits.append((np.asarray(X, float), np.asarray(y, float)))
        rows = {hash(row.tobytes()) for row in splits[-1][0]}
        if _exceeds_chance(np.vstack([X for X, _ in splits]), len(rows & seen), len(rows) * len(seen)):
            raise ValueError(
                f"{get_name(distribution)} puts {len(rows & seen)} of the same rows in two sets, so a network would "
                "be scored on samples that it has seen. For a finite table use sweep(Table(X, y), ...); "
                "otherwise draw new samples for each seed"
            )
        seen |= rows
    return splits


def count_features(distribution: Distribution) -> int:
    if isinstance(distribution, type) or not hasattr(distribution, "sample"):
        raise ValueError("sweep needs an object with sample(n, seed), such as D1, Planar() or Table(X, y)")
    with _SAMPLE_LOCK:
        return check_inputs(distribution.sample(2, 0)[0], "the distribution's X").shape[1]


def get_name(distribution: Distribution) -> str:
    has_name = type(distribution).__str__ is not object.__str__
    return str(distribution) if has_name else type(distribution).__name__
