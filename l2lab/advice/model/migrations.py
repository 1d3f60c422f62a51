"""Upgrade the content of older model files to the current format version."""

from typing import Any

import numpy as np

type JsonObject = dict[str, Any]


def migrate_from_version_1(content: JsonObject) -> JsonObject:
    """Version 1 mapped a number to (x − mean) · factor within ±clip, which is a transform with two knots."""
    clip, columns, inputs = content["clip"], content["columns"], []
    for column in columns:
        # These entries could be numbers. A null is kept, for validation to reject.
        for key in "missing", "categories":
            column[key] = column[key] and [None if entry is None else str(entry) for entry in column[key]]
    for entry in content["inputs"]:
        if "one_of" in entry:
            inputs.append(entry)
            continue
        mean, factor, is_indicator = entry["mean"], entry["factor"], entry.get("is_missing")
        unscaled = np.array([0, 1 if is_indicator else entry["fill"]])
        present_value, missing_value = np.clip((unscaled - mean) * factor, -clip, clip).tolist()
        knots, levels = [0.0], [present_value]
        if factor and not is_indicator:
            knots, levels = [mean - clip / factor, mean + clip / factor], [-clip, clip]
            columns[entry["column"]]["span"] = knots
        inputs.append({"column": entry["column"], "knots": knots, "levels": levels, "gap": missing_value})
    shared = {key: content[key] for key in ("activation", "lambdas")}
    networks = [network | shared for network in content["networks"]]
    unused = set(content["file_columns"]) - {column["name"] for column in columns}
    target_name = unused.pop() if len(unused) == 1 else None
    return content | {"inputs": inputs, "networks": networks, "target": target_name, "sampled": False}


def migrate_from_version_2(content: JsonObject) -> JsonObject:
    """Version 2 had two classes only, and told the kinds of input apart by their keys."""
    inputs = [entry | {"kind": "one_hot" if "one_of" in entry else "numeric"} for entry in content["inputs"]]
    return content | {"inputs": inputs, "likelihood": "bernoulli"}


def migrate_from_version_3(content: JsonObject) -> JsonObject:
    """Version 3 had no `noise`. Its regressions keep their `target_transform`, which `TransformedTarget` reads."""
    return content | {"noise": None}


MIGRATIONS = [
    migrate_from_version_1,
    migrate_from_version_2,
    migrate_from_version_3,
]  # entry i upgrades version i + 1
