"""Sixteen chains that share a workspace and adapt together."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from l2lab.mlp.architecture import Architecture
from l2lab.mlp.sampling import hmc
from l2lab.mlp.sampling.adaptation import Adaptation
from l2lab.mlp.sampling.prior import POSITION, Prior
from l2lab.mlp.sampling.shards import Shards
from l2lab.mlp.simd.arrays import allocate_lanes, describe_matrix
from l2lab.mlp.simd.lanes import LANES, Floats
from l2lab.mlp.training import WORK_PER_CALL, ProgressCallback
from l2lab.mlp.workspace import Workspace

INITIAL_STD = 0.3  # of the position: small weights give a smooth network, which soon fits the data
# A chain is an outlier if its loss exceeds the median by this many median absolute deviations, plus this many nats.
OUTLIER_MADS, OUTLIER_NATS = 6, 20


class ChainGroup:
    def __init__(
        self,
        samples: Floats,
        architecture: Architecture,
        prior: Prior,
        prior_count: int,
        target_acceptance: float,
        seed: Sequence[int],
    ) -> None:
        self.samples, self.architecture, self.prior = samples, architecture, prior
        self.prior_count, self.rng = prior_count, np.random.default_rng([*seed, *architecture.sizes])
        self.workspace = Workspace(architecture)
        self.shards, self.thread_count = Shards(architecture, self.workspace, samples), 1
        self.adaptation = Adaptation(prior.mass_group_indices, prior_count, target_acceptance)
        self.chains = hmc.Chains(
            state=allocate_lanes(hmc.STATE_ROWS, len(prior.mass_group_indices)),
            totals=np.zeros((hmc.TOTAL_ROWS, LANES)),
            step_sizes=np.zeros_like(self.adaptation.curvatures),
            squared_gradients=np.zeros_like(self.adaptation.curvatures),
            scratch=np.zeros((2, LANES)),
        )
        self.chains.state[POSITION] = INITIAL_STD * self.rng.standard_normal(self.chains.state.shape[1:])
        self.step_count = 1
        self.gradient_count = 0  # of each chain

    def run_warmup(self, count: int, steps: int | None, on_progress: ProgressCallback) -> None:
        """Run `count` trajectories that adapt the kernel, which is fixed afterwards. `steps` None adapts that too."""
        draws, chains, adaptation = self._allocate_draws(1), self.chains, self.adaptation

        def report(fraction: float) -> None:
            on_progress((index + fraction) / count)

        # A trajectory of negligible length measures the gradient at the start.
        index, self.step_count, chains.step_sizes[:] = 0, 1, 1e-15
        self._run(draws, lambda _: None)
        draws.statistics[0, hmc.ACCEPTANCE] = adaptation.target_acceptance
        for index in range(count + 1):
            if not np.isfinite(chains.squared_gradients).all():
                raise ValueError("the gradient overflows: standardise X, or narrow the prior")
            # A regression's loss is unbounded, so one chain that lags at the end could dominate the average.
            is_last = index == count and self.architecture.likelihood.has_noise
            if self.prior_count == 1 and (is_last or index in (count // 3, 2 * count // 3)):
                self._replace_outliers()
            stiffnesses, acceptance = chains.totals[hmc.START_STIFFNESS], draws.statistics[0, hmc.ACCEPTANCE]
            adaptation.update(chains.squared_gradients, stiffnesses, acceptance, index, count)
            chains.step_sizes[:] = adaptation.get_step_sizes()
            self.step_count = int(steps or adaptation.choose_step_count())
            if index < count:
                self._run(draws, report)

    def _replace_outliers(self) -> None:
        """Restart from the median chain each chain whose fit is far worse, since the pooled step size would trap it."""
        losses, adaptation = self.chains.totals[hmc.START_LOSS], self.adaptation
        excess = losses - losses[median_lane := np.argsort(losses, kind="stable")[LANES // 2]]
        is_outlier = excess > OUTLIER_MADS * np.median(abs(excess)) + OUTLIER_NATS
        estimates = adaptation.curvatures, adaptation.stiffnesses, adaptation.step_size
        for array in (
            self.chains.state[POSITION],
            self.chains.totals,
            self.chains.squared_gradients,
            *estimates,
        ):
            array[..., is_outlier] = array[..., [median_lane]]

    def sample_draws(self, count: int, on_progress: ProgressCallback) -> hmc.Draws:
        self._run(draws := self._allocate_draws(count), on_progress)
        return draws

    def _allocate_draws(self, count: int) -> hmc.Draws:
        return hmc.Draws(
            allocate_lanes(count, len(self.prior.log_scale_stds)),
            allocate_lanes(count, self.architecture.parameter_count),
            np.zeros((count, hmc.STATISTIC_COUNT, LANES)),
        )

    def _run(self, draws: hmc.Draws, on_progress: ProgressCallback) -> None:
        total = len(draws.factors) * (self.step_count + 1)
        per_call = max(1, int(WORK_PER_CALL / (self.architecture.cost_per_sample * (len(self.samples) + 10))))
        is_sharded = len(self.shards) > 1
        model = (
            self.workspace.layout,
            describe_matrix(self.samples[:0] if is_sharded else self.samples),
            self.prior,
        )
        run_stages = partial(hmc.run_trajectories, *model, self.chains, self.step_count, draws, self.rng)
        if not is_sharded:
            for first in range(0, total, per_call):
                on_progress(first / total)
                run_stages((2 * first, 2 * min(first + per_call, total)))
        else:
            thread_count = min(self.thread_count, len(self.shards))
            with ThreadPoolExecutor(thread_count) as executor:
                for index in range(total):
                    if index % per_call == 0:
                        on_progress(index / total)
                    run_stages((max(2 * index - 1, 0), 2 * index + 1))
                    with_loss = index % (self.step_count + 1) % self.step_count == 0
                    self.shards.compute_gradient(with_loss, self.chains.totals, executor, thread_count)
            run_stages((2 * total - 1, 2 * total))
        self.gradient_count += total
