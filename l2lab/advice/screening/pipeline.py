"""Screen a table: assign the column roles, and then group the rows."""

from dataclasses import dataclass

import pandas as pd
from numpy.typing import ArrayLike

from l2lab.advice.estimators.groups import Groups
from l2lab.advice.io.tables import OneOrMany, ensure_list
from l2lab.advice.model.frames import convert_frame
from l2lab.advice.screening.grouping import find_grouping
from l2lab.advice.screening.roles import assign_roles, describe_strong_predictors
from l2lab.advice.screening.splitters import Grouping, Target
from l2lab.checks import check_choice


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
    rows: str | None = None,
) -> Screening:
    """Exclude unusable columns, and find the rows that must share a fold, using the excluded columns too.

    Parameters
    ----------
    X : DataFrame of shape (rows, columns)
        The features, from pandas or polars, in the order of the file.
    y : array-like of shape (rows,)
        The target.
    keep : str or list of str, default=()
        Columns to use, although they would be excluded.
    group : str, default=None
        A column whose rows must share a fold.
    drop : str or list of str, default=()
        Columns not to use. They may still reveal data leakage.
    task, rows : str, default=None
        As in `advise`.

    Returns
    -------
    Screening
        The used columns as ``features``, the reason for each other one in ``excluded``, and the ``groups`` for
        ``fit`` and for a splitter, which are None if the rows are independent.

    Raises
    ------
    ValueError
        If the score depends on what only the user knows. The message names the settings that answer it.

    Examples
    --------
    >>> from l2lab import read_table
    >>> from l2lab.advice.screening import screen
    >>> X, y = read_table("patients.csv", "outcome")
    >>> screening = screen(X.assign(patient_id=X.index // 2), y)
    >>> screening.excluded, screening.groups[:4].tolist()
    ({'patient_id': 'an id'}, [0, 0, 1, 1])
    """
    if rows:
        check_choice("rows", rows, ("independent", "clustered"))
    X = convert_frame(X)
    table = X.reset_index(drop=True)
    for name in table.select_dtypes("timedelta"):
        table[name] = table[name].dt.total_seconds()
    target = Target.encode(y, task)
    roles = assign_roles(table, target, ensure_list(keep), group, ensure_list(drop))
    grouping = find_grouping(table, target, roles, rows)
    names = [] if grouping.is_confounded else roles.strong_predictors
    cautions = describe_strong_predictors(table, target, names) if names else []
    return Screening(X[roles.used], roles.excluded, grouping, cautions)
