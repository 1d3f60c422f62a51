"""The explorer's five panels. The background is rendered once per experiment, and a change of λ blits onto it."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imsave

from l2lab import plots
from l2lab.explorer.experiment import Experiment, get_final_metric
from l2lab.mlp.network import Network
from l2lab.mlp.options import GRIDS
from l2lab.mlp.sampling import Posterior

PLOTTED_DRAW_COUNT = 20  # per chain; more would not change the plot visibly
REGRESSION_LIMIT = 2.6  # of both axes, in standard deviations
POSTERIOR_COLOUR = "#CC79A7"
DIVERGED_TEXT = "training diverged"


def _compute_max_weight(network: Network) -> float:
    return max(float(abs(weights).max()) for weights in network.weights)


def _compute_shared_limit(networks: list[Network]) -> float:
    """Return the largest weight of any network, except those over twice the upper quartile of these maxima."""
    maxima = np.array([_compute_max_weight(network) for network in networks if not network.diverged])
    return float(maxima[maxima <= 2 * np.quantile(maxima, 0.75)].max()) or 1.0


class ExplorerFigure:
    """Each panel, with its labels, fills whole cells of a 3 × 2 grid, so that the book can rearrange them."""

    def __init__(self, experiment: Experiment, dpi: int = 80) -> None:
        self.experiment, settings = experiment, experiment.settings
        figure = Figure(figsize=(7.75, 5.25), dpi=dpi)
        figure.set_layout_engine("none")
        self.network_ax = figure.add_axes((0.06, 0.6, 0.255, 0.35), title="One network")
        self.posterior_ax = figure.add_axes((0.393, 0.6, 0.255, 0.35), title="Posterior predictive")
        self.weights_ax = figure.add_axes((0.735, 0.6, 0.25, 0.35), animated=True)
        self.loss_ax = figure.add_axes((0.06, 0.17, 0.588, 0.28), title="Loss over λ")
        self.curves_ax = figure.add_axes((0.735, 0.1, 0.25, 0.35), animated=True)
        self._set_up_prediction_axes()
        self._plot_loss_over_lambda()
        self.weights_ax.set(
            xlabel="layer", xticks=range(1, settings.depth + 2), xlim=(0.5, settings.depth + 1.5)
        )
        self._weight_limit = _compute_shared_limit(experiment.networks)
        self.curves_ax.set(xlabel="epochs", xscale="log", xlim=(1, settings.epochs + 1))
        self.curves_ax.xaxis.set_major_formatter("{x:g}")
        # Minor ticks and the automatic placement of titles would take most of a redraw's time.
        self.curves_ax.minorticks_off()
        self.weights_ax.set_title("Weights", y=1)
        self.curves_ax.set_title("Learning curves", y=1)
        self.loss_ax.plot([], [], **plots.OBJECTIVE, label="training + penalty")
        legend_entries = self.loss_ax.get_legend_handles_labels()
        figure.legend(
            *legend_entries, loc=(0.06, 0.005), ncols=4, borderpad=0, columnspacing=1, labelspacing=0.2
        )
        self.canvas = FigureCanvasAgg(figure)
        self.canvas.draw()
        self._background = self.canvas.copy_from_bbox(figure.bbox)
        blitted_axes = self.network_ax, self.loss_ax
        self._static_artists = {ax: set(ax.get_children()) for ax in blitted_axes}

    def render_png(self, index: int) -> bytes:
        """Return the figure for the network at grid `index`."""
        network, buffer = self.experiment.networks[index], io.BytesIO()
        self.loss_ax.axvspan(index - 0.3, index + 0.3, color="0.3", alpha=0.25, lw=0)
        if network.diverged:
            for ax in self.network_ax, self.weights_ax, self.curves_ax:
                ax.text(0.5, 0.5, DIVERGED_TEXT, transform=ax.transAxes, ha="center", va="center")
        else:
            self._plot_predictions(self.network_ax, network)
            self._plot_weights(network)
            self._plot_learning_curves(network)
        self.canvas.restore_region(self._background)
        for ax, static in self._static_artists.items():
            for artist in sorted((a for a in ax.get_children() if a not in static), key=lambda a: a.zorder):
                ax.draw_artist(artist)
                artist.remove()
        for ax in self.weights_ax, self.curves_ax:  # drawn whole, since their y axes grow to fit the network
            ax.yaxis.set_visible(not network.diverged)
            ax.draw(self.canvas.get_renderer())
            for artist in [*ax.lines, *ax.texts]:
                artist.remove()
        imsave(buffer, self.canvas.buffer_rgba(), format="png", pil_kwargs={"compress_level": 3})
        return buffer.getvalue()

    def _plot_weights(self, network: Network) -> None:
        for layer, weights in enumerate(network.weights, start=1):
            x = np.linspace(layer - 0.35, layer + 0.35, weights.size)
            self.weights_ax.plot(x, weights.ravel(), ".", color="0.2", alpha=0.6, mew=0, ms=6)
        limit = 1.1 * max(self._weight_limit, _compute_max_weight(network))
        self.weights_ax.set_ylim(-limit, limit)

    def _plot_learning_curves(self, network: Network) -> None:
        """Fit the axis to the losses. The initial penalty can be a hundred times larger, and is then given as text."""
        ax, metrics = self.curves_ax, network.metrics
        for column, style, _ in plots.CURVES:
            ax.plot(metrics["epoch"], metrics[column], **style, markevery=6)
        max_loss = max(float(metrics[column].max()) for column in ("train_loss", "val_loss"))
        ax.set_ylim(0, limit := max(self.loss_ax.get_ylim()[1], 1.2 * max_loss))
        if (max_objective := float(metrics["objective"].max())) > limit:
            style = {"color": plots.OBJECTIVE["color"], "size": 8.5, "ha": "right", "va": "top"}
            ax.text(1, 1, f"↑ up to {max_objective:.3g}", transform=ax.transAxes, **style)

    def _set_up_prediction_axes(self) -> None:
        X, posterior = self.experiment.training[0], self.experiment.posterior
        if posterior:
            self._plot_predictions(self.posterior_ax, posterior.thin(PLOTTED_DRAW_COUNT))
        else:
            self.posterior_ax.annotate("tick “posterior”", (0.5, 0.5), xycoords="axes fraction", ha="center")
        for ax in self.network_ax, self.posterior_ax:
            if self.experiment.settings.is_regression:
                limits = -REGRESSION_LIMIT, REGRESSION_LIMIT
                has_bands = posterior and ax is self.posterior_ax
                ax.set(xlabel="90% bands: mean, new y" if has_bands else "x", xlim=limits, ylim=limits)
            elif X.shape[1] == 2:
                limits = plots.compute_square_limits(X)
                ax.set(xlabel="training samples", ylabel="", xlim=limits, ylim=limits, aspect="equal")
            else:
                ax.set(xlabel="probability of class 1 (orange)", xlim=(0, 1), ylim=(0, 1))
            ax.grid(False)

    def _plot_predictions(self, ax: Axes, model: Network | Posterior) -> None:
        X, y = self.experiment.validation
        if self.experiment.settings.is_regression:
            return self._plot_regression(ax, model)
        if X.shape[1] == 2:
            return plots.plot_decision_boundary(ax, model, *self.experiment.training)
        for label, style in enumerate(plots.CLASSES):
            counts, edges = np.histogram(model.predict_proba(X[y == label]), 20, (0, 1))
            ax.stairs(counts / counts.sum(), edges, color=style["color"], fill=True, alpha=0.5)

    def _plot_regression(self, ax: Axes, model: Network | Posterior) -> None:
        """Plot the mean and, for a posterior, its 90% credible and posterior predictive intervals."""
        x = np.linspace(-REGRESSION_LIMIT, REGRESSION_LIMIT, 120)
        if isinstance(model, Posterior):
            low, high = (model.ensemble.predict_quantile(x[:, None], level) for level in (0.05, 0.95))
            ax.fill_between(x, low, high, color=POSTERIOR_COLOUR, alpha=0.3, lw=0)
            ax.fill_between(x, *model.interval(x[:, None], 0.9).T, color=POSTERIOR_COLOUR, alpha=0.7, lw=0)
        ax.plot(*self.experiment.training, **plots.CLASSES[0], linestyle="", markersize=3.5, mew=0)
        ax.plot(x, model.predict(x[:, None]), color="black", marker="", linewidth=1.2)

    def _plot_loss_over_lambda(self) -> None:
        """Plot the losses against the grid index, so that λ is spaced as on the slider."""
        experiment, ax, grid = self.experiment, self.loss_ax, GRIDS[self.experiment.settings.regularizer]
        train_losses = [get_final_metric(network, "train_loss") for network in experiment.networks]
        val_losses, best_index = list(map(get_final_metric, experiment.networks)), experiment.best_index
        ax.plot(train_losses, **plots.TRAINING, label="training")
        ax.plot(val_losses, **plots.VALIDATION, label="validation")
        ax.plot(
            best_index, val_losses[best_index], "*", color="black", markersize=12, label="best λ", zorder=3
        )
        if diverged := np.flatnonzero(np.isnan(val_losses)).tolist():
            transform = ax.get_xaxis_transform()
            ax.plot(diverged, [0.95] * len(diverged), "kx", transform=transform, label="diverged")
        if network := experiment.formula_network:
            lambdas = np.take(network.lambdas, [-1] if experiment.settings.fixed else [0, -1])
            indices = np.interp(np.log(lambdas), np.log(grid[1:]), range(1, len(grid)))
            ax.plot(indices, [get_final_metric(network)] * len(indices), **plots.FORMULA, label="formula")
        if experiment.posterior:
            ax.axhline(experiment.posterior_loss, color=POSTERIOR_COLOUR, linewidth=2, label="posterior")
        ax.set_xticks(range(0, len(grid), 3), [f"{strength:g}" for strength in grid[::3]])
        ax.set_xlabel("λ of the last layer" if experiment.settings.fixed else "λ of all layers")
        ax.set(xlim=(-0.5, len(grid) - 0.5), ylim=(0, ax.get_ylim()[1] * 1.1))
