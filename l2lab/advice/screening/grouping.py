"""Test each candidate grouping for leakage, and choose one. Groupings are never chained."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from l2lab.advice.estimators.groups import (
    compute_intraclass_correlation,
    group_duplicates,
)
from l2lab.advice.io.dataset import parse_features
from l2lab.advice.io.messages import format_option
from l2lab.advice.model import Preprocessor
from l2lab.advice.screening import leakage
from l2lab.advice.screening.candidates import (
    Candidate,
    cluster_rows,
    find_run_starts,
    group_by_column,
    is_synonym,
    is_usable,
    list_orders,
    measure_nesting,
    score_groups,
    select_candidates,
)
from l2lab.advice.screening.roles import MAX_LEVELS, Roles
from l2lab.advice.screening.splitters import BLOCK_COUNT, Grouping, Target, cut_blocks, nest_groups

SLOW_TARGET = 0.3  # its intraclass correlation in the blocks of an order


class Leak(NamedTuple):
    size: float  # in skill
    candidate: Candidate
    test: leakage.LeakageTest


def find_grouping(table: pd.DataFrame, target: Target, roles: Roles) -> Grouping:
    """Group by the group column or an id. Then adopt the candidate that leaks most under those folds, if any does."""
    columns, values = parse_features(table[roles.used])
    preprocessor = Preprocessor.fit(columns, values)
    names = [roles.used[index] for index in preprocessor.source_columns]
    inputs = pd.DataFrame(preprocessor.transform(values), columns=names)
    continuous = inputs.loc[:, inputs.iloc[:: 1 + len(inputs) // 5000].nunique() > 10].to_numpy()
    continuous = continuous[:, :: 1 + continuous.shape[1] // 60]
    by_column = {name: group_by_column(table[name], name in [*roles.ids, roles.group]) for name in table}
    categories = {
        name: by_column[name] for name, column in zip(roles.used, columns, strict=True) if column.categories
    }

    duplicates = group_duplicates(values)
    grouping = Grouping(
        duplicates, notes=["Copies of a row stay in one fold."] * bool(np.bincount(duplicates).max() > 1)
    )
    ids = [name for name in roles.ids if is_usable(by_column[name])]
    if key := roles.group or max(ids, key=lambda name: score_groups(target, by_column[name]), default=None):
        note = f"Rows with the same '{key}' stay in one fold."
        grouping = Grouping(nest_groups(by_column[key], duplicates), f"'{key}'", notes=[note])

    def measure_leak(candidate: Candidate, allow_partial: bool) -> Leak:
        """A true predictor also loses skill when its values are held out. So it is left out, as are sort keys."""
        synonyms = [name for name, groups in categories.items() if is_synonym(groups, candidate)]
        others = inputs.drop(columns=[candidate.column, *synonyms], errors="ignore").to_numpy()
        if candidate.positions is not None:
            others = others[:, ~leakage.find_sort_keys(others[candidate.positions.argsort()])]
        test = leakage.measure_leakage(others, target.outcomes, grouping.groups, candidate.groups)
        return Leak(test.compute_leak(allow_partial), candidate, test)

    # Holding out a measurement's values, or a cluster, costs part of the skill even if the rows are independent.
    named = (Candidate(f"'{name}'", by_column[name], name) for name in table if name != key)
    leaks = [
        measure_leak(candidate, candidate.column in [*categories, *roles.excluded])
        for candidate in select_candidates(named, target)
    ]
    orders = select_candidates(list_orders(table, roles, target, grouping.groups), target)
    leaks += [measure_leak(order, True) for order in orders]
    if not key and not any(leak.size for leak in leaks):
        clusters = Candidate("near duplicates", cluster_rows(continuous))
        leaks = [measure_leak(candidate, False) for candidate in select_candidates([clusters], target)]
    leak = _choose_leak(leaks, roles)

    if leak and (name := leak.candidate.column) is not None:
        if name in roles.kept:
            return replace(
                grouping, notes=[*grouping.notes, f"The score holds only for known values of '{name}'."]
            )
        # A model interpolates between the many values of a measurement, so grouping by it discards no signal.
        has_large_group = np.bincount(leak.candidate.groups).max() > len(table) / MAX_LEVELS
        if name in [*categories, *roles.strong_predictors] or (name in roles.used and has_large_group):
            raise ValueError(
                f"'{name}' could identify subjects, or be a predictor. The other columns remove "
                f"{leak.test.baseline_skill:.0%} of the base rate's squared error for known values of it, and "
                f"{leak.test.grouped_skill:.0%} for new ones. Add {format_option('keep', [name])} if new rows will "
                f"have the known values, or {format_option('group', [name])} if they will have new ones"
            )
        grouping, leak = _adopt_candidate(grouping, leak.candidate, target, roles), None
    if drifting := _follow_drift(grouping, orders, continuous, target, roles):
        return drifting
    return _adopt_candidate(grouping, leak.candidate, target, roles) if leak else grouping


def _choose_leak(leaks: list[Leak], roles: Roles) -> Leak | None:
    """Nested groupings leak alike. Of those, prefer a kept column, an unused one, a used one, and then the others."""
    threshold = 0.75 * max((leak.size for leak in leaks), default=0)

    def get_rank(leak: Leak) -> tuple[bool, bool, bool]:
        name = leak.candidate.column
        return name not in roles.kept, name is None, name in roles.used

    return min((leak for leak in leaks if leak.size > threshold), key=get_rank, default=None)


def _follow_drift(
    grouping: Grouping, orders: list[Candidate], inputs: leakage.Matrix, target: Target, roles: Roles
) -> Grouping | None:
    """Adopt an order along which the columns drift. A slow target then leaks under any folds, which hides the leak."""
    for order in orders:
        assert order.positions is not None
        rows = find_run_starts(order.positions, grouping.groups)
        if leakage.find_drifting_columns(inputs[rows], target.outcomes[rows]).any():
            blocks = cut_blocks(order.positions.to_numpy(), 2 * BLOCK_COUNT)
            is_slow = compute_intraclass_correlation(target.outcomes, blocks) > SLOW_TARGET
            is_confounded = is_slow and not leakage.has_synchronous_change(
                inputs[rows], target.outcomes[rows]
            )
            return replace(_adopt_candidate(grouping, order, target, roles), is_confounded=is_confounded)
    return None


def _adopt_candidate(grouping: Grouping, candidate: Candidate, target: Target, roles: Roles) -> Grouping:
    """Return the candidate's grouping. If the two cross, the group column wins, and an id loses."""
    groups, positions = candidate.groups, None
    note = f"Rows with the same {candidate.source}" if candidate.column else candidate.source.capitalize()
    note += " leak the target to each other, so they stay in one fold."
    if candidate.positions is not None:
        ranks, strata = candidate.positions, target.stratify(np.arange(len(groups)))
        counts = pd.crosstab(cut_blocks(ranks.to_numpy(), 2), strata, normalize="columns")
        if not target.likelihood.is_regression and (counts.max() == 1).any():  # each fold needs each class
            ranks = ranks.groupby(strata).rank(pct=True)
        positions = ranks.to_numpy()
        groups = cut_blocks(positions, BLOCK_COUNT)
        note = (
            f"Neighbours in {candidate.source} leak the target to each other, so the folds follow that order."
        )
    nested = nest_groups(grouping.groups, groups)
    if not grouping.source or measure_nesting(groups, grouping.groups) > 0.8:
        return Grouping(nested, candidate.source, positions, [*grouping.notes, note])
    message = "The target leaks through {} across the folds, so the score may be too high."
    if roles.group:
        return replace(grouping, unresolved_leaks=[message.format(candidate.source)])
    unresolved_leaks = [message.format(grouping.source)] * bool(
        score_groups(target, grouping.groups) > leakage.MIN_Z_SCORE
    )
    return Grouping(groups, candidate.source, positions, [note], unresolved_leaks)
