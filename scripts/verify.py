"""`make verify`: re-execute notebooks, and compare their outputs, tables and figures with the committed ones."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.testing.compare import compare_images
from matplotlib.testing.exceptions import ImageComparisonFailure

from scripts import notebooks

# The catalogues of real tables, and the tables of `make bench`. No notebook writes them.
INPUT_TABLES = {"data/real-tables.csv", "data/other-tables.csv", "data/catboost.csv"}
# The RMS difference of the pixels, from 0 to 255. One changed digit in a legend gives about 0.5.
IMAGE_TOLERANCE = 0.2


def compare_file(actual: Path, expected: Path) -> str | None:
    """Return the difference, or None. A PDF is drawn from the same figure as its PNG, so it only has to exist."""
    if not expected.exists():
        return "it is not committed"
    try:
        if actual.suffix == ".csv":  # fitted numbers may differ in their last digits
            tables = [pd.read_csv(path, low_memory=False) for path in (actual, expected)]
            pd.testing.assert_frame_equal(*tables, rtol=1e-4, atol=1e-7)
        elif actual.suffix == ".png" and (
            result := compare_images(str(expected), str(actual), IMAGE_TOLERANCE, in_decorator=True)
        ):
            return f"the RMS difference of its pixels is {result['rms']:.2f}, above {IMAGE_TOLERANCE}"
    except (AssertionError, ImageComparisonFailure) as error:
        return str(error)[:400]
    return None


def find_mismatches(paths: Sequence[Path], output_directory: Path) -> list[str]:
    """Return a message for each result that the notebooks at `paths` did not reproduce in `output_directory`."""
    written, committed = notebooks.list_results(output_directory), notebooks.list_results(notebooks.ROOT)
    other_paths = set(notebooks.find_notebooks([])) - set(paths)
    not_executed = {name for path in other_paths for name in notebooks.read_result_names(path)}
    differences = {name: compare_file(output_directory / name, notebooks.ROOT / name) for name in written}
    return [
        *(f"{name} is not what its notebook computes: {text}" for name, text in differences.items() if text),
        *(
            f"{name} is committed, but no notebook writes it"
            for name in committed
            if name not in {*written, *not_executed, *INPUT_TABLES}
        ),
    ]


def main() -> None:
    try:
        paths = notebooks.find_notebooks(sys.argv[1:])
    except ValueError as error:
        sys.exit(f"Error: {error}")
    if unexecuted := [path.name for path in paths if notebooks.has_unexecuted_cells(path)]:
        sys.exit(
            f"Error: nbval cannot compare the unexecuted cells of {', '.join(unexecuted)}: run make figures"
        )
    with notebooks.create_staging_directory() as output_directory:
        command = [sys.executable, "-m", "pytest", "-q", "--nbval", "--nbval-current-env", *map(str, paths)]
        if len(paths) > 1:
            command += [f"--numprocesses={notebooks.CONCURRENT_NOTEBOOKS}", "--dist=loadscope"]
        # The cache starts empty. It lets notebooks share the runs that they have in common.
        environment = notebooks.build_environment(output_directory, output_directory / "cache")
        nbval = subprocess.run(command, env=os.environ | environment, cwd=notebooks.ROOT)
        file_count = len(notebooks.list_results(output_directory))
        mismatches = find_mismatches(paths, output_directory)
    if mismatches or nbval.returncode:
        sys.exit("\n".join([*mismatches, "Verification failed."]))
    print(f"Verified the outputs of {len(paths)} notebook(s), and {file_count} table and figure files.")


if __name__ == "__main__":
    main()
