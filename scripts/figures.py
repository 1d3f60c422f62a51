"""`make figures`: execute notebooks, and replace the committed results only if all of them succeed."""

import argparse
import filecmp
import re
import shutil
import signal
import sys
from pathlib import Path

import pandas as pd
from papermill.exceptions import PapermillExecutionError

from l2lab.claims import summarize_verdict_counts
from l2lab.paths import write_atomically
from l2lab.study.catboost_scores import summarize_catboost
from scripts import notebooks, parameters
from scripts.schedule import execute_notebooks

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
    """Move each staged file that differs to `destination`. SIGINT is ignored for the milliseconds that this takes."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    for source in [path for path in staging_directory.rglob("*") if path.is_file()]:
        target = destination / source.relative_to(staging_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        if not (target.exists() and filecmp.cmp(source, target, shallow=False)):
            source.replace(target)
    signal.signal(signal.SIGINT, handler)


def check_scheduler(address: str) -> None:
    from distributed import Client  # deferred, since a local build does not need it

    try:
        Client(address, timeout=5).close()
    except OSError as error:
        raise ValueError(f"no Dask scheduler answers at SCHEDULER={address}: {error}") from None


def build_figures(names: list[str], parameter_text: str, scheduler: str = "") -> None:
    paths, root = notebooks.find_notebooks(names), notebooks.ROOT
    if parameter_text.strip() and len(names) != 1:
        raise ValueError("PARAMS needs one notebook, as in NOTEBOOK=patterns PARAMS='n_train=[10, 100]'")
    overrides = parameters.parse_overrides(parameter_text, parameters.read_defaults(paths[0]))
    sources = [path.read_bytes() for path in paths]
    environment = {"L2LAB_CACHE": str(root / "build" / "cache"), "L2LAB_SCHEDULER": scheduler}
    if scheduler:
        check_scheduler(scheduler)
    with notebooks.create_staging_directory() as staging_directory:
        execute_notebooks(paths, staging_directory, overrides, environment)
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
    parser.add_argument("--scheduler", default="", help="the address of a Dask scheduler")
    arguments = parser.parse_args()
    try:
        build_figures(arguments.names, arguments.parameters, arguments.scheduler)
    except PapermillExecutionError as error:
        sys.exit(f"{error}\nThe earlier results are unchanged.")
    except ValueError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. The earlier results are unchanged, and the next run resumes from the cache.")


if __name__ == "__main__":
    main()
