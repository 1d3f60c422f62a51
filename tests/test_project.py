"""Duplicated information must be consistent, and the documentation's examples must run."""

import re
import tomllib

import nbformat
import pandas as pd
import pytest
import yaml
from packaging.requirements import Requirement

from scripts.figures import GENERATED_PAGES, update_page
from scripts.notebooks import NOTEBOOK_DIRECTORY, ROOT

PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = [
    requirement
    for name, extra in PROJECT["optional-dependencies"].items()
    if name != "bench"
    for requirement in extra
]


@pytest.mark.parametrize("name", GENERATED_PAGES)
def test_generated_sections_match_tables(name):
    page = (ROOT / name).read_text("utf-8")
    claims, scores = (pd.read_csv(ROOT / "data" / f"{table}.csv") for table in ("claims", "catboost"))
    assert update_page(page, claims, scores) == page
    assert update_page(page, claims, scores.assign(seconds=1.0)) != page
    assert (update_page(page, claims.assign(verdict="replicated"), scores) != page) == (name == "README.md")


def test_claims_table_includes_every_notebook():
    claims = pd.read_csv(ROOT / "data" / "claims.csv")
    notebook_claims = pd.concat(map(pd.read_csv, (ROOT / "data" / "claims").glob("*.csv")))
    pd.testing.assert_frame_equal(
        *(table.sort_values(["id", "claim"], ignore_index=True) for table in (claims, notebook_claims))
    )
    assert claims.id.nunique() == 27


def test_environment_yml_installs_pins_on_required_python():
    *conda, pip = yaml.safe_load((ROOT / "environment.yml").read_text("utf-8"))["dependencies"]
    assert conda == [f"python{PROJECT['requires-python']}", "pip"]
    assert pip["pip"] == ["--requirement requirements.txt", "--editable ."]


def test_pins_satisfy_pyproject():
    pins = dict(re.findall(r"(?m)^(\S+)==(\S+)", (ROOT / "requirements.txt").read_text("utf-8")))
    for requirement in map(Requirement, PROJECT["dependencies"] + EXTRAS):
        assert pins[requirement.name] in requirement.specifier


@pytest.mark.parametrize(
    "path",
    [*PAGES, *sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb"))],
    ids=lambda path: str(path.relative_to(ROOT)),
)
def test_relative_links_resolve(path):
    is_page = path.suffix == ".md"
    text = (
        path.read_text("utf-8")
        if is_page
        else "\n".join(cell.source for cell in nbformat.read(path, 4).cells)
    )
    links = re.findall(r"\]\(([\w./-]+\.\w+)[#)]", text)
    assert [link for link in links if not (path.parent / link).exists()] == []


@pytest.mark.parametrize(
    "path", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda path: path.name
)
def test_documentation_examples_run(path, patients, tmp_path, python):
    for name in "patients.csv", "new.csv":
        patients.to_csv(tmp_path / name, index=False)
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", path.read_text("utf-8")))
    assert python(f"{code}\nprint('reached the end')", cwd=tmp_path, MPLBACKEND="agg").endswith(
        "reached the end"
    )
