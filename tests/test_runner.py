"""`make figures` and `make verify`, on a minimal project."""

import json
import sys
import time

import nbformat
import pytest
from papermill.exceptions import PapermillExecutionError

from scripts import figures, notebooks, parameters, verify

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


def test_verify_detects_changed_table_without_output(project, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["verify"])
    for factor, code in ("1", 0), ("2", 1):
        monkeypatch.setenv("FACTOR", factor)
        with pytest.raises(SystemExit) as exit_info:
            verify.main()
        assert exit_info.value.code == code


def test_verify_reports_cells_skipped_after_deadline(project, monkeypatch, capfd):
    monkeypatch.setattr(sys, "argv", ["verify"])
    monkeypatch.setenv("FACTOR", "2")
    for seconds_left, code in (3600, 1), (-1, 0):
        monkeypatch.setenv("L2LAB_DEADLINE", str(time.time() + seconds_left))
        with pytest.raises(SystemExit) as exit_info:
            verify.main()
        assert exit_info.value.code == code
        assert ("NOT VERIFIED" in capfd.readouterr().out) == (seconds_left < 0)


def test_rejects_parameters_cell_with_other_statements(tmp_path):
    cell = nbformat.v4.new_code_cell("import os", metadata={"tags": ["parameters"]})
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), path := tmp_path / "a.ipynb")
    with pytest.raises(ValueError, match=r"a\.ipynb must hold only name = literal, not 'import os'"):
        parameters.read_defaults(path)
