"""Draws from the posterior of an MLP: predictions, inferred λ, and diagnostics."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.losses import ROW_WEIGHT, TARGET
from l2lab.mlp.network import Network
from l2lab.mlp.sampling.diagnostics import (
    Convergence,
    compute_standard_error,
    measure_convergence,
    tabulate_convergence,
)
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats, Integers

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

BIAS_SCALE_NAME = "deviation of the biases"
PROBE_COUNT = 32  # training rows whose predictions the diagnostics follow
# Predictions have converged if their Monte Carlo error is under this probability, or this fraction of the noise.
PROBABILITY_TOLERANCE, NOISE_TOLERANCE = 0.01, 0.1
MIN_TOLERANCE = (
    0.002  # of a regression, whose target is of order 1: so small an error is harmless at any noise
)


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws from the posterior, as `sample_posterior` returns them.

    Attributes
    ----------
    ensemble : Ensemble
        The networks. Member ``draw * chains + chain`` is that draw of that chain.
    lambdas : ndarray of shape (chains, draws, n_layers)
        Each weight layer's λ.
    input_lambdas : ndarray of shape (chains, draws, n_features)
        The λ of each feature's outgoing weights.
    bias_deviations : ndarray of shape (chains, draws)
        The prior standard deviation of the first layer's biases.
    noise_stds : ndarray of shape (chains, draws)
        A regression's σ, and otherwise 1.
    acceptance_rates : ndarray of shape (chains, draws)
        Each trajectory's acceptance probability.
    diverging : ndarray of shape (chains, draws)
        Whether the trajectory diverged, and so was rejected.
    gradients : int
        The gradient evaluations, summed over the chains, including warm-up.
    samples : ndarray of shape (n_samples, n_features + 3)
        The training set: the features, a one, the row weight and the target.
    has_inferred_lambdas : bool
        False if `lambdas` was given.
    tolerance : float or None
        The option of `sample_posterior`, which sets `prediction_tolerance`.

    Examples
    --------
    >>> from l2lab import Planar, sample_posterior
    >>> X, y = Planar("moons", 0.2).sample(50, seed=0)
    >>> posterior = sample_posterior(X, y, hidden=(5,), draws=40, steps=20)
    >>> posterior.predict(X).shape, posterior.predict_proba(X).shape, posterior.interval(X, 0.9).shape
    ((50,), (50,), (50, 2))
    >>> posterior.thin(10).predict_draws(X).shape
    (16, 10, 50)
    >>> posterior.to_arviz().log_likelihood.y.dims
    ('chain', 'draw', 'row')
    """

    ensemble: Ensemble
    lambdas: Doubles
    input_lambdas: Doubles
    bias_deviations: Doubles
    noise_stds: Doubles
    acceptance_rates: Doubles
    diverging: NDArray[np.bool_]
    gradients: int
    samples: Floats
    has_inferred_lambdas: bool
    tolerance: float | None = None

    @property
    def acceptance(self) -> Doubles:
        """Each chain's mean acceptance probability."""
        return self.acceptance_rates.mean(axis=1)

    @property
    def divergences(self) -> Integers:
        """Each chain's count of divergent trajectories."""
        return self.diverging.sum(axis=1)

    @property
    def networks(self) -> list[Network]:
        """Every draw as a `Network`: the first of each chain, then the second, and so on."""
        architecture, layers = self.ensemble.architecture, self.ensemble.layers
        return [
            Network(
                [layer[member, :-1] for layer in layers],
                [layer[member, -1] for layer in layers],
                architecture.activation,
                tuple(lambdas),
                columns=self.ensemble.columns,
                likelihood=architecture.likelihood,
            )
            for member, lambdas in enumerate(np.concatenate(self.lambdas.swapaxes(0, 1)).tolist())
        ]

    def thin(self, max_draws: int) -> Posterior:
        """Keep evenly spaced draws of each chain, including the last.

        Parameters
        ----------
        max_draws : int
            The most draws to keep of each chain.

        Returns
        -------
        Posterior
            The kept draws.
        """
        chain_count, draw_count = self.noise_stds.shape
        kept = np.linspace(draw_count - 1, 0, min(draw_count, max_draws)).round().astype(int)[::-1]
        blocks = self.ensemble.parameters.reshape(draw_count, chain_count // LANES, -1, LANES)[kept]
        noise_stds = self.noise_stds[:, kept].T.ravel()
        ensemble = replace(
            self.ensemble, parameters=np.concatenate(blocks), size=len(noise_stds), noise_stds=noise_stds
        )
        names = "lambdas", "input_lambdas", "bias_deviations", "noise_stds", "acceptance_rates", "diverging"
        return replace(self, ensemble=ensemble, **{name: getattr(self, name)[:, kept] for name in names})

    def split_members(self, values: Doubles) -> Doubles:
        """Rearrange (rows, members, ...) into (chains, draws, rows, ...).

        :meta private:
        """
        return values.reshape(len(values), -1, len(self.lambdas), *values.shape[2:]).swapaxes(0, 2)

    def predict_draws(self, X: ArrayLike) -> Doubles:
        """Return each draw's probability, or regression mean.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Scaled like the training features.

        Returns
        -------
        ndarray of shape (chains, draws, n_samples)
            A categorical likelihood adds an axis of classes.
        """
        return self.split_members(self.ensemble.predict_members(X))

    def predict_proba(self, X: ArrayLike) -> Doubles:
        """Return the posterior predictive probability.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Scaled like the training features.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            Of class 1, or under a categorical likelihood of each class.
        """
        return self.ensemble.predict_proba(X)

    def predict(self, X: ArrayLike) -> Doubles | Integers:
        """Return a regression's posterior predictive mean, or the most probable class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Scaled like the training features.

        Returns
        -------
        ndarray of shape (n_samples,)
            The means, or the class indices.
        """
        return self.ensemble.predict(X)

    def interval(self, X: ArrayLike, share: float = 0.9) -> Doubles:
        """Return the central credible interval of the probability, or of a regression's mean.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Scaled like the training features.
        share : float, default=0.9
            The posterior probability of the interval.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_classes, 2)
            The lower and the upper end.
        """
        return self.ensemble.predict_credible_interval(X, share)

    @cached_property
    def probe_draws(self) -> Doubles:
        """`predict_draws` on evenly spaced training rows of positive weight, as one number a row.

        :meta private:
        """
        rows = np.flatnonzero(self.samples[:, ROW_WEIGHT])
        probes = self.samples[rows[:: math.ceil(len(rows) / PROBE_COUNT)]]
        draws = self.predict_draws(probes[:, : self.input_lambdas.shape[2]])
        return self.ensemble.architecture.likelihood.trace_predictions(probes[:, TARGET], draws)

    @cached_property
    def disagreement(self) -> float:
        """The Monte Carlo standard error of a predicted probability or mean, as an RMS over training rows."""
        return compute_standard_error(self.probe_draws)

    @property
    def prediction_tolerance(self) -> float:
        """The `disagreement` below which the predictions have converged."""
        if self.ensemble.architecture.likelihood.has_noise:
            return max((self.tolerance or NOISE_TOLERANCE) * float(np.median(self.noise_stds)), MIN_TOLERANCE)
        return self.tolerance or PROBABILITY_TOLERANCE

    @property
    def is_unreliable(self) -> bool:
        """Whether the Monte Carlo error of the predictions is large enough to change decisions."""
        return self.disagreement > 3 * self.prediction_tolerance

    @property
    def inferred_scales(self) -> dict[str, Doubles]:
        """The draws of each inferred λ, of the noise and of the biases' scale, by their names in `diagnostics`."""
        layers = range(self.lambdas.shape[2] * self.has_inferred_lambdas)
        scales = {f"λ of layer {i + 1}": self.lambdas[..., i] for i in layers}
        scales |= {"noise": self.noise_stds, BIAS_SCALE_NAME: self.bias_deviations}
        return {name: draws for name, draws in scales.items() if np.ptp(draws)}

    @cached_property
    def scale_convergence(self) -> dict[str, Convergence]:
        """The diagnostics that the default stopping rule tests: those of the inferred λ and noise."""
        scales = self.inferred_scales.items()
        return {name: measure_convergence(draws) for name, draws in scales if name != BIAS_SCALE_NAME}

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """R-hat, effective sample size, MCSE and whether the stopping rule is met, of predictions and scales."""
        return tabulate_convergence(self.probe_draws, self.prediction_tolerance, self.inferred_scales)

    def to_arviz(self) -> xr.DataTree:
        """Return the groups posterior (the scales), sample_stats, log_likelihood and observed_data, for ArviZ.

        The weights are left out: hidden units are exchangeable, so their draws cannot be compared across chains.

        Returns
        -------
        xarray.DataTree
            The dimension ``row`` indexes the training rows of positive weight.
        """
        import xarray as xr

        (chain_count, draw_count, layer_count), feature_count = (
            self.lambdas.shape,
            self.input_lambdas.shape[2],
        )
        axes, coords = ("chain", "draw"), {"chain": np.arange(chain_count), "draw": np.arange(draw_count)}
        scales = xr.Dataset(
            {"lambda": ((*axes, "layer"), self.lambdas)}, coords | {"layer": 1 + np.arange(layer_count)}
        )
        if (self.input_lambdas != self.lambdas[..., :1]).any():
            scales["input_lambda"] = (*axes, "feature"), self.input_lambdas
            scales.coords["feature"] = list(map(str, self.ensemble.columns or range(feature_count)))
        for name, draws in {"bias_deviation": self.bias_deviations, "noise_std": self.noise_stds}.items():
            if np.ptp(draws):
                scales[name] = axes, draws
        statistics = {"acceptance_rate": (axes, self.acceptance_rates), "diverging": (axes, self.diverging)}
        samples = self.samples[indices := np.flatnonzero(self.samples[:, ROW_WEIGHT])]
        X, y, row_weights = samples[:, :feature_count], samples[:, TARGET], samples[:, ROW_WEIGHT]
        log_likelihood = (
            self.split_members(np.vstack(list(self.ensemble.iterate_log_densities(X, y)))) * row_weights
        )
        rows = {"row": indices}
        groups = {
            "posterior": scales,
            "sample_stats": xr.Dataset(statistics, coords),
            "log_likelihood": xr.Dataset({"y": ((*axes, "row"), log_likelihood)}, coords | rows),
            "observed_data": xr.Dataset({"y": ("row", y)}, rows),
        }
        return xr.DataTree.from_dict(groups)
