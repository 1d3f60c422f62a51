"""Predict λ without training. Notebook 10 fits the constants, and notebook 11 scores the result."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from l2lab.checks import Hidden, check_hidden, check_integer
from l2lab.mlp.options import MAX_LAMBDA

type Values = float | NDArray[np.float64]  # arrays broadcast

# Notebook 10 draws its cases from these.
FITTED_RANGES = {
    "n_train": (30, 3000),
    "n_inputs": (2, 100),
    "n_classes": (2, 20),
    "the number of hidden layers": (1, 3),
    "a layer's width": (5, 256),
}


class ExtrapolationWarning(UserWarning):
    """An argument of `predict_lambda` is outside the range that the formula was fitted on."""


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
    f: float

    def predict_first_layer(self, fan_in: Values, n_train: Values, n_classes: Values) -> Values:
        law = 10**self.log_c1 * (fan_in / 10) ** self.a1 * (n_train / 100) ** self.b1
        return law * (n_classes / 2) ** self.f

    def predict_later_layer(
        self, fan_in: Values, n_train: Values, depth: Values, n_inputs: Values, n_classes: Values
    ) -> Values:
        law = 10**self.log_c2 * (fan_in / 20) ** self.a2 * (n_train / 100) ** self.b2
        return law * depth**self.d * (n_inputs / 10) ** self.e * (n_classes / 2) ** self.f

    def predict_lambdas(
        self, n_train: float, n_inputs: int, hidden: Hidden, n_classes: int
    ) -> tuple[float, ...]:
        """Return one λ per weight layer, to three digits. Unlike `predict_lambda`, it never warns."""
        if not hidden:
            raise ValueError(f"hidden must have at least one layer for the formula, not {hidden!r}")
        later = [
            self.predict_later_layer(width, n_train, len(hidden), n_inputs, n_classes) for width in hidden
        ]
        lambdas = [self.predict_first_layer(n_inputs, n_train, n_classes), *later]
        return tuple(min(float(f"{strength:.3g}"), MAX_LAMBDA) for strength in lambdas)


FITTED = Formula(log_c1=-1.95, a1=0, b1=-1, log_c2=-1.25, a2=0, b2=-1, d=0, e=0, f=0)


def predict_lambda(
    n_train: int, n_inputs: int, hidden: int | Sequence[int] = (20,), n_classes: int = 2
) -> tuple[float, ...]:
    """Predict the L2 strengths from the sizes of a table and a network, without training.

    The fit is about 1.1/N for the first layer and 5.6/N for the later ones, since powers of the other sizes did not
    generalize. It is for standardised inputs, and for L2 in the loss: it is no weight decay for AdamW. It cannot see
    the noise, and is too strong on clean problems. `estimate_lambda` also uses the labels, and does better.

    Parameters
    ----------
    n_train : int
        The number of training rows. The formula was fitted on 30 to 3,000.
    n_inputs : int
        The number of features: fitted on 2 to 100.
    hidden : int or tuple of int, default=(20,)
        The units in each hidden layer: fitted on 1 to 3 layers of 5 to 256.
    n_classes : int, default=2
        The number of classes: fitted on 2 to 20. A regression on a standardised target counts as 2.

    Returns
    -------
    tuple of float
        One λ per weight layer, input side first.

    Warns
    -----
    ExtrapolationWarning
        If an argument is outside its fitted range.

    Examples
    --------
    >>> from l2lab import predict_lambda
    >>> first_layer, output_layer = predict_lambda(200, 10, (20,))
    >>> predict_lambda(2000, 10, (20,))[0] < first_layer
    True
    """
    sizes = check_integer("n_train", n_train), check_integer("n_inputs", n_inputs)
    widths, class_count = check_hidden(hidden), check_integer("n_classes", n_classes, minimum=2)
    lambdas = FITTED.predict_lambdas(*sizes, widths, class_count)
    arguments = [[n_train], [n_inputs], [class_count], [len(widths)], widths]
    for (name, (low, high)), values in zip(FITTED_RANGES.items(), arguments, strict=True):
        if outside := [value for value in values if not low <= value <= high]:
            message = f"{name} is {outside[0]:,}, but the formula was fitted on {low} to {high:,}: use estimate_lambda"
            warnings.warn(message, ExtrapolationWarning, stacklevel=2)
    return lambdas
