"""Measure the leakage test's false alarms and misses, and the verdict's error rate and stability.

Seed 0 drew the tables on which the thresholds were chosen. The published rates use the default seed.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import lfilter

from l2lab import PosteriorClassifier, PosteriorRegressor
from l2lab.advice.estimators.linear import LinearClassifier, LinearRegressor
from l2lab.advice.evaluation import CrossValidation
from l2lab.advice.report.scores import decide_verdict
from l2lab.advice.screening import Screening, screen
from l2lab.advice.screening.splitters import Target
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


def simulate_nonlinear(rng: Generator) -> tuple[pd.DataFrame, Array]:
    """Independent rows, whose neighbours share the residual of a linear model."""
    X = draw_features(rng)
    a, b, c = X.T[:3]
    signals = [a * b, 1.5 * np.hypot(a, b), np.sin(2 * a) + b * c / 2, abs(a) + abs(b) - abs(c)]
    return name_columns(X), signals[rng.integers(4)] + rng.uniform(0.1, 0.8) * rng.normal(size=len(X))


def simulate_sorted(rng: Generator, orders: list[list[str]]) -> tuple[pd.DataFrame, Array]:
    """Like a species, `kind` shifts every measurement. It and `age` have strong effects, the latter a nonlinear one."""
    X, latent = simulate_independent(rng)
    levels, measured = pd.factorize(X.kind)[0], X.columns[:-2]
    latent = latent + 2 * np.cos(X.age.to_numpy() / 6) + rng.normal(size=16)[levels]
    X[measured] += rng.uniform(0, 0.5) * rng.normal(size=(16, len(measured)))[levels]
    table = X.assign(latent=latent, label=latent > np.median(latent))
    rows = table.sort_values(orders[rng.integers(len(orders))], kind="stable").index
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


INDEPENDENT: dict[str, Simulator] = {
    "independent rows": simulate_independent,
    "nonlinear signal": simulate_nonlinear,
    "sorted by predictors": partial(simulate_sorted, orders=[["age"], ["kind"], ["kind", "age"], ["x0"]]),
    "sorted by the target": partial(simulate_sorted, orders=[["latent"], ["label"], ["label", "x0"]]),
}
DEPENDENT: dict[str, Simulator] = {
    "visits with an id": partial(simulate_visits, layout="patient_id"),
    "visits with a code of another name": partial(simulate_visits, layout="code"),
    "consecutive visits, no id": partial(simulate_visits, layout="consecutive"),
    "series, AR(1) 0.9": partial(simulate_series, persistence=0.9),
    "random walks": partial(simulate_series, persistence=1),
    "shuffled visits, no id": partial(simulate_visits, layout="shuffled"),
}
NOISE: dict[str, Simulator] = {"independent noise": partial(simulate_independent, strength=0), **DEPENDENT}


def draw_table(simulate: Simulator, seed: int, index: int) -> tuple[pd.DataFrame, Array | NDArray[np.intp]]:
    """The task cycles with `index`: two classes twice, three classes, and a regression."""
    X, latent = simulate(np.random.default_rng([seed, index]))
    if index % 4 == 3:
        return X, latent.round(4)
    return X, np.digitize(latent, np.quantile(latent, [1 / 3, 2 / 3] if index % 4 == 2 else [0.5]))


def run_screen(
    X: pd.DataFrame, y: NDArray[np.number], task: str | None = None
) -> tuple[str, Screening | None]:
    """Return a question, what the rows are grouped by, or "random", and the screening unless it was a question."""
    try:
        screening = screen(X, y, task=task)
    except ValueError as error:
        if "--keep" in str(error):
            return "question on a column", None
        if "--rows" in str(error):
            return "question on similar rows", None
        raise
    return screening.ties.source or "random", screening


def compute_verdict(screening: Screening, y: NDArray[np.number], model: str, seed: int = 0) -> str:
    """Return the verdict of `advise`, without its final fits and its report."""
    if screening.ties.is_confounded:
        return "no evidence"
    target = Target.encode(y)
    types = {
        "linear": (LinearClassifier, LinearRegressor),
        "posterior": (PosteriorClassifier, PosteriorRegressor),
    }
    estimator = types[model][target.likelihood.task == "regression"]()
    name, results = CrossValidation(
        {model: estimator}, screening.features, target, screening.ties, seed
    ).evaluate()
    return decide_verdict(results, name, target, screening.ties)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["simulated", "noise", "real", "stability"])
    parser.add_argument("--count", type=int, default=20, help="tables of each kind")
    parser.add_argument("--kind", default="", help="only the kinds whose name contains this")
    parser.add_argument("--model", choices=["linear", "posterior"], default="linear")
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    seed, indices = arguments.seed, range(arguments.count)
    match arguments.part:
        case "simulated" | "noise":
            kinds = INDEPENDENT if arguments.part == "simulated" else NOISE
            for name in [name for name in kinds if arguments.kind in name]:
                flags, verdicts = Counter[str](), Counter[str]()
                for X, y in (draw_table(kinds[name], seed, index) for index in indices):
                    flag, screening = run_screen(X, y)
                    if "sorted" in name and flag != "random":
                        rows = np.random.default_rng(seed).permutation(len(y))
                        flag += ", also when shuffled" * (run_screen(X.iloc[rows], y[rows])[0] == flag)
                    flags[flag] += 1
                    if screening and kinds is NOISE:
                        verdicts[compute_verdict(screening, y, arguments.model)] += 1
                print(name, dict(flags), dict(verdicts), flush=True)
        case "real":
            for task in TASKS:
                for name in list_real_tables(task).index:
                    print(name, run_screen(*read_real_table(name), task)[0], sep=" | ", flush=True)
        case "stability":
            for index in indices:
                X, y = draw_table(partial(simulate_independent, strength=0.22), seed, index)
                runs = (
                    compute_verdict(screen(X, y), y, arguments.model, fold_seed) for fold_seed in range(10)
                )
                print(index, dict(Counter(runs)), flush=True)


if __name__ == "__main__":
    main()
