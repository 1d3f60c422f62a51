"""Find the rows that must share a fold: by an id, another column, an order, and last by similarity."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from l2lab.advice.estimators.design_effect import compute_residuals
from l2lab.advice.estimators.groups import (
    Groups,
    compute_intraclass_correlation,
    encode_groups,
    group_duplicates,
)
from l2lab.advice.io.dataset import parse_features
from l2lab.advice.io.messages import format_option
from l2lab.advice.model import Preprocessor
from l2lab.advice.screening.clusters import are_near_duplicates, cluster_rows
from l2lab.advice.screening.leakage import (
    CLUSTER_LEAK,
    MIN_Z_SCORE,
    LeakageTest,
    can_leak,
    is_usable,
    measure_leakage,
    measure_shared_outcome,
    select_continuous,
)
from l2lab.advice.screening.orders import find_sort_keys, list_orders, measure_serial_dependence, sample_order
from l2lab.advice.screening.roles import DROPPED, MAX_LEVELS, Roles
from l2lab.advice.screening.splitters import BLOCK_COUNT, Grouping, Target, cut_blocks, nest_groups

MAX_TESTED_COLUMNS = 4  # those whose groups share the target most


class ColumnLeak(NamedTuple):
    size: float  # in skill
    name: str
    test: LeakageTest


def find_grouping(table: pd.DataFrame, target: Target, roles: Roles, rows: str | None) -> Grouping:
    """Run each test under the folds that the tests before it chose. `rows` is as in `advise`."""
    columns, values = parse_features(table[roles.used])
    preprocessor = Preprocessor.fit(columns, values)
    names = [roles.used[index] for index in preprocessor.source_columns]
    search = _Search(
        table,
        pd.DataFrame(preprocessor.transform(values), columns=names),
        target,
        roles,
        {name: _group_by_column(table[name], name in [*roles.ids, roles.group]) for name in table},
        [name for name, column in zip(roles.used, columns, strict=True) if column.categories],
    )
    grouping = search.group_by_id(group_duplicates(values))
    leak = search.find_leaking_column(grouping.groups)
    if leak and leak.name in roles.kept:
        grouping = replace(
            grouping, notes=[*grouping.notes, f"The score holds only for known values of '{leak.name}'."]
        )
    elif leak and not search.could_be_predictor(leak.name):
        note = f"Rows with the same '{leak.name}' leak the target to each other, so they stay in one fold."
        grouping = search.combine(
            grouping, Grouping(search.by_column[leak.name], f"'{leak.name}'", notes=[note])
        )
        leak = None
    order = None if rows == "independent" else search.find_order(grouping.groups)
    # The folds of a series hold out the values of a column that follows it, such as the year.
    is_held_out = leak and order and _measure_nesting(order.groups, search.by_column[leak.name]) > 0.5
    if leak and leak.name not in roles.kept and not is_held_out:
        raise ValueError(
            f"'{leak.name}' could identify subjects, or be a predictor. The other columns remove "
            f"{leak.test.baseline_skill:.0%} of the base rate's squared error for known values of it, and "
            f"{leak.test.grouped_skill:.0%} for new ones. Add {format_option('keep', [leak.name])} if new rows "
            f"will have the known values, or {format_option('group', [leak.name])} if they will have new ones"
        )
    if order:
        return search.combine(grouping, order)
    if rows == "clustered" or not (
        rows or leak or grouping.unresolved_leaks
    ):  # clusters would repeat a known leak
        return search.group_similar_rows(grouping, is_requested=bool(rows))
    return grouping


@dataclass(frozen=True)
class _Search:
    table: pd.DataFrame
    inputs: pd.DataFrame  # of the used columns, each input under the name of its column
    target: Target
    roles: Roles
    by_column: dict[str, Groups]
    categorical: list[str]

    def group_by_id(self, duplicates: Groups) -> Grouping:
        """Group by the group column, or by the id that shares the target most. A dropped id comes last."""

        def get_rank(name: str) -> tuple[bool, float]:
            score = measure_shared_outcome(self.target.outcomes, self.by_column[name])
            return self.roles.excluded[name] != DROPPED, score

        ids = [name for name in self.roles.ids if is_usable(self.by_column[name])]
        if key := self.roles.group or max(ids, key=get_rank, default=None):
            note = f"Rows with the same '{key}' stay in one fold."
            return Grouping(nest_groups(self.by_column[key], duplicates), f"'{key}'", notes=[note])
        has_copies = bool(np.bincount(duplicates).max() > 1)
        return Grouping(duplicates, notes=["Copies of a row stay in one fold."] * has_copies)

    def find_leaking_column(self, baseline: Groups) -> ColumnLeak | None:
        """Nested columns leak alike. Of the largest leaks, prefer a kept column, and then an unused one."""
        outcomes, roles = self.target.outcomes, self.roles
        names = [name for name, groups in self.by_column.items() if can_leak(outcomes, groups)]
        names.sort(key=lambda name: -compute_intraclass_correlation(outcomes, self.by_column[name]))
        dropped = [name for name in names if roles.excluded.get(name) == DROPPED]
        others = [name for name in names if name not in dropped]  # ranked apart, so that none is displaced
        leaks = [
            self._measure_column_leak(name, baseline)
            for name in others[:MAX_TESTED_COLUMNS] + dropped[:MAX_TESTED_COLUMNS]
            if not np.array_equal(self.by_column[name], baseline)
        ]
        threshold = 0.75 * max((leak.size for leak in leaks), default=0)
        largest = [leak for leak in leaks if leak.size > threshold]
        return min(
            largest, key=lambda leak: (leak.name not in roles.kept, leak.name in roles.used), default=None
        )

    def _measure_column_leak(self, name: str, baseline: Groups) -> ColumnLeak:
        """A true predictor also loses skill when its values are held out. So it is left out, with its synonyms."""
        groups = self.by_column[name]
        nested = [
            other
            for other in self.categorical
            if 1
            in (
                _measure_nesting(self.by_column[other], groups),
                _measure_nesting(groups, self.by_column[other]),
            )
        ]
        inputs = self.inputs.drop(columns=[name, *nested], errors="ignore").to_numpy()
        test = measure_leakage(inputs, self.target.outcomes, baseline, groups)
        # Holding out a measurement's values costs part of the skill even if the rows are independent.
        return ColumnLeak(test.compute_leak(name in [*self.categorical, *self.roles.excluded]), name, test)

    def could_be_predictor(self, name: str) -> bool:
        """A model interpolates between the many values of a measurement, so grouping by it discards no signal."""
        has_large_group = np.bincount(self.by_column[name]).max() > len(self.table) / MAX_LEVELS
        is_strong = name in [*self.categorical, *self.roles.strong_predictors]
        return is_strong or (name in self.roles.used and bool(has_large_group))

    def find_order(self, baseline: Groups) -> Grouping | None:
        """Return the blocks of the first order with dependent residuals that leaks, or along which an input drifts.

        A drifting input lets a slow target leak under any folds, so that the trees lose no skill.
        """
        outcomes, is_regression = self.target.outcomes, self.target.likelihood.task == "regression"
        y = pd.Series(self.target.values, dtype=float if is_regression else "category")
        for source, key in list_orders(self.table, self.roles):
            ranks = key.rank(method="first", pct=True, na_option="top")
            rows = sample_order(ranks, baseline)
            names = find_sort_keys(self.table[self.roles.used].iloc[rows], y.iloc[rows])
            keys, inputs = self.inputs[names].to_numpy(), self.inputs.drop(columns=names).to_numpy()
            if key.name in self.table and key.dtype.kind in "iuf" and key.name not in self.roles.ids:
                keys = np.column_stack(
                    [keys, ranks]
                )  # a measurement that is not used is still only a sort key
            dependence = measure_serial_dependence(inputs[rows], outcomes[rows], keys[rows])
            blocks = cut_blocks(ranks.to_numpy(), 2 * BLOCK_COUNT)
            if dependence.is_significant and (
                dependence.has_drift or measure_leakage(inputs, outcomes, baseline, blocks).compute_leak(True)
            ):
                positions = self.target.interleave_classes(ranks)
                note = (
                    f"Neighbours in {source} leak the target to each other, so the folds follow that order."
                )
                blocks = cut_blocks(positions, BLOCK_COUNT)
                return Grouping(blocks, source, positions, [note], is_confounded=dependence.is_confounded)
        return None

    def group_similar_rows(self, grouping: Grouping, is_requested: bool) -> Grouping:
        """Group near duplicates that leak. Looser clusters are ambiguous, and raise a ValueError unless requested."""
        inputs, outcomes = self.inputs.to_numpy(), self.target.outcomes
        points, residuals = select_continuous(inputs), compute_residuals(inputs, outcomes, grouping.groups)
        clusterings = cluster_rows(points, outcomes.shape[1])
        # The coarsest clusters whose residuals agree are the least likely to split a subject.
        agreeing = [clusters for clusters in clusterings if can_leak(residuals, clusters)]
        if is_requested and not clusterings:
            raise ValueError(
                "rows='clustered' needs 3 numeric columns that form 6 clusters: name the subject with `group`"
            )
        if not (is_requested or agreeing):
            return grouping
        clusters = (agreeing or clusterings)[-1]
        test = measure_leakage(inputs, outcomes, grouping.groups, clusters)
        if not (is_requested or test.compute_leak(False, CLUSTER_LEAK)):
            return grouping
        if are_near_duplicates(
            points, best := max(clusterings, key=partial(measure_shared_outcome, residuals))
        ):
            note = "Near duplicates leak the target to each other, so they stay in one fold."
            return self.combine(grouping, Grouping(best, "near duplicates", notes=[note]))
        if not is_requested:
            raise ValueError(
                "similar rows share the target: they could be one subject's, or follow a fine-grained signal. "
                f"The columns remove {test.baseline_skill:.0%} of the base rate's squared error for rows like the "
                f"known ones, and {test.grouped_skill:.0%} for new clusters of rows. Add "
                f"{format_option('rows', ['independent'])} if each row is a subject of its own. Otherwise add "
                f"{format_option('rows', ['clustered'])}, or better a column that names the subject"
            )
        combined = self.combine(
            grouping, Grouping(clusters, "similar rows", notes=["Similar rows stay in one fold."])
        )
        caveat = "A subject's rows may lie in several clusters, so the score may be too high."
        return replace(combined, unresolved_leaks=[*combined.unresolved_leaks, caveat])

    def combine(self, old: Grouping, new: Grouping) -> Grouping:
        """Nest the `old` groups in the `new`. They are never chained: if they cross, only the group column wins."""
        if not old.source or _measure_nesting(new.groups, old.groups) > 0.8:
            return replace(
                new,
                groups=nest_groups(old.groups, new.groups),
                notes=old.notes + new.notes,
                unresolved_leaks=old.unresolved_leaks,
            )
        chosen, other = (old, new) if self.roles.group else (new, old)
        message = f"The target leaks through {other.source} across the folds, so the score may be too high."
        does_leak = other is new or measure_shared_outcome(self.target.outcomes, old.groups) > MIN_Z_SCORE
        return replace(
            chosen,
            unresolved_leaks=old.unresolved_leaks + [message] * bool(does_leak),
            is_confounded=new.is_confounded,
        )


def _group_by_column(cells: pd.Series, is_id: bool) -> Groups:
    """An id that hardly repeats may have been typed on the first of each subject's rows only."""
    return encode_groups(
        cells.ffill() if is_id and cells.nunique() >= 0.8 * cells.count() else cells, len(cells)
    )


def _measure_nesting(outer: Groups, inner: Groups) -> float:
    """Return the fraction of rows that are in the same `outer` group as the first row of their `inner` group."""
    return float(np.mean(outer == outer[np.unique(inner, return_index=True)[1]][inner]))
