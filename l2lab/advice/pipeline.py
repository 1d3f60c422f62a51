"""From a file to a saved model and a report. The command, `make advise` and the notebook all call `advise`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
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
from l2lab.advice.io.output import generate_output_paths, reserve_path
from l2lab.advice.io.tables import ColumnSelector, MissingCodes, OneOrMany, ensure_list, read_dataset
from l2lab.advice.io.targets import check_target
from l2lab.advice.model import Label, Preprocessor, save_model
from l2lab.advice.report.advice import Advice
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

    docs/advice.md describes the settings. `missing` takes entries such as "-999" and "glucose=0", or a mapping as in
    `read_table`. If `out` already holds a model, the new one is written to a subdirectory.
    """
    if isinstance(missing, Mapping):
        missing = [
            f"{column or ''}={code}" for column, codes in missing.items() for code in ensure_list(codes)
        ]
    settings: dict[str, object] = {"target": target, "task": task, "model": model, "positive": positive}
    settings |= {"group": group, "drop": drop, "keep": keep, "categorical": categorical, "missing": missing}
    settings |= {"hidden": hidden, "sheet": sheet, "encoding": encoding, "seed": seed}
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
    screening = screen(dataset.features, dataset.target, kept, group_name, dropped, task=dataset.task)
    encoded = Target.encode(dataset.target, dataset.task)

    estimators, model_name = _create_estimators(dataset.task == "regression", model, hidden_sizes, seed)
    if model_name:
        candidates: dict[str, TableEstimator | None] = {model_name: estimators[model_name]}
    else:
        candidates = {**estimators, BOOSTING: None}
        if not _is_posterior_affordable(screening.features):
            del candidates[POSTERIOR]

    with _reserve_output_directory(out, file) as directory:
        validation = CrossValidation(candidates, screening.features, encoded, screening.ties, seed)
        recommended, results = validation.evaluate()
        effects_name = POSTERIOR if POSTERIOR in candidates else recommended
        groups = select_fit_groups(encoded, screening.ties.groups, np.arange(len(dataset.target)))
        l2_network = estimators[L2_NETWORK].set_params(n_jobs=-1)
        with ignore_convergence_warnings():
            for name in {L2_NETWORK, recommended, effects_name}:
                estimators[name].fit_dataset(replace(dataset, features=screening.features), groups)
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
            models[0],
            models[1],
            l2_network,
            directory,
        )
        with write_atomically(directory / "report.html") as report_path:
            report_path.write_text(advice.render("report.html"), "utf-8")
            save_model(advice.model, directory / "model.json")
    return advice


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


@contextmanager
def _reserve_output_directory(out: FilePath | None, input_file: Path) -> Iterator[Path]:
    """Reserve a directory before training, and remove it if the run fails."""
    parent = Path(out or get_output_directory() / "advice").expanduser().absolute()
    directories = chain([parent] if out else [], generate_output_paths(parent, input_file))
    with ExitStack() as stack:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            reports = (directory / "report.html" for directory in directories)
            report = stack.enter_context(
                reserve_path(reports, lambda path: path.exists() or path.with_name("model.json").exists())
            )
        except OSError as error:
            raise ValueError(
                f"cannot write to '{parent}' ({error.strerror}): set OUT to another directory"
            ) from None
        try:
            yield report.parent
        except BaseException:
            stack.close()
            with suppress(OSError):
                report.parent.rmdir()
            raise
