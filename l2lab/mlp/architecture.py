"""The shape of a network."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from l2lab.checks import Hidden, check_choice
from l2lab.mlp.likelihoods import Bernoulli, Likelihood

ACTIVATIONS = "tanh", "relu"
SATURATED_STD = 50  # of the first layer's pre-activations: tanh′ is then under 0.01 for 95% of the units


@dataclass(frozen=True)
class Architecture:
    """A fully connected network. Its parameters are flattened layer by layer, each with its biases as a last row."""

    feature_count: int
    hidden: Hidden
    activation: str = "tanh"
    likelihood: Likelihood = Bernoulli()  # noqa: RUF009 (it is immutable)

    def __post_init__(self) -> None:
        check_choice("activation", self.activation, ACTIVATIONS)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of features, and of units in each layer."""
        return (self.feature_count, *self.hidden, self.likelihood.output_count)

    @property
    def layer_shapes(self) -> list[tuple[int, int]]:
        """(fan_in + 1, fan_out) of each weight layer."""
        return [(fan_in + 1, fan_out) for fan_in, fan_out in pairwise(self.sizes)]

    @property
    def parameter_count(self) -> int:
        return sum(rows * columns for rows, columns in self.layer_shapes)

    @property
    def cost_per_sample(self) -> int:
        """The approximate cost of one sample's gradient, in weights. A unit costs about ten weights."""
        return self.parameter_count + 10 * sum(self.sizes[1:])

    def split_layers[T: np.generic](self, parameters: NDArray[T]) -> list[NDArray[T]]:
        """Return views of shape (n, fan_in + 1, fan_out, ...) into `parameters` of shape (n, parameter_count, ...)."""
        ends = np.cumsum([rows * columns for rows, columns in self.layer_shapes])
        return [
            layer.reshape(len(layer), *shape, *layer.shape[2:])
            for layer, shape in zip(np.split(parameters, ends[:-1], axis=1), self.layer_shapes, strict=True)
        ]


def check_saturation(
    inputs: NDArray[np.floating], weight_std: float, columns: tuple[object, ...] | None
) -> None:
    """Refuse inputs of which a quarter or more saturate a first layer whose weights are N(0, weight_std²)."""
    stds = weight_std * np.sqrt(np.einsum("ij,ij->i", inputs, inputs, dtype=float))
    if np.mean(is_saturated := stds > SATURATED_STD) >= 0.25:
        magnitudes = np.median(abs(inputs[is_saturated]), axis=0)
        index = int(magnitudes.argmax())
        name = f"column {columns[index]!r} of X" if columns else f"X[:, {index}]"
        raise ValueError(
            f"{name} has values of magnitude {magnitudes[index]:.3g}, which saturate the first layer from the start: "
            "standardise X, as l2lab.distributions.standardized(X, X) does"
        )
