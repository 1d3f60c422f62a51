"""Find λ*, the λ with the lowest validation loss, in a table of runs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from l2lab.study.columns import get_lambda_columns, get_setting_columns

TIE_TOLERANCE = 1e-4  # closer losses are tied: a hundredth of their sampling error on 2,000 samples
# Options that take a network to a minimum of its objective. Notebook 9 checks them against Adam.
TO_CONVERGENCE = {"optimizer": "lbfgs"}


def _compute_group_ids(runs: pd.DataFrame, by: Sequence[str]) -> pd.Series:
    return runs.groupby(list(by) or np.zeros(len(runs)), dropna=False, sort=False).ngroup()


def select_tied_runs(
    runs: pd.DataFrame, by: Sequence[str] = (), tolerance: float = TIE_TOLERANCE
) -> pd.DataFrame:
    """Return the runs within `tolerance` of the lowest `val_loss` of their `by` group, excluding diverged runs."""
    runs = runs.reset_index(drop=True)
    loss = runs.val_loss.mask(runs.diverged) if "diverged" in runs else runs.val_loss
    min_loss = loss.groupby(_compute_group_ids(runs, by)).transform("min")
    if min_loss.isna().any():
        raise ValueError(
            f"every run diverged, for {runs[min_loss.isna()].iloc[0][list(by)].to_dict() or 'all λ'}"
        )
    return runs[loss <= min_loss + tolerance]


def best_runs(runs: pd.DataFrame, by: Sequence[str] = (), over: Sequence[str] = ()) -> pd.DataFrame:
    """Select the run with the lowest validation loss in each group. A diverged run is never selected.

    Parameters
    ----------
    runs : DataFrame
        Rows of `sweep`, or any table with the column ``val_loss``.
    by : sequence of str, default=()
        The columns that define the groups. By default the whole table is one.
    over : sequence of str, default=()
        Ties go to the smallest values of these columns: by default λ₁, then λ₂ and so on, then the epoch.

    Returns
    -------
    DataFrame
        A row for each group. Its index is the row's position in `runs`.

    Examples
    --------
    >>> import pandas as pd
    >>> from l2lab.study.optima import best_runs
    >>> runs = pd.DataFrame({"lambda_1": [0.01, 0.1, 1], "val_loss": [0.5, 0.4, 0.4]})
    >>> best_runs(runs).lambda_1.tolist()
    [0.1]
    """
    tied = select_tied_runs(runs, by)
    sort_columns = list(over) or [*get_lambda_columns(runs), *runs.filter(["epoch"])]
    best = tied.sort_values(sort_columns, kind="stable").groupby(_compute_group_ids(tied, by)).head(1)
    return best.sort_index()


def best_lambda(runs: pd.DataFrame, layer: int | None = None) -> pd.DataFrame:
    """Find λ*, the λ with the lowest validation loss, for each setting and replicate.

    Zero and diverged runs are never λ*, and ties go to the smallest λ.

    Parameters
    ----------
    runs : DataFrame
        Rows of `sweep`. Every column that is neither λ nor a metric counts as a setting.
    layer : int, default=None
        The weight layer, counted from 1, whose λ is searched for each value of the others. By default the layers
        share one λ.

    Returns
    -------
    DataFrame
        The best runs, with further columns. ``best_lambda`` is λ*, and ``grid_step`` the mean ratio of neighbouring λ.
        ``optimum`` is "plateau" if three or more λ tie, or two at an end of the grid; "edge" if λ* is at an end;
        "unsettled" if that run or a neighbour has not settled; and otherwise "interior". Except in the last case λ* is
        censored to the interval from ``low`` to ``high``, which may be zero and infinity. ``width`` is the number of
        units in the last hidden layer, and ``depth`` the number of hidden layers.

    Examples
    --------
    >>> from l2lab import D1, best_lambda, sweep
    >>> runs = sweep(D1, n_train=[20, 80], replicates=3, optimizer="lbfgs", n_val=300)
    >>> len(runs), len(best_lambda(runs))
    (96, 6)
    """
    lambda_columns, keys = get_lambda_columns(runs), get_setting_columns(runs)
    column = f"lambda_{layer or 1}"
    if column not in lambda_columns or runs[column].isna().any():
        raise ValueError(f"not every network has a weight layer {layer or 1} with a λ; layer counts from 1")
    if layer is not None:
        keys += [other for other in lambda_columns if other != column]
    elif (runs[lambda_columns].max(axis=1) != runs[lambda_columns].min(axis=1)).any():
        raise ValueError("the layers have different λ: pass layer, as in best_lambda(runs, layer=2)")
    _check_candidate_count(runs, keys, column)

    runs = runs[runs[column] > 0].reset_index(drop=True)
    group_ids, best = _compute_group_ids(runs, keys), best_runs(runs, keys, [column])
    optima = _classify_optima(runs, column, select_tied_runs(runs, keys)[column], group_ids)
    best = best.set_index(group_ids[best.index]).sort_index()
    widths = [[int(w) for w in str(text).split("-") if w] for text in best.hidden]
    shape = {"width": [w[-1] if w else 0 for w in widths], "depth": list(map(len, widths))}
    grids = runs[column].groupby(group_ids)
    grid_step = (grids.max() / grids.min()) ** (1 / (grids.nunique() - 1).clip(1))
    return best.assign(**shape, best_lambda=best[column], grid_step=grid_step, **optima).reset_index(
        drop=True
    )


def _check_candidate_count(runs: pd.DataFrame, keys: list[str], column: str) -> None:
    """Reject a search over a single λ, and name any derived columns that split the search."""

    def has_single_candidate(by: list[str]) -> bool:
        return runs[column].groupby(_compute_group_ids(runs, by).to_numpy()).nunique().min() < 2

    if not has_single_candidate(keys):
        return
    cell_keys = list(runs.filter(["n_train", "hidden", "replicate", "epoch"]))
    if not has_single_candidate(cell_keys) and (
        derived := [name for name in keys if has_single_candidate([*cell_keys, name])]
    ):
        raise ValueError(
            f"runs with different λ also differ in {derived}, which count as settings and leave one λ per "
            "search: add such columns after best_lambda, not before"
        )
    raise ValueError("best_lambda needs at least 2 values of λ per setting, but some settings have 1")


def _classify_optima(
    runs: pd.DataFrame, column: str, tied_lambdas: pd.Series, group_ids: pd.Series
) -> dict[str, np.ndarray]:
    """Return each group's `optimum`, `low` and `high`, given the λ that tie for its lowest loss."""
    grid = runs[column].where(runs.val_loss.notna() & ~runs.get("diverged", np.False_))
    settled, ties = runs.get("settled", np.True_), tied_lambdas.groupby(group_ids[tied_lambdas.index])
    min_tied, max_tied = ties.min(), ties.max()
    at_min, at_max = min_tied == grid.groupby(group_ids).min(), max_tied == grid.groupby(group_ids).max()
    # If the loss still oscillates, the true optimum may lie anywhere up to the nearest settled run.
    below = grid.where(settled & (grid < group_ids.map(min_tied))).groupby(group_ids).max().fillna(0)
    above = grid.where(settled & (grid > group_ids.map(max_tied))).groupby(group_ids).min().fillna(np.inf)
    unsettled = (~settled & grid.between(group_ids.map(below), group_ids.map(above))).groupby(group_ids).any()
    edge = at_min | at_max
    plateau = ties.nunique() >= 3 - edge
    return {
        "optimum": np.select([plateau, edge, unsettled], ["plateau", "edge", "unsettled"], "interior"),
        "low": np.where(unsettled | at_min, below, min_tied),
        "high": np.select([unsettled | at_max, plateau], [above, max_tied], min_tied),
    }


def check_single_checkpoint(runs: pd.DataFrame, by: str | list[str]) -> None:
    """Reject an average over several checkpoints of the same network."""
    if {"epoch", "replicate"} <= set(runs):
        keys = list({"replicate", *([by] if isinstance(by, str) else by)})
        if "epoch" not in keys and (runs.groupby(keys).epoch.nunique() > 1).any():
            raise ValueError("the runs have several checkpoints: select one, as in runs[runs.epoch == 5000]")


def average_lambdas(best: pd.DataFrame, by: str | list[str]) -> pd.DataFrame:
    """Average λ* over replicates: geometrically, with the standard error as a factor, and arithmetically.

    `censored_fraction` is the fraction of the optima that are not interior.
    """
    check_single_checkpoint(best, by)
    groups = best.assign(log=np.log(best.best_lambda), is_censored=best.optimum != "interior").groupby(by)
    return pd.DataFrame(
        {
            "geometric": np.exp(groups.log.mean()),
            "error_factor": np.exp(groups.log.sem()),
            "arithmetic": groups.best_lambda.mean(),
            "error": groups.best_lambda.sem(),
            "censored_fraction": groups.is_censored.mean(),
            "val_loss": groups.val_loss.mean(),
        }
    )
