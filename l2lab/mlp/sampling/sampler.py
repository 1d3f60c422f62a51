"""Run the chains until they converge, and collect their draws."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from l2lab import checks
from l2lab.memory import check_memory
from l2lab.mlp.architecture import Architecture, check_saturation
from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.likelihoods import build_likelihood
from l2lab.mlp.losses import ROW_WEIGHT, TARGET
from l2lab.mlp.sampling import hmc
from l2lab.mlp.sampling.adaptation import sum_rows
from l2lab.mlp.sampling.chains import ChainGroup
from l2lab.mlp.sampling.diagnostics import MAX_R_HAT, MIN_EFFECTIVE_SIZE, ConvergenceWarning
from l2lab.mlp.sampling.initialization import fit_initial_positions
from l2lab.mlp.sampling.options import SamplingKeywords, SamplingOptions
from l2lab.mlp.sampling.posterior import Posterior
from l2lab.mlp.sampling.prior import NOISE_SCALE, POSITION, build_prior, check_priors
from l2lab.mlp.sampling.shards import MAX_SHARDS, count_shards
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats
from l2lab.mlp.training import ProgressCallback
from l2lab.mlp.workspace import estimate_workspace_bytes, pack_samples
from l2lab.parallel import TaskControl, count_local_workers, run_threads, show_progress

FIRST_ROUND_DRAWS = 50
STEP_FACTOR = 5  # by which trajectories grow, up to `max_steps`
RESTART_SHORTFALL = 10  # chains this far from convergence are still in their transient, and so are warm-up
MAX_WEIGHT_NORM = 1e5  # of row_weights: the loss's rounding error times this must stay well under 1


def estimate_sampling_bytes(architecture: Architecture, sample_count: int, options: SamplingOptions) -> int:
    """Return the memory that `Sampler` needs, with two copies of the draws while it joins them."""
    dimension = architecture.parameter_count + 4 * architecture.feature_count + 20
    draw_bytes = 4 * LANES * dimension * (2 * (options.draws or options.max_draws) + 10)
    shard_bytes = estimate_workspace_bytes(architecture) * (count_shards(architecture, sample_count) - 1)
    return (
        (estimate_workspace_bytes(architecture, sample_count) + shard_bytes + draw_bytes)
        * options.chains
        // LANES
    )


class Sampler:
    """The chains for validated input. Chain i has the prior lambdas[i % 16 % len(lambdas)]; NaN infers it."""

    def __init__(
        self,
        samples: Floats,
        architecture: Architecture,
        lambdas: Doubles,
        options: SamplingOptions,
        seed: Sequence[int],
        columns: checks.Columns = None,
    ) -> None:
        check_saturation(samples[:, : architecture.feature_count], architecture.feature_count**-0.5, columns)
        architecture.likelihood.check_scale(samples[:, TARGET].astype(float))
        if options.noise_std and not architecture.likelihood.has_noise:
            raise ValueError(f'noise_std needs a regression likelihood, not "{architecture.likelihood.name}"')
        self.samples, self.architecture, self.options, self.columns = samples, architecture, options, columns
        self.total_weight = float(sum_rows(samples[:, ROW_WEIGHT].astype(float)))
        has_density = architecture.likelihood.select_density_rows(samples[:, TARGET])
        density_weight = float(sum_rows(samples[:, ROW_WEIGHT].astype(float) * has_density))
        self.prior = build_prior(architecture, self.total_weight, density_weight, lambdas, options)
        self.has_inferred_lambdas = bool(np.isnan(lambdas).all())
        self.groups = [
            ChainGroup(
                samples, architecture, self.prior, len(lambdas), options.target_acceptance, [*seed, index]
            )
            for index in range(options.chains // LANES)
        ]
        self.draws: list[hmc.Draws] = []  # of each round, with the groups on the second axis
        self.seed, self.progress = seed, 0.0

    def run(self, on_progress: ProgressCallback, n_jobs: int | None = 1) -> Posterior:
        """Sample in rounds until convergence, or until `options.max_steps` or `options.max_draws` is reached."""
        options = self.options
        if options.init_epochs:
            positions = fit_initial_positions(
                self.samples, self.architecture, self.prior, options, self.seed, n_jobs
            )
            for group, position in zip(
                self.groups, np.split(positions, len(self.groups), axis=1), strict=True
            ):
                group.chains.state[POSITION] = position
        while options.draws is not None:
            posterior = self.run_round(options.warmup, options.draws, 1, on_progress, n_jobs)
            # Low noise makes the posterior narrow, and the step size small. So it needs longer trajectories.
            steps = STEP_FACTOR * (self.options.steps or 1)
            if steps > (options.max_steps or 0) or posterior.disagreement <= posterior.prediction_tolerance:
                return posterior
            self.options, self.progress = replace(options, steps=steps), 0
        warmup, count, budget = options.warmup, FIRST_ROUND_DRAWS, options.max_draws
        while True:
            count = min(count, budget)
            posterior = self.run_round(warmup, count, 0.5, on_progress, n_jobs)
            budget, draw_count = budget - count, posterior.lambdas.shape[1]
            if not budget or (shortfall := self.estimate_shortfall(posterior)) <= 1:
                return posterior
            if shortfall > RESTART_SHORTFALL and budget >= 6 * draw_count:
                warmup, count = draw_count, 2 * draw_count
                budget -= warmup
            else:
                warmup, count = 0, math.ceil(draw_count * np.clip(shortfall - 1, 0.25, 1))

    def estimate_shortfall(self, posterior: Posterior) -> float:
        """Return the estimated factor by which the chains are too short for `options.converge`."""
        scales = posterior.scale_convergence.values() if self.options.converge == "scales" else []
        return max(
            [(posterior.disagreement / posterior.prediction_tolerance) ** 2, *(s.shortfall for s in scales)]
        )

    def run_round(
        self, warmup: int, count: int, fraction: float, on_progress: ProgressCallback, n_jobs: int | None
    ) -> Posterior:
        """Extend every chain. A warm-up discards the earlier draws. `progress` advances by `fraction` of the rest."""
        if warmup:
            self.draws = []
        start, width = self.progress, fraction * (1 - self.progress)
        fractions_done = [0.0] * len(self.groups)
        for group in self.groups:
            group.thread_count = max(
                1, count_local_workers(n_jobs, MAX_SHARDS * len(self.groups)) // len(self.groups)
            )

        def run_group(index: int, control: TaskControl) -> hmc.Draws:
            def report(trajectory_count: float) -> None:
                fractions_done[index] = trajectory_count / (warmup + count)
                control.report(fractions_done[index])
                self.progress = max(self.progress, start + width * sum(fractions_done) / len(self.groups))
                on_progress(self.progress)

            if warmup:
                self.groups[index].run_warmup(warmup, self.options.steps, lambda done: report(done * warmup))
            return self.groups[index].sample_draws(count, lambda done: report(warmup + done * count))

        results = run_threads(run_group, [(index,) for index in range(len(self.groups))], n_jobs)
        self.draws.append(hmc.Draws(*(np.stack(arrays, axis=1) for arrays in zip(*results, strict=True))))
        self.draws = [hmc.Draws(*map(np.concatenate, zip(*self.draws, strict=True)))]
        self.progress = start + width
        return self._build_posterior(*self.draws[0])

    def _build_posterior(self, factors: Floats, parameters: Floats, statistics: Doubles) -> Posterior:
        def order_by_chain(values: Floats | Doubles) -> Doubles:
            """Rearrange (draws, groups, n, LANES) into (chains, draws, n)."""
            return np.concatenate(values.transpose(1, 3, 0, 2), dtype=float)

        prior, feature_count = self.prior, self.architecture.feature_count
        scale_factors, statistics = order_by_chain(factors), order_by_chain(statistics)
        if not statistics[..., hmc.ACCEPTANCE].any():
            raise ValueError(
                "the chains cannot move, as their energy overflows: standardise X, or narrow the prior"
            )
        base_stds = np.tile(prior.base_stds.T, (len(self.groups), 1, 1))
        noise_stds = prior.base_noise_std * scale_factors[..., NOISE_SCALE]
        first_rows = np.cumsum([0, *(rows for rows, _ in self.architecture.layer_shapes[:-1])])
        layer_stds = base_stds[..., first_rows] * scale_factors[..., prior.row_scales[first_rows, 0]]
        feature_stds = layer_stds[..., :1] * scale_factors[..., prior.row_scales[:feature_count, 1]]
        blocks = parameters.reshape(-1, *parameters.shape[2:])
        return Posterior(
            ensemble=Ensemble(self.architecture, blocks, noise_stds.size, self.columns, noise_stds.T.ravel()),
            lambdas=(noise_stds[..., None] / layer_stds) ** 2 / self.total_weight,
            input_lambdas=(noise_stds[..., None] / feature_stds) ** 2 / self.total_weight,
            bias_deviations=base_stds[..., feature_count]
            * scale_factors[..., prior.row_scales[feature_count, 0]],
            noise_stds=noise_stds,
            acceptance_rates=statistics[..., hmc.ACCEPTANCE],
            diverging=statistics[..., hmc.DIVERGED] > 0,
            gradients=LANES * sum(group.gradient_count for group in self.groups),
            samples=self.samples,
            has_inferred_lambdas=self.has_inferred_lambdas,
            tolerance=self.options.tolerance,
        )


def build_sampler(
    X: ArrayLike,
    y: ArrayLike,
    hidden: int | Sequence[int],
    lambdas: object,
    row_weights: ArrayLike | None,
    seed: int,
    options: SamplingOptions,
) -> Sampler:
    """Validate the arguments of `sample_posterior`."""
    widths, (inputs, targets) = checks.check_hidden(hidden), checks.check_samples(X, y)
    if len(priors := check_priors(lambdas, widths)) > 1:
        raise ValueError(f"lambdas must be one λ, or a tuple with one per layer, not a list of {len(priors)}")
    likelihood = build_likelihood(options.likelihood, {"y": targets})
    architecture = Architecture(inputs.shape[1], widths, options.activation, likelihood)
    check_memory(
        estimate_sampling_bytes(architecture, len(targets), options), "lower hidden, draws or max_draws"
    )
    samples = pack_samples(inputs, targets)
    if row_weights is not None:
        weights = checks.check_row_weights(row_weights, len(targets))
        if (norm := math.hypot(*weights)) > MAX_WEIGHT_NORM:
            raise ValueError(
                f"the row weights have a Euclidean norm of {norm:.3g}. Above {MAX_WEIGHT_NORM:,.0f}, single precision "
                f"cannot resolve the posterior: divide them by {math.ceil(norm / MAX_WEIGHT_NORM):,} or more, "
                "which widens the intervals"
            )
        samples[:, ROW_WEIGHT] = weights
    seeds = [checks.check_integer("seed", seed, 0)]
    return Sampler(samples, architecture, priors, options, seeds, checks.get_column_names(X))


def warn_of_nonconvergence(posterior: Posterior, options: SamplingOptions, stacklevel: int) -> None:
    """Warn if the stopping rule was not met. A run of a given length is only reported if its predictions are poor."""
    problems, is_adaptive = [], options.draws is None or options.max_steps is not None
    if posterior.is_unreliable or (is_adaptive and posterior.disagreement > posterior.prediction_tolerance):
        unit = " standard deviations of y" * posterior.ensemble.architecture.likelihood.has_noise
        problems.append(
            f"the chains disagree, which leaves an error of about {posterior.disagreement:.2g}{unit} in each "
            f"prediction, where the tolerance is {posterior.prediction_tolerance:.2g}"
        )
    if options.draws is None and options.converge == "scales":
        problems += [
            f"the {name} has not converged: its R-hat is {scale.r_hat:.3f} and its effective sample size "
            f"{scale.effective_size:.0f}, where at most {MAX_R_HAT} and at least {MIN_EFFECTIVE_SIZE} are needed"
            for name, scale in posterior.scale_convergence.items()
            if scale.shortfall > 1
        ]
    if problems:
        # As many gradients as four of the last rounds took.
        draws = (
            4
            * posterior.lambdas.shape[1]
            * (options.max_steps or 1)
            // ((options.max_steps and options.steps) or 1)
        )
        remedy = f"try draws={draws}" + f", since max_draws={options.max_draws} was reached" * (
            options.draws is None
        )
        warnings.warn(f"{'; '.join(problems)}: {remedy}", ConvergenceWarning, stacklevel=stacklevel + 1)


def sample_posterior(
    X: ArrayLike,
    y: ArrayLike,
    hidden: int | Sequence[int] = (20,),
    lambdas: object = None,
    *,
    row_weights: ArrayLike | None = None,
    seed: int = 0,
    n_jobs: int | None = -1,
    progress: bool = True,
    on_progress: ProgressCallback | None = None,
    **options: Unpack[SamplingKeywords],
) -> Posterior:
    """Sample a network's posterior by Hamiltonian Monte Carlo, until it converges.

    If the budget ends first, a ``ConvergenceWarning`` gives the figures.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The features. They are not rescaled, so standardise them.
    y : array-like of shape (n_samples,)
        Class indices, or a regression's standardised targets.
    hidden : int or sequence of int, default=(20,)
        The units in each hidden layer.
    lambdas : float or tuple of float, default=None
        None infers each layer's λ. One λ, or one per weight layer, fixes the weights' prior at N(0, σ²/(N·λ)),
        where σ is a regression's noise and otherwise 1.
    row_weights : array-like of shape (n_samples,), default=None
        A row counts as that many samples. The weights' Euclidean norm must be at most 100,000.
    seed : int, default=0
        Seeds the initial weights and the momenta.
    n_jobs : int, default=-1
        The threads, which share the groups of sixteen chains and a large table's rows. It never changes the result.
    progress : bool, default=True
        Whether a long run shows a progress bar.
    on_progress : callable, default=None
        As in `train`.
    **options
        The keywords below. Counts are per chain.

    Returns
    -------
    Posterior
        The draws, their predictions and their diagnostics.

    Other Parameters
    ----------------
    draws : int, default=None
        The number of trajectories to keep. None samples until `converge` is met, or `max_draws` is reached.
    converge : {"scales", "predictions"}, default="scales"
        "predictions" waits for their Monte Carlo standard error to meet `tolerance`. "scales" also waits for each
        inferred λ and the noise to have an R-hat of at most 1.05 and an effective sample size of at least 300.
    tolerance : float, default=None
        On that error: in probability, where None is 0.01, or as a fraction of a regression's noise, where it is 0.1.
    max_draws : int, default=1000
        The budget of a run without `draws`.
    warmup : int, default=40
        The trajectories that adapt the kernel, and are discarded.
    init_epochs : int, default=0
        The epochs of mini-batch Adam from which each chain starts. On a large table a few replace most of `warmup`.
    steps : int, default=None
        The leapfrog steps in a trajectory. None adapts them.
    max_steps : int, default=None
        With `draws` and `steps`: a run that misses `tolerance` is repeated with five times the steps, up to this.
    chains : int, default=16
        A multiple of sixteen.
    target_acceptance : float, default=0.8
        The mean acceptance probability to which the step size is adapted.
    activation : {"tanh", "relu"}, default="tanh"
        Of the hidden units.
    likelihood : str or Likelihood, default="bernoulli"
        Or "categorical", "gaussian" or "student_t".
    bias_deviation : float, default=None
        The prior standard deviation of every bias. None infers that of the hidden units.
    noise_std : float, default=None
        A regression's σ. None infers it.
    per_input : bool or array-like of shape (n_features,), default=False
        True infers a λ for each feature. With a label for each feature, equal labels share one.

    Examples
    --------
    >>> from l2lab import Planar, sample_posterior
    >>> X, y = Planar("moons", 0.2).sample(50, seed=0)
    >>> posterior = sample_posterior(X, y, hidden=(5,), converge="predictions")
    >>> bool((posterior.predict(X) == y).mean() > 0.8)
    True
    """
    settings = checks.check_options(SamplingOptions, options)
    sampler = build_sampler(X, y, hidden, lambdas, row_weights, seed, settings)
    with show_progress(progress and on_progress is None, lambda: sampler.progress):
        posterior = sampler.run(on_progress or (lambda _: None), n_jobs)
    warn_of_nonconvergence(posterior, settings, stacklevel=2)
    return posterior
