"""The distribution of the target, given a network's outputs. `losses` has the compiled counterparts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, override

import numpy as np
from numpy.typing import NDArray

from l2lab.checks import check_choice
from l2lab.mlp import losses
from l2lab.mlp.simd.lanes import Doubles, Integers

type Targets = NDArray[np.number]
type Outputs = NDArray[np.floating]

MAX_CLASSES = 100
MIN_TARGET_STD, MAX_TARGET_RMS = 0.01, 50  # the initialisation and the priors assume targets of order 1


@dataclass(frozen=True)
class Likelihood(ABC):
    """Arrays of outputs have them on the last axis."""

    name: ClassVar[str]
    code: ClassVar[int]  # selects the compiled loss
    task: ClassVar[Literal["classification", "regression"]] = "classification"
    has_noise: ClassVar[bool] = False  # whether the loss has a scale σ, which the sampler infers
    metric_names: ClassVar[tuple[str, ...]] = "loss", "accuracy"  # the keys of `compute_metrics`

    @property
    def bounds(self) -> tuple[float, float]:
        """The support of a regression's target."""
        return -math.inf, math.inf

    @property
    def inverse_bounds(self) -> tuple[float, float]:
        """1/|bound| for each of `bounds`."""
        return -1 / self.bounds[0], 1 / self.bounds[1]

    def standardize_targets(self, y: Targets, training_y: Targets) -> Targets:
        """Return `y` on the scale that the priors assume, as measured on `training_y`. Labels are unchanged."""
        return y

    def compute_metrics(self, y: Targets, mean: Doubles) -> dict[str, Doubles]:
        """Return each row's value of each of `metric_names`, given a result of `compute_mean`."""
        metrics = {"loss": self.compute_losses(y, mean), "accuracy": (self.predict_target(mean) == y) * 1.0}
        return {name: metrics[name] for name in self.metric_names}

    def select_density_rows(self, y: Targets) -> NDArray[np.bool_]:
        """Return which rows have a density that is proportional to 1/σ. A point mass has none."""
        return np.full(len(y), True)

    def trace_predictions(self, y: Targets, means: Doubles) -> Doubles:
        """Return one number for each of `means` (..., rows[, outputs]), in the units of the sampler's tolerance."""
        return means

    def profile_loss(self, mean_losses: Doubles) -> Doubles:
        """Return the negative log likelihood per row, up to a constant, with any noise scale at its optimum."""
        return np.log(mean_losses + 1e-12) / 2 if self.has_noise else mean_losses

    @property
    def output_count(self) -> int:
        return 1

    def check_targets(self, y: Targets, name: str = "y") -> None:  # noqa: B027 (any number is valid by default)
        """Raise a ValueError if a target is outside the support."""

    def check_scale(self, y: Targets) -> None:  # noqa: B027 (labels have no scale)
        """Raise a ValueError if the training targets need standardising."""

    @abstractmethod
    def compute_mean(self, outputs: Outputs) -> Doubles:
        """Return the predictive mean of one network: for a classifier, the probabilities."""

    @abstractmethod
    def predict_target(self, mean: Doubles) -> Doubles | Integers:
        """Return the point prediction, given a result of `compute_mean` or an average of such."""

    @abstractmethod
    def compute_losses(self, y: Targets, mean: Doubles) -> Doubles:
        """Return each row's loss as `train` reports it, given such a mean."""

    @abstractmethod
    def differentiate_loss(self, outputs: Doubles, y: Targets) -> tuple[Doubles, Doubles]:
        """Return each row's gradient (rows, outputs) and a positive curvature (rows, outputs, outputs)."""

    @abstractmethod
    def compute_log_density(self, outputs: Outputs, y: Targets, noise_std: Doubles | float = 1.0) -> Doubles:
        """Return log p(y | outputs). `y` and `noise_std` broadcast against outputs[..., 0]."""


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """Labels 0 and 1. The output is the logit of class 1, and the loss is the cross-entropy."""

    name, code = "bernoulli", losses.BERNOULLI

    @override
    def check_targets(self, y: Targets, name: str = "y") -> None:
        if not (is_label := (y == 0) | (y == 1)).all():
            raise ValueError(
                f"labels must be 0 or 1, but {name}[{is_label.argmin()}] is {y[~is_label][0]:g}. "
                'For other targets pass likelihood="categorical" or likelihood="gaussian"'
            )

    @override
    def compute_mean(self, outputs: Outputs) -> Doubles:
        with np.errstate(over="ignore"):  # in double precision, so that a small probability keeps its digits
            return 1 / (1 + np.exp(-outputs[..., 0], dtype=float))

    @override
    def predict_target(self, mean: Doubles) -> Integers:
        return (mean > 0.5).astype(np.int64)

    @override
    def compute_losses(self, y: Targets, mean: Doubles) -> Doubles:
        return -np.log(np.clip(np.where(y == 1, mean, 1 - mean), 1e-15, 1))

    @override
    def differentiate_loss(self, outputs: Doubles, y: Targets) -> tuple[Doubles, Doubles]:
        p = self.compute_mean(outputs)
        return (p - y.astype(float))[:, None], (p * (1 - p))[:, None, None]

    @override
    def compute_log_density(self, outputs: Outputs, y: Targets, noise_std: Doubles | float = 1.0) -> Doubles:
        return -np.logaddexp(0, (1.0 - 2 * y) * outputs[..., 0], dtype=float)


@dataclass(frozen=True)
class Categorical(Likelihood):
    """Labels 0 to class_count − 1. The outputs are the logits of a softmax, and the loss is the cross-entropy."""

    class_count: int
    name, code = "categorical", losses.CATEGORICAL

    def __post_init__(self) -> None:
        if not 2 <= self.class_count <= MAX_CLASSES:
            raise ValueError(f"y has {self.class_count:,} classes, but there must be 2 to {MAX_CLASSES}")

    @property
    @override
    def output_count(self) -> int:
        return self.class_count

    @override
    def check_targets(self, y: Targets, name: str = "y") -> None:
        if not (is_label := np.isin(y, range(self.class_count))).all():
            raise ValueError(
                f"labels must be integers from 0 to {self.class_count - 1}, "
                f"but {name}[{is_label.argmin()}] is {y[~is_label][0]:g}"
            )

    @override
    def compute_mean(self, outputs: Outputs) -> Doubles:
        powers = np.exp(outputs - outputs.max(axis=-1, keepdims=True), dtype=float)
        return powers / powers.sum(axis=-1, keepdims=True)

    @override
    def predict_target(self, mean: Doubles) -> Integers:
        return mean.argmax(axis=-1)

    @override
    def compute_losses(self, y: Targets, mean: Doubles) -> Doubles:
        return -np.log(np.clip(np.take_along_axis(mean, y.astype(int)[..., None], -1)[..., 0], 1e-15, 1))

    @override
    def trace_predictions(self, y: Targets, means: Doubles) -> Doubles:
        return means[..., range(len(y)), y.astype(int)]

    @override
    def differentiate_loss(self, outputs: Doubles, y: Targets) -> tuple[Doubles, Doubles]:
        p, identity = self.compute_mean(outputs), np.eye(self.class_count)
        return p - identity[y.astype(int)], p[:, :, None] * (identity - p[:, None, :])

    @override
    def compute_log_density(self, outputs: Outputs, y: Targets, noise_std: Doubles | float = 1.0) -> Doubles:
        logits = np.subtract(outputs, outputs.max(axis=-1, keepdims=True), dtype=float)
        return np.take_along_axis(logits, y.astype(int)[..., None], -1)[..., 0] - np.log(
            np.exp(logits).sum(-1)
        )


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """Real targets. The output is the mean. `train` minimises ½(output − y)², and the sampler infers the noise."""

    name, code = "gaussian", losses.GAUSSIAN
    task, has_noise, metric_names = "regression", True, ("loss",)

    @override
    def standardize_targets(self, y: Targets, training_y: Targets) -> Doubles:
        return (y - training_y.mean(dtype=float)) / (training_y.std(dtype=float) or 1.0)

    @property
    def log_normalizer(self) -> float:
        return math.log(2 * math.pi) / 2

    @property
    def noise_variance(self) -> float:
        """Of the noise with σ = 1."""
        return 1.0

    @override
    def check_scale(self, y: Targets) -> None:
        if not np.ptp(y):
            raise ValueError(f"y is constant at {y[0]:g}, so there is nothing to regress")
        if np.hypot(y.mean(), y.std()) > MAX_TARGET_RMS or y.std() < MIN_TARGET_STD:
            raise ValueError(
                f"y has mean {y.mean():.3g} and standard deviation {y.std():.3g}, but the network assumes values "
                "of order 1: standardise y, or use PosteriorRegressor or L2Regressor, which do"
            )

    @override
    def compute_mean(self, outputs: Outputs) -> Doubles:
        return outputs[..., 0].astype(float)

    @override
    def predict_target(self, mean: Doubles) -> Doubles:
        return mean

    @override
    def compute_losses(self, y: Targets, mean: Doubles) -> Doubles:
        return (mean - y) ** 2 / 2

    @override
    def differentiate_loss(self, outputs: Doubles, y: Targets) -> tuple[Doubles, Doubles]:
        return outputs - y[:, None].astype(float), np.ones((len(y), 1, 1))

    @override
    def compute_log_density(self, outputs: Outputs, y: Targets, noise_std: Doubles | float = 1.0) -> Doubles:
        standardized_losses = self.compute_losses(y / noise_std, self.compute_mean(outputs) / noise_std)
        return -standardized_losses - np.log(noise_std) - self.log_normalizer

    def compute_noise_cdf(self, residuals: Doubles) -> Doubles:
        """Return the distribution function of the noise with σ = 1."""
        from scipy.special import ndtr  # deferred, since training does not need it

        return ndtr(residuals)


@dataclass(frozen=True)
class StudentT(Gaussian):
    """Real targets with heavy-tailed noise, so that an outlier hardly moves the fit. σ is the scale parameter."""

    name, code = "student_t", losses.STUDENT_T

    @property
    @override
    def log_normalizer(self) -> float:
        degrees = losses.DEGREES_OF_FREEDOM
        return math.log(degrees * math.pi) / 2 + math.lgamma(degrees / 2) - math.lgamma((degrees + 1) / 2)

    @property
    @override
    def noise_variance(self) -> float:
        return losses.DEGREES_OF_FREEDOM / (losses.DEGREES_OF_FREEDOM - 2)

    @override
    def compute_losses(self, y: Targets, mean: Doubles) -> Doubles:
        return (losses.DEGREES_OF_FREEDOM + 1) / 2 * np.log1p((mean - y) ** 2 / losses.DEGREES_OF_FREEDOM)

    @override
    def differentiate_loss(self, outputs: Doubles, y: Targets) -> tuple[Doubles, Doubles]:
        """An outlier's true curvature is negative, so this is its weight in iteratively reweighted least squares."""
        residuals = outputs - y[:, None]
        weights = (losses.DEGREES_OF_FREEDOM + 1) / (losses.DEGREES_OF_FREEDOM + residuals**2)
        return weights * residuals, weights[..., None]

    @override
    def compute_noise_cdf(self, residuals: Doubles) -> Doubles:
        # For even degrees of freedom it is a finite series (Abramowitz and Stegun 26.7.4), far faster than SciPy's.
        cosine_squared = losses.DEGREES_OF_FREEDOM / (losses.DEGREES_OF_FREEDOM + residuals**2)
        coefficients = [
            math.comb(2 * k, k) / 4**k for k in reversed(range(int(losses.DEGREES_OF_FREEDOM) // 2))
        ]
        sine = residuals * np.sqrt(cosine_squared / losses.DEGREES_OF_FREEDOM)
        return 0.5 + sine * np.polyval(coefficients, cosine_squared) / 2


@dataclass(frozen=True)
class QuasiLikelihood(Gaussian):
    """Real targets between `lower` < 0 and `upper` > 0, of which only the mean μ is modelled (Wedderburn 1974).

    The link is log if `upper` is infinite and otherwise logit, scaled so that μ ≈ output near 0. The variance is
    taken as ((μ − lower)·(upper − μ))^1.5, which for the log link is a Tweedie's. The gradient is linear in y, so
    the fitted mean is consistent whatever the distribution of y is, point masses at the bounds included.

    With s = 1/|lower| + 1/upper, r = exp(s·output/4), a = √(1 − y/upper) and b = √(1 − y/lower), the loss is half
    the square of the deviance residual 2·(a·r − b/r)/s. It tends to the Gaussian's as the bounds recede.
    """

    lower: float
    upper: float = math.inf
    name, code = "quasi_likelihood", losses.QUASI_LIKELIHOOD

    def __post_init__(self) -> None:
        if not -math.inf < self.lower < 0 < self.upper:
            raise ValueError(
                f"the bounds must satisfy −inf < lower < 0 < upper, not {self.lower}, {self.upper}"
            )

    @property
    @override
    def bounds(self) -> tuple[float, float]:
        return self.lower, self.upper

    @override
    def check_targets(self, y: Targets, name: str = "y") -> None:
        if (is_outside := (y < self.lower) | (y > self.upper)).any():
            raise ValueError(
                f"targets must be from {self.lower:g} to {self.upper:g}, "
                f"but {name}[{is_outside.argmax()}] is {y[is_outside][0]:g}"
            )

    @override
    def standardize_targets(self, y: Targets, training_y: Targets) -> Doubles:
        return y.astype(float)  # the bounds are in the units of y

    @override
    def compute_mean(self, outputs: Outputs) -> Doubles:
        s = sum(self.inverse_bounds)
        excess = np.expm1(
            np.multiply(outputs[..., 0], s, dtype=float).clip(-losses.MAX_LINK, losses.MAX_LINK)
        )
        return excess / (s + excess / self.upper)

    @override
    def compute_losses(self, y: Targets, mean: Doubles) -> Doubles:
        (a, b), (mean_a, mean_b) = self._compute_roots(y), self._compute_roots(mean)
        return 2 * ((mean - y) / (a * mean_b + b * mean_a)) ** 2 / (mean_a * mean_b)

    @override
    def differentiate_loss(self, outputs: Doubles, y: Targets) -> tuple[Doubles, Doubles]:
        mean = self.compute_mean(outputs)
        (a, b), (mean_a, mean_b) = self._compute_roots(y), self._compute_roots(mean)
        curvatures = (a * a * mean_b / mean_a + b * b * mean_a / mean_b) / 2
        return ((mean - y) / (mean_a * mean_b))[:, None], curvatures[:, None, None]

    @override
    def compute_log_density(self, outputs: Outputs, y: Targets, noise_std: Doubles | float = 1.0) -> Doubles:
        """Return the log density of the deviance residual, which is not normalised over y."""
        row_losses = self.compute_losses(y, self.compute_mean(outputs))
        return -row_losses / noise_std**2 - np.log(noise_std) - self.log_normalizer

    @override
    def trace_predictions(self, y: Targets, means: Doubles) -> Doubles:
        """Return the deviance residuals from each row's average, whose noise has the same scale in every row."""
        averages = means.reshape(-1, len(y)).mean(axis=0)
        return np.sign(means - averages) * np.sqrt(2 * self.compute_losses(means, averages))

    @override
    def select_density_rows(self, y: Targets) -> NDArray[np.bool_]:
        """Exclude the larger point mass, as a Tweedie's saddlepoint density does. Fitting it would send σ to 0."""
        return ~max((y <= self.lower, y >= self.upper), key=np.count_nonzero)

    def _compute_roots(self, y: Targets) -> tuple[Doubles, Doubles]:
        """Return a and b."""
        a, b = (
            np.sqrt(np.maximum(1 - np.divide(y, bound, dtype=float), 1e-16))
            for bound in (self.upper, self.lower)
        )
        return a, b


def build_likelihood(choice: str | Likelihood, targets: Mapping[str, Targets]) -> Likelihood:
    """Return the likelihood named by `choice`, and validate `targets`, which maps names for errors to arrays."""
    if isinstance(choice, Likelihood):
        likelihood = choice
    elif choice == Categorical.name:
        likelihood = Categorical(max(2, *(int(y.max()) + 1 for y in targets.values())))
    else:
        simple = {each.name: each for each in (Bernoulli(), Gaussian(), StudentT())}
        check_choice("likelihood", choice, [*simple, Categorical.name])
        likelihood = simple[choice]
    for name, y in targets.items():
        likelihood.check_targets(y, name)
    return likelihood
