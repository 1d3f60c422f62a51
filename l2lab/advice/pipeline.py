"""From a file to a saved model and a report. The command, `make advise` and the notebook all call `advise`."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from l2lab.advice.estimators.base import TableEstimator
from l2lab.advice.estimators.l2 import L2Classifier, L2Regressor
from l2lab.advice.estimators.linear import LinearClassifier, LinearRegressor
from l2lab.advice.estimators.names import BOOSTING, L2_NETWORK, LINEAR, POSTERIOR, RIDGE
from l2lab.advice.estimators.posterior import PosteriorClassifier, PosteriorRegressor
from l2lab.advice.evaluation import CrossValidation, ignore_convergence_warnings, select_fit_groups
from l2lab.advice.io.cells import canonicalize_label, normalize_text
from l2lab.advice.io.dataset import Dataset, parse_features
from l2lab.advice.io.layout import FilePath, find_column
from l2lab.advice.io.messages import truncate_list
from l2lab.advice.io.output import generate_output_paths, write_new_file
from l2lab.advice.io.tables import ColumnSelector, MissingCodes, OneOrMany, ensure_list, read_dataset
from l2lab.advice.io.targets import check_target
from l2lab.advice.model import Label, Preprocessor, save_model
from l2lab.advice.report.advice import Advice
from l2lab.advice.report.regularization import Regularization
from l2lab.advice.screening import screen
from l2lab.advice.screening.roles import assign_roles
from l2lab.advice.screening.splitters import Target
from l2lab.checks import check_choice, check_hidden, check_integer
from l2lab.paths import get_output_directory, write_atomically

# On larger tables, posterior averaging gains little for its run time.
MAX_POSTERIOR_ROWS = 20_000
MAX_POSTERIOR_CELLS = 1_000_000  # rows × inputs
_AFFIRMATIVE_LABEL = re.compile(
    r"y(es)?|t(rue)?|pos(itive)?|[1+]|checked|present|ja|wahr|waar|oui|vrai|s[ií]m?|vero|verdadei?ro"
    r"|да|так|tak|evet|是|はい"
)


def advise(
    data: FilePath,
    target: ColumnSelector,
    *,
    task: str | None = None,
    model: str | None = None,
    positive: Label | None = None,
    group: ColumnSelector | None = None,
    rows: str | None = None,
    drop: OneOrMany[ColumnSelector] = (),
    keep: OneOrMany[ColumnSelector] = (),
    categorical: OneOrMany[ColumnSelector] = (),
    missing: MissingCodes = (),
    hidden: int | Sequence[int] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    seed: int = 0,
    out: FilePath | None = None,
) -> Advice:
    """Compare models on a text file or a workbook, and write the recommended one and a report to a directory.

    Parameters
    ----------
    data : str or path-like
        A CSV, TSV, xlsx, xls or ods file.
    target : str or int
        The column to predict. Any column is given by its name, or by its number from 1.
    task : {"binary", "multiclass", "classification", "regression"}, default=None
        Inferred from the target by default.
    model : {"posterior", "linear", "l2"}, default=None
        Score and save only this model.
    positive : label, default=None
        Of two classes, the one that the probabilities are of. By default the affirmative one, or else the rarer.
    group : column, default=None
        Rows with the same value stay in one fold.
    rows : {"independent", "clustered"}, default=None
        Whether each row is a subject of its own, so that neither an order nor similarity is tested, or similar rows
        are one subject's. By default both are tested.
    drop, keep : column or list of columns, default=()
        Columns to leave out, and to use although they would be excluded.
    categorical : column or list of columns, default=()
        Columns whose numbers are codes.
    missing : list or dict, default=()
        More missing-value codes, such as ``"-999"`` and ``"glucose=0"``, or a mapping as in `read_table`.
    hidden : int or sequence of int, default=None
        The units in each hidden layer of both networks.
    sheet, encoding : str, default=None
        As in `read_table`.
    seed : int, default=0
        Seeds the folds and the initial weights.
    out : str or path-like, default=None
        The output directory, by default a new one in ``results/advice``. If it holds a model, the new one goes to a
        subdirectory.

    Returns
    -------
    Advice
        The verdict, the scores and the saved model.

    Raises
    ------
    ValueError
        If the file or a setting is invalid, or the score depends on what only the user knows.

    Examples
    --------
    >>> from l2lab import advise
    >>> advice = advise("patients.csv", target="outcome", model="linear", hidden=4, out="trial")
    >>> advice.verdict, advice.used, advice.positive
    ('can predict', ['age', 'dose', 'ward'], 'ill')
    """
    if isinstance(missing, Mapping):
        missing = [
            f"{column or ''}={code}" for column, codes in missing.items() for code in ensure_list(codes)
        ]
    settings: dict[str, object] = {"target": target, "task": task, "model": model, "positive": positive}
    settings |= {"group": group, "rows": rows, "drop": drop, "keep": keep, "categorical": categorical}
    settings |= {"missing": missing, "hidden": hidden, "sheet": sheet, "encoding": encoding, "seed": seed}
    check_integer("seed", seed, 0)
    hidden_sizes = check_hidden(hidden) if hidden else None
    if model:
        check_choice("model", model, ("posterior", "linear", "l2"))
    file = Path(data).expanduser().absolute()
    codes = _parse_missing_codes(missing)
    dataset, dropped = read_dataset(
        file,
        target,
        task=task,
        categorical=categorical,
        missing=codes,
        drop=drop,
        sheet=sheet,
        encoding=encoding,
    )
    names, target_name = list(dataset.schema.columns), dataset.schema.target_name
    kept = [find_column(names, selector) for selector in ensure_list(keep)]
    group_name = find_column(names, group) if group else None
    if target_name in (group_name, *kept):
        raise ValueError(f"'{target_name}' is the target, so `keep` and `group` cannot name it")
    if conflicts := sorted(set(dropped) & set(kept)):
        raise ValueError(f"both `keep` and `drop` name {truncate_list(conflicts)}")
    if dataset.task != "binary" and positive not in (None, ""):
        raise ValueError(f"`positive` needs a target of two classes, but the task is {dataset.task}")
    dataset = _exclude_empty_rows(dataset, kept, group_name, dropped)
    positive_class = choose_positive_class(dataset.target, positive) if dataset.task == "binary" else None
    screening = screen(
        dataset.features, dataset.target, kept, group_name, dropped, task=dataset.task, rows=rows
    )
    encoded = Target.encode(dataset.target, dataset.task)

    estimators, model_name = _create_estimators(dataset.task == "regression", model, hidden_sizes, seed)
    if model_name:
        candidates: dict[str, TableEstimator | None] = {model_name: estimators[model_name]}
    else:
        candidates = {**estimators, BOOSTING: None}
        if not _is_posterior_affordable(screening.features):
            del candidates[POSTERIOR]

    parent = Path(out or get_output_directory() / "advice").expanduser().absolute()
    _check_writable(parent)
    recommended, results = CrossValidation(
        candidates, screening.features, encoded, screening.ties, seed
    ).evaluate()
    effects_name = POSTERIOR if POSTERIOR in candidates else recommended
    groups = select_fit_groups(encoded, screening.ties.groups, np.arange(len(dataset.target)))
    l2_network = estimators[L2_NETWORK].set_params(n_jobs=-1)
    used = replace(dataset, features=screening.features)
    with ignore_convergence_warnings():
        for name in {L2_NETWORK, recommended, effects_name}:
            estimators[name].fit_dataset(used, groups)
    models = [estimators[name].model_ for name in (recommended, effects_name)]
    if dataset.task == "binary":  # the classes stay sorted, so that `positive` changes no fit
        models = [replace(model, positive_index=model.classes.index(positive_class)) for model in models]
    advice = Advice(
        file,
        settings,
        dataset,
        screening,
        results,
        recommended,
        model=models[0],
        effects_model=models[1],
        l2_network=l2_network,
        regularization=Regularization.estimate(l2_network, used, groups, seed),
        folder=parent,
    )
    directories = chain([parent] if out else [], generate_output_paths(parent, file))
    return next(filter(_try_writing, (replace(advice, folder=directory) for directory in directories)))


def choose_positive_class(y: pd.Series, requested: Label | None) -> Label:
    """Return the class that matches `requested`. The default is an affirmative label, or else the minority class."""
    labels = y.value_counts().sort_index().sort_values(kind="stable").index.tolist()
    if requested in (None, ""):
        affirmative = [label for label in labels if _AFFIRMATIVE_LABEL.fullmatch(normalize_text(label))]
        return (affirmative if affirmative and set(labels) != {1, 2} else labels)[0]
    for label in sorted(labels, key=lambda label: label != requested):  # an exact match comes first
        if canonicalize_label(label) == canonicalize_label(requested):
            return label
    raise ValueError(f"the positive class must be one of {truncate_list(labels)}, not '{requested}'")


def write_example_file() -> Path:
    """Write scikit-learn's breast-cancer data (Wolberg, Street and Mangasarian), with the target "diagnosis"."""
    from sklearn.datasets import load_breast_cancer  # deferred, since a user's table does not need it

    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    path = get_output_directory() / "advice" / "examples" / "breast-cancer.csv"
    with write_atomically(path) as temporary_path:
        X.assign(diagnosis=y.map({0: "malignant", 1: "benign"})).to_csv(temporary_path, index=False)
    return path


def _parse_missing_codes(entries: MissingCodes) -> dict[str | None, list[str]]:
    """Group entries such as "-999" and "glucose=0" by column. The key None applies to every column."""
    codes: dict[str | None, list[str]] = {}
    for column, _, code in (str(entry).rpartition("=") for entry in ensure_list(entries)):
        codes.setdefault(column.strip() or None, []).append(code.strip())
    return codes


def _exclude_empty_rows(dataset: Dataset, kept: list[str], group: str | None, dropped: list[str]) -> Dataset:
    """Exclude the rows without any predictor. A target that was filled down too far would be predictable there."""
    if dataset.features.notna().all(axis=None):
        return dataset
    target = Target.encode(dataset.target, dataset.task)
    used = assign_roles(dataset.features, target, kept, group, dropped).used
    if (has_predictor := dataset.features[used].notna().any(axis=1)).all():
        return dataset
    lines = dataset.lines[has_predictor]
    check_target(dataset.target[has_predictor].set_axis(lines), dataset.task, is_requested=True)
    empty_lines = dataset.lines[~has_predictor]
    note = f"Left out {len(empty_lines):,} rows without any predictor: lines {truncate_list(empty_lines)}."
    X, y = (table[has_predictor].reset_index(drop=True) for table in (dataset.features, dataset.target))
    task = "binary" if dataset.task == "multiclass" and y.nunique() == 2 else dataset.task
    return replace(dataset, features=X, target=y, notes=[note, *dataset.notes], task=task, lines=lines)


def _create_estimators(
    is_regression: bool, model: str | None, hidden: tuple[int, ...] | None, seed: int
) -> tuple[dict[str, TableEstimator], str | None]:
    """Return the models that can be saved, in order of preference, and the name of the one that `model` selects."""
    posterior, l2 = (
        (PosteriorRegressor, L2Regressor) if is_regression else (PosteriorClassifier, L2Classifier)
    )
    linear_name = RIDGE if is_regression else LINEAR
    estimators = {
        POSTERIOR: posterior(hidden, random_state=seed, progress=False),
        L2_NETWORK: l2(hidden or l2.hidden, random_state=seed, n_jobs=1),  # the folds run in parallel
        linear_name: (LinearRegressor if is_regression else LinearClassifier)(random_state=seed),
    }
    return estimators, {"posterior": POSTERIOR, "l2": L2_NETWORK, "linear": linear_name}.get(model or "")


def _is_posterior_affordable(features: pd.DataFrame) -> bool:
    if len(features) > MAX_POSTERIOR_ROWS:
        return False
    return len(features) * Preprocessor.fit(*parse_features(features)).input_count <= MAX_POSTERIOR_CELLS


def _check_writable(directory: Path) -> None:
    """Fail before training, and create nothing that a failed or killed run would leave."""
    try:
        tempfile.TemporaryFile(dir=next(filter(Path.exists, [directory, *directory.parents]))).close()
    except OSError as error:
        raise ValueError(
            f"cannot write to '{directory}' ({error.strerror}): set OUT to another directory"
        ) from None


def _try_writing(advice: Advice) -> bool:
    """Write the model and the report, unless an earlier or a concurrent run has taken their directory."""
    model_path, report_path = advice.folder / "model.json", advice.folder / "report.html"
    if advice.folder.is_file() or model_path.exists() or report_path.exists():
        return False
    page = advice.render("report.html")
    try:
        with write_atomically(report_path) as temporary_report, write_new_file(model_path) as temporary_model:
            temporary_report.write_text(page, "utf-8")
            save_model(advice.model, temporary_model)
    except FileExistsError:
        return False
    except BaseException:
        with suppress(OSError):
            advice.folder.rmdir()
        raise
    advice.regularization.save_data(advice.folder)
    return True
