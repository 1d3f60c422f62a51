"""The prior over each regularizer's strength. A *step* is log₂ of a strength over the prior's centre."""

import math
from dataclasses import dataclass, replace
from statistics import geometric_mean

import numpy as np
from numpy.typing import ArrayLike, NDArray

from l2lab import checks
from l2lab.formula import FITTED
from l2lab.mlp.options import MAX_LAMBDA, TrainingOptions
from l2lab.mlp.simd.lanes import Doubles

# The constants were chosen on other tables and problems than those that notebook 11 scores on.
L2_PRIOR_STD, WIDE_PRIOR_STD = 0.8, 2.0  # in steps. The others' best strengths vary more than L2's
L2_OVER_FORMULA = 2.0  # the centre of L2: cross-validation errs towards weak L2, which costs more than strong
TOTAL_DECAY = 8.0  # the centre of AdamW's weight decay × learning rate × update count
L1_OVER_L2, DROPOUT_ODDS = 0.2, 0.25  # the other centres
MAX_DROPOUT = 0.99


@dataclass(frozen=True)
class StrengthPrior:
    """A log-normal prior over the multiples of `centre`. For dropout, those are the odds of the rate."""

    centre: Doubles  # by weight layer
    std: float  # in steps
    max_strength: float
    is_dropout: bool = False

    def compute_strengths(self, steps: ArrayLike, fold_ratio: float = 1.0) -> Doubles:
        """Return shape (steps, weight layers), to three digits. `fold_ratio` is all rows over the training rows."""
        values = np.outer(np.exp2(steps), self.centre)
        values = values / (1 + values) if self.is_dropout else values * fold_ratio
        return np.minimum([[float(f"{value:.3g}") for value in row] for row in values], self.max_strength)

    def drop_capped_steps(self, steps: NDArray[np.int_]) -> NDArray[np.int_]:
        """Drop each step whose predecessor has already reached `max_strength` in all layers."""
        return steps[self.compute_strengths(steps - 1).min(axis=1) < self.max_strength]


def build_prior(
    shape: tuple[int, ...],
    effective_count: float,
    hidden: checks.Hidden,
    class_count: int,
    options: TrainingOptions,
) -> StrengthPrior:
    """Return the prior of `options.regularizer` for inputs of this `shape`."""
    (row_count, feature_count), rate = shape, options.learning_rate
    # Without a hidden layer the formula does not apply, and the λ of a unit Gaussian prior stands in.
    formula = (
        FITTED.predict_lambdas(effective_count, feature_count, hidden, class_count)
        if hidden
        else [1 / effective_count]
    )
    l2 = L2_OVER_FORMULA * np.array(formula)
    ones, max_decay = np.ones(len(l2)), 1 / rate  # at which one update erases the weights
    match options.regularizer, options.optimizer:
        case "l2", optimizer:
            prior = StrengthPrior(
                l2, L2_PRIOR_STD, min(MAX_LAMBDA, max_decay if optimizer == "gd" else math.inf)
            )
        case "decay", "gd":  # the same update as L2's
            prior = StrengthPrior(ones * geometric_mean(l2), L2_PRIOR_STD, max_decay)
        case "decay", _:
            update_count = max(1, options.epochs) * math.ceil(row_count / (options.batch_size or row_count))
            mean_rate = rate / 2 if options.anneal else rate
            prior = StrengthPrior(ones * TOTAL_DECAY / (mean_rate * update_count), WIDE_PRIOR_STD, max_decay)
        case "l1", _:
            prior = StrengthPrior(L1_OVER_L2 * l2, WIDE_PRIOR_STD, MAX_LAMBDA)
        case _:
            return StrengthPrior(ones * DROPOUT_ODDS, WIDE_PRIOR_STD, MAX_DROPOUT, is_dropout=True)
    return replace(prior, centre=np.minimum(prior.centre, prior.max_strength))
