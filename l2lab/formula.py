"""Predict λ without training. Notebook 10 fits the constants, and notebook 11 scores the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from l2lab.checks import Hidden, check_hidden, check_integer
from l2lab.mlp.options import MAX_LAMBDA

type Values = float | NDArray[np.float64]  # arrays broadcast


@dataclass(frozen=True)
class Formula:
    """One power law in the fan-in K and the sample count N for the first weight layer, and one for the later layers."""

    log_c1: float
    a1: float
    b1: float
    log_c2: float
    a2: float
    b2: float
    d: float
    e: float

    def predict_first_layer(self, fan_in: Values, n_train: Values) -> Values:
        return 10**self.log_c1 * (fan_in / 10) ** self.a1 * (n_train / 100) ** self.b1

    def predict_later_layer(self, fan_in: Values, n_train: Values, depth: Values, n_inputs: Values) -> Values:
        law = 10**self.log_c2 * (fan_in / 20) ** self.a2 * (n_train / 100) ** self.b2
        return law * depth**self.d * (n_inputs / 10) ** self.e

    def predict_lambdas(
        self, n_train: float, n_inputs: int, hidden: Hidden, n_classes: int
    ) -> tuple[float, ...]:
        """Return one λ per weight layer, to three digits."""
        if not hidden:
            raise ValueError(f"hidden must have at least one layer for the formula, not {hidden!r}")
        later = [self.predict_later_layer(width, n_train, len(hidden), n_inputs) for width in hidden]
        lambdas = [self.predict_first_layer(n_inputs, n_train), *later]
        return tuple(min(float(f"{strength:.3g}"), MAX_LAMBDA) for strength in lambdas)


FITTED = Formula(log_c1=-2.15, a1=0.9, b1=-0.75, log_c2=-1.4, a2=0.05, b2=-0.55, d=0.1, e=0.45)


def predict_lambda(n_train: int, n_inputs: int, hidden: int | Sequence[int] = (20,)) -> tuple[float, ...]:
    """Return one λ per weight layer, input side first, for standardised inputs and `train`'s defaults.

    Fitted on 30–800 samples, 2–70 features and 1–3 hidden layers of 5–60 units. It overestimates λ on problems
    with little noise. `estimate_lambda` also uses the labels, and does better.
    """
    sample_count, widths = check_integer("n_train", n_train), check_hidden(hidden)
    if not widths:
        raise ValueError(f"hidden must have at least one layer for the formula, not {hidden!r}")
    first = FITTED.predict_first_layer(check_integer("n_inputs", n_inputs), sample_count)
    lambdas = [
        first,
        *(FITTED.predict_later_layer(width, sample_count, len(widths), n_inputs) for width in widths),
    ]
    return tuple(min(float(f"{strength:.3g}"), MAX_LAMBDA) for strength in lambdas)
