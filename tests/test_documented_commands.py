"""Every shell command in the manual and the notebooks. `l2lab` runs; a longer one has its arguments validated."""

import argparse
import importlib.util
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib

import nbformat
import pytest

from scripts import notebooks, parameters
from scripts.notebooks import ROOT

PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "\n".join(
    [
        *(path.read_text("utf-8") for path in PAGES),
        *(
            cell.source
            for path in notebooks.find_notebooks([])
            for cell in nbformat.read(path, 4).cells
            if cell.cell_type == "markdown"
        ),
    ]
)


def find_commands(program):
    """Return the commands that begin with `program`, in code blocks and in inline code, without repeats."""
    matches = re.findall(rf"(?m)^ {{4,}}({program} .+)$|`({program} [^`\n]+)`", TEXT)
    return list(
        dict.fromkeys(shlex.join(shlex.split(block or inline, comments=True)) for block, inline in matches)
    )


def check_notebook_arguments(names, parameter_text):
    # The manual tells the reader to copy the template to a notebook of their own.
    own_names = re.findall(r"say, `\d+-(\w+)\.ipynb`", TEXT)
    paths = notebooks.find_notebooks(["template" if name in own_names else name for name in names])
    parameters.parse_overrides(parameter_text, parameters.read_defaults(paths[0]))


@pytest.mark.parametrize("command", find_commands("make"))
def test_make_accepts_command(command):
    _, *arguments = shlex.split(command)
    process = subprocess.run(
        ["make", "--dry-run", *arguments],
        cwd=ROOT,
        env=os.environ | {"MAKEFLAGS": "", "MAKELEVEL": ""},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    settings = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    assert [
        name for name in settings if not re.search(rf"\b{name}\b", (ROOT / "Makefile").read_text("utf-8"))
    ] == []
    if "NOTEBOOK" in settings:
        check_notebook_arguments(settings["NOTEBOOK"].split(), settings.get("PARAMS", ""))


@pytest.mark.parametrize("command", find_commands("(?:python -m )?pip install"))
def test_pip_command_names_existing_files_and_extras(command):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = {extra for group in re.findall(r"\.\[(.+?)\]", command) for extra in group.split(",")}
    assert extras <= project["optional-dependencies"].keys()
    assert all((ROOT / name).exists() for name in re.findall(r"\S+\.txt", command))


class ArgumentsParsed(BaseException):
    """Stops a script once argparse has accepted its arguments."""


@pytest.mark.parametrize("command", find_commands("python -m(?! pip| l2lab)"))
def test_module_accepts_command(command, monkeypatch):
    _, _, module, *arguments = shlex.split(command)
    assert importlib.util.find_spec(module)
    if not module.startswith(("scripts.", "benchmarks.")):
        assert all((ROOT / argument).exists() for argument in arguments if argument.endswith(".py"))
    elif module == "scripts.verify":
        check_notebook_arguments(arguments, "")
    elif arguments:
        parse_args = argparse.ArgumentParser.parse_args

        def stop_after_parsing(parser):
            raise ArgumentsParsed(parse_args(parser))

        monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stop_after_parsing)
        monkeypatch.setattr(sys, "argv", [module, *arguments])
        with pytest.raises(ArgumentsParsed) as stop:
            runpy.run_module(module, run_name="__main__")
        if module == "scripts.figures":
            check_notebook_arguments(stop.value.args[0].names, stop.value.args[0].parameters)


def test_l2lab_commands_run(patients, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("L2LAB_OUTPUT", raising=False)
    for name in "patients.csv", "new.csv":
        patients.to_csv(name, index=False)
    commands = [
        command for command in find_commands("l2lab") if re.search(r"patients\.csv|new\.csv", command)
    ]
    for command in sorted(commands):  # `advise` writes the model that `predict` reads
        process = subprocess.run(
            [sys.executable, "-m", *shlex.split(command)], capture_output=True, text=True
        )
        assert process.returncode == 0, f"{command}: {process.stderr}"
    assert list(tmp_path.glob("results/predictions/*.csv"))
