"""Compare the posterior with its baselines on two-class tables of your own, as `estimators` does."""

import argparse
import warnings
from pathlib import Path

import pandas as pd

from benchmarks.estimators import METHODS, SMALL_ROW_COUNT, score_tables
from benchmarks.timing import limit_to_one_core, report_table
from l2lab import read_table
from l2lab.advice.model import UnfamiliarRowsWarning
from l2lab.advice.screening import screen
from l2lab.study.real_tables import list_real_tables, read_real_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", metavar="FILE:TARGET", help="by default the listed real tables")
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UnfamiliarRowsWarning)
    tables = {} if arguments.files else {name: read_real_table(name) for name in list_real_tables().index}
    for path, _, target in (file.rpartition(":") for file in arguments.files):
        X, y = read_table(path, target)
        tables[Path(path).stem] = screen(X, y).features, pd.factorize(y, sort=True)[0]
    with limit_to_one_core():
        report_table(
            score_tables(tables, "binary", METHODS, SMALL_ROW_COUNT, arguments.splits),
            "classifier",
            "Log loss, and CPU seconds",
        )


if __name__ == "__main__":
    main()
