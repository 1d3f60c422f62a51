"""Run the chains until they converge, and collect their draws."""

import math
import warnings
from collections.abc import Sequence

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
from l2lab.mlp.sampling.options import SamplingOptions
from l2lab.mlp.sampling.posterior import Posterior
from l2lab.mlp.sampling.prior import NOISE_SCALE, build_prior, check_priors
from l2lab.mlp.sampling.shards import MAX_SHARDS, count_shards
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats
from l2lab.mlp.training import ProgressCallback
from l2lab.mlp.workspace import estimate_workspace_bytes, pack_samples
from l2lab.parallel import TaskControl, count_local_workers, run_threads, show_progress

FIRST_ROUND_DRAWS = 50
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
        self.prior = build_prior(architecture, self.total_weight, lambdas, options)
        self.has_inferred_lambdas = bool(np.isnan(lambdas).all())
        self.groups = [
            ChainGroup(
                samples, architecture, self.prior, len(lambdas), options.target_acceptance, [*seed, index]
            )
            for index in range(options.chains // LANES)
        ]
        self.draws: list[hmc.Draws] = []  # of each round, with the groups on the second axis
        self.progress = 0.0

    def run(self, on_progress: ProgressCallback, n_jobs: int | None = 1) -> Posterior:
        """Sample `options.draws`, or else in rounds until convergence or `options.max_draws`."""
        options = self.options
        if options.draws is not None:
            return self.run_round(options.warmup, options.draws, 1, on_progress, n_jobs)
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


def describe_nonconvergence(posterior: Posterior, options: SamplingOptions) -> str | None:
    """Return the text of a warning, or None. A run of a given length is only reported if its predictions are poor."""
    problems = []
    if posterior.is_unreliable or (
        options.draws is None and posterior.disagreement > posterior.prediction_tolerance
    ):
        problems.append(
            f"the chains disagree, which leaves an error of about {posterior.disagreement:.2g} in each prediction"
        )
    if options.draws is None and options.converge == "scales":
        problems += [
            f"the {name} has not converged: its R-hat is {scale.r_hat:.3f} and its effective sample size "
            f"{scale.effective_size:.0f}, where at most {MAX_R_HAT} and at least {MIN_EFFECTIVE_SIZE} are needed"
            for name, scale in posterior.scale_convergence.items()
            if scale.shortfall > 1
        ]
    remedy = "warmup and draws" if options.draws else f"max_draws above {options.max_draws}"
    return f"{'; '.join(problems)}. Standardise X, or raise {remedy}" if problems else None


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
    **options: object,
) -> Posterior:
    """Run Hamiltonian Monte Carlo until it converges. X has shape (samples, features) and is not rescaled.

    By default each layer's λ is inferred. One λ, or a tuple with one per weight layer, fixes the prior of the
    weights at N(0, σ²/(N·λ)), where σ is a regression's noise and otherwise 1. `row_weights` makes a row count as
    that many samples. The `n_jobs` threads share the groups of sixteen chains, and a large table's rows. They never
    change the result.
    `progress` shows a bar during a long run, and `on_progress` is as in `train`. For `options`, such as draws,
    chains, likelihood and per_input, see `SamplingOptions`.
    """
    settings = checks.check_options(SamplingOptions, options)
    sampler = build_sampler(X, y, hidden, lambdas, row_weights, seed, settings)
    with show_progress(progress and on_progress is None, lambda: sampler.progress):
        posterior = sampler.run(on_progress or (lambda _: None), n_jobs)
    if message := describe_nonconvergence(posterior, settings):
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return posterior
