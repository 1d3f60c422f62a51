"""Count the seeded regressions, with little noise or large weights, in which a stuck chain reaches the predictions."""

import argparse
import warnings

import numpy as np
import pandas as pd

from benchmarks.timing import report_table
from l2lab import sample_posterior
from l2lab.mlp.likelihoods import Gaussian, QuasiLikelihood, StudentT
from l2lab.mlp.sampling import ConvergenceWarning
from l2lab.mlp.sampling.options import SamplingKeywords

CASES = [(1.0, 100), (1.0, 1500), (1.0, 10_000), (1e-3, 1), (0.0, 1), (0.01, 100)]  # (noise, row weight)


def check_fit(seed: int) -> tuple[bool, bool]:
    """Return whether the fit is ruined, and whether it warned.

    It is ruined if any draw fits the training rows far worse than a constant, or has a λ that the prior rules out.
    """
    rng, (noise, weight) = np.random.default_rng(seed), CASES[seed % len(CASES)]
    X = rng.standard_normal((40, 2))
    y = 2 * X[:, 0] + noise * rng.standard_normal(len(X))
    y = (y - y.mean()) / y.std()
    likelihoods = Gaussian(), StudentT(), QuasiLikelihood(y.min())
    options: SamplingKeywords = {
        "warmup": 20,
        "draws": 10,
        "steps": 40,
        "target_acceptance": 0.65,
        "per_input": True,
        "likelihood": likelihoods[seed // len(CASES) % len(likelihoods)],
    }
    with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as records:
        posterior = sample_posterior(
            X,
            y,
            (8,),
            row_weights=np.full(len(y), weight),
            seed=seed,
            n_jobs=1,
            **options,
        )
    errors = np.square(posterior.predict_draws(X) - y).mean(axis=2)
    return not (errors.max() < 4 and posterior.lambdas.min() > 1e-25), bool(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=3000)
    seeds = range(parser.parse_args().fits)
    rows = [(*CASES[seed % len(CASES)], *check_fit(seed)) for seed in seeds]
    fits = pd.DataFrame(rows, columns=["noise", "weight", "ruined", "warned"])
    fits = fits.assign(fits=1, ruined_without_warning=fits.ruined & ~fits.warned)
    counts = fits.groupby(["noise", "weight"], as_index=False).sum()
    report_table(counts, "stability", "Ruined fits")


if __name__ == "__main__":
    main()
