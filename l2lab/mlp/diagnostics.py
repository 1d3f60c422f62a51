"""Moved to `sampling.diagnostics`. Delete this file once nothing imports it."""

from l2lab.mlp.sampling.diagnostics import *  # noqa: F403
