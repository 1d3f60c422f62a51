"""The network shapes and data that the benchmarks use."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

type Shape = tuple[int, int, tuple[int, ...], str]  # feature count, sample count, hidden, activation
THESIS_SHAPES: list[Shape] = [
    (10, sample_count, hidden, "tanh")
    for sample_count, hidden in [
        (20, (20,)),
        (200, (20,)),
        (1000, (20,)),
        (50, (200,)),
        (100, (20,) * 4),
        (100, (5,) * 6),
    ]
]
# The extremes of the range of `draw_random_shapes`, which draws rarely reach. An epoch takes up to 0.3 s.
LARGEST_SHAPES: list[Shape] = [
    (100, 10, (200,) * 6, "relu"),
    (100, 300, (200,) * 6, "tanh"),
    (30, 2000, (200,) * 3, "relu"),
    (100, 3000, (200,), "tanh"),
]
MAX_SMALL_WEIGHT_COUNT = 5000  # above this, sixteen networks and their gradients exceed the L2 cache


def draw_random_shapes(count: int, seed: int) -> list[Shape]:
    """Sizes are log-uniform over 1–100 features, 10–5,000 samples and 1–200 units, in 1–6 layers."""
    rng = np.random.default_rng(seed)

    def draw_size(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    return [
        (
            draw_size(1, 100),
            draw_size(10, 5000),
            (draw_size(1, 200),) * int(rng.integers(1, 7)),
            ("tanh", "relu")[i % 2],
        )
        for i in range(count)
    ]


def count_weights(shape: Shape) -> int:
    return sum(fan_in * fan_out for fan_in, fan_out in pairwise((shape[0], *shape[2], 1)))


def format_shape(shape: Shape) -> str:
    feature_count, sample_count, hidden, activation = shape
    return f"{feature_count}-{hidden[0]}×{len(hidden)}-1 {activation}, N={sample_count}"


def generate_samples(shape: Shape) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((shape[1], shape[0]), np.float32)
    return X, (X[:, 0] + rng.standard_normal(len(X)) > 0).astype(np.float32)
