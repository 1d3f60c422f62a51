"""One trained network."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from l2lab.checks import Columns
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.likelihoods import Bernoulli, Likelihood
from l2lab.mlp.simd.lanes import Doubles, Floats, Integers

if TYPE_CHECKING:
    import pandas as pd

type Metrics = dict[str, NDArray[np.number | np.bool_]]


@dataclass(frozen=True, eq=False)
class Network:
    """An MLP. Lists start at the input layer."""

    weights: list[Floats] = field(repr=False)  # each (fan_in, fan_out)
    biases: list[Floats] = field(repr=False)  # each (fan_out,)
    activation: str
    lambdas: tuple[float, ...] = ()
    metrics: Metrics = field(default_factory=dict, repr=False)  # the columns of `history`
    columns: Columns = field(default=None, repr=False)
    likelihood: Likelihood = Bernoulli()  # noqa: RUF009 (it is immutable)

    @property
    def architecture(self) -> Architecture:
        hidden = tuple(map(len, self.biases[:-1]))
        return Architecture(len(self.weights[0]), hidden, self.activation, self.likelihood)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of features, and of units in each layer."""
        return self.architecture.sizes

    @property
    def diverged(self) -> bool:
        return bool(self.metrics and self.metrics["diverged"][-1])

    @property
    def settled(self) -> bool:
        """Whether a further epoch would change no loss by more than about 0.01."""
        return bool(not self.metrics or self.metrics["settled"][-1])

    @property
    def history(self) -> pd.DataFrame:
        """The learning curves: losses and accuracies, with one row per checkpoint."""
        import pandas as pd  # deferred, since training does not need it

        return pd.DataFrame(self.metrics).set_index("epoch")

    def predict_proba(self, X: ArrayLike) -> Doubles:
        """Return the probability of class 1 with shape (samples,), or if categorical (samples, classes)."""
        return stack_networks([self]).predict_proba(X)

    def predict(self, X: ArrayLike) -> Doubles | Integers:
        """Return the regression's mean, or the most probable class, with shape (samples,)."""
        return stack_networks([self]).predict(X)


def stack_networks(networks: Sequence[Network]) -> Ensemble:
    architecture, columns = networks[0].architecture, networks[0].columns
    if any((network.architecture, network.columns) != (architecture, columns) for network in networks):
        raise ValueError("the networks of an ensemble must have the same architecture and columns")
    layers = [[*map(np.vstack, zip(network.weights, network.biases, strict=True))] for network in networks]
    return Ensemble.from_layers(architecture, list(zip(*layers, strict=True)), columns)
