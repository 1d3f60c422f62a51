"""The public API, which docs/reference lists: its docstrings, their examples, and what static tools see."""

import annotationlib
import doctest
import inspect
import pkgutil
import re
import typing
from functools import cached_property

import jedi
import matplotlib.pyplot as plt
import pytest
from mypy import api as mypy_api
from numpydoc.docscrape import NumpyDocString

import l2lab
from scripts.notebooks import ROOT

REFERENCE = "\n".join(path.read_text("utf-8") for path in sorted((ROOT / "docs" / "reference").glob("*.rst")))
PUBLIC_NAMES = re.findall(r"(?m)^\.\. auto(?:function|class):: ([\w.]+)", REFERENCE)
CALLABLE_EXPORTS = [name for name in l2lab.__all__ if callable(getattr(l2lab, name))]
DOCTEST_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def list_members(class_name):
    """Return the names of the public methods and properties that l2lab defines for a class."""
    cls = pkgutil.resolve_name(class_name)
    bases = [base for base in getattr(cls, "__mro__", []) if base.__module__.startswith("l2lab")]
    return [
        f"{class_name}.{name}"
        for name in sorted({name for base in bases for name in vars(base) if not name.startswith("_")})
        if inspect.isroutine(member := getattr(cls, name, None)) or isinstance(member, property)
        if ":meta private:" not in (inspect.getdoc(member) or "") and not name.endswith("_request")
    ]


MEMBER_NAMES = [member for name in PUBLIC_NAMES for member in list_members(name)]


def get_signature(function):
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)


def list_parameters(function):
    """Map each parameter's name to its default. `**options: Unpack[Options]` stands for the keys of Options."""
    defaults = {}
    for name, parameter in get_signature(function).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            defaults[name] = parameter.default
            continue
        assert typing.get_origin(parameter.annotation) is typing.Unpack, f"**{name} needs Unpack[a TypedDict]"
        (options,) = typing.get_args(parameter.annotation)
        defaults |= dict.fromkeys(options.__optional_keys__ | options.__required_keys__, parameter.empty)
    return {name: default for name, default in defaults.items() if name != "self"}


def read_entries(docstring, *sections):
    """Map each name in these sections to its entry. One entry may describe several names."""
    entries = [entry for section in sections for entry in docstring[section]]
    return {name.strip(" \\*"): entry for entry in entries for name in entry.name.split(",")}


def test_reference_lists_every_export():
    assert {f"l2lab.{name}" for name in CALLABLE_EXPORTS} <= set(PUBLIC_NAMES)


@pytest.mark.parametrize("name", PUBLIC_NAMES + MEMBER_NAMES)
def test_docstring_describes_signature(name):
    target = pkgutil.resolve_name(name)
    docstring = NumpyDocString(inspect.getdoc(target) or "")
    assert docstring["Summary"], "no summary"
    if isinstance(target, property | cached_property) or typing.is_protocol(target):
        return
    # The fields of a result, which users do not construct, are described under Attributes.
    entries = read_entries(docstring, "Parameters", "Other Parameters", "Attributes")
    parameters, signature = list_parameters(target), get_signature(target)
    described = {key for key, entry in entries.items() if entry.type and entry.desc}
    assert {key for key in parameters if not key.startswith("_")} - described == set(), "not described"
    arguments = read_entries(docstring, "Parameters", "Other Parameters")
    assert set(arguments) - {*parameters, *signature.parameters} == set(), "not in the signature"
    has_default = [key for key in arguments if parameters.get(key, signature.empty) is not signature.empty]
    assert [key for key in has_default if "default" not in arguments[key].type] == [], (
        "no default= in the type"
    )
    if not inspect.isclass(target) and signature.return_annotation is not None:
        assert docstring["Returns"] or docstring["Yields"], "no Returns section"


@pytest.mark.parametrize("name", PUBLIC_NAMES + MEMBER_NAMES)
def test_example_passes(name, patients, tmp_path, monkeypatch):
    """A method needs no example of its own if that of its class calls it. patients.csv and new.csv exist."""
    target = pkgutil.resolve_name(name)
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(target) or "", {}, name, None, None)
    if not test.examples:
        class_name, _, member = name.rpartition(".")
        assert name in MEMBER_NAMES, "no example"
        is_in_class_example = f".{member}(" in inspect.getdoc(pkgutil.resolve_name(class_name))
        assert is_in_class_example or isinstance(target, property | cached_property), "no example"
        return
    assert not any(doctest.SKIP in example.options for example in test.examples)
    for file_name in "patients.csv", "new.csv":
        patients.to_csv(tmp_path / file_name, index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("L2LAB_HEADLESS", "1")
    monkeypatch.delenv("L2LAB_OUTPUT", raising=False)
    report = []
    with plt.rc_context():
        results = doctest.DocTestRunner(verbose=False, optionflags=DOCTEST_FLAGS).run(test, out=report.append)
    plt.close("all")
    assert not results.failed, "".join(report)


@pytest.mark.parametrize("name", CALLABLE_EXPORTS)
def test_editor_finds_signature_and_docstring(name):
    script = jedi.Script(
        f"from l2lab import {name}\n{name}(",
        project=jedi.Project(ROOT),
        environment=jedi.InterpreterEnvironment(),
    )
    (definition,) = script.infer(2, 1)
    assert "Examples" in definition.docstring() and script.get_signatures()[0].params


def test_type_checker_sees_exports_and_options(tmp_path, monkeypatch):
    lines = [
        "from l2lab import sample_posterior, train",
        "train([[0.0]], [0], epochs=5)[0].weights",
        "train([[0.0]], [0], epoch=5)",
        "train([[0.0]], [0], epochs='5')",
        "sample_posterior([[0.0]], [0], draw=5)",
        "sample_posterior([[0.0]], [0]).no_attribute",
        "from l2lab import no_export",
    ]
    (program := tmp_path / "program.py").write_text("\n".join(lines))
    monkeypatch.chdir(ROOT)
    output, *_ = mypy_api.run([str(program), "--follow-imports=silent"])
    assert set(re.findall(r"program\.py:(\d+): error", output)) == {"3", "4", "5", "6", "7"}, output
    assert (ROOT / "l2lab" / "py.typed").exists()
