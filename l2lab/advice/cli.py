"""The commands `l2lab advise` and `l2lab predict`. Imports are lazy, so that --help and usage errors are fast."""

import argparse
import csv
import gc
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from l2lab.advice.io.messages import DataWarning
from l2lab.advice.io.output import generate_output_paths, write_new_file
from l2lab.paths import get_output_directory


def main(arguments: list[str] | None = None) -> None:
    settings = vars(_build_parser().parse_args(arguments))
    try:
        with warnings.catch_warnings(record=True) as records:
            output = settings.pop("run")(**settings)
    except (ValueError, OSError) as error:
        sys.exit(_prepare_output(f"Error: {error}"))
    except MemoryError:
        sys.exit("Error: out of memory: use a sample of the rows, or fewer columns")
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    notes = []
    for record in records:
        if issubclass(record.category, DataWarning):
            notes.append(f"Note: {record.message}")
        else:  # a library's warning is not about the user's data, and goes to stderr as usual
            message = _remove_control_characters(str(record.message))
            warnings.showwarning(message, record.category, record.filename, record.lineno)
    try:
        print(_prepare_output("\n".join([*dict.fromkeys(notes), output])), flush=True)
    except BrokenPipeError:  # the reader, such as head, has exited. Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("l2lab", description="Predict a column of your own table.")
    commands = parser.add_subparsers(required=True)
    options: dict[str, Any] = {"allow_abbrev": False, "argument_default": argparse.SUPPRESS}
    advise = commands.add_parser("advise", help="compare models, and save one with a report", **options)
    advise.add_argument(
        "data", nargs="?", help="a CSV, TSV, xlsx, xls or ods file; without one, an example is used"
    )
    advise.add_argument("--target", help="the column to predict, by name or by number from 1")
    advise.add_argument(
        "--task", help="binary, multiclass, classification or regression; inferred by default"
    )
    advise.add_argument("--model", help="save this model without a comparison: posterior, linear or l2")
    advise.add_argument("--positive", help="the class that the probabilities are of")
    advise.add_argument("--group", help="a column whose rows belong together, such as a patient's visits")
    advise.add_argument(
        "--rows", help="independent, or clustered if similar rows are one subject's; tested by default"
    )
    for name, description in {
        "--drop": "columns to exclude, separated by commas",
        "--keep": "columns to use, although screening would exclude them",
        "--categorical": "columns whose numbers are codes",
        "--missing": "more missing-value codes: -999 in every column, glucose=0 in one",
        "--hidden": "the number of units in each hidden layer, as in 20,10",
    }.items():
        advise.add_argument(name, type=_split_entries, action="extend", help=description)
    advise.add_argument("--seed", type=int, help="seeds the folds and the initial weights; 0 by default")
    predict = commands.add_parser("predict", help="apply a saved model to new rows", **options)
    predict.add_argument("model", help="the model.json that advise wrote")
    predict.add_argument("data", help="a CSV, TSV, xlsx, xls or ods file")
    predict.add_argument("--threshold", type=float, help="for the positive label; 0.5 by default")
    for command, run in (advise, _run_advise), (predict, _run_predict):
        command.add_argument("--sheet", help="of a workbook with several tables")
        command.add_argument("--encoding", help="of text that is not UTF-8, UTF-16 or Windows-1252")
        command.add_argument("--out", help="the output directory; by default one inside results/")
        command.set_defaults(run=run)
    return parser


def _run_advise(
    data: str | None = None, target: str | None = None, hidden: Sequence[str] = (), **settings: Any
) -> str:
    if bool(data) != bool(target):
        raise ValueError("give both the file and its target column, as in: patients.csv --target outcome")
    with _pause_garbage_collection():
        from l2lab.advice.pipeline import advise, write_example_file

    settings["hidden"] = [
        int(size) if size.isdecimal() else size for size in hidden
    ]  # `advise` validates them
    advice = advise(data or write_example_file(), target or "diagnosis", **settings)
    report, command = advice.folder / "report.html", advice.format_commands()["predict"]
    prefix = "" if data else "No file was given, so this is an example.\n"
    summary = prefix + advice.summarize(for_shell=True)
    return f"{summary}\n\nReport: {report}\nTo predict, put the new file in place of the table:\n{command}"


def _run_predict(model: str, data: str, out: str | None = None, **options: Any) -> str:
    with _pause_garbage_collection():  # Numba imports most of itself at the first prediction
        from l2lab.advice.model import load_model

        loaded = load_model(model)
        predictions = loaded.predict(data, **options)
    digits = 6
    if target := loaded.target:  # a target such as 1e9 ± 1 needs digits for its offset too
        y = predictions.prediction.to_numpy()
        digits += len(str(int((abs(y) / target.std).max(initial=0)))) - 1
    text = predictions.select_dtypes(exclude="number")
    escaped_count = text.map(_is_formula).to_numpy().sum() + sum(map(_is_formula, predictions))
    predictions[text.columns] = text.map(_escape_formula)
    directory = Path(out).expanduser() if out else get_output_directory() / "predictions"
    directory.mkdir(parents=True, exist_ok=True)
    predictions = predictions.rename(columns=_escape_formula)
    for path in generate_output_paths(directory, Path(data), ".csv"):
        if not path.exists():
            with suppress(FileExistsError):  # a concurrent run took the name
                with write_new_file(path) as temporary_path:
                    predictions.to_csv(temporary_path, float_format=f"%.{digits}g", encoding="utf-8-sig")
                break
    note = f"Note: {escaped_count:,} cells got a leading apostrophe, since a spreadsheet would run them as formulas.\n"
    return f"{note if escaped_count else ''}{len(predictions)} predictions: {path}"


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Imports create many objects and no garbage. Scanning them, also at exit, takes a quarter of a prediction."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _split_entries(text: str) -> list[str]:
    """Split at the commas outside double quotes."""
    return [entry.strip() for entry in next(csv.reader([text], skipinitialspace=True)) if entry.strip()]


def _is_formula(cell: object) -> bool:
    """A number, and a label made of signs alone such as "+" or "+/-", are not evaluated."""
    return isinstance(cell, str) and bool(
        re.match(r"(?![+-]?[\d.,]+(?:[eE][+-]?\d+)?%?\Z|[+/-]+\Z)[=+@\t\r-]", cell)
    )


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if _is_formula(cell) else cell


def _prepare_output(text: str) -> str:
    """Under make, which rejects options, say how to write the first one that `text` suggests."""
    if "MAKELEVEL" in os.environ and (option := re.search(r"(?:[Aa]dd|with) --(\w+)", text)):
        separator = "\n" if "\n" in text else ". "
        text += (
            f"{separator}With make, write --{option[1]} as {option[1].upper()}=…, and other options likewise."
        )
    return _remove_control_characters(text)


def _remove_control_characters(text: str) -> str:
    """Prevent a file's escape sequences from reaching the terminal."""
    return re.sub(r"[\0-\t\v-\x1f\x7f-\x9f]", " ", text)
