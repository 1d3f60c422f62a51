import nbformat
import pytest

from scripts import notebooks, parameters

# Overrides for a fast run. Each applies to the notebooks that have a parameter of that name and type.
TINY = {
    "replicates": 3,
    "epochs": 20,
    "long_epochs": 40,
    "descent_epochs": 20,
    "adam_epochs": 2,
    "image_sizes": [40, 50, 60],
    "max_work": 100_000,
    "n_train": [10, 50, 100],
    "widths": [2, 20, 30],
    "n_val": 100,
    "cases": 8,
    "sizes": [30, 50, 60],
    "descent_widths": [2, 8],
    "strict_factor": 1,
    "depths": [2, 3],
    "extra_inputs": [3],
    "variances": [0.5, 2.0],
    "least_rows": 7000,
    "min_row_count": 7000,
    "real": ["dengue"],
    "n_tables": 3,
    "train_rows": 60,
    "draws": 24,
    "class_counts": [2, 3],
    "noises": [0.5, 1.0],
}
# A run of L-BFGS that has not converged is censored, and this notebook needs some slopes.
TINY_BY_NOTEBOOK = {"11-one-network": {"epochs": 150, "long_epochs": 150}}
for_each_notebook = pytest.mark.parametrize("path", notebooks.find_notebooks([]), ids=lambda path: path.stem)


@for_each_notebook
def test_notebook_runs_at_tiny_size(path, tmp_path):
    defaults = parameters.read_defaults(path)
    overrides = {name: value for name, value in TINY.items() if type(defaults.get(name)) is type(value)}
    overrides |= {name: 3 for name in defaults if name.endswith("_replicates")}
    overrides |= TINY_BY_NOTEBOOK.get(path.stem, {})
    notebook = nbformat.read(notebooks.execute_notebook(path, tmp_path, overrides), as_version=4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output.text for output in outputs if output.get("name") == "stderr"]


@for_each_notebook
def test_committed_notebook_was_run_with_defaults(path):
    """nbval skips a cell that has no execution count."""
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any("injected-parameters" in cell.metadata.get("tags", []) for cell in cells)


@for_each_notebook
def test_figures_have_alt_text(path):
    cells = nbformat.read(path, as_version=4).cells
    figure_cells = [
        cell for cell in cells if any("image/png" in o.get("data", {}) for o in cell.get("outputs", []))
    ]
    assert [
        cell.id for cell in figure_cells if not cell.metadata.get("mystnb", {}).get("image", {}).get("alt")
    ] == []


@pytest.mark.parametrize(
    "path", notebooks.find_notebooks(["lesson", "exercises"]), ids=lambda path: path.stem
)
def test_solutions_are_folded_and_executed(path):
    solutions = [cell for cell in nbformat.read(path, 4).cells if "solution" in cell.metadata.get("tags", [])]
    assert len(solutions) >= 2
    for cell in solutions:
        assert cell.metadata.jupyter == {"source_hidden": True, "outputs_hidden": True}
        assert "text/markdown" in cell.outputs[-1].data
