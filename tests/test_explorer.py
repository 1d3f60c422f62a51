import io
import re
import time
from dataclasses import fields
from itertools import cycle
from typing import get_args

import nbformat
import numpy as np
import pytest
from matplotlib.image import imread

from l2lab import LAMBDAS, predict_lambda
from l2lab.explorer import widget
from l2lab.explorer.experiment import CHOICES, InitialSettings, Settings, describe_result, run_experiment
from l2lab.explorer.figure import ExplorerFigure
from l2lab.mlp.options import GRIDS
from l2lab.study.optima import TIE_TOLERANCE
from scripts.notebooks import find_notebooks

ENDLESS_EPOCHS = 10**9  # more than any test waits for
TIMEOUT_SECONDS = 120


def compute_log_loss(model, samples):
    X, y = samples
    probability = model.predict_proba(X)
    return -np.log(np.where(y, probability, 1 - probability)).mean()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def test_experiment_trains_grid_and_formula_networks():
    experiment = run_experiment(Settings(data="D1", depth=2, fixed=(0.001, 0.002), epochs=50))
    assert [network.lambdas for network in experiment.networks] == [
        (0.001, 0.002, strength) for strength in LAMBDAS
    ]
    assert experiment.formula_network.lambdas == predict_lambda(60, 10, (20, 20))


@pytest.mark.parametrize(
    "settings", [Settings("D2", posterior=True), Settings("moons", epochs=50, posterior=True)]
)
def test_description_reports_each_model_loss(settings):
    fractions = []
    experiment = run_experiment(settings, fractions.append)
    losses = [compute_log_loss(network, experiment.validation) for network in experiment.networks]
    baseline_losses = [
        compute_log_loss(model, experiment.validation)
        for model in (experiment.formula_network, experiment.posterior)
    ]
    quoted = re.findall(r"(?:is|gives) (\d\.\d{3})", describe_result(experiment, 8))
    assert list(map(float, quoted)) == pytest.approx([losses[8], min(losses), *baseline_losses], abs=0.001)
    quoted_lambdas = list(
        map(float, re.findall(r"[Aa]t λ = (\d+(?:\.\d+)?)", describe_result(experiment, 8)))
    )
    assert quoted_lambdas[0] == LAMBDAS[8]
    assert losses[LAMBDAS.index(quoted_lambdas[1])] == pytest.approx(min(losses), abs=TIE_TOLERANCE)
    X, y = experiment.validation
    assert f"accuracy {np.mean((experiment.networks[8].predict_proba(X) > 0.5) == y):.0%}" in describe_result(
        experiment, 8
    )
    assert min(fractions) >= 0 and 0.5 < max(fractions) <= 1


def test_description_reports_chain_disagreement_without_warning(monkeypatch, recwarn):
    monkeypatch.setattr("l2lab.mlp.sampling.posterior.PROBABILITY_TOLERANCE", 1e-6)
    assert (
        "chains disagree" in describe_result(run_experiment(Settings(epochs=5, posterior=True)), 0)
        and not recwarn
    )


@pytest.mark.parametrize(("data", "regularizer"), list(zip(CHOICES["data"], cycle(GRIDS))))
def test_render_is_independent_of_previous_renders(data, regularizer):
    figure = ExplorerFigure(run_experiment(Settings(data, regularizer=regularizer, epochs=200)))
    first, other, repeated = (imread(io.BytesIO(figure.render_png(index))) for index in (3, 12, 3))
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)


def test_regression_reports_squared_errors():
    experiment = run_experiment(Settings("sine", epochs=500, posterior=True))
    (X, y), text = experiment.validation, describe_result(experiment, 3)
    losses = [
        np.mean((model.predict(X) - y) ** 2) / 2 for model in (experiment.networks[3], experiment.posterior)
    ]
    quoted = [float(number) for number in re.findall(r"(?:loss is|gives) (\d\.\d{3})", text)]
    assert quoted == pytest.approx(losses, abs=0.001) and max(losses) < y.var() / 4
    assert "accuracy" not in text and "formula" not in text


def test_regression_bands_cover_samples_and_widen_without_them():
    experiment = run_experiment(Settings("sine", epochs=5, posterior=True))
    predictive, credible = (
        band.get_paths()[0] for band in ExplorerFigure(experiment).posterior_ax.collections
    )
    points = np.column_stack(experiment.validation)
    assert predictive.contains_points(points).mean() == pytest.approx(0.9, abs=0.06)
    assert credible.contains_points(points).mean() < 0.6
    x, y = credible.vertices.T
    assert np.ptp(y[x == x.max()]) > 2 * np.ptp(y[x == x[abs(x - 1).argmin()]])


def test_weight_axis_ignores_outlying_networks_and_fits_the_shown_one():
    experiment = run_experiment(Settings(regularizer="dropout", activation="relu", depth=2))
    assert any(network.diverged for network in experiment.networks)
    figure, limits = ExplorerFigure(experiment), []
    for index, network in enumerate(experiment.networks):
        figure.render_png(index)
        if not network.diverged:
            limits.append(figure.weights_ax.get_ylim()[1])
            assert max(abs(weights).max() for weights in network.weights) < limits[-1] < 100
    assert len(set(limits[:10])) == 1 and limits[0] < 3.5


def list_drawn_texts(figure, index, monkeypatch):
    texts = []
    monkeypatch.setattr(figure.canvas.get_renderer(), "draw_text", lambda *args, **_: texts.append(args[3]))
    figure.render_png(index)
    return texts


@pytest.mark.parametrize("settings", [Settings(epochs=50), Settings(regularizer="l1", depth=4, epochs=50)])
def test_learning_curves_fill_their_panel_whatever_the_penalty(settings, monkeypatch):
    figure = ExplorerFigure(experiment := run_experiment(settings))
    history, texts = experiment.networks[15].history, list_drawn_texts(figure, 15, monkeypatch)
    max_loss = history[["train_loss", "val_loss"]].max(axis=None)
    assert max_loss < figure.curves_ax.get_ylim()[1] < 1.5 * max_loss < history.objective.max() / 5
    assert f"↑ up to {history.objective.max():.3g}" in texts
    assert not any("↑" in text for text in list_drawn_texts(figure, 0, monkeypatch))


def test_diverged_run_labels_its_three_panels(monkeypatch):
    experiment = run_experiment(Settings(regularizer="dropout", activation="relu", depth=2))
    figure, is_diverged = ExplorerFigure(experiment), [network.diverged for network in experiment.networks]
    assert list_drawn_texts(figure, is_diverged.index(True), monkeypatch).count("training diverged") == 3
    assert "training diverged" not in list_drawn_texts(figure, 0, monkeypatch)
    (markers,) = (line for line in figure.loss_ax.lines if line.get_label() == "diverged")
    assert list(markers.get_xdata()) == list(np.flatnonzero(is_diverged))


def test_keywords_of_explore_match_settings():
    keywords = InitialSettings.__annotations__
    assert list(keywords) == [field.name for field in fields(Settings)]
    assert {name: set(get_args(keywords[name])) for name in CHOICES} == {
        name: set(choices) for name, choices in CHOICES.items()
    }


def test_notebook_cell_runs_alone_in_new_kernel(monkeypatch):
    (path,), calls = find_notebooks(["explorer"]), []
    (cell,) = (cell for cell in nbformat.read(path, 4).cells if "explorer" in cell.metadata.get("tags", []))
    monkeypatch.setattr(widget, "explore", lambda **settings: calls.append(Settings(**settings)))
    monkeypatch.setattr("l2lab.plots.use_style", lambda: None)
    exec(cell.source, {})
    exec(cell.source, {"data": "sine", "n_patterns": 10, "epochs": 5, "seed": 1})
    assert calls == [Settings(), Settings("sine", n_train=10, epochs=5, seed=1)]


@pytest.mark.parametrize("setting", [{"data": "rings"}, {"regularizer": "l3"}, {"seed": -1}, {"depth": 0}])
def test_error_names_invalid_initial_setting(setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))} must be"):
        widget.explore(**setting)


@pytest.fixture
def explore(monkeypatch):
    """Return a function that starts an explorer as a notebook does."""
    monkeypatch.setattr(widget, "_explorers", [])
    monkeypatch.delenv("L2LAB_HEADLESS", raising=False)
    yield lambda **settings: widget.explore(**settings) or widget._explorers[-1]
    widget.cancel_training()


@pytest.fixture
def explorer(explore, monkeypatch):
    instance = explore(epochs=50)
    instance.pending.result()
    instance.completed_experiments = []
    monkeypatch.setattr(
        widget,
        "run_experiment",
        lambda *arguments: (
            instance.completed_experiments.append(run_experiment(*arguments))
            or instance.completed_experiments[-1]
        ),
    )
    return instance


def set_controls(explorer, **values):
    """Set controls to `values`. Return the resulting status text, and whether the image is current."""
    for name, value in values.items():
        (explorer.controls | {"strength": explorer.lambda_slider})[name].value = value
    explorer.pending.result(TIMEOUT_SECONDS)
    return explorer.status.value, "l2lab-stale" not in explorer.image._dom_classes


def test_lambda_slider_redraws_without_training(explorer):
    before = explorer.image.value
    assert "λ = 1 " in set_controls(explorer, strength=1.0)[0]
    assert explorer.image.value != before and not explorer.completed_experiments


def test_sliders_use_regularizer_grid(explorer):
    set_controls(explorer, strength=LAMBDAS[9])
    explorer.per_layer.value = True
    assert "At λ = 0.6 " in set_controls(explorer, regularizer="dropout")[0]
    assert (
        explorer.completed_experiments[-1].networks[9].lambdas
        == (explorer.layer_sliders[0].value, 0.6)
        == (0.15, 0.6)
    )


def test_rapid_changes_drop_earlier_requests(explorer):
    for seed in range(1, 30):
        explorer.controls["seed"].value = seed
    set_controls(explorer)
    assert explorer.completed_experiments[-1].settings.seed == 29 and len(explorer.completed_experiments) < 10


def test_invalid_value_marks_image_stale_until_corrected(explorer):
    error_state = "Error: seed must be an integer of at least 0, not -1.", False
    assert (
        set_controls(explorer, seed=-1)
        == set_controls(explorer, strength=1.0)
        == set_controls(explorer, n_train=20)
        == error_state
    )
    text, is_current = set_controls(explorer, seed=3_000_000_000)
    assert "validation loss" in text and is_current


def test_training_shows_remaining_time_and_can_be_cancelled_and_restarted(explore):
    explorer = explore(epochs=ENDLESS_EPOCHS)
    for _ in range(2):
        wait_until(lambda: re.search(r"\d:\d\d left", explorer.status.value))
        explorer.button.click()
        assert set_controls(explorer) == ("Cancelled. Change a control, or train again.", False)
        explorer.button.click()


def test_lambda_slider_does_not_restart_cancelled_training(explore):
    explorer = explore(epochs=ENDLESS_EPOCHS)
    wait_until(lambda: explorer.button.description == "Cancel")
    explorer.button.click()
    cancelled_request = explorer.pending
    wait_until(lambda: "Cancelled" in explorer.status.value)
    explorer.lambda_slider.value = 1.0
    assert explorer.pending is cancelled_request and explorer.button.description == "Train"


def test_lambda_slider_redraws_after_interrupt_while_idle(explorer):
    widget.cancel_training()
    assert "λ = 1 " in set_controls(explorer, strength=1.0)[0] and not explorer.completed_experiments


def test_new_explorer_cancels_previous_one(explore):
    old, new = explore(epochs=ENDLESS_EPOCHS), explore(epochs=5)
    assert "Cancelled" in set_controls(old)[0] and set_controls(new)[1]
