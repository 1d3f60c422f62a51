"""The steps of docs/adding-a-study.md, followed on a copy of the project."""

import os
import re
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from jupyter_client.manager import run_kernel

from l2lab.claims import Level, evaluate_claims
from l2lab.study.estimates import bootstrap
from scripts.notebooks import NOTEBOOK_DIRECTORY, ROOT, build_environment, execute_notebook

TEMPLATE = NOTEBOOK_DIRECTORY / "17-template.ipynb"


def find_cell(notebook, text):
    (cell,) = (cell for cell in notebook.cells if cell.cell_type == "code" and text in cell.source)
    return cell


def test_documented_problem_runs_in_template(tmp_path):
    """With no training every λ ties, so this also covers the case in which no slope can be fitted."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "l2lab").symlink_to(ROOT / "l2lab")
    (tmp_path / "notebooks").mkdir()
    documentation, study = (
        (ROOT / "docs" / "adding-a-study.md").read_text("utf-8"),
        nbformat.read(TEMPLATE, 4),
    )
    find_cell(study, "class Checkerboard").source = re.search(r"(?s)```python\n(.*?)```", documentation)[1]
    find_cell(study, "seed = 0").source += "\nepochs = 0"
    nbformat.write(study, copy := tmp_path / "notebooks" / "18-rings.ipynb")

    subprocess.run([sys.executable, "-m", "scripts.figures", "rings"], cwd=tmp_path, check=True)
    written = {path.name for directory in ("data", "figures") for path in (tmp_path / directory).iterdir()}
    assert written == {"rings.csv", "rings.png", "rings.pdf", "rings-curves.png", "rings-curves.pdf"}
    assert (
        "cannot tell"
        in find_cell(nbformat.read(copy, 4), "def describe_fit").outputs[0].data["text/markdown"]
    )


def test_overview_includes_claims_of_new_study(tmp_path):
    names = ["Recall of the rare class", "Slope of the loss"]
    claims = evaluate_claims({Level(name, "", name, 2, margin=5): bootstrap([1, 2, 3]) for name in names})
    (tmp_path / "data" / "claims").mkdir(parents=True)
    claims.to_csv(tmp_path / "data" / "claims" / "mine.csv", index=False)
    output_path = execute_notebook(
        NOTEBOOK_DIRECTORY / "00-overview.ipynb",
        tmp_path,
        {"studies": ["patterns", "mine"]},
        {"L2LAB_INPUT": str(tmp_path)},
    )
    markdown = (
        find_cell(nbformat.read(output_path, 4), "summarize_claims(claims)").outputs[0].data["text/markdown"]
    )
    assert all(name in markdown for name in names) and (tmp_path / "figures" / "claims.png").exists()


@pytest.mark.parametrize(
    ("predicted", "low", "high", "expected"),
    [
        (-1, -1.2, -0.7, "compatible"),
        (-1, -1.5, 0.3, "inconclusive"),
        (-1, -2, -1.1, "is below"),
        (-1, -0.9, 0.4, "is above"),
        (0, -0.1, 0.1, "compatible"),
    ],
)
def test_template_verdict_follows_interval(predicted, low, high, expected):
    namespace = {"predicted_slope": predicted}
    exec(find_cell(nbformat.read(TEMPLATE, 4), "def decide_verdict").source, namespace)
    assert expected in namespace["decide_verdict"](SimpleNamespace(low=low, high=high))


@pytest.mark.parametrize(
    "overrides",
    [
        {"replicates": 1, "n_train": [20], "hidden_units": [2, 4], "over": "width"},
        {"replicates": 2, "n_train": [20], "regularizers": ["dropout"]},
    ],
    ids=["one replicate", "one N"],
)
def test_template_draws_curves_without_slope(overrides, tmp_path):
    notebook = nbformat.read(execute_notebook(TEMPLATE, tmp_path, overrides | {"epochs": 50}), 4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    assert (
        "at least two replicates" in find_cell(notebook, "def describe_fit").outputs[0].data["text/markdown"]
    )
    assert not [output for output in outputs if output.output_type == "stream"]
    runs = pd.read_csv(tmp_path / "data" / "template.csv")
    assert set(runs.hidden) == set(overrides.get("hidden_units", [20]))
    assert set(runs.regularizer) == set(overrides.get("regularizers", ["l2", "l1"]))


def test_interrupt_prints_one_line(tmp_path):
    cells = [cell.source for cell in nbformat.read(TEMPLATE, 4).cells if cell.cell_type == "code"]
    slow_index = next(index for index, source in enumerate(cells) if "sweep(" in source)
    messages = []

    def record_output(message):
        if message["content"].get("text") == "started\n":
            threading.Timer(1, client.parent.interrupt_kernel).start()
        elif message["msg_type"] in ("stream", "error"):
            messages.append(message["content"].get("text", "a traceback"))

    with run_kernel(env=os.environ | build_environment(tmp_path), cwd=tmp_path) as client:
        client.execute_interactive("\n".join([*cells[:slow_index], "epochs = 10**9"]), timeout=120)
        code = f"print('started', flush=True)\n{cells[slow_index]}"
        reply = client.execute_interactive(code, output_hook=record_output, timeout=120)
    assert messages == ["Interrupted.\n"]
    assert reply["content"]["status"] == "error"  # so that Run All stops
