"""Dropout. The masks are a function of a key, so the backward pass regenerates them and nothing is stored."""

from typing import NamedTuple

import numpy as np

from l2lab.mlp.simd.arrays import load_any
from l2lab.mlp.simd.compilation import compiled, inlined
from l2lab.mlp.simd.lanes import Matrix, arange_lanes, load, select_positive, store


class MaskKey(NamedTuple):
    key: int  # differs for each training step; 0 disables dropout
    offset: int  # the index in the batch of the block's first sample
    samples_per_row: int  # as in `Layout`


@inlined
def hash_counter(counter: int) -> np.uint64:
    """Return output number `counter` of the generator SplitMix64."""
    bits = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@compiled
def apply_dropout(target: Matrix, source: Matrix, rates: Matrix, layer: int, mask: MaskKey) -> None:
    """Copy a layer's inputs or their deltas: zero where dropped, and divided by 1 − rate where kept."""
    for unit in range(rates.rows - 1):
        rate = load(rates, unit, 0)
        gain, threshold = 1.0 / (1.0 - rate), (rate - 0.5) * 2.0**32
        # A unit's random numbers are (start + sample · stride) mod 2³², as signed integers. They are pairwise
        # independent, which gives the gradient the mean and the variance that it has with fully independent ones.
        bits = hash_counter(mask.key + (layer << 56) + (unit << 36))
        stride = int(np.int64(bits >> np.uint64(32)))
        draw = int(np.int64(np.uint32(bits))) + 2**31 + stride * mask.offset
        for row in range(source.rows):
            draws = arange_lanes(draw, stride) if mask.samples_per_row > 1 else arange_lanes(draw, 0)
            store(
                target, row, unit, select_positive(threshold - draws, 0.0, load_any(source, row, unit) * gain)
            )
            draw += stride * mask.samples_per_row
