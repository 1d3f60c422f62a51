"""Estimate a regularizer's strength by cross-validation and a prior. Notebook 11 explains and scores the method."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from l2lab import checks
from l2lab.estimation.folds import encode_groups, group_copies, merge_groups
from l2lab.estimation.search import LambdaPath, search_lambda_path
from l2lab.mlp.likelihoods import build_likelihood
from l2lab.mlp.options import TrainingKeywords, TrainingOptions
from l2lab.mlp.training import ProgressCallback


def score_lambda_path(
    X: ArrayLike,
    y: ArrayLike,
    hidden: int | Sequence[int] = (20,),
    groups: ArrayLike | None = None,
    n_jobs: int | None = -1,
    *,
    cv: int = 5,
    row_weights: ArrayLike | None = None,
    seed: int = 0,
    on_progress: ProgressCallback | None = None,
    **options: Unpack[TrainingKeywords],
) -> LambdaPath:
    """Return the candidates, losses and probabilities behind `estimate_lambda`.

    Parameters
    ----------
    X, y : array-like
        As in `estimate_lambda`.
    hidden, groups, n_jobs, cv, row_weights, seed, on_progress : optional, with the same defaults
        As in `estimate_lambda`.
    regularizer, optimizer, learning_rate, batch_size, epochs, anneal : optional
        As in `train`.
    activation, likelihood, weight_variance, bias_start, l2, bias_l2 : optional
        As in `train`.

    Returns
    -------
    LambdaPath
        The named tuple of `lambdas`, `training_losses`, `estimated_losses`, `probabilities`, `standard_errors`
        and `estimate`. The arrays have an entry for each candidate, from weak to strong.

    Examples
    --------
    >>> from l2lab import Planar
    >>> from l2lab.estimation import score_lambda_path
    >>> path = score_lambda_path(*Planar("moons").sample(100, seed=0), optimizer="lbfgs", epochs=100)
    >>> bool(path.estimated_losses.min() < 0.5 < path.estimated_losses[-1])
    True
    """
    settings, widths = checks.check_options(TrainingOptions, options), checks.check_hidden(hidden)
    inputs, targets = checks.check_samples(X, y)
    settings = replace(settings, likelihood=build_likelihood(settings.likelihood, {"y": targets}))
    row_count, seed = len(targets), checks.check_integer("seed", seed, 0)
    weights = np.ones(row_count) if row_weights is None else checks.check_row_weights(row_weights, row_count)
    is_used = weights > 0
    inputs, targets, weights = inputs[is_used], targets[is_used], weights[is_used] / weights.max()
    given_groups = np.unique(
        encode_groups(checks.fill_masked(groups), row_count)[is_used], return_inverse=True
    )[1]
    row_groups = merge_groups(given_groups, group_copies(inputs, targets))
    return search_lambda_path(
        inputs, targets, widths, settings, row_groups, weights, cv, seed, n_jobs, on_progress
    )


def estimate_lambda(
    X: ArrayLike,
    y: ArrayLike,
    hidden: int | Sequence[int] = (20,),
    groups: ArrayLike | None = None,
    n_jobs: int | None = -1,
    *,
    cv: int = 5,
    row_weights: ArrayLike | None = None,
    seed: int = 0,
    on_progress: ProgressCallback | None = None,
    **options: Unpack[TrainingKeywords],
) -> tuple[float, ...]:
    """Estimate the best strength of a regularizer, such as L2's λ or AdamW's weight decay, from the training rows.

    It cross-validates sixteen strengths, and more if the loss still falls at an end. The estimate is their
    geometric mean, weighted by the held-out likelihood and a prior, which varies less than the argmin does.
    It holds for a training with the same options, so pass those that you will train with.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The inputs. They are not rescaled, so standardise them.
    y : array-like of shape (n_samples,)
        Labels from 0, or standardised numbers, as `likelihood` expects.
    hidden : int or tuple of int, default=(20,)
        The units in each hidden layer.
    groups : array-like of shape (n_samples,), default=None
        Rows with the same entry, such as a patient's visits, stay in one fold. Copies of a row always do.
    n_jobs : int, default=-1
        The threads, which share the folds. It does not change the result.
    cv : int, default=5
        The number of folds, which are stratified by `y`.
    row_weights : array-like of shape (n_samples,), default=None
        The relative weight of each row's loss.
    seed : int, default=0
        Seeds the folds, the initial weights and the order of the rows.
    on_progress : callable, default=None
        Receives the completed fraction many times a second, and may raise to cancel.

    Returns
    -------
    tuple of float
        One strength per weight layer, input side first. For ``"decay"`` and ``"dropout"`` they are all equal.
        With ``optimizer="adam"``, that of ``"decay"`` is the ``weight_decay`` of AdamW in PyTorch and Keras.

    Other Parameters
    ----------------
    regularizer, optimizer, learning_rate, batch_size, epochs, anneal : optional
        As in `train`.
    activation, likelihood, weight_variance, bias_start, l2, bias_l2 : optional
        As in `train`.

    Examples
    --------
    >>> from l2lab import Planar, estimate_lambda
    >>> X, y = Planar("moons", noise=0.4).sample(100, seed=0)
    >>> first_layer, output_layer = estimate_lambda(X, y, (20,), optimizer="lbfgs", epochs=100)
    >>> weight_decay, *_ = estimate_lambda(
    ...     X, y, (64,), regularizer="decay", optimizer="adam", learning_rate=0.003, batch_size=32, epochs=100,
    ...     activation="relu",
    ... )
    >>> weight_decay > 10 * first_layer
    True
    """
    path = score_lambda_path(
        X,
        y,
        hidden,
        groups,
        n_jobs,
        cv=cv,
        row_weights=row_weights,
        seed=seed,
        on_progress=on_progress,
        **options,
    )
    return path.estimate
