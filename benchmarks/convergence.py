"""Time `sample_posterior` to convergence on one core, and compare its effective draws of log λ with NumPyro's NUTS."""

import time

import jax
import numpy as np
import pandas as pd
from numpyro.infer.hmc import hmc

from benchmarks.jax_model import build_energy
from benchmarks.timing import limit_to_one_core, report_table
from l2lab import D1, D2, Planar, sample_posterior
from l2lab.distributions import Distribution, Teacher, standardized
from l2lab.mlp.sampling import prior
from l2lab.mlp.sampling.diagnostics import measure_convergence
from l2lab.mlp.simd.lanes import Doubles, Floats
from l2lab.study.real_tables import list_real_tables, real_problem

NUTS_CHAINS, NUTS_WARMUP, NUTS_DRAWS = 4, 200, 400
SEEDS = range(3)


def draw_training_set(problem: Distribution, row_count: int) -> tuple[Floats, Floats]:
    X, y = problem.sample(row_count, 0)
    return standardized(X, X).astype(np.float32), y.astype(np.float32)


def run_l2lab(X: Floats, y: Floats, seed: int) -> dict[str, float]:
    """Return the default run's seconds with warm-up and diagnostics, and its worst layer's diagnostics."""
    start, posterior = time.process_time(), sample_posterior(X, y, seed=seed, progress=False)
    seconds, (r_hats, sizes) = (
        time.process_time() - start,
        np.array(list(posterior.scale_convergence.values())).T,
    )
    return {
        "seconds": seconds,
        "r_hat": r_hats.max(),
        "effective_size": sizes.min(),
        "log λ₂": np.log(posterior.lambdas[..., 1]).mean(),
    }


def run_nuts(X: Floats, y: Floats) -> tuple[Doubles, float]:
    """Return log λ with shape (chains, draws, layers), and the seconds with warm-up but without compilation."""
    energy, starts = build_energy(X, y, (20,), "tanh")
    initialize, step = hmc(energy, algo="NUTS")

    def run_chain(key: jax.Array, start: jax.Array) -> jax.Array:
        state = initialize(start, NUTS_WARMUP, rng_key=key)
        positions = jax.lax.scan(
            lambda old, _: ((new := step(old)), new.z), state, length=NUTS_WARMUP + NUTS_DRAWS
        )[1]
        return positions[NUTS_WARMUP:, prior.FIRST_LAYER_SCALE : prior.FIRST_LAYER_SCALE + 2]

    keys = jax.random.split(jax.random.PRNGKey(0), NUTS_CHAINS)
    compiled, start = jax.jit(run_chain).lower(keys[0], starts[0]).compile(), time.process_time()
    scales = np.array([compiled(key, position) for key, position in zip(keys, starts, strict=False)])
    log_stds = np.log(2 / np.sqrt([X.shape[1], 20])) + scales * [
        prior.FIRST_LAYER_LOG_STD,
        prior.LATER_LAYER_LOG_STD,
    ]
    return -np.log(len(y)) - 2 * log_stds, time.process_time() - start


def compare_with_nuts(problem: Distribution) -> dict[str, object]:
    X, y = draw_training_set(problem, 100)
    runs, (log_lambdas, seconds) = pd.DataFrame(run_l2lab(X, y, seed) for seed in SEEDS), run_nuts(X, y)
    ours = runs.effective_size.sum() / runs.seconds.sum()
    peer = min(measure_convergence(log_lambdas[..., layer]).effective_size for layer in (0, 1)) / seconds
    row = {
        "problem": str(problem),
        "seconds": runs.seconds.mean(),
        "l2lab": ours,
        "NUTS": peer,
        "ratio": ours / peer,
    }
    return row | {"difference in mean log λ₂": runs["log λ₂"].mean() - log_lambdas[..., 1].mean()}


def main() -> None:
    with limit_to_one_core():
        run_l2lab(*draw_training_set(D1, 20), 0)  # compile
        problems: list[Distribution] = [D1, D2, Teacher(), Planar("moons", 0.2)]
        table = pd.DataFrame(map(compare_with_nuts, problems))
        report_table(table, "nuts", "Effective draws of the slower layer's log λ per second")
        rows = []
        for name in list_real_tables().index:
            X, y = draw_training_set(problem := real_problem(name), min(300, len(problem.y)))
            rows.append({"table": name, "features": X.shape[1]} | run_l2lab(X, y, 0))
        report_table(
            pd.DataFrame(rows), "convergence", "The default run on up to 300 rows of each real table"
        )


if __name__ == "__main__":
    main()
