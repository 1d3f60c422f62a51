"""Hamiltonian Monte Carlo over a network's weights and their priors.

`sampler` is the entry point, and decides when to stop. It runs `chains`, which `adaptation` tunes, with the kernel
in `hmc` on the coordinates of `prior`. `posterior` holds the draws.
"""

from l2lab.mlp.sampling.diagnostics import ConvergenceWarning
from l2lab.mlp.sampling.options import SamplingOptions
from l2lab.mlp.sampling.posterior import Posterior
from l2lab.mlp.sampling.sampler import Sampler, build_sampler, estimate_sampling_bytes, sample_posterior

__all__ = [
    "ConvergenceWarning",
    "Posterior",
    "Sampler",
    "SamplingOptions",
    "build_sampler",
    "estimate_sampling_bytes",
    "sample_posterior",
]
