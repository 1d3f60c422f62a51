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
from l2lab.mlp.options import GRADIENT_TOLERANCE
from l2lab.mlp.simd.lanes import Doubles, Floats, Integers

if TYPE_CHECKING:
    import pandas as pd

type Metrics = dict[str, NDArray[np.number | np.bool_]]


@dataclass(frozen=True, eq=False)
class Network:
    """One trained multilayer perceptron, as `train` returns it.

    Parameters
    ----------
    weights : list of ndarray of shape (fan_in, fan_out)
        One matrix per weight layer, input side first.
    biases : list of ndarray of shape (fan_out,)
        One vector per weight layer.
    activation : {"tanh", "relu"}
        The activation of the hidden units.
    lambdas : tuple of float, default=()
        The regularizer's strength in each weight layer during training.
    metrics : dict of str to ndarray of shape (n_checkpoints,), default={}
        The columns of `history`.
    columns : tuple or None, default=None
        The column names of the training DataFrame. Later DataFrames are matched to them by name.
    likelihood : Likelihood, default=Bernoulli()
        How the output layer's values describe a target.

    Examples
    --------
    >>> from l2lab import train
    >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]
    >>> (network,) = train(X, y, hidden=(3,), lambdas=0.01, epochs=100, checkpoints=[10])
    >>> network.sizes
    (1, 3, 1)
    >>> network.predict([[-3.0], [3.0]]).tolist()
    [0, 1]
    >>> network.predict_proba([[-3.0], [3.0]]).round().tolist()
    [0.0, 1.0]
    >>> network.history.index.tolist()
    [10, 100]
    """

    weights: list[Floats] = field(repr=False)  # each (fan_in, fan_out)
    biases: list[Floats] = field(repr=False)  # each (fan_out,)
    activation: str
    lambdas: tuple[float, ...] = ()
    metrics: Metrics = field(default_factory=dict, repr=False)  # the columns of `history`
    columns: Columns = field(default=None, repr=False)
    likelihood: Likelihood = Bernoulli()  # noqa: RUF009 (it is immutable)

    @property
    def architecture(self) -> Architecture:
        """The layer sizes, the activation and the likelihood."""
        hidden = tuple(map(len, self.biases[:-1]))
        return Architecture(len(self.weights[0]), hidden, self.activation, self.likelihood)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of features, and of units in each layer."""
        return self.architecture.sizes

    @property
    def diverged(self) -> bool:
        """Whether the loss or the weights exploded during training."""
        return bool(self.metrics and self.metrics["diverged"][-1])

    @property
    def settled(self) -> bool:
        """Whether a further epoch would change no loss by more than about 0.01."""
        return bool(not self.metrics or self.metrics["settled"][-1])

    @property
    def converged(self) -> bool:
        """Whether L-BFGS met its tolerance. After another optimizer, whether the gradient's norm is under 0.0001."""
        if "converged" in self.metrics:
            return bool(self.metrics["converged"][-1])
        return bool(self.metrics and self.metrics["gradient_norm"][-1] < GRADIENT_TOLERANCE)

    @property
    def history(self) -> pd.DataFrame:
        """The learning curves: losses and accuracies, with one row per checkpoint."""
        import pandas as pd  # deferred, since training does not need it

        return pd.DataFrame(self.metrics).set_index("epoch")

    def predict_proba(self, X: ArrayLike) -> Doubles:
        """Predict class probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Features, on the scale of the training features.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            The probability of class 1, or with ``likelihood="categorical"`` that of each class.
        """
        return stack_networks([self]).predict_proba(X)

    def predict(self, X: ArrayLike) -> Doubles | Integers:
        """Predict the most probable class, or a regression's mean.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Features, on the scale of the training features.

        Returns
        -------
        ndarray of shape (n_samples,)
            Class indices, or means.
        """
        return stack_networks([self]).predict(X)


def stack_networks(networks: Sequence[Network]) -> Ensemble:
    architecture, columns = networks[0].architecture, networks[0].columns
    if any((network.architecture, network.columns) != (architecture, columns) for network in networks):
        raise ValueError("the networks of an ensemble must have the same architecture and columns")
    layers = [[*map(np.vstack, zip(network.weights, network.biases, strict=True))] for network in networks]
    return Ensemble.from_layers(architecture, list(zip(*layers, strict=True)), columns)
