"""Plots that several notebooks share. Each quantity has the same colour in every figure."""

from pathlib import Path
from typing import Any, Protocol, TypedDict, Unpack

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from numpy.typing import ArrayLike, NDArray

from l2lab.study.optima import average_lambdas, check_single_checkpoint
from l2lab.study.power_laws import PowerLaw

type Style = dict[str, Any]  # keyword arguments for matplotlib

TRAINING: Style = {"color": "#E69F00", "marker": "v"}
OBJECTIVE: Style = {"color": "#D55E00", "marker": "s"}
VALIDATION: Style = {"color": "#0072B2", "marker": "o"}
THEORY: Style = {"color": "black", "linestyle": "--", "marker": "", "linewidth": 1}
THESIS: Style = {"color": "black", "linestyle": ":", "marker": "", "linewidth": 1.4}
FLOOR: Style = {"color": "0.55", "linestyle": "-.", "marker": "", "linewidth": 1}
CLASSES: list[Style] = [{"color": "#0072B2", "marker": "o"}, {"color": "#D55E00", "marker": "^"}]
FORMULA: Style = {"color": "#009E73", "marker": "D", "markersize": 7, "linestyle": ":"}
CURVES = [
    ("objective", OBJECTIVE, "training, with L2 term"),
    ("train_loss", TRAINING | {"linestyle": "--"}, "training"),
    ("val_loss", VALIDATION, "validation"),
]
LABELS = {
    "n_train": "training samples, N",
    "n_inputs": "features",
    "width": "hidden units",
    "depth": "hidden layers",
    "epoch": "epochs",
    "best_lambda": "λ*",
    "geometric": "geometric mean of λ*",
    "error_factor": "standard error, as a factor",
    "arithmetic": "arithmetic mean",
    "error": "standard error",
    "censored_fraction": "without a clear optimum",
    "lambda_1": "λ",
    "train_loss": "training loss",
    "val_loss": "validation loss",
    "test_loss": "test loss",
    "train_accuracy": "training accuracy",
    "val_accuracy": "validation accuracy",
}


class LineKeywords(TypedDict, total=False):
    color: Any
    marker: str
    linestyle: str
    linewidth: float
    markersize: float
    label: str | None


class FigureKeywords(TypedDict, total=False):
    figsize: tuple[float, float]
    sharex: Any
    sharey: Any
    width_ratios: list[float]
    height_ratios: list[float]


class Classifier(Protocol):
    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the probability of class 1, with shape (samples,)."""


def use_style() -> None:
    """Apply the project's style sheet, and display DataFrames without truncation.

    Examples
    --------
    >>> from l2lab import plots
    >>> plots.use_style()
    """
    plt.style.use(Path(__file__).with_name("l2lab.mplstyle"))
    plt.rcParams["figure.hooks"] = ["l2lab.layout:use_rounded_layout"]
    pd.set_option("display.width", 200)
    pd.set_option("display.max_rows", 200, "display.max_columns", 50, "display.max_colwidth", 120)


def panels(*titles: str, columns: int = 2, **options: Unpack[FigureKeywords]) -> tuple[Figure, list[Axes]]:
    """Create a figure with a panel for each title.

    Parameters
    ----------
    *titles : str
        The panels' titles, in reading order.
    columns : int, default=2
        The most panels in a row.
    figsize, sharex, sharey, width_ratios, height_ratios : default as in Matplotlib
        Passed to ``plt.subplots``, like any other keyword. The default size follows the number of panels.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure.
    axes : list of matplotlib.axes.Axes
        The panels.

    Examples
    --------
    >>> from l2lab import plots
    >>> figure, (left, right) = plots.panels("(a)", "(b)", sharey=True)
    """
    columns = min(columns, len(titles))
    row_count = -(-len(titles) // columns)
    options.setdefault("figsize", ({1: 5.8, 2: 9.4}.get(columns, 11), 3.4 * row_count))
    figure, grid = plt.subplots(row_count, columns, squeeze=False, **options)
    for ax, title in zip(grid.flat, titles, strict=False):
        ax.set_title(title)
    for ax in grid.flat[len(titles) :]:
        ax.remove()
    return figure, list(grid.flat[: len(titles)])


def label_axes(ax: Axes, x: str, y: str) -> None:
    """Label the axes for the columns `x` and `y`, and set the standard scale for `x`."""
    ax.set(xlabel=LABELS.get(x, x), ylabel=LABELS.get(y, y), xscale="linear" if x == "depth" else "log")
    if x in ("n_train", "n_inputs", "width"):
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")


def lambda_star(
    ax: Axes, best: pd.DataFrame, over: str, fit: PowerLaw | None = None, **style: Unpack[LineKeywords]
) -> None:
    """Draw λ*: the replicates faintly, their geometric mean with its standard error, and a fitted law.

    A mean is hollow if most of its replicates are on a plateau, at an edge of the grid, or unsettled.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        Where to draw.
    best : DataFrame
        Rows of `best_lambda`.
    over : str
        The column on the x axis.
    fit : PowerLaw, default=None
        Drawn as a line, with its slope in the label.
    color, marker, linestyle, linewidth, markersize, label : default as in Matplotlib
        Line properties. Any other is passed on too.

    Examples
    --------
    >>> from l2lab import D1, best_lambda, plots, power_law, sweep
    >>> runs = sweep(D1, n_train=[20, 80], replicates=3, optimizer="lbfgs", n_val=300)
    >>> fit = power_law(best_lambda(runs), over="n_train", face_value=True)
    >>> figure, (ax,) = plots.panels("Best λ")
    >>> plots.lambda_star(ax, best_lambda(runs), "n_train", fit, label="D1")
    """
    means = average_lambdas(best, over)
    geometric_means, factor = means.geometric, means.error_factor
    if fit is not None:
        style["label"] = f"{style.get('label', 'fit')}: slope {fit.slope:+.2f}".replace("-", "−")
    errors = [geometric_means - geometric_means / factor, geometric_means * factor - geometric_means]
    style.setdefault("linewidth", 0 if fit else 1)
    line = ax.errorbar(means.index, geometric_means, errors, elinewidth=1, **style)[0]
    colour = line.get_color()
    ax.plot(best[over], best.best_lambda, ".", color=colour, alpha=0.08, mew=0, markersize=7, zorder=1)
    censored_means = geometric_means[means.censored_fraction > 0.5]
    ax.plot(
        censored_means,
        linestyle="",
        marker=line.get_marker(),
        color=colour,
        markerfacecolor="white",
        zorder=3,
    )
    if fit is not None:
        span = np.geomspace(*fit.span)
        ax.plot(span, fit(span), color=colour, marker="")
    label_axes(ax, over, "best_lambda")
    ax.set_yscale("log")
    if len(censored_means):
        ax.set_title("hollow: mostly no clear optimum", loc="right", fontsize=7, color="0.4")


def slope_guide(ax: Axes, fit: PowerLaw, slope: float, **style: Unpack[LineKeywords]) -> None:
    """Draw a reference line through the midpoint of a fit.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        Where to draw.
    fit : PowerLaw
        Gives the midpoint and the range.
    slope : float
        On log axes.
    color, marker, linestyle, linewidth, markersize, label : default as in Matplotlib
        Line properties. Any other is passed on too.

    Examples
    --------
    >>> from l2lab import D1, best_lambda, plots, power_law, sweep
    >>> runs = sweep(D1, n_train=[20, 80], replicates=3, optimizer="lbfgs", n_val=300)
    >>> fit = power_law(best_lambda(runs), over="n_train", face_value=True)
    >>> figure, (ax,) = plots.panels("Best λ")
    >>> plots.slope_guide(ax, fit, -1, label="1/N")
    """
    span, midpoint = np.array(fit.span), np.sqrt(np.prod(fit.span))
    ax.plot(span, fit(midpoint) * (span / midpoint) ** slope, **style)


def plot_mean_curve(
    ax: Axes, runs: pd.DataFrame, x: str, y: str = "val_loss", **style: Unpack[LineKeywords]
) -> None:
    """Draw the mean of a column over replicates, with its standard error.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        Where to draw.
    runs : DataFrame
        Rows of `sweep`, at one checkpoint.
    x : str
        The column on the x axis, which is logarithmic and omits zero.
    y : str, default="val_loss"
        The column to average.
    color, marker, linestyle, linewidth, markersize, label : default as in Matplotlib
        Line properties. Any other is passed on too.

    Examples
    --------
    >>> from l2lab import D1, plots, sweep
    >>> figure, (ax,) = plots.panels("Loss over λ")
    >>> plots.plot_mean_curve(ax, sweep(D1, 20, replicates=3, epochs=50), "lambda_1")
    """
    check_single_checkpoint(runs, x)
    groups = runs[runs[x] > 0].groupby(x)[y]
    ax.errorbar(groups.mean().index, groups.mean(), groups.sem().fillna(0), elinewidth=1, **style)
    label_axes(ax, x, y)


def plot_loss_map(ax: Axes, loss: pd.DataFrame, **style: Any) -> QuadMesh:
    """Draw a heat map of `loss`, whose index and columns are log-spaced. Low losses are bright."""
    edges = []
    for centres in loss.columns, loss.index:
        half_step = (centres[-1] / centres[0]) ** (0.5 / (len(centres) - 1))
        edges.append(np.geomspace(centres[0] / half_step, centres[-1] * half_step, len(centres) + 1))
    ax.set(xscale="log", yscale="log")
    return ax.pcolormesh(*edges, loss, cmap="viridis_r", **style)


def plot_loss_limits(ax: Axes, bayes_loss: float) -> None:
    """Draw horizontal lines at the chance-level loss, ln 2, and at `bayes_loss`."""
    for level, text in [(np.log(2), "chance\nlevel"), (bayes_loss, "Bayes\nloss")]:
        ax.axhline(level, **FLOOR)
        ax.text(1.01, level, text, transform=ax.get_yaxis_transform(), va="center", color="0.4", size=8)


def plot_learning_curves(ax: Axes, history: pd.DataFrame) -> None:
    """Draw the losses of one network over the epochs.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        Where to draw.
    history : DataFrame
        `Network.history`, or one network's rows of a sweep.

    Examples
    --------
    >>> from l2lab import Planar, plots, train
    >>> X, y = Planar("moons").sample(50, seed=0)
    >>> (network,) = train(X, y, epochs=100, checkpoints=range(0, 100, 10))
    >>> figure, (ax,) = plots.panels("Moons")
    >>> plots.plot_learning_curves(ax, network.history)
    """
    history = history.reset_index()
    for column, style, name in CURVES:
        if column in history:
            ax.plot(history.epoch, history[column], **style, markevery=0.2, label=name)
    ax.set(xlabel="epochs", ylabel="loss")
    ax.set_ylim(bottom=0)
    ax.legend()


def plot_samples(ax: Axes, X: ArrayLike, y: ArrayLike) -> None:
    """Draw the first two features, by class."""
    X, y = np.asarray(X), np.asarray(y)
    for label, style in enumerate(CLASSES):
        first, second = X[y == label, :2].T
        ax.scatter(first, second, **style, s=14, edgecolors="white", linewidths=0.3, label=f"class {label}")
    ax.set(xlabel="$x_1$", ylabel="$x_2$", aspect="equal")


def compute_square_limits(X: ArrayLike) -> tuple[float, float]:
    """Return axis limits that contain every feature of `X`."""
    return np.asarray(X).min() - 0.2, np.asarray(X).max() + 0.2


def plot_decision_boundary(ax: Axes, model: Classifier, X: ArrayLike, y: ArrayLike) -> None:
    """Draw two-dimensional samples over a model's probability of class 1, with the contour at ½.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        Where to draw.
    model : Network or Posterior
        Any object whose ``predict_proba`` returns the probability of class 1.
    X : array-like of shape (n_samples, 2)
        Features.
    y : array-like of shape (n_samples,)
        Labels, 0 or 1.

    Examples
    --------
    >>> from l2lab import Planar, plots, train
    >>> X, y = Planar("moons").sample(50, seed=0)
    >>> (network,) = train(X, y, epochs=100, checkpoints=range(0, 100, 10))
    >>> figure, (ax,) = plots.panels("Moons")
    >>> plots.plot_decision_boundary(ax, network, X, y)
    """
    coordinates = np.linspace(*compute_square_limits(X), 150)
    grid = np.stack(np.meshgrid(coordinates, coordinates), axis=-1)
    probability = model.predict_proba(grid.reshape(-1, 2)).reshape(grid.shape[:2])
    extent = (coordinates[0], coordinates[-1]) * 2
    ax.imshow(probability, extent=extent, origin="lower", cmap="RdBu_r", vmin=0, vmax=1, alpha=0.3)
    if probability.min() < 0.5 < probability.max():
        ax.contour(coordinates, coordinates, probability, [0.5], colors="black", linewidths=1)
    plot_samples(ax, X, y)
    ax.grid(False)
