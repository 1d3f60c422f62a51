"""What notebook 15 needs around `advise`: its paths, and errors without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from l2lab.advice.io.tables import ColumnSelector
from l2lab.advice.pipeline import write_example_file
from l2lab.advice.report.advice import Advice
from l2lab.parallel import is_headless
from l2lab.paths import get_output_directory, get_project_directory


class SettingsError(ValueError):
    """An error in the user's file or settings. IPython shows `_render_traceback_` in place of the traceback."""

    def _render_traceback_(self) -> list[str]:
        return [f"Error: {self}"]


@contextmanager
def hide_traceback() -> Iterator[None]:
    """Stop the notebook with the message of a ValueError alone."""
    try:
        yield
    except ValueError as error:
        raise SettingsError(error) from None


def resolve_data_path(data: str, target: ColumnSelector) -> tuple[Path, ColumnSelector]:
    """Return the file and its target: the example by default. A relative path starts at the project directory."""
    if not data:
        return write_example_file(), target or "diagnosis"
    if not target:
        raise ValueError("set `target` to the column to predict")
    return get_project_directory() / Path(data).expanduser(), target


def format_report_path(advice: Advice) -> str:
    """A headless run writes to a temporary directory, whose files `make figures` then moves to results/."""
    path = advice.folder / "report.html"
    return str("results" / path.relative_to(get_output_directory()) if is_headless() else path)
