"""Networks of one architecture, stacked for prediction. All averaging over networks happens here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from l2lab.checks import Columns, check_fraction, match_inputs
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.backprop import WEIGHTS, Layout, get_block, get_inputs, get_matrix, run_forward
from l2lab.mlp.dropout import MaskKey
from l2lab.mlp.likelihoods import Gaussian, Targets
from l2lab.mlp.simd.arrays import allocate_lanes, describe_matrix, view_matrix
from l2lab.mlp.simd.compilation import entry_point
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats, Integers, Matrix, get_lane, load, store
from l2lab.mlp.workspace import Workspace, pack_samples

CHUNK_OUTPUTS = 500_000  # outputs computed at a time, so that memory does not grow with the rows


@entry_point
def compute_outputs(layout: Layout, parameters: Floats, samples: Matrix, outputs: Floats) -> None:
    """Fill `outputs`, of shape (samples, blocks · LANES, outputs), for `parameters` as in `Ensemble`."""
    source = view_matrix(parameters)
    for block in range(len(parameters)):
        index = 0
        for layer in range(len(layout.matrices)):
            weights = get_matrix(layout, layer, WEIGHTS)
            for i in range(weights.rows):
                for j in range(weights.columns):
                    store(weights, i, j, load(source, block, index))
                    index += 1
        for first in range(0, samples.rows, layout.block_size):
            result = run_forward(layout, get_inputs(get_block(layout, samples, first)), MaskKey(0, first, 1))
            for i in range(result.rows):
                for j in range(result.columns):
                    for lane in range(LANES):
                        outputs[first + i, block * LANES + lane, j] = get_lane(load(result, i, j), lane)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """`size` networks, called members. Member m is parameters[m // LANES, :, m % LANES]."""

    architecture: Architecture
    parameters: Floats = field(repr=False)  # (blocks, parameter_count, LANES)
    size: int
    columns: Columns = field(default=None, repr=False)
    noise_stds: Doubles | float = field(
        default=1.0, repr=False
    )  # of a regression: (members,), or one for all

    def __post_init__(self) -> None:
        if self.parameters.ctypes.data % (4 * LANES) or not self.parameters.flags.carray:
            aligned = allocate_lanes(*self.parameters.shape[:2])
            aligned[...] = self.parameters
            object.__setattr__(self, "parameters", aligned)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()  # pickle does not preserve the alignment

    @classmethod
    def from_layers(
        cls, architecture: Architecture, layers: Sequence[ArrayLike], columns: Columns = None
    ) -> Self:
        """Stack `layers`, each of shape (members, fan_in + 1, fan_out) with the biases in the last row."""
        arrays = [np.asarray(layer, np.float32) for layer in layers]
        size, shapes = len(arrays[0]), architecture.layer_shapes
        if (actual := [array.shape for array in arrays]) != [(size, *shape) for shape in shapes]:
            raise ValueError(f"the layers have the shapes {actual}, but the architecture needs {shapes}")
        padded = np.zeros((size + -size % LANES, architecture.parameter_count), np.float32)
        padded[:size] = np.hstack([array.reshape(size, -1) for array in arrays])
        return cls(architecture, padded.reshape(-1, LANES, padded.shape[1]).swapaxes(1, 2), size, columns)

    @property
    def layers(self) -> list[Floats]:
        """The inverse of `from_layers`."""
        members = self.parameters.swapaxes(1, 2).reshape(-1, self.architecture.parameter_count)
        return self.architecture.split_layers(members[: self.size])

    def iterate_outputs(self, X: ArrayLike) -> Iterator[tuple[slice, Floats]]:
        """Yield chunks of the rows of X, and their outputs with shape (rows, members, outputs)."""
        inputs = match_inputs(X, self.architecture.feature_count, self.columns)
        workspace = Workspace(self.architecture)
        shape = LANES * len(self.parameters), self.architecture.likelihood.output_count
        chunk_size = max(CHUNK_OUTPUTS // (shape[0] * shape[1]), workspace.layout.block_size)
        for first in range(0, len(inputs), chunk_size):
            rows = slice(first, first + chunk_size)
            samples = pack_samples(inputs[rows], 0)
            outputs = np.empty((len(samples), *shape), np.float32)
            compute_outputs(workspace.layout, self.parameters, describe_matrix(samples), outputs)
            yield rows, outputs[:, : self.size]

    def reduce_members(self, X: ArrayLike, reduce: Callable[[Doubles], Doubles]) -> Doubles:
        """Apply `reduce` to the members' predictive means, of shape (rows, members, ...), a chunk at a time."""
        compute_mean = self.architecture.likelihood.compute_mean
        return np.concatenate([reduce(compute_mean(outputs)) for _, outputs in self.iterate_outputs(X)])

    def predict_members(self, X: ArrayLike) -> Doubles:
        """Return each member's predictive mean, with shape (rows, members, ...)."""
        return self.reduce_members(X, lambda means: means)

    def predict_mean(self, X: ArrayLike) -> Doubles:
        """Return the average of the members' predictive means: for two classes, the probability of class 1."""
        return self.reduce_members(X, lambda means: means.mean(axis=1))

    def predict_proba(self, X: ArrayLike) -> Doubles:
        if self.architecture.likelihood.task == "regression":
            raise ValueError("a regression has no class probabilities: call predict")
        return self.predict_mean(X)

    def predict(self, X: ArrayLike) -> Doubles | Integers:
        """Return the regression's mean, or the most probable class."""
        return self.architecture.likelihood.predict_target(self.predict_mean(X))

    def iterate_log_densities(self, X: ArrayLike, y: Targets) -> Iterator[Doubles]:
        """Yield log p(y | X, member) with shape (rows, members), a chunk of rows at a time."""
        for rows, outputs in self.iterate_outputs(X):
            yield self.architecture.likelihood.compute_log_density(outputs, y[rows, None], self.noise_stds)

    def predict_log_density(self, X: ArrayLike, y: Targets) -> Doubles:
        """Return the log of the members' mean density of `y`, with shape (rows,)."""
        chunks = [np.logaddexp.reduce(densities, axis=1) for densities in self.iterate_log_densities(X, y)]
        return np.concatenate(chunks) - np.log(self.size)

    def predict_quantile(self, X: ArrayLike, level: float) -> Doubles:
        """Return a quantile of a regression's new observation: of the members' mixture, noise included."""
        from scipy.optimize.elementwise import find_root  # deferred, since training does not need it

        likelihood = self.architecture.likelihood
        assert isinstance(likelihood, Gaussian)
        margin = np.max(self.noise_stds) * 2 / np.sqrt(min(level, 1 - level))  # by Chebyshev's inequality

        def solve(means: Doubles) -> Doubles:
            def compute_excess(y: Doubles, rows: Integers) -> Doubles:
                residuals = (y[:, None] - means[rows]) / self.noise_stds
                return likelihood.compute_noise_cdf(residuals).mean(axis=1) - level

            bracket = means.min(axis=1) - margin, means.max(axis=1) + margin
            return find_root(
                compute_excess, bracket, args=(np.arange(len(means)),), tolerances={"xatol": 1e-7}
            ).x

        return self.reduce_members(X, solve)

    def predict_credible_interval(self, X: ArrayLike, share: float) -> Doubles:
        """Return the central `share` of the members' predictive means, with shape (rows, ..., 2)."""
        levels = 0.5 + check_fraction("share", share) * np.array([-0.5, 0.5])
        return self.reduce_members(X, lambda means: np.moveaxis(np.quantile(means, levels, axis=1), 0, -1))
