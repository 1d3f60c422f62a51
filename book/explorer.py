"""A Sphinx extension that replaces the output of the cell tagged `explorer` with a slider over precomputed figures."""

import json
from pathlib import Path

from jinja2 import Environment, FileSystemLoader
from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata

DPI = 120
IMAGE_DIRECTORY = "_explorer"


def render_problem(name: str, output_directory: Path) -> dict[str, object]:
    """Train on one problem, write a figure for each λ, and return what the page's script needs."""
    # Imported late, since a project without the explorer's notebook needs no engine.
    import matplotlib.pyplot as plt

    from l2lab import plots
    from l2lab.explorer.experiment import Settings, describe_result, describe_settings, run_experiment
    from l2lab.explorer.figure import ExplorerFigure

    experiment, frames = run_experiment(Settings(name, posterior=True)), []
    with plt.rc_context():
        plots.use_style()
        figure = ExplorerFigure(experiment, DPI)
        for index, network in enumerate(experiment.networks):
            (output_directory / f"{name}-{index}.png").write_bytes(figure.render_png(index))
            url, result = f"../{IMAGE_DIRECTORY}/{name}-{index}.png", describe_result(experiment, index)
            frames.append({"lambda": f"{network.lambdas[-1]:g}", "url": url, "result": result})
    return {"settings": describe_settings(experiment.settings), "frames": frames}


def render_explorer(app: Sphinx) -> str:
    from l2lab.explorer.experiment import CHOICES

    (output_directory := Path(app.outdir) / IMAGE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    environment = Environment(loader=FileSystemLoader(Path(app.confdir) / "templates"), autoescape=True)
    problems = {name: render_problem(name, output_directory) for name in CHOICES["data"]}
    return environment.get_template("explorer.html").render(problems=problems)


def insert_explorer(app: Sphinx, docname: str, source: list[str]) -> None:
    if app.env.doc2path(docname).suffix != ".ipynb":
        return
    notebook = json.loads(source[0])
    for cell in notebook["cells"]:
        if "explorer" in cell["metadata"].get("tags", []):
            data = {"text/html": render_explorer(app)}
            cell["outputs"] = [{"output_type": "display_data", "data": data, "metadata": {}}]
            cell["metadata"] = {"tags": ["remove-input"]}
            source[0] = json.dumps(notebook)


def setup(app: Sphinx) -> ExtensionMetadata:
    app.connect("source-read", insert_explorer)
    return {"parallel_read_safe": True}
