"""`make figures`: execute notebooks, and replace the committed results only if all of them succeed."""

import argparse
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pandas as pd
from papermill.exceptions import PapermillExecutionError

from l2lab.claims import summarize_verdict_counts
from l2lab.paths import write_atomically
from l2lab.study.catboost_scores import summarize_catboost
from scripts import notebooks, parameters

GENERATED_PAGES = "README.md", "docs/performance.md"


def update_page(page: str, claims: pd.DataFrame, catboost_scores: pd.DataFrame) -> str:
    """Return `page` with the text between each pair of markers, <!-- name --> and <!-- /name -->, regenerated."""
    sections = {
        "verdicts": summarize_verdict_counts(claims),
        "catboost": summarize_catboost(catboost_scores),
        "catboost-large": summarize_catboost(catboost_scores, 4000),
    }
    pattern = r"(?s)(<!-- ([\w-]+) -->\n).*?(?=\n<!-- /\2 -->)"
    return re.sub(pattern, lambda match: match[1] + sections[match[2]], page)


def publish_files(staging_directory: Path, destination: Path) -> None:
    """Move every staged file to `destination`. SIGINT is ignored for the milliseconds that this takes."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    for source in [path for path in staging_directory.rglob("*") if path.is_file()]:
        target = destination / source.relative_to(staging_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
    signal.signal(signal.SIGINT, handler)


def build_figures(names: list[str], parameter_text: str) -> None:
    paths, root = notebooks.find_notebooks(names), notebooks.ROOT
    if parameter_text.strip() and len(names) != 1:
        raise ValueError("PARAMS needs one notebook, as in NOTEBOOK=patterns PARAMS='n_train=[10, 100]'")
    overrides = parameters.parse_overrides(parameter_text, parameters.read_defaults(paths[0]))
    sources = [path.read_bytes() for path in paths]
    with notebooks.create_staging_directory() as staging_directory:
        for path in paths:
            start = time.perf_counter()
            notebooks.execute_notebook(path, staging_directory, overrides)
            print(f"{path.stem:<28}{time.perf_counter() - start:5.0f} s", flush=True)
        if overrides:
            publish_files(staging_directory, root / "results")
            print(f"The results are in results/: open results/notebooks/{paths[0].name}")
            return
        if sources != [path.read_bytes() for path in paths]:
            publish_files(staging_directory, root / "results")
            raise ValueError(
                "a notebook was edited during the run; to keep the edit, the results went to results/"
            )
        if (claims_path := staging_directory / "data" / "claims.csv").exists():
            tables = pd.read_csv(claims_path), pd.read_csv(root / "data" / "catboost.csv")
            for page in GENERATED_PAGES:
                with write_atomically(staging_directory / page) as path:
                    path.write_text(update_page((root / page).read_text("utf-8"), *tables), "utf-8")
        shutil.rmtree(staging_directory / "advice", ignore_errors=True)  # the example model is not committed
        publish_files(staging_directory, root)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="numbers or names of notebooks; all by default")
    parser.add_argument("--parameters", default="", help="name=value …; the results then go to results/")
    arguments = parser.parse_args()
    try:
        build_figures(arguments.names, arguments.parameters)
    except PapermillExecutionError as error:
        sys.exit(f"{error}\nThe earlier results are unchanged.")
    except ValueError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. The earlier results are unchanged.")


if __name__ == "__main__":
    main()
