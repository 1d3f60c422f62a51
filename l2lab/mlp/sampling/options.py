"""The options of sampling, declared and validated once for `sample_posterior`, `sweep` and the estimators."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from l2lab.checks import check_choice, check_fraction, check_integer, check_real
from l2lab.mlp.architecture import ACTIVATIONS
from l2lab.mlp.likelihoods import Likelihood
from l2lab.mlp.simd.lanes import LANES


@dataclass(frozen=True)
class SamplingOptions:
    """Counts are per chain. A draw is the end of one trajectory."""

    draws: int | None = None  # None samples until `converge` is met, or `max_draws` is reached
    converge: str = "scales"  # the λ, the noise and the predictions; or "predictions" alone
    max_draws: int = 1000
    warmup: int = 40  # trajectories that adapt the kernel, and are discarded
    steps: int | None = None  # leapfrog steps in a trajectory. None adapts them
    chains: int = LANES
    target_acceptance: float = 0.8
    activation: str = "tanh"  # or "relu"
    likelihood: str | Likelihood = "bernoulli"  # or "categorical", "gaussian" or "student_t"
    bias_deviation: float | None = None  # the prior std of every bias. None infers that of the hidden units
    noise_std: float | None = None  # of a regression. None infers it
    per_input: bool | ArrayLike = (
        False  # infer a λ per feature; or a label per feature, equal labels sharing one
    )

    def __post_init__(self) -> None:
        for name, minimum in {"draws": 4, "max_draws": 4, "warmup": 10, "steps": 1, "chains": LANES}.items():
            if getattr(self, name) is not None or name not in ("draws", "steps"):
                check_integer(name, getattr(self, name), minimum)
        if self.chains % LANES:
            raise ValueError(f"chains must be a multiple of {LANES}, not {self.chains}")
        check_choice("converge", self.converge, ("scales", "predictions"))
        check_fraction("target_acceptance", self.target_acceptance)
        check_choice("activation", self.activation, ACTIVATIONS)
        for name in "bias_deviation", "noise_std":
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
