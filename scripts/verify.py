"""`make verify`: re-execute notebooks, and compare their outputs and tables with the committed ones."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

from scripts import notebooks


def compare_tables(actual_directory: Path, expected_directory: Path) -> list[str]:
    """Return a message for each table that differs. Fitted numbers may differ in their last digits."""
    mismatches = []
    for path in sorted(actual_directory.rglob("*.csv")):
        name = path.relative_to(actual_directory)
        try:
            actual, expected = (
                pd.read_csv(file, low_memory=False) for file in (path, expected_directory / name)
            )
            pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=1e-7)
        except (AssertionError, FileNotFoundError) as error:
            mismatches.append(f"data/{name} is not what the notebook computes: {str(error)[:400]}")
    return mismatches


def main() -> None:
    try:
        paths = notebooks.find_notebooks(sys.argv[1:])
    except ValueError as error:
        sys.exit(f"Error: {error}")
    with notebooks.create_staging_directory() as output_directory:
        command = [sys.executable, "-m", "pytest", "-q", "--nbval", "--nbval-current-env", *map(str, paths)]
        command += ["-p", "scripts.deadline", "-rfEs"]
        if len(paths) > 1:
            # Two at a time, so that one notebook's serial cells overlap with the other's training.
            command += ["--numprocesses=2", "--dist=loadscope"]
        environment = os.environ | notebooks.build_environment(output_directory)
        nbval = subprocess.run(command, env=environment, cwd=notebooks.ROOT)
        mismatches = compare_tables(output_directory / "data", notebooks.ROOT / "data")
        table_count = len(list(output_directory.rglob("*.csv")))
        print("\n".join(mismatches) or f"All {table_count} recomputed tables agree with data/.")
    sys.exit(1 if mismatches else nbval.returncode)


if __name__ == "__main__":
    main()
