"""The explorer's controls."""

import html
import io
from base64 import b64encode
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from IPython import get_ipython
from IPython.display import HTML, DisplayHandle, Image, Markdown, display
from ipywidgets import Button, Checkbox, Dropdown, HBox, IntText, Label, SelectionSlider, VBox, dlink, widgets
from tqdm import tqdm

from l2lab.explorer.experiment import (
    CHOICES,
    InitialSettings,
    Settings,
    describe_result,
    describe_settings,
    run_experiment,
)
from l2lab.explorer.figure import ExplorerFigure
from l2lab.mlp.options import GRIDS
from l2lab.parallel import is_headless

type ControlValues = dict[str, Any]  # by field of `Settings`, not yet validated

STYLE_HTML = f"<style>{Path(__file__).with_name('explorer.css').read_text('utf-8')}</style>"
RUN_HINT_HTML = "<b>For the controls, choose Run ▸ Run All Cells.</b> "
SNAPSHOT_HTML = (
    "<p class='l2lab-snapshot'>{}<br>"
    "<img alt='Predictions, weights, loss over λ and learning curves' src='data:image/png;base64,{}'></p>"
)
# Run All would otherwise leave the notebook scrolled past the explorer.
SCROLL_HTML = "<script>document.currentScript?.closest('.jp-Cell')?.scrollIntoView()</script>"
PROGRESS_FORMAT = "Training: {percentage:.0f}% done, {remaining} left."
_explorers: list[Explorer] = []


def _create_slider(description: str, values: Iterable[float], value: float) -> SelectionSlider:
    # The slider's own readout accepts typing, but ignores the typed value.
    return SelectionSlider(
        description=description, options=sorted({*values, value}), value=value, readout=False
    )


def _create_row(control: widgets.DOMWidget) -> widgets.DOMWidget:
    """Return `control`, or for a slider a row with a read-only readout, which is hidden whenever the slider is."""
    if not isinstance(control, SelectionSlider):
        return control
    row = HBox([control, readout := Label()]).add_class("l2lab-slider")
    dlink((control, "value"), (readout, "value"), str)
    dlink((control.layout, "display"), (row.layout, "display"))
    return row


class Explorer:
    """Controls beside a figure. One background thread handles the latest request, and drops earlier ones."""

    def __init__(self, initial: Settings) -> None:
        self.controls = {
            name: Dropdown(description=name, options=choices, value=getattr(initial, name))
            for name, choices in CHOICES.items()
        } | {
            "n_train": _create_slider("samples, N", [10, 20, 40, 60, 100, 200, 500, 1000], initial.n_train),
            "noise": _create_slider("noise", [0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6], initial.noise),
            "width": _create_slider("hidden units", [1, 2, 3, 5, 10, 20, 50, 100], initial.width),
            "depth": _create_slider("layers", [1, 2, 3, 4], initial.depth),
            "seed": IntText(initial.seed, description="seed"),
            "posterior": Checkbox(initial.posterior, description="posterior"),
        }
        self.per_layer = Checkbox(bool(initial.fixed), description="λ per layer")
        grid = GRIDS[initial.regularizer]
        values = [*initial.fixed, *[grid[4]] * (self.controls["depth"].options[-1] - len(initial.fixed))]
        self.layer_sliders = [_create_slider(f"λ, layer {i}", grid, x) for i, x in enumerate(values, start=1)]
        self.lambda_slider, self.image = _create_slider("λ", grid, 0.0), widgets.Image()
        self.status, self.button = widgets.HTML(layout={"flex": "1"}), Button()
        inputs = [*self.controls.values(), self.per_layer, *self.layer_sliders]
        status_bar = HBox([self.status, self.button], layout={"height": "52px"})
        self.caption = widgets.HTML(RUN_HINT_HTML).add_class(
            "l2lab-caption"
        )  # replaces the controls when the kernel is gone
        outputs = VBox([_create_row(self.lambda_slider), status_bar, self.caption, self.image])
        self.view = HBox([VBox([*map(_create_row, inputs)]), outputs])
        self.view.add_class("l2lab-explorer")
        # A static copy of the output, for viewers without the widget's state. JupyterLab ignores its updates after a
        # page reload, so `make lab` also saves the widget's state.
        self.snapshot = DisplayHandle()

        self._initial_settings, self._executor = initial, ThreadPoolExecutor(1)
        self._figure: ExplorerFigure | None = None
        self.requested_values: ControlValues | None = None  # None after cancellation
        self._latest_values: ControlValues = {}  # of the latest request, even if it was cancelled
        self._figure_values: ControlValues | None = None
        self.pending: Future[None] = Future()  # done when the latest request has been handled
        self.controls["regularizer"].observe(self._update_grid, "value")
        for control in inputs:
            control.observe(self.request_update, "value")
        self.lambda_slider.observe(self._request_redraw, "value")
        self.button.on_click(
            lambda button: cancel_training() if button.description == "Cancel" else self.request_update()
        )
        _explorers.append(self)

    def _update_grid(self, _change: object) -> None:
        grid = GRIDS[self.controls["regularizer"].value]
        for slider in [*self.layer_sliders, self.lambda_slider]:
            slider.options, slider.index = grid, min(slider.index, len(grid) - 1)

    def _request_redraw(self, _change: object) -> None:
        """Request the picture for the slider's λ, unless that would restart a cancelled training."""
        if self.requested_values is not None or self._figure_values == self._latest_values:
            self.request_update()

    def request_update(self, _change: object = None) -> None:
        visible_count = self.controls["depth"].value if self.per_layer.value else 0
        for index, slider in enumerate(self.layer_sliders):
            slider.layout.display = None if index < visible_count else "none"
        self.lambda_slider.description = f"λ, layer {visible_count + 1}" if visible_count else "λ"
        fixed = tuple(slider.value for slider in self.layer_sliders[:visible_count])
        values = {name: control.value for name, control in self.controls.items()} | {"fixed": fixed}
        self.requested_values = self._latest_values = values
        self.pending.cancel()
        self.pending = self._executor.submit(self._handle_request, values)

    def _set_status(self, text: str, button_label: str = "", is_current: bool = False) -> None:
        (self.image.remove_class if is_current else self.image.add_class)("l2lab-stale")
        self.button.description, self.button.layout.display = button_label, None if button_label else "none"
        self.image.layout.visibility = None if self.image.value else "hidden"
        self.status.value = html.escape(text)

    def _train_and_plot(self, values: ControlValues, settings: Settings) -> ExplorerFigure:
        def on_progress(fraction: float) -> None:
            with bar.get_lock():  # closing the bar takes this lock, so no thread reports after training ends
                if values != self.requested_values:
                    raise InterruptedError
                if fraction > bar.n and bar.update(fraction - bar.n):
                    self._set_status(str(bar), "Cancel")

        self._set_status(
            "Training… On its very first use the engine is compiled, which takes a moment.", "Cancel"
        )
        with tqdm(
            total=1, file=io.StringIO(), bar_format=PROGRESS_FORMAT, mininterval=0.5, miniters=0
        ) as bar:
            figure = ExplorerFigure(run_experiment(settings, on_progress))
            on_progress(0)  # the controls may have changed during plotting
        return figure

    def _handle_request(self, values: ControlValues) -> None:
        try:
            settings = replace(self._initial_settings, **values)
            if not self._figure or values != self._figure_values:
                self._figure, self._figure_values = self._train_and_plot(values, settings), values
            self.image.value = png = self._figure.render_png(index := self.lambda_slider.index)
            result = describe_result(self._figure.experiment, index)
            caption = RUN_HINT_HTML + html.escape(f"{describe_settings(settings)} {result}")
            self.caption.value = caption
            self._set_status(result, is_current=True)
            self.snapshot.update(HTML(STYLE_HTML + SNAPSHOT_HTML.format(caption, b64encode(png).decode())))
        except InterruptedError:
            if self.requested_values is None:
                self._set_status("Cancelled. Change a control, or train again.", "Train")
        except Exception as error:  # the executor would swallow it
            self._set_status(f"Error: {error}.")


def cancel_training(*_: object) -> None:
    """Cancel the training of every explorer. Also serves as a signal handler."""
    for explorer in _explorers:
        explorer.requested_values = None


def explore(**settings: Unpack[InitialSettings]) -> None:
    """Display the interactive explorer in a notebook. A headless run displays a static figure instead.

    The keywords are the initial values of its controls.

    Parameters
    ----------
    data : {"circles", "moons", "D1", "D2", "sine"}, default="circles"
        The problem. ``"sine"`` is a regression, and the others have two classes.
    n_train : int, default=60
        The number of training samples.
    noise : float, default=0.2
        The scatter of the samples. On D1 and D2, 0.2 gives Degener's distributions.
    width : int, default=20
        The number of units in each hidden layer.
    depth : int, default=1
        The number of hidden layers.
    activation : {"tanh", "relu"}, default="tanh"
        The activation of the hidden units.
    regularizer : {"l2", "l1", "decay", "dropout"}, default="l2"
        What λ is the strength of, as in `train`.
    fixed : tuple of float, default=()
        The λ of every weight layer but the last, which the main slider then sets. If empty, all layers share λ.
    posterior : bool, default=False
        Whether to sample the posterior too.
    seed : int, default=0
        The seed of the samples and of the initial weights.
    epochs : int, default=5000
        The length of each training. It has no control.

    Examples
    --------
    >>> from l2lab.explorer.widget import explore
    >>> explore(data="moons", n_train=20, width=5, epochs=100)
    <...>
    """
    initial = Settings(**settings)
    if is_headless():
        experiment = run_experiment(replace(initial, posterior=True))
        caption = f"{describe_settings(initial)} {describe_result(experiment, 0)}"
        return display(Markdown(caption), Image(ExplorerFigure(experiment).render_png(0)))
    cancel_training()  # an explorer that this one replaces would continue in the background
    if kernel := getattr(get_ipython(), "kernel", None):
        kernel.saved_sigint_handler = cancel_training  # ipykernel calls it on an interrupt while no cell runs
    explorer = Explorer(initial)
    display(explorer.view._repr_mimebundle_() | {"text/plain": ""}, raw=True)
    placeholder = "<p class='l2lab-snapshot'>For the explorer, choose Run ▸ Run All Cells.</p>"
    explorer.snapshot.display(HTML(STYLE_HTML + placeholder + SCROLL_HTML))
    explorer.request_update()
