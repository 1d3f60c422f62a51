"""Turn the totals that the engine records at each checkpoint into the columns of `Network.history`."""

import math
from collections.abc import Mapping

import numpy as np

from l2lab.mlp import losses, optimizers
from l2lab.mlp.likelihoods import Likelihood
from l2lab.mlp.network import Metrics
from l2lab.mlp.options import TrainingOptions
from l2lab.mlp.simd.lanes import Doubles

DIVERGENCE_RATIO = 5  # a training loss above this multiple of both its initial value and ln 2 has diverged
SETTLED_TOLERANCE = 0.01  # on a loss's change in one epoch: about its sampling error on 2,000 samples


def compute_metrics(records: Doubles, sample_counts: Mapping[str, int], likelihood: Likelihood) -> Metrics:
    """Return each metric with shape (checkpoints, networks). `sample_counts` has the size of each set, by name."""
    metrics = {}
    for index, (name, sample_count) in enumerate(sample_counts.items(), start=1):
        metrics[f"{name}_loss"] = records[:, index, losses.LOSS] / sample_count
        if "accuracy" in likelihood.metric_names:
            metrics[f"{name}_accuracy"] = records[:, index, losses.CORRECT] / sample_count
    return {
        **metrics,
        "objective": metrics["train_loss"] + records[:, 0, optimizers.PENALTY],
        "weight_norm": np.sqrt(records[:, 0, optimizers.SQUARED_WEIGHTS]),
        "gradient_norm": np.sqrt(records[:, 0, optimizers.SQUARED_GRADIENT]),
    }


def assess_stability(metrics: Metrics, options: TrainingOptions, train_count: int) -> Metrics:
    """Return `diverged` and `settled`, given the metrics of epoch 0 and of the epoch before each checkpoint too."""
    loss, norm = metrics["train_loss"], metrics["weight_norm"]
    initial_loss = np.maximum(loss[0], math.log(2))
    is_stable = np.isfinite(metrics["objective"]) & (loss <= DIVERGENCE_RATIO * initial_loss)
    if options.optimizer == "gd":
        # Exploded weights can leave every ReLU inactive and the loss small. By the descent lemma, stable steps
        # move the weights by at most √(2 · learning_rate · steps · initial loss).
        step_count = options.epochs * math.ceil(train_count / (options.batch_size or train_count))
        max_distance = np.sqrt(2 * options.learning_rate * step_count * initial_loss)
        is_stable &= norm <= DIVERGENCE_RATIO * (norm[0] + max_distance)
    split_losses = np.array([values for name, values in metrics.items() if name.endswith("_loss")])
    with np.errstate(invalid="ignore"):
        change = abs(np.diff(split_losses, axis=1, prepend=np.inf)).max(axis=0)
    if options.optimizer == "gd" and not options.anneal and options.regularizer in ("l2", "l1"):
        # A run can oscillate between two points of equal loss. The first-order decrease of a step reveals that.
        change = np.maximum(change, options.learning_rate * metrics["gradient_norm"].astype(float) ** 2)
    return {"diverged": ~is_stable, "settled": change <= SETTLED_TOLERANCE}
