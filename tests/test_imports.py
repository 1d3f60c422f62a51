"""Imports run one way, down the layers of docs/adding-a-study.md. Imports inside functions count too."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import l2lab
from l2lab.fingerprint import list_dependencies

PACKAGE_DIRECTORY = Path(l2lab.__file__).parent
# A module belongs to its longest prefix here, and may import from its own entry and from later ones.
LAYERS = [
    *("__main__", "explorer", "advice"),
    *("advice.report", "advice.screening", "advice.estimators", "advice.model", "advice.io"),
    *("claims", "plots", "layout", "results", "study", "conventions", "estimation", "formula"),
    *("distributions", "mlp", "mlp.simd"),
    *("parallel", "cache", "fingerprint", "memory", "paths", "checks"),
]


def get_module_name(path):
    return ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {get_module_name(path): path for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))}


def get_layer_index(module):
    # An entry with a dot is a subpackage. A plain module of that name belongs to its parent's layer.
    layers = [
        layer
        for layer in LAYERS
        if "." not in layer or (PACKAGE_DIRECTORY / layer.replace(".", "/") / "__init__.py").exists()
    ]
    prefixes = [layer for layer in layers if f"{module}.".startswith(f"l2lab.{layer}.")]
    assert prefixes, f"{module} is in no layer: add it to LAYERS, or import from the defining module"
    return LAYERS.index(max(prefixes, key=len))


def list_imports(module):
    """Return the modules of l2lab that `module` imports."""
    path, imported = MODULES[module], set()
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.Import(names=aliases):
                imported |= {alias.name for alias in aliases}
            case ast.ImportFrom(module=source, names=aliases, level=level):
                source = resolve_name("." * level + (source or ""), package)
                imported |= {name if (name := f"{source}.{a.name}") in MODULES else source for a in aliases}
    return {name for name in imported if name.partition(".")[0] == "l2lab"}


@pytest.mark.parametrize("module", [name for name in MODULES if name != "l2lab"])
def test_module_imports_no_higher_layer(module):
    own_index = get_layer_index(module)
    assert [name for name in sorted(list_imports(module)) if get_layer_index(name) < own_index] == []


def test_import_graph_has_no_cycle():
    TopologicalSorter({module: list_imports(module) - {module} for module in MODULES}).prepare()


@pytest.mark.parametrize("module", [name for name in MODULES if name != "l2lab"])
def test_cache_key_covers_every_import(module):
    dependencies = set(list_dependencies(module))
    assert {name for dependency in dependencies for name in list_imports(dependency)} <= dependencies
