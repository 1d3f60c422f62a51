"""Train over a grid of sample sizes, architectures, replicates and λ, and return one table."""

from collections.abc import Sequence
from itertools import product
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from l2lab import checks
from l2lab.cache import get_cache_directory
from l2lab.distributions import Distribution, count_features, get_name
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.simd.lanes import LANES
from l2lab.parallel import run_tasks
from l2lab.study.columns import build_table
from l2lab.study.methods import build_method
from l2lab.study.plan import Cell, Plan


def sweep(
    distribution: Distribution,
    n_train: int | Sequence[int],
    hidden: object = (20,),
    lambdas: object = None,
    *,
    method: str = "descent",
    replicates: int | Sequence[int] = 9,
    seed: int = 0,
    n_val: int = 2000,
    n_test: int = 0,
    standardize: bool = True,
    checkpoints: ArrayLike | None = None,
    cache: str | PathLike[str] | None = None,
    n_jobs: int | None = -1,
    progress: bool = True,
    **options: object,
) -> pd.DataFrame:
    """Train a network for every N, shape, replicate and λ. Return a row for each, and for each checkpoint.

    Lists enumerate and a tuple describes one network, in `hidden` and in `lambdas`. `replicates` is a count
    of data sets, or a list of their indices. A run's data depend only on the seed, the replicate and N, and
    its initial weights also on the layer sizes, so runs that differ in anything else are paired. `n_test` adds a
    third set, to score what was chosen on the validation set. With `cache`, a directory, finished cells are stored
    and never recomputed. For `options` see `TrainingOptions`; those given become columns. By default `lambdas` is
    the regularizer's grid. With method="posterior" see `SamplingOptions`, and by default λ is inferred.
    """
    fitter = build_method(method, checkpoints, options)
    sizes = [
        checks.check_integer("n_train", n) for n in checks.list_entries("n_train", np.ravel(n_train).tolist())
    ]
    shapes = [checks.check_hidden(shape) for shape in checks.list_entries("hidden", hidden)]
    lambdas = None if lambdas is None else checks.list_entries("lambdas", lambdas)
    replicate_indices = _check_replicates(replicates)
    held_out = {"val": checks.check_integer("n_val", n_val)}
    if checks.check_integer("n_test", n_test, minimum=0):
        held_out["test"] = n_test
    feature_count, seed = count_features(distribution), checks.check_integer("seed", seed, minimum=0)
    grids = {}
    for shape in shapes:
        grid = fitter.check_grid(lambdas, shape)
        architecture = Architecture(feature_count, shape, fitter.options.activation)
        grids[architecture] = np.split(grid, range(LANES, len(grid), LANES))
    cache_directory = Path(cache).expanduser().absolute() if cache else get_cache_directory()

    plan = Plan(distribution, seed, held_out, standardize, fitter, cache_directory)
    cell_count = len(sizes) * len(replicate_indices) * sum(map(len, grids.values()))
    plan.check_memory(max(sizes), list(grids), cell_count, n_jobs)
    cells = [
        Cell(n, architecture, replicate, grid)
        for n, architecture, replicate in product(dict.fromkeys(sizes), grids, replicate_indices)
        for grid in grids[architecture]
    ]
    costs = [cell.n_train * cell.architecture.cost_per_sample for cell in cells]
    results = run_tasks(plan.run_cell, [(cell,) for cell in cells], n_jobs, costs, progress)

    problem = {"distribution": get_name(distribution), "n_inputs": feature_count, "seed": seed}
    overrides: dict[str, object] = {} if standardize else {"standardize": False}
    overrides |= {} if method == "descent" else {"method": method}
    overrides |= {
        name: str(value) if checks.is_collection(value) else value for name, value in options.items()
    }
    overrides.pop("epochs", None)  # the rows have `epoch`
    settings = [
        {**problem, **held_out_sizes, **overrides}
        | {"n_train": n, "hidden": "-".join(map(str, architecture.hidden)), "replicate": replicate}
        for (n, architecture, replicate, _), (held_out_sizes, _) in zip(cells, results, strict=True)
    ]
    return build_table(settings, [columns for _, columns in results])


def _check_replicates(replicates: object) -> Sequence[int]:
    if not checks.is_collection(replicates):
        return range(checks.check_integer("replicates", replicates))
    indices = checks.list_entries("replicates", list(dict.fromkeys(replicates)))
    return [checks.check_integer("each entry of replicates", index, minimum=0) for index in indices]
