"""`make figures` and `make verify`, on a minimal project."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import nbformat
import pytest
from distributed import LocalCluster
from matplotlib.figure import Figure
from papermill.exceptions import PapermillExecutionError

from l2lab.fingerprint import PACKAGE_DIRECTORY
from scripts import figures, notebooks, parameters, schedule, verify

DEFAULTS = {"n_train": [10, 20], "rate": 0.1, "replicates": 9, "generator": "circles"}


def test_overrides_keep_their_types():
    overrides = parameters.parse_overrides(
        "n_train=[5, 50] rate=1e-3, replicates = 2 generator=moons", DEFAULTS
    )
    assert overrides == {"n_train": [5, 50], "rate": 0.001, "replicates": 2, "generator": "moons"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("replicats=3", "no parameter 'replicats'"),
        ("replicates=2.5", "same type"),
        ("replicates=True", "same type"),
        ("n_train=10", "same type"),
        ("n_train=[10, 'a']", "same type"),
        ("rate=1 rate=2", "twice"),
        ("9", "name=value"),
    ],
)
def test_rejects_invalid_override(text, message):
    with pytest.raises(ValueError, match=message):
        parameters.parse_overrides(text, DEFAULTS)


def write_notebook(project, name, code):
    cells = [
        nbformat.v4.new_code_cell("size = 1", metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(code),
    ]
    nbformat.write(
        nbformat.v4.new_notebook(cells=cells, metadata=notebooks.METADATA), project / "notebooks" / name
    )


def read_project_files(project):
    return {
        path: path.read_bytes()
        for directory in ("notebooks", "data")
        for path in (project / directory).iterdir()
    }


SAVE_TABLE_CODE = """import os, pathlib
(directory := pathlib.Path(os.environ["L2LAB_OUTPUT"], "data")).mkdir(exist_ok=True)
(directory / "a.csv").write_text(f"x\\n{size * int(os.environ.get('FACTOR', 1))}")"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project with a space in its path, and a user-level python3 kernel that cannot start."""
    (root := tmp_path / "my project" / "notebooks").mkdir(parents=True)
    (kernel := tmp_path / "jupyter" / "kernels" / "python3").mkdir(parents=True)
    (kernel / "kernel.json").write_text(
        json.dumps({"argv": ["false"], "display_name": "Other", "language": "python"})
    )
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "0")
    monkeypatch.setattr(notebooks, "ROOT", root.parent)
    monkeypatch.setattr(notebooks, "NOTEBOOK_DIRECTORY", root)
    write_notebook(root.parent, "01-a.ipynb", SAVE_TABLE_CODE)
    figures.build_figures([], "")
    return root.parent


def test_only_successful_default_run_changes_project(project, monkeypatch):
    before = read_project_files(project)
    figures.build_figures([], "")
    figures.build_figures(["a"], "size=7")
    assert read_project_files(project) == before
    assert (project / "results" / "data" / "a.csv").read_text() == "x\n7"

    write_notebook(project, "02-b.ipynb", "1 / 0")
    before = read_project_files(project)
    monkeypatch.setenv("FACTOR", "2")
    with pytest.raises(PapermillExecutionError):
        figures.build_figures([], "")
    assert read_project_files(project) == before


def run_verify(monkeypatch, *names):
    """Return the failure message, or None."""
    monkeypatch.setattr(sys, "argv", ["verify", *names])
    try:
        return verify.main()
    except SystemExit as error:
        return error.code


def test_verify_detects_changed_table_without_output(project, monkeypatch):
    assert run_verify(monkeypatch) is None
    monkeypatch.setenv("FACTOR", "2")
    assert "data/a.csv is not what its notebook computes" in run_verify(monkeypatch)


def test_verify_rejects_unexecuted_notebook(project, monkeypatch):
    write_notebook(project, "02-b.ipynb", "1 / 0")
    assert "unexecuted cells of 02-b.ipynb" in run_verify(monkeypatch)


def test_verify_detects_results_that_no_notebook_writes(project, tmp_path):
    (output_directory := tmp_path / "output").mkdir()
    assert verify.find_mismatches([], output_directory) == []  # the notebook that writes a.csv has not run
    (project / "data" / "orphan.csv").write_text("x\n1")
    assert verify.find_mismatches([], output_directory) == [
        "data/orphan.csv is committed, but no notebook writes it"
    ]
    assert len(verify.find_mismatches(notebooks.find_notebooks([]), output_directory)) == 2


@pytest.mark.parametrize(
    ("label", "last_value", "width", "is_stale"),
    [("−1.18", 2, 9, False), ("−1.13", 2, 9, True), ("−1.18", 2.05, 9, True), ("−1.18", 2, 8, True)],
)
def test_verify_detects_stale_figure(tmp_path, label, last_value, width, is_stale):
    for name, arguments in {"expected": ("−1.18", 2, 9), "actual": (label, last_value, width)}.items():
        ax = Figure((arguments[2], 7)).subplots()
        ax.plot([0, 3, arguments[1]], label=arguments[0])
        ax.legend(fontsize=8.5)
        ax.figure.savefig(tmp_path / f"{name}.png", dpi=150)
    assert bool(verify.compare_file(tmp_path / "actual.png", tmp_path / "expected.png")) == is_stale


def test_verify_ignores_the_cache(project, monkeypatch):
    """The cached function reads FACTOR, which its key misses, so a cache hit gives the earlier table."""
    monkeypatch.setattr(notebooks, "build_environment", partial(add_package, notebooks.build_environment))
    code = SAVE_TABLE_CODE.replace("os.environ.get(", "call_cached(lambda *a: os.environ.get(*a), ")
    write_notebook(project, "01-a.ipynb", f"from l2lab.cache import call_cached\n{code}")
    for factor in "1", "2":
        monkeypatch.setenv("FACTOR", factor)
        figures.build_figures([], "")
        assert (project / "data" / "a.csv").read_text() == "x\n1"
    monkeypatch.setenv("L2LAB_CACHE", str(project / "build" / "cache"))
    assert "data/a.csv is not what" in run_verify(monkeypatch)


def add_package(build_environment, *arguments):
    return build_environment(*arguments) | {"PYTHONPATH": str(PACKAGE_DIRECTORY.parent)}


SWEEP_CODE = """import os
from l2lab import D1, sweep
from l2lab.parallel import map_parallel
from l2lab.results import save_table
save_table(sweep(D1, [10, 20], replicates=2, epochs=30, n_val=50), "a")
print(os.getpid() in map_parallel(lambda: os.getpid(), [(), ()]))"""


def test_cluster_gives_identical_tables(project, monkeypatch):
    monkeypatch.setattr(notebooks, "build_environment", partial(add_package, notebooks.build_environment))
    write_notebook(project, "01-a.ipynb", SWEEP_CODE)
    options = {
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    results = []
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        for scheduler in "", cluster.scheduler_address:
            shutil.rmtree(project / "build")
            figures.build_figures([], "", scheduler)
            outputs = nbformat.read(project / "notebooks" / "01-a.ipynb", 4).cells[1].outputs
            results.append(((project / "data" / "a.csv").read_bytes(), [output.text for output in outputs]))
    assert results == [(results[0][0], ["True\n"]), (results[0][0], ["False\n"])]


def test_failure_kills_the_other_notebook(project):
    write_notebook(project, "02-b.ipynb", "import threading; threading.Event().wait()")
    write_notebook(project, "03-c.ipynb", "1 / 0")
    with pytest.raises(PapermillExecutionError, match="ZeroDivisionError"):
        figures.build_figures(["b", "c"], "")


def test_progress_is_weighted_by_duration(monkeypatch):
    monkeypatch.setattr(schedule, "DURATIONS", {"a": 10, "b": 30})
    paths = a, b, _ = [Path(f"{name}.ipynb") for name in "abc"]
    assert schedule.estimate_progress(paths, [a], {b: 15}) == 0.25
    assert schedule.estimate_progress(paths, [a], {b: 1000}) < 0.4
    assert schedule.estimate_progress(paths, paths, {}) == 1


def test_rejects_parameters_cell_with_other_statements(tmp_path):
    cell = nbformat.v4.new_code_cell("import os", metadata={"tags": ["parameters"]})
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), path := tmp_path / "a.ipynb")
    with pytest.raises(ValueError, match=r"a\.ipynb must hold only name = literal, not 'import os'"):
        parameters.read_defaults(path)
