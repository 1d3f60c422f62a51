"""How a sweep fits one cell. A method validates λ, estimates the cell's memory, and returns the cell's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from l2lab.checks import Hidden, check_choice, check_lambdas, check_options
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.network import Metrics
from l2lab.mlp.options import GRIDS, TrainingOptions
from l2lab.mlp.sampling import Sampler, SamplingOptions, estimate_sampling_bytes
from l2lab.mlp.sampling.diagnostics import compute_standard_error
from l2lab.mlp.sampling.prior import check_priors
from l2lab.mlp.simd.lanes import LANES, Doubles
from l2lab.mlp.training import ProgressCallback, Splits, estimate_training_bytes, train_lanes
from l2lab.mlp.workspace import pack_samples

type Columns = Metrics  # of equal length: one cell's rows of the table
type Grid = Doubles  # λ, with shape (networks, weight layers)
SHARED_PRIOR_DRAWS = 200  # the default where several priors share the chains, which then cannot be compared
ROW_BYTES = 400  # an upper bound for one row of the table


def _split_by_layer(name: str, values: Grid) -> Columns:
    return {f"{name}_{layer}": column for layer, column in enumerate(values.T, start=1)}


@dataclass(frozen=True)
class DescentMethod:
    """Train up to sixteen networks from one initialisation. Each has a row for each checkpoint."""

    options: TrainingOptions
    checkpoints: list[int]

    def check_grid(self, lambdas: object, hidden: Hidden) -> Grid:
        grid = check_lambdas(GRIDS[self.options.regularizer] if lambdas is None else lambdas, hidden)
        self.options.check_strengths(grid)
        return grid

    def estimate_bytes(self, architecture: Architecture, sample_count: int) -> tuple[int, int]:
        """Return the memory of a running cell, and of its rows."""
        checkpoint_count = len(self.checkpoints)
        task_bytes = estimate_training_bytes(architecture, self.options, sample_count, checkpoint_count)
        return task_bytes, ROW_BYTES * LANES * checkpoint_count

    def fit(
        self,
        on_progress: ProgressCallback,
        splits: Splits,
        architecture: Architecture,
        grid: Grid,
        seed: Sequence[int],
    ) -> Columns:
        starts = [0] * len(grid)
        networks = train_lanes(
            on_progress, splits, architecture, grid, self.options, self.checkpoints, seed, starts
        )
        rows = {
            name: np.concatenate([network.metrics[name] for network in networks])
            for name in networks[0].metrics
        }
        lambdas = _split_by_layer("lambda", grid.repeat(len(self.checkpoints), axis=0))
        return {"epoch": rows.pop("epoch")} | lambdas | rows


@dataclass(frozen=True)
class PosteriorMethod:
    """Sample the posterior, and score the posterior predictive. The priors share the chains, and each has a row."""

    options: SamplingOptions

    def check_grid(self, lambdas: object, hidden: Hidden) -> Grid:
        return check_priors(lambdas, hidden)

    def estimate_bytes(self, architecture: Architecture, sample_count: int) -> tuple[int, int]:
        """Return the memory of a running cell, and of its rows."""
        return estimate_sampling_bytes(architecture, sample_count, self.options), ROW_BYTES * LANES

    def fit(
        self,
        on_progress: ProgressCallback,
        splits: Splits,
        architecture: Architecture,
        grid: Grid,
        seed: Sequence[int],
    ) -> Columns:
        options, prior_count = self.options, len(grid)
        if prior_count > 1:
            options = replace(options, draws=options.draws or min(SHARED_PRIOR_DRAWS, options.max_draws))
        posterior = Sampler(pack_samples(*splits["train"]), architecture, grid, options, seed).run(
            on_progress
        )

        def group_by_prior[T: np.generic](values: NDArray[T]) -> NDArray[T]:
            """Split the first axis, of chains, into (a prior's chains, priors)."""
            lanes = np.arange(len(values)) % LANES
            return values[lanes < LANES - LANES % prior_count].reshape(-1, prior_count, *values.shape[1:])

        rows = {} if posterior.has_inferred_lambdas else _split_by_layer("lambda", grid)
        likelihood = architecture.likelihood
        for name, (X, y) in splits.items():
            losses, accuracies = [], []
            for indices, outputs in posterior.ensemble.iterate_outputs(X):
                on_progress(0)
                means = group_by_prior(posterior.split_members(likelihood.compute_mean(outputs))).mean(
                    axis=(0, 2)
                )
                losses.append(likelihood.compute_losses(y[None, indices], means))
                accuracies.append(likelihood.predict_target(means) == y[indices])
            rows[f"{name}_loss"] = np.hstack(losses).mean(axis=1)
            if "accuracy" in likelihood.metric_names:
                rows[f"{name}_accuracy"] = np.hstack(accuracies).mean(axis=1)
        if posterior.has_inferred_lambdas:
            rows |= _split_by_layer("inferred", np.median(group_by_prior(posterior.lambdas), axis=(0, 2)))
            r_hats, sizes = np.array(list(posterior.scale_convergence.values())).T
            rows |= {"r_hat": r_hats.max(keepdims=True), "effective_size": sizes.min(keepdims=True)}
        if options.bias_deviation is None:
            rows["inferred_bias"] = np.median(group_by_prior(posterior.bias_deviations), axis=(0, 2))
        if likelihood.has_noise and options.noise_std is None:
            rows["inferred_noise"] = np.median(group_by_prior(posterior.noise_stds), axis=(0, 2))
        probe_draws = group_by_prior(posterior.probe_draws).swapaxes(0, 1)
        return rows | {
            "acceptance": group_by_prior(posterior.acceptance).mean(axis=0),
            "divergences": group_by_prior(posterior.divergences).sum(axis=0),
            "disagreement": np.array([compute_standard_error(draws) for draws in probe_draws]),
        }


type Method = DescentMethod | PosteriorMethod


def build_method(name: str, checkpoints: ArrayLike | None, options: Mapping[str, object]) -> Method:
    check_choice("method", name, ("descent", "posterior"))
    if name == "descent":
        training_options = check_options(TrainingOptions, options)
        return DescentMethod(training_options, training_options.check_checkpoints(checkpoints))
    if checkpoints is not None:
        raise ValueError('method="posterior" has no epochs, and so no checkpoints')
    return PosteriorMethod(check_options(SamplingOptions, options))
