"""Train over a grid of sample sizes, architectures, replicates and λ, and return one table."""

from collections.abc import Sequence
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from l2lab import checks
from l2lab.cache import get_cache_directory
from l2lab.distributions import Distribution, count_features, get_name
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.options import TrainingKeywords
from l2lab.mlp.sampling.options import SamplingKeywords
from l2lab.mlp.simd.lanes import LANES
from l2lab.parallel import run_tasks
from l2lab.study.columns import build_table
from l2lab.study.methods import build_method
from l2lab.study.plan import Cell, Plan


class SweepKeywords(TrainingKeywords, SamplingKeywords, total=False):
    """The options of either method."""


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
    **options: Unpack[SweepKeywords],
) -> pd.DataFrame:
    """Train a network for every sample count, shape, replicate and λ.

    A run's data depend only on the seed, the replicate and N, and its initial weights also on the layer sizes. So runs
    that differ in anything else are paired.

    Parameters
    ----------
    distribution : Distribution
        Any object with ``sample(n, seed)``, such as `D1` or a `Table`.
    n_train : int or sequence of int
        The numbers of training samples, N.
    hidden : tuple or list, default=(20,)
        A tuple has the units of each hidden layer of one network. A list enumerates networks.
    lambdas : float, tuple or list, default=None
        As in `train`. By default the regularizer's grid of sixteen, or for the posterior an inferred λ.
    method : {"descent", "posterior"}, default="descent"
        Score one network as `train` fits it, or the posterior predictive of `sample_posterior`.
    replicates : int or sequence of int, default=9
        The number of data sets, or their indices.
    seed : int, default=0
        Seeds the data and the initial weights.
    n_val : int, default=2000
        The number of validation samples.
    n_test : int, default=0
        The size of a third set, to score what was chosen on the validation set.
    standardize : bool, default=True
        Standardise the features, and a regression's target, by the training set.
    checkpoints : array-like of int, default=None
        Epochs that get rows too, beside the last one.
    cache : path, default=None
        A directory that stores finished runs, so that none is computed twice. By default L2LAB_CACHE, which
        ``make figures`` and ``make lab`` set.
    n_jobs : int or None, default=-1
        The number of threads, or of workers of the configured joblib backend. It never changes a result.
    progress : bool, default=True
        Show a progress bar during a long sweep.
    activation, likelihood, epochs, learning_rate, batch_size, optimizer, anneal : default as in `train`
        Each option that is given becomes a column.
    weight_variance, bias_start, regularizer, l2, bias_l2 : default as in `train`
        The same.
    draws, converge, max_draws, warmup, steps, chains, target_acceptance : default as in `sample_posterior`
        For ``method="posterior"``.
    bias_deviation, noise_std, per_input, tolerance, max_steps, init_epochs : default as in `sample_posterior`
        The same.

    Returns
    -------
    DataFrame
        A row for each network and checkpoint: its settings, its λ and its metrics.

    Examples
    --------
    >>> from l2lab import D1, sweep
    >>> runs = sweep(D1, n_train=[10, 20], lambdas=[0.01, 0.1], replicates=3, epochs=50)
    >>> len(runs), runs.lambda_1.unique().tolist()
    (12, [0.01, 0.1])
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
