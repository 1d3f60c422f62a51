"""Moved to `sampling.posterior`. Delete this file once nothing imports it."""

from l2lab.mlp.sampling.posterior import *  # noqa: F403
