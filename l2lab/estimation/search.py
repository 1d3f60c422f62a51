"""Cross-validate a path of strengths, and combine their losses with the prior."""

from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import Akima1DInterpolator

from l2lab import checks
from l2lab.estimation.folds import Groups, assign_folds, group_identical_rows
from l2lab.estimation.prior import StrengthPrior, build_prior
from l2lab.mlp.likelihoods import Likelihood, build_likelihood
from l2lab.mlp.network import stack_networks
from l2lab.mlp.options import TrainingOptions
from l2lab.mlp.simd.lanes import LANES, Doubles
from l2lab.mlp.training import ProgressCallback, train
from l2lab.parallel import TaskControl, run_tasks

INITIAL_STEPS = np.arange(LANES) - 9
MAX_EXTENSIONS = 2  # each adds sixteen steps at one end
MIN_IMPROVEMENT = 1e-3  # in the last step at an end, for an extension
EVIDENCE_WEIGHT = 4  # the power of the held-out likelihood, chosen together with the priors' widths


class LambdaPath(NamedTuple):
    """The candidates of a search from weak to strong, a factor of two apart, and the evidence for each.

    Attributes
    ----------
    lambdas : ndarray of shape (n_candidates, n_weight_layers)
        The strengths, for training on all rows.
    training_losses : ndarray of shape (n_candidates,)
        The mean over the folds of the loss on their training rows.
    estimated_losses : ndarray of shape (n_candidates,)
        The cross-validated loss. It is infinite where training diverged.
    probabilities : ndarray of shape (n_candidates,)
        The weight that the estimate gives to the strengths nearest to each candidate.
    standard_errors : ndarray of shape (n_candidates,)
        Of `estimated_losses`, over the folds.
    estimate : tuple of float
        The result of `estimate_lambda`.
    """

    lambdas: Doubles
    training_losses: Doubles
    estimated_losses: Doubles
    probabilities: Doubles
    standard_errors: Doubles
    estimate: tuple[float, ...]


def search_lambda_path(
    inputs: NDArray[np.float32],
    targets: NDArray[np.number],
    hidden: checks.Hidden,
    options: TrainingOptions,
    groups: Groups,
    weights: Doubles,
    fold_count: int,
    seed: int,
    n_jobs: int | None,
    on_progress: ProgressCallback | None = None,
) -> LambdaPath:
    """Do the work of `score_lambda_path`, on validated rows with positive weights and their final `groups`."""
    likelihood = build_likelihood(options.likelihood, {"y": targets})
    keywords: dict[str, Any] = vars(options) | {"likelihood": likelihood, "seed": seed, "n_jobs": 1}
    copy_weights = np.bincount(group_identical_rows(np.column_stack([inputs, targets, groups])), weights)
    effective_count = float(
        copy_weights.sum() ** 2 / np.sum(copy_weights**2)
    )  # Kish's, with copies as one row
    prior = build_prior(inputs.shape, effective_count, hidden, max(2, likelihood.output_count), options)
    folds = assign_folds(
        targets.astype(float), groups, checks.check_integer("cv", fold_count, minimum=2), seed
    )
    # A fold that leaves one target value to train on cannot tell the candidates apart.
    masks = [mask for fold in range(folds.max() + 1) if np.ptp(targets[~(mask := folds == fold)])]
    if not masks:
        raise ValueError("too few examples: y is constant in the training rows of every fold")
    fractions = np.zeros((1 + MAX_EXTENSIONS, len(masks)))

    def score_fold(steps: NDArray[np.int_], search_round: int, index: int, control: TaskControl) -> Doubles:
        """Return each candidate's training loss and held-out loss."""

        def report_progress(fraction: float) -> None:
            control.report(fraction)
            fractions[search_round, index] = fraction
            if on_progress:  # an extension is rare, so it takes a tenth of what remains
                on_progress(float(fractions.mean(axis=1) @ (0.9 * 0.1 ** np.arange(len(fractions)))))

        held_out, training = masks[index], ~masks[index]
        # Fewer rows need a stronger penalty for the same N·λ, and fewer updates a stronger decay.
        lambdas = prior.compute_strengths(steps, weights.sum() / weights[training].sum())
        samples = inputs[training], targets[training]
        networks = train(
            *samples, hidden, lambdas, row_weights=weights[training], on_progress=report_progress, **keywords
        )
        with np.errstate(all="ignore"):  # a network that diverged predicts NaN
            means = stack_networks(networks).predict_members(inputs[held_out])
            losses = np.average(
                likelihood.compute_losses(targets[held_out, None], means), 0, weights[held_out]
            )
        report_progress(1.0)
        training_losses = [network.metrics["train_loss"][-1] for network in networks]
        return np.where(
            [network.diverged for network in networks], np.inf, np.vstack([training_losses, losses])
        )

    fold_weights = [weights[mask].sum() for mask in masks]
    scores: dict[int, Doubles] = {}  # by step, with shape (2, folds)
    new_steps = prior.drop_capped_steps(INITIAL_STEPS)
    for search_round in range(1 + MAX_EXTENSIONS):
        tasks = [(index,) for index in range(len(masks))]
        results = run_tasks(partial(score_fold, new_steps, search_round), tasks, n_jobs)
        scores |= dict(zip(new_steps.tolist(), np.transpose(results), strict=True))
        steps = np.array(sorted(scores))
        fold_losses = np.array([scores[step] for step in steps])
        training_losses, losses = np.average(fold_losses, 2, fold_weights).T
        if not np.isfinite(losses).any():
            raise ValueError(
                f"training diverged at every λ: lower learning_rate from {options.learning_rate:g}"
            )
        if not len(new_steps := _extend_steps(steps, losses, prior)):
            break
    with np.errstate(invalid="ignore"):
        variances = np.average((fold_losses[:, 1] - losses[:, None]) ** 2, 1, fold_weights) / max(
            1, len(masks) - 1
        )
    mean_step, probabilities = _average_steps(steps, losses, likelihood, effective_count, prior.std)
    estimate = tuple(prior.compute_strengths([mean_step])[0].tolist())
    return LambdaPath(
        prior.compute_strengths(steps), training_losses, losses, probabilities, np.sqrt(variances), estimate
    )


def _extend_steps(steps: NDArray[np.int_], losses: Doubles, prior: StrengthPrior) -> NDArray[np.int_]:
    """Return further steps beyond the end at which the loss is lowest and still falling, if there is one."""
    best = int(losses.argmin())
    for end, neighbour, direction in (0, 1, -1), (len(steps) - 1, -2, 1):
        if best == end and losses[neighbour] - losses[end] > MIN_IMPROVEMENT:
            return prior.drop_capped_steps(steps[end] + direction * np.arange(1, LANES + 1))
    return steps[:0]


def _average_steps(
    steps: NDArray[np.int_], losses: Doubles, likelihood: Likelihood, effective_count: float, prior_std: float
) -> tuple[float, Doubles]:
    """Return the posterior mean of the step, and each candidate's probability. Losses are interpolated between them."""
    is_stable = np.isfinite(losses)
    fine_steps = np.arange(steps[0], steps[-1] + 0.01, 1 / 9)
    nearest = np.round(fine_steps - steps[0]).astype(int)
    energies = (fine_steps / prior_std) ** 2 / 2
    if is_stable.sum() > 1:
        curve = Akima1DInterpolator(
            steps[is_stable], likelihood.profile_loss(losses[is_stable]), method="makima"
        )
        energies += EVIDENCE_WEIGHT * effective_count * curve(fine_steps.round(9))
    energies[~is_stable[nearest] | np.isnan(energies)] = np.inf
    probabilities = np.exp(energies.min() - energies)
    probabilities /= probabilities.sum()
    return fmean(fine_steps, probabilities), np.bincount(nearest, probabilities)
