"""The options of training, declared and validated once for `train`, `sweep` and the estimators."""

from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from l2lab.checks import check_choice, check_integer, check_real
from l2lab.mlp.architecture import ACTIVATIONS
from l2lab.mlp.likelihoods import Likelihood

# Zero as a baseline, then Degener's Table 3 divided by his learning rate. Sixteen λ fill the lanes.
LAMBDAS = [0.0, 1e-4, 2e-4, 4e-4, 0.001, 0.002, 0.004, 0.01, 0.02, 0.04, 0.1, 0.2, 0.4, 1.0, 2.0, 4.0]
GRADIENT_TOLERANCE = 1e-4  # at a minimum, the Euclidean norm of the objective's gradient is below this
MAX_LAMBDA = 10.0  # of any search: it makes every network constant, and is stable at a learning rate of 0.1
# Each regularizer's default strengths, in the order of the codes in `optimizers`.
GRIDS = {
    "l2": LAMBDAS,
    "l1": [0.0, 1e-5, 2e-5, 4e-5, *LAMBDAS[1:13]],  # from about 0.4 on, all weights are zero
    "decay": [0.0, *LAMBDAS[2:], MAX_LAMBDA],  # under Adam it must be far larger than L2
    "dropout": [0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99],
}


class ModelKeywords(TypedDict, total=False):
    """The keyword arguments that training and sampling share."""

    activation: str
    likelihood: str | Likelihood


class TrainingKeywords(ModelKeywords, total=False):
    """`TrainingOptions` as keyword arguments, for type checkers. The literals are for an editor to complete."""

    epochs: int
    learning_rate: float
    batch_size: int | None
    optimizer: Literal["gd", "adam", "lbfgs"] | str
    anneal: bool
    weight_variance: float
    bias_start: Literal["fan_in", "zero", "unit"] | str
    regularizer: Literal["l2", "l1", "decay", "dropout"] | str
    l2: float
    bias_l2: float


@dataclass(frozen=True)
class TrainingOptions:
    """The defaults are Degener's (section 3.1)."""

    epochs: int = 5000
    learning_rate: float = 0.1
    activation: str = "tanh"  # or "relu"
    likelihood: str | Likelihood = "bernoulli"  # or "categorical", "gaussian" or "student_t"
    batch_size: int | None = None  # None for the full batch; otherwise rows are reshuffled every epoch
    optimizer: str = "gd"  # or "adam", with the penalty in the gradient; or "lbfgs"
    anneal: bool = False  # decay the learning rate linearly to zero
    weight_variance: float = 1.0  # weights are initialised from N(0, weight_variance / fan_in)
    bias_start: str = "fan_in"  # N(0, 1 / fan_in); "zero"; or "unit" for N(0, 1)
    regularizer: str = "l2"  # what `lambdas` is the strength of; or "l1", "decay" or "dropout"
    l2: float = 0.0  # an additional λ on all weights, to combine L2 with another regularizer
    bias_l2: float = 0.0  # a λ on all biases

    def __post_init__(self) -> None:
        check_integer("epochs", self.epochs, minimum=0)
        check_real("learning_rate", self.learning_rate)
        check_choice("activation", self.activation, ACTIVATIONS)
        if self.batch_size is not None:
            check_integer("batch_size", self.batch_size)
        check_choice("optimizer", self.optimizer, ("gd", "adam", "lbfgs"))
        check_choice("anneal", self.anneal, (False, True))
        check_real("weight_variance", self.weight_variance, allow_zero=True)
        check_choice("bias_start", self.bias_start, ("fan_in", "zero", "unit"))
        check_choice("regularizer", self.regularizer, list(GRIDS))
        check_real("l2", self.l2, allow_zero=True)
        check_real("bias_l2", self.bias_l2, allow_zero=True)
        if self.optimizer == "lbfgs":
            for name, required in {"regularizer": "l2", "batch_size": None, "anneal": False}.items():
                if getattr(self, name) != required:
                    raise ValueError(
                        f'optimizer="lbfgs" needs one differentiable objective and sets its own steps, so it cannot '
                        f'serve {name}={getattr(self, name)!r}: use {name}={required!r}, or optimizer="adam"'
                    )

    def check_strengths(self, lambdas: NDArray[np.float64]) -> None:
        """Weight decay multiplies a weight by 1 − learning_rate·λ, whose magnitude must be under 1."""
        max_strength = lambdas.max()
        if self.regularizer == "dropout" and np.float32(min(max_strength, 1)) == 1:
            raise ValueError(
                f"dropout's strength is the fraction of inputs dropped, so under 1, not {max_strength:g}"
            )
        is_decay = self.regularizer == "decay" or (self.regularizer, self.optimizer) == ("l2", "gd")
        decay = is_decay * max_strength + (self.optimizer == "gd") * self.l2
        if self.learning_rate * decay >= 2:
            raise ValueError(
                f"learning_rate × λ = {self.learning_rate:g} × {decay:g} is 2 or more, so the decay itself "
                f"diverges: keep λ at or below {1 / self.learning_rate:g}, or lower learning_rate"
            )

    def check_checkpoints(self, checkpoints: ArrayLike | None) -> list[int]:
        """Return the sorted epochs at which to record metrics. The last epoch is always included."""
        requested = np.ravel([] if checkpoints is None else checkpoints)
        if requested.size and (requested.dtype.kind not in "iu" or requested.min() < 0):
            raise ValueError(f"checkpoints must be non-negative integers, not {checkpoints!r}")
        epochs = sorted({self.epochs, *requested.tolist()})
        if epochs[-1] > self.epochs:
            raise ValueError(f"checkpoint {epochs[-1]} comes after the last of {self.epochs} epochs")
        return epochs
