"""Moved to `sampling.prior`. Delete this file once nothing imports it."""

from l2lab.mlp.sampling.prior import *  # noqa: F403
