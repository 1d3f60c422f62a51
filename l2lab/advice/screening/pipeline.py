"""Screen a table: assign the column roles, and then group the rows."""

from dataclasses import dataclass

import pandas as pd
from numpy.typing import ArrayLike

from l2lab.advice.estimators.groups import Groups
from l2lab.advice.io.messages import truncate_list
from l2lab.advice.io.tables import OneOrMany, ensure_list
from l2lab.advice.screening.grouping import find_grouping
from l2lab.advice.screening.roles import assign_roles
from l2lab.advice.screening.splitters import Grouping, Target


@dataclass(frozen=True)
class Screening:
    features: pd.DataFrame
    excluded: dict[str, str]  # the reason, by column name
    ties: Grouping
    cautions: list[str]  # warnings about possible target leakage

    @property
    def groups(self) -> Groups | None:
        """The `groups` argument for `fit` and for a splitter, or None if all rows are independent."""
        return self.ties.groups if self.ties.groups.max() + 1 < len(self.features) else None


def screen(
    X: pd.DataFrame,
    y: ArrayLike,
    keep: OneOrMany[str] = (),
    group: str | None = None,
    drop: OneOrMany[str] = (),
    *,
    task: str | None = None,
) -> Screening:
    """Exclude unusable columns, and find the rows that must share a fold, using the excluded columns too.

    Columns in `keep` are always used, and those in `drop` never. If the score depends on whether a column is a
    predictor or identifies rows, a ValueError asks for one of the settings. `task` is as in `advise`.
    """
    table, target = X.reset_index(drop=True), Target.encode(y, task)
    roles = assign_roles(table, target, ensure_list(keep), group, ensure_list(drop))
    grouping = find_grouping(table, target, roles)
    names = truncate_list(roles.strong_predictors, 5)
    caution = f"One column alone nearly predicts the target: {names}. Drop it if it is only known later."
    return Screening(
        X[roles.used], roles.excluded, grouping, [caution] if names and not grouping.is_confounded else []
    )
