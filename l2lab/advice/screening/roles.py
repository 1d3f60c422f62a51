"""Assign column roles. A column is excluded only if its role is certain, or if it cannot change the result."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import chi2
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from l2lab.advice.estimators.groups import Groups, compute_intraclass_correlation, encode_groups
from l2lab.advice.io.dates import is_date_column
from l2lab.advice.io.messages import format_option, truncate_list
from l2lab.advice.screening.splitters import Target

# Reasons for exclusion, as the report shows them.
ID = "an id"
PROBABLE_ID = "probably an id, and no predictor"
FREE_TEXT = "free text, or too many categories"
DATE = "a date"
TARGET_COPY = "repeats the target"
DROPPED = "dropped, as asked"

MAX_LEVELS = 20  # a column with more distinct values is no ordinary category
SIGNIFICANCE = 0.003  # of the association of a column or a grouping with the target
# The fraction of the target's variance that a strong predictor explains alone.
STRONG_SKILL = {"classification": 0.4, "regression": 0.8}
DECISIVE_SCORE = 0.9  # an accuracy or R²
_ENTITY = "(patient|subject|participant|respondent|person|customer|user|animal|mouse|rat|sample|record|case|row|serial)"
_ID_NAME = re.compile(
    rf".*\b(id|uuid|mrn|pid|seqn)\b.*|.*{_ENTITY}(e?n)?\W?(id|code|no|nr|number|nummer|#)\W*"
    rf"|({_ENTITY}|rownames|unnamed: 0)\W*"
)
_AMBIGUOUS_ID_NAME = re.compile(
    r"(index|key|no|nr|#)\W*"
)  # an id if nearly unique, or else a risk index or a gas


class Roles(NamedTuple):
    used: list[str]
    excluded: dict[str, str]  # the reason, by column name
    ids: list[str]
    kept: list[str]
    group: str | None
    strong_predictors: list[str]  # the strongest first


def assign_roles(
    table: pd.DataFrame, target: Target, kept: list[str], group: str | None, dropped: list[str]
) -> Roles:
    requested = dict.fromkeys([group] if group else [], "the group column") | dict.fromkeys(dropped, DROPPED)
    if unknown := [name for name in [*kept, *requested] if name not in table]:
        raise ValueError(
            f"there is no column {truncate_list(unknown)}; the columns are {truncate_list(table, 60)}"
        )
    has_header = not all(re.fullmatch(r"column \d+", str(name)) for name in table)
    reasons = {name: _find_exclusion_reason(cells, target, has_header) for name, cells in table.items()}
    excluded = {
        name: reason for name in table if (reason := requested.get(name, reasons[name])) and name not in kept
    }
    if not (used := [name for name in table if name not in excluded]):
        raise ValueError(f"every column was excluded: {excluded}. Name those to use in `keep`")
    for name in [name for name in excluded if excluded[name] == PROBABLE_ID]:
        distinct = table[name].dropna().drop_duplicates()
        if _measure_association(distinct, target)[1] < SIGNIFICANCE:
            raise ValueError(
                f"'{name}' could be a row number, an id or a measurement, and it predicts the target. Add "
                f"{format_option('keep', [name])} if it was measured, or "
                f"{format_option('drop', [name])} if it only numbers the rows"
            )
    # A dropped column may hold anything, so it is an id only by its name.
    ids = [name for name in excluded if reasons[name] == ID or excluded[name] in (PROBABLE_ID, FREE_TEXT)]
    skills = pd.Series({name: _measure_association(table[name], target)[0] for name in used})
    strong = skills[skills > STRONG_SKILL[target.likelihood.task]].sort_values(ascending=False, kind="stable")
    return Roles(used, excluded, ids, kept, group, list(strong.index))


def describe_strong_predictors(table: pd.DataFrame, target: Target, names: list[str]) -> list[str]:
    """Return a warning with the score of the best of `names` alone, and of others that nearly predict the target."""
    is_regression, scores = target.likelihood.task == "regression", {}
    tree = (DecisionTreeRegressor if is_regression else DecisionTreeClassifier)(
        min_samples_leaf=5, max_depth=8
    )
    for name in names[:5]:
        inputs = pd.get_dummies(table[[name]].iloc[:: 1 + len(table) // 5000], dtype=float).to_numpy(float)
        y, folds = target.values[:: 1 + len(table) // 5000], KFold(shuffle=True, random_state=0)
        predicted = cross_val_predict(tree.set_params(random_state=0), inputs.clip(-1e38, 1e38), y, cv=folds)
        scores[name] = r2_score(y, predicted) if is_regression else np.mean(predicted == y)
    best, *others = sorted(scores, key=lambda name: -scores[name])
    template = (
        "'{}' alone explains {:.0%} of the variance"
        if is_regression
        else "'{}' alone is right {:.0%} of the time"
    )
    listed = [f"'{name}' {scores[name]:.0%}" for name in others if scores[name] >= DECISIVE_SCORE]
    return [
        ", ".join([template.format(best, scores[best]), *listed])
        + ". Drop a column that is only known later."
    ]


def _find_exclusion_reason(cells: pd.Series, target: Target, has_header: bool) -> str | None:
    present, is_text = cells.dropna(), cells.dtype.kind not in "biuf"
    distinct_count = present.nunique()
    if cells.nunique(dropna=False) == 1:
        return "constant" if distinct_count else "empty"
    if is_date_column(cells):
        return DATE
    is_discrete = is_text or not (present.astype(float) % 1).any()
    if is_discrete and distinct_count >= 5 and _has_id_name(present, has_header):
        return ID
    if _repeats_target(cells, target):
        return TARGET_COPY
    if is_text:
        return (
            FREE_TEXT if distinct_count > max(min(MAX_LEVELS, len(present) / 2), len(present) / 5) else None
        )
    return (
        PROBABLE_ID
        if is_discrete and distinct_count >= 10 and _is_counter(present, target, has_header)
        else None
    )


def _has_id_name(cells: pd.Series, has_header: bool) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", str(cells.name)).lower()
    if _AMBIGUOUS_ID_NAME.fullmatch(words):
        return cells.nunique() > 0.9 * len(cells)
    is_id_name = bool(_ID_NAME.fullmatch(words)) or (has_header and words == "column 1")  # R's row names
    # A column "subject" with a few values that have no digits may hold school subjects.
    return is_id_name and (cells.nunique() > MAX_LEVELS or cells.astype(str).str.contains(r"\d").all())


def _repeats_target(cells: pd.Series, target: Target) -> bool:
    """Whether a column ranks the rows as a numeric target does, or a few values give the class without exception."""
    y = pd.Series(target.values)[cells.notna()]
    has_most_rows = len(y) > len(cells) / 2 and y.nunique() > 1
    if target.likelihood.task == "regression":
        is_numeric = cells.dtype.kind in "iuf" and cells.nunique() > 1
        return has_most_rows and is_numeric and abs(cells.corr(y, "spearman")) > 1 - 1e-9
    if cells.hasnans and len(set(zip(cells.isna(), target.values, strict=True))) == 2:
        return True
    has_few_values = has_most_rows and cells.nunique() <= min(10, len(y) / 4)
    return has_few_values and len(set(zip(cells.dropna(), y, strict=True))) == cells.nunique()


def _is_counter(cells: pd.Series, target: Target, has_header: bool) -> bool:
    """Detect sorted or consecutive integers with one outcome each, and without a header, a common prefix."""
    lower_quartile, median, upper_quartile = cells.quantile([0.25, 0.5, 0.75])
    if not has_header and median >= 1e5 and upper_quartile - lower_quartile < 0.05 * median:
        return True
    counts, steps = cells.value_counts(), np.diff(np.unique(cells))
    is_balanced = counts.groupby(counts).sum().max() >= 0.9 * len(cells)
    is_sorted = cells.is_monotonic_increasing or cells.is_monotonic_decreasing
    if not (is_sorted or (is_balanced and np.mean(steps == np.median(steps)) > 0.6)):
        return False
    return (
        compute_intraclass_correlation(target.outcomes[cells.index], encode_groups(cells, len(cells))) > 0.9
    )


def _measure_association(cells: pd.Series, target: Target) -> tuple[float, float]:
    """Return the fraction of the target's variance between a column's categories or quantile bins, and its p-value."""
    bin_count, outcomes = np.clip(len(cells) // 30, 4, MAX_LEVELS), target.outcomes[cells.index]
    values = np.ceil(bin_count * cells.rank(pct=True)) if cells.dtype.kind in "iuf" else cells
    bins: Groups = pd.factorize(values, use_na_sentinel=False)[0]
    if not bins.any() or not (residuals := outcomes - outcomes.mean(axis=0)).any():
        return 0.0, 1.0
    between = sum(np.sum(np.bincount(bins, column) ** 2 / np.bincount(bins)) for column in residuals.T)
    fraction, rank = between / np.sum(residuals**2), max(1, outcomes.shape[1] - 1)
    return fraction - bins.max() / len(bins), chi2.sf(fraction * len(bins) * rank, bins.max() * rank)
