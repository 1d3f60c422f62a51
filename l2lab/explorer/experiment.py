"""The explorer's computation on one data set: sixteen λ, the formula's λ, and the posterior."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, mean_squared_error

from l2lab.checks import check_choice, check_integer
from l2lab.distributions import D1, D2, Distribution, Planar, Samples, standardized
from l2lab.formula import FITTED
from l2lab.mlp.network import Network
from l2lab.mlp.options import GRIDS
from l2lab.mlp.sampling import Posterior, sample_posterior
from l2lab.mlp.training import train
from l2lab.study.optima import best_runs

CHOICES = {
    "data": ["circles", "moons", "D1", "D2", "sine"],
    "regularizer": [*GRIDS],
    "activation": ["tanh", "relu"],
}
DEFAULT_NOISE = 0.2  # that of Bécares Mas. At this noise D1 and D2 have Degener's widths.
VALIDATION_SIZE = 1000
# The figure needs predictions only, so the chains have a fixed length. A leapfrog step takes about one epoch's time.
WARMUP, DRAWS, STEPS = 40, 80, 80
LEAPFROG_STEP_COUNT = (WARMUP + DRAWS) * STEPS
# On a squared error, gradient descent at the default learning rate diverges for wide layers.
REGRESSION_OPTIONS: dict[str, Any] = {"optimizer": "adam", "learning_rate": 0.02, "anneal": True}


@dataclass(frozen=True)
class Sine:
    """A regression: y = ½·sin(1.5x) plus Gaussian noise, for 0.6 ≤ |x| ≤ 3. No sample has an x in between."""

    noise: float

    def sample(self, n: int, seed: int) -> Samples:
        rng = np.random.default_rng(seed)
        x = rng.uniform(0.6, 3, n) * (2 * (rng.permutation(n) % 2) - 1)
        return x[:, None], np.sin(1.5 * x) / 2 + self.noise * rng.standard_normal(n)


class InitialSettings(TypedDict, total=False):
    """The fields of `Settings`, as the keywords of `explore`."""

    data: Literal["circles", "moons", "D1", "D2", "sine"]
    n_train: int
    noise: float
    width: int
    depth: int
    activation: Literal["tanh", "relu"]
    seed: int
    fixed: tuple[float, ...]
    epochs: int
    regularizer: Literal["l2", "l1", "decay", "dropout"]
    posterior: bool


@dataclass(frozen=True)
class Settings:
    """The settings whose change requires retraining."""

    data: str = "circles"
    n_train: int = 60
    noise: float = DEFAULT_NOISE
    width: int = 20
    depth: int = 1
    activation: str = "tanh"
    seed: int = 0
    fixed: tuple[float, ...] = ()  # the λ of every weight layer but the last; empty for one shared λ
    epochs: int = 5000
    regularizer: str = "l2"
    posterior: bool = False

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        for name, minimum in {"n_train": 2, "width": 1, "depth": 1, "seed": 0, "epochs": 1}.items():
            check_integer(name, getattr(self, name), minimum)

    @property
    def is_regression(self) -> bool:
        return self.data == "sine"

    def build_distribution(self) -> Distribution:
        if self.is_regression:
            return Sine(self.noise)
        if self.data in ("circles", "moons"):
            return Planar(self.data, self.noise)
        gaussians, scale = D1 if self.data == "D1" else D2, self.noise / DEFAULT_NOISE
        return replace(gaussians, widths=(gaussians.widths[0] * scale, gaussians.widths[1] * scale))


def get_final_metric(network: Network, metric: str = "val_loss") -> float:
    """Return `metric` after the last epoch, or NaN if training diverged."""
    return np.nan if network.diverged else network.metrics[metric][-1]


@dataclass
class Experiment:
    settings: Settings
    training: Samples
    validation: Samples
    networks: list[Network]  # one for each λ of the regularizer's grid
    formula_network: Network | None  # trained with `predict_lambda`'s λ; for L2 and two classes only
    best_index: int  # of the network with the lowest validation loss
    posterior: Posterior | None = None
    posterior_loss: float = np.nan


def run_experiment(settings: Settings, on_progress: Callable[[float], object] = lambda _: None) -> Experiment:
    training_seed, validation_seed = np.random.SeedSequence(settings.seed).generate_state(2).tolist()
    distribution = settings.build_distribution()
    X, y = distribution.sample(settings.n_train, training_seed)
    X_val, y_val = distribution.sample(VALIDATION_SIZE, validation_seed)
    X, X_val, hidden = standardized(X, X), standardized(X_val, X), (settings.width,) * settings.depth
    if is_regression := settings.is_regression:
        y, y_val = standardized(y, y), standardized(y_val, y)
    likelihood = "gaussian" if is_regression else "bernoulli"
    grid, epochs = GRIDS[settings.regularizer], settings.epochs
    step_count = epochs + LEAPFROG_STEP_COUNT * settings.posterior
    grid_lambdas = [(*settings.fixed, strength) if settings.fixed else strength for strength in grid]
    has_formula = settings.regularizer == "l2" and not is_regression
    formula_lambdas = [FITTED.predict_lambdas(len(y), X.shape[1], hidden, 2)] if has_formula else []
    networks = train(
        X,
        y,
        hidden,
        [*grid_lambdas, *formula_lambdas],
        validation=(X_val, y_val),
        checkpoints=np.geomspace(1, epochs, 40).astype(int),
        on_progress=lambda fraction: on_progress(fraction * epochs / step_count),
        n_jobs=2,  # the formula's network runs in parallel with the sixteen, so both report the same progress
        epochs=epochs,
        regularizer=settings.regularizer,
        activation=settings.activation,
        likelihood=likelihood,
        seed=settings.seed,
        **(REGRESSION_OPTIONS if is_regression else {}),
    )
    formula_network = networks.pop() if formula_lambdas else None
    runs = pd.DataFrame({"lambda_1": grid, "val_loss": map(get_final_metric, networks)})
    experiment = Experiment(
        settings, (X, y), (X_val, y_val), networks, formula_network, best_runs(runs).index.item()
    )
    if settings.posterior:
        # `describe_result` reports it instead.
        warnings.filterwarnings("ignore", "the chains disagree", module=__name__)
        experiment.posterior = posterior = sample_posterior(
            X,
            y,
            hidden,
            activation=settings.activation,
            likelihood=likelihood,
            seed=settings.seed,
            warmup=WARMUP,
            draws=DRAWS,
            steps=STEPS,
            on_progress=lambda fraction: on_progress((epochs + fraction * LEAPFROG_STEP_COUNT) / step_count),
        )
        experiment.posterior_loss = (
            mean_squared_error(y_val, posterior.predict(X_val)) / 2
            if is_regression
            else log_loss(y_val, posterior.predict_proba(X_val))
        )
    return experiment


def _format_loss(network: Network) -> str:
    suffix = "" if network.settled else " (still oscillating)"
    return "unknown (training diverged)" if network.diverged else f"{get_final_metric(network):.3f}{suffix}"


def describe_settings(settings: Settings) -> str:
    """Name every setting that a picture of the experiment depends on."""
    layers = f"{settings.depth} × {settings.width} {settings.activation} units"
    parts = [
        settings.data,
        f"N = {settings.n_train}",
        f"noise {settings.noise:g}",
        layers,
        settings.regularizer,
    ]
    parts += [f"λ = {strength:g} in layer {layer}" for layer, strength in enumerate(settings.fixed, start=1)]
    return f"Settings: {', '.join(parts)}, {settings.epochs} epochs, seed {settings.seed}."


def describe_result(experiment: Experiment, index: int) -> str:
    """Compare the validation loss at grid `index` with those of the best λ, the formula and the posterior."""
    network, best = experiment.networks[index], experiment.networks[experiment.best_index]
    text = f"At λ = {network.lambdas[-1]:g} the validation loss is {_format_loss(network)}"
    if not (network.diverged or experiment.settings.is_regression):
        text += f" and the accuracy {get_final_metric(network, 'val_accuracy'):.0%}"
    text += f". The best on the slider is {_format_loss(best)}, at λ = {best.lambdas[-1]:g}."
    if experiment.formula_network:
        text += f" With the formula's λ for each layer it is {_format_loss(experiment.formula_network)}."
    if posterior := experiment.posterior:
        caveat = ", but only roughly: its chains disagree" if posterior.is_unreliable else ""
        text += (
            f" The posterior predictive gives {experiment.posterior_loss:.3f} with no λ to choose{caveat}."
        )
    return text
