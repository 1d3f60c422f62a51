"""Parse and validate notebook parameters. papermill only warns about unknown names, and guesses types."""

import ast
import re
from collections.abc import Mapping
from pathlib import Path

import nbformat


def read_defaults(path: Path) -> dict[str, object]:
    """Return the assignments of the parameters cell. They must be literals, since overrides are injected after it."""
    cells = nbformat.read(path, as_version=4).cells
    (source,) = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    defaults = {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                defaults[name] = ast.literal_eval(value)
            case _:
                raise ValueError(
                    f"the parameters cell of {path.name} must hold only name = literal, not {ast.unparse(statement)!r}"
                )
    return defaults


def _has_same_type(value: object, default: object) -> bool:
    if isinstance(default, list):
        return isinstance(value, list) and all(
            _has_same_type(item, example) for item in value for example in default[:1]
        )
    return type(value) is type(default) or (type(value), type(default)) == (int, float)


def parse_overrides(text: str, defaults: Mapping[str, object]) -> dict[str, object]:
    """Parse "replicates=9 n_train=[10, 100] generator=moons". Each value must have its default's type."""
    prefix, *tokens = re.split(r"(?:^|[\s,]+)([A-Za-z_]\w*)\s*=\s*", text.strip())
    if prefix:
        raise ValueError(f"parameters are written as name=value, not {prefix!r}")
    overrides = {}
    for name, literal in zip(tokens[::2], tokens[1::2], strict=True):
        if name not in defaults:
            raise ValueError(f"there is no parameter {name!r}; this notebook has {', '.join(defaults)}")
        if name in overrides:
            raise ValueError(f"{name} is given twice")
        try:
            overrides[name] = ast.literal_eval(literal)
        except ValueError, SyntaxError:
            overrides[name] = literal
        if not _has_same_type(overrides[name], defaults[name]):
            raise ValueError(
                f"{name}={literal} is not of the same type as the default, {name}={defaults[name]!r}"
            )
    return overrides
