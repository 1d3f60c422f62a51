"""The estimators that average over the posterior."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple, override

import numpy as np
import pandas as pd
from numpy.typing import NDArray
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
from l2lab.advice.estimators.design_effect import compute_design_weights
from l2lab.checks import Hidden, check_choice, check_fraction, check_hidden, check_integer
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.likelihoods import Likelihood
from l2lab.mlp.sampling import SamplingOptions, build_sampler
from l2lab.mlp.sampling.diagnostics import tabulate_convergence
from l2lab.mlp.sampling.sampler import STEP_FACTOR, warn_of_nonconvergence
from l2lab.mlp.simd.lanes import LANES
from l2lab.parallel import show_progress

MAX_STORED_WEIGHTS = 400_000  # the draws are thinned to about this many weights, a model file of 4 MB
STORED_DRAWS = 12  # of each chain: the test loss is then within 0.001 of that of all draws, on average
MAX_SMALL_ROW_COUNT = 1500
TARGET_ACCEPTANCE = 0.65  # short chains gain more from long steps than they lose to rejections
PROBABILITY_TOLERANCE = 0.03  # on the Monte Carlo error, which then adds about 0.003 to the log loss
MAX_WORK = 2e10  # of a repeated round, in weights × rows × gradients: about ten seconds


class Schedule(NamedTuple):
    hidden: Hidden
    activation: str
    warmup: int
    draws: int
    steps: int
    init_epochs: int = 0


def choose_schedule(likelihood: Likelihood, row_count: int) -> Schedule:
    """Return the defaults, which were tuned on other tables than those that score them."""
    is_regression = likelihood.task == "regression"
    activation = "tanh" if is_regression else "relu"
    if row_count > MAX_SMALL_ROW_COUNT:
        return Schedule((16, 16), activation, 10, 8, 14, init_epochs=40)
    if is_regression:
        return Schedule((20,), activation, 20, 25, 40)
    if likelihood.output_count > 2:
        return Schedule((20,), activation, 15, 18, 25)
    return Schedule((12, 12), activation, 25, 45, 39)


@dataclass(eq=False, repr=False)
class PosteriorEstimator(TableEstimator):
    """An average of MLPs drawn from the posterior. `PosteriorClassifier` describes the parameters."""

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
        """R-hat, effective sample size, MCSE and whether the stopping rule is met, of predictions and scales."""
        check_is_fitted(self)
        return tabulate_convergence(*self._traces)  # on demand, since it can take longer than a small fit

    @override
    def _fit_networks(self, data: TrainingData, seed: int) -> FitResult:
        check_choice("converge", self.converge, ("predictions", "scales"))
        inputs, class_count = data.compute_inputs(), data.likelihood.output_count
        outcomes = data.targets if class_count == 1 else data.targets[:, None] == np.arange(class_count)
        row_weights = data.sample_weights * compute_design_weights(inputs, outcomes, data.groups)
        schedule = choose_schedule(data.likelihood, len(inputs))
        hidden = schedule.hidden if self.hidden is None else check_hidden(self.hidden)
        architecture = Architecture(inputs.shape[1], hidden, schedule.activation, data.likelihood)
        options = SamplingOptions(
            draws=self.draws,
            chains=self.chains,
            activation=schedule.activation,
            likelihood=data.likelihood,
            per_input=data.preprocessor.source_columns,
        )
        max_draws = max(1, MAX_STORED_WEIGHTS // (self.chains * architecture.parameter_count))
        if self.converge == "predictions":
            options = self._shorten_chains(options, schedule, architecture, row_weights)
            max_draws = min(max_draws, STORED_DRAWS) if self.draws is None else max_draws
        sampler = build_sampler(inputs, data.targets, hidden, None, row_weights, seed, options)
        with show_progress(self.progress, lambda: sampler.progress):
            posterior = sampler.run(lambda _: None, self.n_jobs)
        warn_of_nonconvergence(posterior, options, stacklevel=4)
        self._traces = posterior.probe_draws, posterior.prediction_tolerance, posterior.inferred_scales
        thinned = posterior.thin(max_draws)
        return FitResult(
            thinned.ensemble, list(map(tuple, np.concatenate(thinned.lambdas.swapaxes(0, 1)).tolist()))
        )

    def _shorten_chains(
        self,
        options: SamplingOptions,
        schedule: Schedule,
        architecture: Architecture,
        row_weights: NDArray[np.float64],
    ) -> SamplingOptions:
        """Return the options of a run that only has to predict."""
        draws = check_integer("draws", schedule.draws if self.draws is None else self.draws, 4)
        warmup = max(10, schedule.warmup * draws // schedule.draws)
        work = architecture.cost_per_sample * len(row_weights) * (warmup + draws) * schedule.steps
        factor = next(
            factor for factor in (STEP_FACTOR**2, STEP_FACTOR, 1) if factor == 1 or factor * work <= MAX_WORK
        )
        # A classifier's posterior narrows as the root of the row weights. A regression's tolerance follows its noise.
        tolerance = PROBABILITY_TOLERANCE / max(1, row_weights.mean()) ** 0.5
        return replace(
            options,
            warmup=warmup,
            draws=draws,
            steps=schedule.steps,
            max_steps=factor * schedule.steps if self.draws is None else None,
            init_epochs=schedule.init_epochs,
            target_acceptance=TARGET_ACCEPTANCE,
            tolerance=None if architecture.likelihood.has_noise else float(tolerance),
        )


@dataclass(eq=False, repr=False)
class PosteriorClassifier(PosteriorEstimator, TableClassifier):
    """The posterior predictive of ReLU networks, with a λ inferred for each column.

    Parameters
    ----------
    hidden : tuple of int, default=None
        The units in each hidden layer. None chooses by the task and the row count.
    draws : int, default=None
        The exact number of draws per chain. None samples until `converge` is met.
    converge : {"predictions", "scales"}, default="predictions"
        "predictions" stops once those have converged. "scales" also waits for each layer's λ, which takes far longer.
    chains : int, default=16
        A multiple of sixteen.
    random_state : int or RandomState, default=None
        Seeds the initial weights and the momenta.
    n_jobs : int, default=-1
        The threads, which share the chains and a large table's rows. It does not change the result.
    progress : bool, default=True
        Whether a long fit shows a progress bar.

    Attributes
    ----------
    model_ : Model
        The preprocessor and the networks, which `save_model` writes.
    relevance_ : Series of shape (n_features,)
        Each column's effect on the predictions, as a fraction of all columns': the posterior mean.
    relevance_interval_ : DataFrame of shape (n_features, 2)
        Its 90% credible interval, in the columns ``low`` and ``high``.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.

    Examples
    --------
    >>> from l2lab import PosteriorClassifier, read_table
    >>> X, y = read_table("patients.csv", target="outcome")
    >>> model = PosteriorClassifier(random_state=0).fit(X, y)
    >>> model.predict(X).shape, model.predict_proba(X).shape, model.predict_interval(X).shape
    ((120,), (120, 2), (120, 2))
    """

    def predict_interval(self, X: Features, share: float = 0.9) -> NDArray[np.float64]:
        """Return the central credible interval of a probability.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The new rows.
        share : float, default=0.9
            The posterior probability of the interval.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_classes, 2)
            For two classes, the ends for the probability of ``classes_[1]``; for more, of each class.
        """
        coverage, values = check_fraction("share", share), self._parse_rows(X)
        return self.model_.predict_credible_interval(values, coverage)


@dataclass(eq=False, repr=False)
class PosteriorRegressor(PosteriorEstimator, TableRegressor):
    """The posterior mean of tanh networks, with predictive intervals that follow the target's bounds and noise.

    Parameters
    ----------
    hidden : tuple of int, default=None
        The units in each hidden layer. None chooses by the task and the row count.
    draws : int, default=None
        The exact number of draws per chain. None samples until `converge` is met.
    converge : {"predictions", "scales"}, default="predictions"
        "predictions" stops once those have converged. "scales" also waits for each layer's λ, which takes far longer.
    chains : int, default=16
        A multiple of sixteen.
    random_state : int or RandomState, default=None
        Seeds the initial weights and the momenta.
    n_jobs : int, default=-1
        The threads, which share the chains and a large table's rows. It does not change the result.
    progress : bool, default=True
        Whether a long fit shows a progress bar.

    Attributes
    ----------
    model_ : Model
        The preprocessor and the networks, which `save_model` writes.
    relevance_ : Series of shape (n_features,)
        Each column's effect on the predictions, as a fraction of all columns': the posterior mean.
    relevance_interval_ : DataFrame of shape (n_features, 2)
        Its 90% credible interval, in the columns ``low`` and ``high``.
    outlier_rows_ : ndarray of int
        The indices of the training rows that were left out as gross errors, with an ``OutlierWarning``.

    Examples
    --------
    >>> import numpy as np
    >>> from l2lab import PosteriorRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 2))
    >>> y = rng.poisson(np.exp(X[:, 0]))
    >>> model = PosteriorRegressor(random_state=0).fit(X, y)
    >>> model.predict(X).shape, model.predict_log_density(X, y).shape
    ((100,), (100,))
    >>> float(model.predict_interval(X, 0.9).min())
    0.0
    """
