"""The estimators that average over the posterior."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple, override

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from l2lab.advice.estimators.base import (
    Features,
    FitResult,
    RandomState,
    TableClassifier,
    TableEstimator,
    TableRegressor,
    TrainingData,
)
from l2lab.advice.estimators.groups import compute_row_weights
from l2lab.checks import Hidden, check_choice, check_fraction, check_integer, check_vector
from l2lab.mlp.likelihoods import Likelihood
from l2lab.mlp.sampling.diagnostics import tabulate_convergence
from l2lab.mlp.sampling.options import SamplingOptions
from l2lab.mlp.sampling.posterior import Posterior
from l2lab.mlp.sampling.sampler import Sampler, build_sampler
from l2lab.mlp.simd.lanes import LANES
from l2lab.parallel import show_progress

MAX_STORED_WEIGHTS = 400_000  # the draws are thinned to about this many weights, a model file of 4 MB
STORED_DRAWS = (
    12  # of each chain by default: the test loss is then within 0.001 of that of all draws, on average
)
MAX_SMALL_ROW_COUNT = 1500
TARGET_ACCEPTANCE = 0.65  # short chains gain more from long steps than they lose to rejections
STEP_FACTORS = 1, 5, 25  # the trajectories grow by these factors until the predictions have converged,
MAX_WORK = 2e10  # unless a round would exceed this many weights × rows × gradients: about ten seconds


class Schedule(NamedTuple):
    hidden: Hidden
    activation: str
    warmup: int
    draws: int
    steps: int


def choose_schedule(likelihood: Likelihood, row_count: int) -> Schedule:
    """Return the defaults, which were tuned on other tables than those that score them."""
    activation, class_count = "tanh" if likelihood.is_regression else "relu", likelihood.output_count
    if row_count > MAX_SMALL_ROW_COUNT:
        return Schedule((16, 16), activation, 15, 15, 50)
    if likelihood.is_regression:
        return Schedule((20,), activation, 20, 25, 40)
    if class_count > 2:
        return Schedule((20,), activation, 15, 18, 25)
    return Schedule((12, 12), activation, 25, 45, 39)


@dataclass(eq=False, repr=False)
class PosteriorEstimator(TableEstimator):
    """An average of MLPs drawn from the posterior, with a λ inferred for each column.

    Parameters
    ----------
    hidden, draws : the units in each hidden layer, and the draws per chain. None chooses by the task and row count.
    converge : "predictions" stops once those have converged. "scales" also waits for each layer's λ, far longer.
    chains : a multiple of sixteen.
    random_state : seeds the initial weights and the momenta.
    n_jobs : the number of threads, which share the chains and a large table's rows. It does not change the result.
    progress : whether a long fit shows a progress bar.

    Attributes
    ----------
    relevance_ : each column's fraction of the variance that reaches the first hidden layer: the posterior mean.
    relevance_interval_ : its 90% credible interval, in the columns `low` and `high`.
    diagnostics_ : `r_hat`, `effective_size` and `converged`, for the predictions and each inferred scale.
    """

    hidden: tuple[int, ...] | None = None
    _: KW_ONLY
    draws: int | None = None
    converge: str = "predictions"
    chains: int = LANES
    random_state: RandomState = None
    n_jobs: int | None = -1
    progress: bool = True
    _is_posterior = True

    @property
    def diagnostics_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return tabulate_convergence(*self._traces)  # on demand, since it can take longer than a small fit

    @override
    def _fit_networks(self, data: TrainingData, seed: int) -> FitResult:
        check_choice("converge", self.converge, ("predictions", "scales"))
        schedule = choose_schedule(data.likelihood, len(data.targets))
        options = SamplingOptions(
            draws=self.draws,
            chains=self.chains,
            activation=schedule.activation,
            likelihood=data.likelihood,
            per_input=data.preprocessor.source_columns,
        )
        if self.converge == "predictions":
            draws = check_integer("draws", schedule.draws if self.draws is None else self.draws, 4)
            warmup = max(10, schedule.warmup * draws // schedule.draws)
            options = replace(
                options, warmup=warmup, draws=draws, steps=schedule.steps, target_acceptance=TARGET_ACCEPTANCE
            )
        class_count = data.likelihood.output_count
        outcomes = data.targets if class_count == 1 else data.targets[:, None] == np.arange(class_count)
        row_weights = data.sample_weights * compute_row_weights(outcomes, data.groups)
        hidden = schedule.hidden if self.hidden is None else self.hidden
        sampler = build_sampler(data.compute_inputs(), data.targets, hidden, None, row_weights, seed, options)
        max_draws = max(1, MAX_STORED_WEIGHTS // (self.chains * sampler.architecture.parameter_count))
        with show_progress(self.progress, lambda: sampler.progress):
            if self.converge == "predictions" and self.draws is None:
                posterior, max_draws = (
                    self._sample_until_predictions_converge(sampler),
                    min(max_draws, STORED_DRAWS),
                )
            else:
                posterior = sampler.run(lambda _: None, self.n_jobs)
        self._warn_of_nonconvergence(posterior)
        self._traces = posterior.probe_draws, posterior.inferred_scales
        thinned = posterior.thin(max_draws)
        return FitResult(
            thinned.ensemble, list(map(tuple, np.concatenate(thinned.lambdas.swapaxes(0, 1)).tolist()))
        )

    def _sample_until_predictions_converge(self, sampler: Sampler) -> Posterior:
        """Low noise makes the posterior narrow, and the step size small. So it needs longer trajectories."""
        options, is_regression = sampler.options, sampler.architecture.likelihood.is_regression
        assert options.draws and options.steps
        # A classifier's posterior narrows as the root of the row weights, and a regression's tolerance does so itself.
        tolerance_factor = (
            1 if is_regression else 3 / max(1, sampler.total_weight / len(sampler.samples)) ** 0.5
        )
        work = (
            sampler.architecture.cost_per_sample
            * len(sampler.samples)
            * (options.warmup + options.draws)
            * options.steps
        )
        for factor in [factor for factor in STEP_FACTORS if factor == 1 or factor * work <= MAX_WORK]:
            sampler.options, sampler.progress = replace(options, steps=factor * options.steps), 0
            posterior = sampler.run(lambda _: None, self.n_jobs)
            if posterior.disagreement <= tolerance_factor * posterior.prediction_tolerance:
                break
        return posterior

    def _warn_of_nonconvergence(self, posterior: Posterior) -> None:
        remedy = f"try draws={4 * posterior.lambdas.shape[1]}"
        # An error of 1% of the target's standard deviation is harmless, however small the noise is.
        if posterior.is_unreliable and posterior.disagreement > 0.01:
            is_regression = posterior.ensemble.architecture.likelihood.is_regression
            unit = " standard deviations of y" * is_regression
            message = (
                f"the predictions have a Monte Carlo standard error of {posterior.disagreement:.2f}{unit}"
            )
            warnings.warn(f"{message}: {remedy}", ConvergenceWarning, stacklevel=5)
        elif self.converge == "scales" and any(s.shortfall > 1 for s in posterior.scale_convergence.values()):
            r_hat = max(scale.r_hat for scale in posterior.scale_convergence.values())
            warnings.warn(
                f"the scales have not converged (R-hat {r_hat:.2f}): {remedy}",
                ConvergenceWarning,
                stacklevel=5,
            )


class PosteriorClassifier(PosteriorEstimator, TableClassifier):
    """The posterior predictive of ReLU networks. `PosteriorEstimator` describes the parameters."""

    def predict_interval(self, X: Features, share: float = 0.9) -> NDArray[np.float64]:
        """Return the central credible interval that holds a probability with posterior probability `share`.

        For two classes that is the probability of `classes_[1]`, with shape (rows, 2). Otherwise the shape is
        (rows, classes, 2).
        """
        coverage, values = check_fraction("share", share), self._parse_rows(X)
        return self.model_.predict_credible_interval(values, coverage)


class PosteriorRegressor(PosteriorEstimator, TableRegressor):
    """The posterior predictive of tanh networks. `PosteriorEstimator` describes the parameters."""

    def predict_interval(self, X: Features, share: float = 0.9) -> NDArray[np.float64]:
        """Return the central interval that holds a new observation with probability `share`, with shape (rows, 2)."""
        coverage, values = check_fraction("share", share), self._parse_rows(X)
        return self.model_.predict_observation_interval(values, coverage)

    def predict_log_density(self, X: Features, y: ArrayLike) -> NDArray[np.float64]:
        """Return the log posterior predictive density of each y, in the units of y, with shape (rows,)."""
        values = self._parse_rows(X)
        return self.model_.predict_log_density(values, check_vector(y, "y", len(values)))
