"""The options of sampling, declared and validated once for `sample_posterior`, `sweep` and the estimators."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from l2lab.checks import check_choice, check_fraction, check_integer, check_real
from l2lab.mlp.architecture import ACTIVATIONS
from l2lab.mlp.likelihoods import Likelihood
from l2lab.mlp.simd.lanes import LANES


class SamplingKeywords(TypedDict, total=False):
    """The fields of `SamplingOptions`, as keyword arguments."""

    draws: int | None
    converge: str
    tolerance: float | None
    max_draws: int
    warmup: int
    init_epochs: int
    steps: int | None
    max_steps: int | None
    chains: int
    target_acceptance: float
    activation: str
    likelihood: str | Likelihood
    bias_deviation: float | None
    noise_std: float | None
    per_input: bool | ArrayLike


@dataclass(frozen=True)
class SamplingOptions:
    """`sample_posterior` describes the fields. Counts are per chain, and a draw is the end of one trajectory."""

    draws: int | None = None
    converge: str = "scales"
    tolerance: float | None = None
    max_draws: int = 1000
    warmup: int = 40
    init_epochs: int = 0
    steps: int | None = None
    max_steps: int | None = None
    chains: int = LANES
    target_acceptance: float = 0.8
    activation: str = "tanh"
    likelihood: str | Likelihood = "bernoulli"
    bias_deviation: float | None = None
    noise_std: float | None = None
    per_input: bool | ArrayLike = False

    def __post_init__(self) -> None:
        for name, minimum in {"draws": 4, "max_draws": 4, "warmup": 10, "steps": 1, "chains": LANES}.items():
            if getattr(self, name) is not None or name not in ("draws", "steps"):
                check_integer(name, getattr(self, name), minimum)
        check_integer("init_epochs", self.init_epochs, 0)
        if self.max_steps is not None:
            if self.draws is None or self.steps is None:
                raise ValueError("max_steps needs draws and steps")
            check_integer("max_steps", self.max_steps, self.steps)
        if self.chains % LANES:
            raise ValueError(f"chains must be a multiple of {LANES}, not {self.chains}")
        check_choice("converge", self.converge, ("scales", "predictions"))
        check_fraction("target_acceptance", self.target_acceptance)
        check_choice("activation", self.activation, ACTIVATIONS)
        for name in "bias_deviation", "noise_std", "tolerance":
            if getattr(self, name) is not None:
                check_real(name, getattr(self, name))

    def group_features(self, feature_count: int) -> NDArray[np.intp]:
        """Return the index of each feature's own scale, or −1 for none."""
        if isinstance(self.per_input, bool | np.bool_):
            return np.arange(feature_count) if self.per_input else np.full(feature_count, -1)
        if np.shape(self.per_input) != (feature_count,):
            raise ValueError(
                f"per_input must be True, False, or a label for each of the {feature_count} features"
            )
        return np.unique(self.per_input, return_inverse=True)[1]
