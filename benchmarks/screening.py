"""Measure the leakage test's false alarms and misses, and the verdict's error rate and stability.

`--seed 0` drew the tables on which the thresholds were chosen. The published rates use the default seed.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import lfilter

from l2lab import advise
from l2lab.advice.screening import screen
from l2lab.study.real_tables import TASKS, list_real_tables, read_real_table

type Array = NDArray[np.float64]
type Simulator = Callable[[Generator], tuple[pd.DataFrame, Array]]  # the features, and a latent target


def draw_features(rng: Generator) -> Array:
    return rng.normal(size=(rng.integers(150, 400), rng.integers(4, 11)))


def name_columns(values: Array) -> pd.DataFrame:
    return pd.DataFrame(values).round(3).add_prefix("x")


def simulate_independent(rng: Generator, strength: float | None = None) -> tuple[pd.DataFrame, Array]:
    """Independent rows. An age and a category repeat, and are true predictors."""
    X = name_columns(draw_features(rng))
    level_count = rng.integers(6, 16)
    age, levels = rng.integers(20, 60, len(X)), rng.integers(0, level_count, len(X))
    signal = X.x0 + X.x1 * X.x2 / 2 + (age - 40) / 12 + rng.normal(size=level_count)[levels]
    strength = rng.uniform(0.2, 2) if strength is None else strength
    X = X.assign(x3=X.x3 + age / 12, age=age, kind=[f"k{level}" for level in levels])
    return X, (strength * signal + rng.normal(size=len(X))).to_numpy()


def simulate_sorted(rng: Generator) -> tuple[pd.DataFrame, Array]:
    X, latent = simulate_independent(rng)
    keys = [["class"], ["age"], ["kind", "age"], ["class", "x0"]][rng.integers(4)]
    rows = X.assign(**{"class": latent > np.median(latent)}).sort_values(keys, kind="stable").index
    return X.iloc[rows], latent[rows]


def simulate_visits(rng: Generator, layout: str) -> tuple[pd.DataFrame, Array]:
    """Each subject's target is independent of its features, which vary by 10% to 100% of the subjects' spread."""
    visit_count = int(rng.choice([3, 5, 10, 25]))
    subjects = np.arange(rng.integers(200, 400) // visit_count).repeat(visit_count)
    subjects = subjects if layout == "consecutive" else rng.permutation(subjects)
    centres = rng.normal(size=(subjects.max() + 1, rng.integers(4, 11)))
    X = name_columns(centres[subjects] + rng.uniform(0.1, 1) * rng.normal(size=centres[subjects].shape))
    if layout in ("patient_id", "code"):
        X[layout] = [f"K{code}" for code in rng.permutation(9000)[subjects]]
    return X, rng.normal(size=len(centres))[subjects] + 0.3 * rng.normal(size=len(X))


def simulate_series(rng: Generator, persistence: float) -> tuple[pd.DataFrame, Array]:
    """Independent AR(1) series, one of which is the target."""
    series = lfilter([1], [1, -persistence], draw_features(rng), axis=0)
    return name_columns(series[:, 1:]), series[:, 0]


INDEPENDENT: dict[str, Simulator] = {"independent rows": simulate_independent, "sorted rows": simulate_sorted}
DEPENDENT: dict[str, Simulator] = {
    "visits with an id": partial(simulate_visits, layout="patient_id"),
    "visits with a code of another name": partial(simulate_visits, layout="code"),
    "consecutive visits, no id": partial(simulate_visits, layout="consecutive"),
    "series, AR(1) 0.9": partial(simulate_series, persistence=0.9),
    "random walks": partial(simulate_series, persistence=1),
    "shuffled visits, no id": partial(simulate_visits, layout="shuffled"),
}
NOISE: dict[str, Simulator] = {"independent rows": partial(simulate_independent, strength=0), **DEPENDENT}


def draw_table(simulate: Simulator, seed: int, index: int) -> tuple[pd.DataFrame, Array | NDArray[np.intp]]:
    """The task cycles with `index`: two classes twice, three classes, and a regression."""
    X, latent = simulate(np.random.default_rng([seed, index]))
    if index % 4 == 3:
        return X, latent.round(4)
    return X, np.digitize(latent, np.quantile(latent, [1 / 3, 2 / 3] if index % 4 == 2 else [0.5]))


def run_screen(X: pd.DataFrame, y: NDArray[np.number], task: str | None = None) -> tuple[str, str]:
    """Return "question", "grouped" or "random", and the message."""
    try:
        ties = screen(X, y, task=task).ties
    except ValueError as error:
        if "--keep" not in str(error):
            raise
        return "question", str(error)
    return "grouped" if ties.source else "random", " ".join(ties.notes) + " Confounded." * ties.is_confounded


def run_advise(X: pd.DataFrame, y: NDArray[np.number], seed: int = 0) -> str:
    """Return the posterior's verdict, or "question"."""
    with tempfile.TemporaryDirectory() as directory:
        X.assign(outcome=y).to_csv(path := Path(directory) / "table.csv", index=False)
        try:
            return advise(path, "outcome", model="posterior", seed=seed, out=directory).verdict
        except ValueError as error:
            if "--keep" not in str(error):
                raise
            return "question"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["simulated", "real", "noise", "stability"])
    parser.add_argument("--count", type=int, default=40, help="tables of each kind")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    seed, indices = arguments.seed, range(arguments.count)
    match arguments.part:
        case "simulated":
            for name, simulate in (INDEPENDENT | DEPENDENT).items():
                counts = Counter(run_screen(*draw_table(simulate, seed, index))[0] for index in indices)
                print(name, dict(counts), flush=True)
        case "real":
            for task in TASKS:
                for name in list_real_tables(task).index:
                    print(name, *run_screen(*read_real_table(name), task), sep=" | ", flush=True)
        case "noise":
            for name, simulate in NOISE.items():
                print(
                    name,
                    dict(Counter(run_advise(*draw_table(simulate, seed, index)) for index in indices)),
                    flush=True,
                )
        case "stability":
            for index in indices:
                X, y = draw_table(partial(simulate_independent, strength=0.22), seed, index)
                print(
                    index, dict(Counter(run_advise(X, y, fold_seed) for fold_seed in range(10))), flush=True
                )


if __name__ == "__main__":
    main()
