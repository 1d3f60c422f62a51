"""Validation of users' arguments. Each check raises a ValueError that names the parameter and the value."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from numbers import Integral, Real
from typing import Any, TypeIs

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Hidden = tuple[int, ...]  # the number of units in each hidden layer
type Columns = tuple[Hashable, ...] | None  # the feature names, if X was a DataFrame


def check_integer(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    return int(value)


def check_real(name: str, value: object, *, allow_zero: bool = False) -> float:
    """Accept a finite positive number, or a finite non-negative one if `allow_zero`."""
    if not isinstance(value, Real) or not math.isfinite(value) or value < 0 or not (allow_zero or value):
        raise ValueError(f"{name} must be a finite number {'≥' if allow_zero else '>'} 0, not {value!r}")
    return float(value)


def check_fraction(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}")
    return float(value)


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_options[T](options_type: type[T], keywords: Mapping[str, object]) -> T:
    """Build the dataclass `options_type` from `keywords`, and name any unknown keyword."""
    for name in keywords:
        check_choice("an option", name, list(options_type.__annotations__))
    return options_type(**keywords)


def is_collection(value: object) -> TypeIs[Iterable[Any]]:
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0


def list_entries(name: str, value: object) -> list[Any]:
    """Lists, ranges and arrays enumerate networks; a number or a tuple describes one network."""
    if isinstance(value, Mapping):
        raise ValueError(f"{name} must be a list, not the mapping {value!r}")
    if getattr(value, "ndim", 1) == 2:  # iterating over a DataFrame would yield its column names
        value = np.asarray(value)
    entries = list(value) if is_collection(value) and not isinstance(value, tuple) else [value]
    if not entries:
        raise ValueError(f"{name} is empty")
    return entries


def check_hidden(hidden: object) -> Hidden:
    widths = tuple(hidden) if is_collection(hidden) else (hidden,)
    return tuple(check_integer(f"the number of units in each layer of hidden={hidden!r}", w) for w in widths)


def check_lambdas(lambdas: object, hidden: Hidden) -> NDArray[np.float64]:
    """Return λ with shape (networks, weight layers)."""
    layer_count, rows = len(hidden) + 1, []
    for i, entry in enumerate(list_entries("lambdas", lambdas)):
        if isinstance(entry, Mapping | AbstractSet):
            raise ValueError(f"lambdas[{i}] must be a tuple in the order of the layers, not {entry!r}")
        values = list(entry) if is_collection(entry) else [entry] * layer_count
        if len(values) != layer_count:
            raise ValueError(
                f"lambdas[{i}] has {len(values)} values, but hidden={hidden} has {layer_count} weight layers"
            )
        rows.append([check_real(f"λ in lambdas[{i}]", value, allow_zero=True) for value in values])
    return np.array(rows)


def fill_masked[T](values: T) -> T | NDArray[Any]:
    """Replace the masked entries of a masked array by NaN. `np.asarray` would expose their fill values."""
    if isinstance(values, list | tuple) and any(map(np.ma.is_masked, values)):  # a list of masked rows
        return fill_masked(np.ma.stack(values))
    if not np.ma.is_masked(values):
        return values
    masked = np.ma.asanyarray(values)
    filled = np.array(masked.data, float if masked.dtype.kind in "biuf" else object)
    filled[np.ma.getmaskarray(masked)] = np.nan
    return filled


def check_inputs(X: ArrayLike, name: str = "X") -> NDArray[np.float32]:
    """Return X as a finite float32 matrix of shape (samples, features)."""
    if np.iscomplexobj(X):
        raise ValueError(f"{name} must hold real numbers, not complex ones")
    try:
        with np.errstate(over="ignore"):
            inputs = np.asarray(fill_masked(X), dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a table of numbers: {error}") from None
    if inputs.ndim and not len(inputs):
        raise ValueError(f"{name} has no rows")
    if inputs.ndim != 2 or not inputs.shape[1]:
        raise ValueError(f"{name} must have the shape (samples, features), not {inputs.shape}")
    if not np.isfinite(inputs).all():
        row, column = np.argwhere(~np.isfinite(inputs))[0]
        is_missing = np.isnan(inputs[row, column])
        cause = (
            "NaN or masked: impute it, or drop the row"
            if is_missing
            else "infinite, or too large for float32"
        )
        raise ValueError(f"{name}[{row}, {column}] is {cause}")
    return inputs


def get_column_names(X: object) -> Columns:
    return tuple(X.columns) if hasattr(X, "columns") else None


def match_inputs(X: Any, feature_count: int, columns: Columns, name: str = "X") -> NDArray[np.float32]:
    """Return X with its features in training order: matched by name if both have names, else by position."""
    names = get_column_names(X)
    if columns and names and names != columns:
        if missing := [column for column in columns if column not in names]:
            raise ValueError(f"{name} lacks the columns {missing[:8]}, which the training data had")
        if len(set(names)) < len(names) or len(set(columns)) < feature_count:
            raise ValueError(f"the columns of {name} cannot be matched by name, since a name repeats")
        X = X[list(columns)]
    inputs = check_inputs(X, name)
    if inputs.shape[1] != feature_count:
        raise ValueError(f"{name} has {inputs.shape[1]} columns, but the training data had {feature_count}")
    return inputs


def check_vector(values: ArrayLike, name: str, row_count: int) -> NDArray[np.float64]:
    """Return one finite number for each of the `row_count` rows of X."""
    array = np.asarray(fill_masked(values))
    if array.ndim != 1:
        raise ValueError(f"{name} must have the shape (samples,), not {array.shape}")
    if len(array) != row_count:
        raise ValueError(f"X has {row_count} rows, but {name} has {len(array)} values")
    if array.dtype.kind in "biuf":
        numbers = array.astype(float)
    else:  # text is refused even if it spells a number, and pandas' NA cannot be cast
        numbers = np.array([float(v) if isinstance(v, Real | np.bool_) else np.nan for v in array.tolist()])
    if not (is_finite := np.isfinite(numbers)).all():
        row = int(is_finite.argmin())
        raise ValueError(f"{name} must hold finite numbers, but {name}[{row}] is {array.tolist()[row]!r}")
    return numbers


def check_samples(
    X: ArrayLike, y: ArrayLike, prefix: str = ""
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Return finite features and targets. The likelihood checks the range of the targets."""
    inputs = check_inputs(X, f"{prefix}X")
    return inputs, check_vector(y, f"{prefix}y", len(inputs))


def check_row_weights(
    row_weights: ArrayLike, row_count: int, name: str = "row_weights"
) -> NDArray[np.float64]:
    weights = check_vector(row_weights, name, row_count)
    if (weights < 0).any() or not weights.any():
        raise ValueError(f"{name} must be non-negative, and the weights must not all be zero")
    return weights
