"""λ* as the minimum of the mean loss over replicates: the λ that is best in expectation.

`power_law` averages the logarithm of each replicate's own minimum instead. Where the curves are flat, those minima
scatter to the edge of the grid. On a coarse grid both place the minimum of a lopsided curve too low.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from l2lab.study.estimates import Estimate, bootstrap


def locate_minimum(losses: NDArray[np.float64], grid: ArrayLike) -> NDArray[np.float64]:
    """Return log λ at the vertex of a parabola through the lowest loss and its neighbours, along the last axis."""
    middle = losses.argmin(axis=-1, keepdims=True).clip(1, losses.shape[-1] - 2)
    indices = middle + np.arange(-1, 2)
    x = np.log(np.asarray(grid, float))[indices]
    slopes = np.diff(np.take_along_axis(losses, indices, -1)) / np.diff(x)
    fraction = -slopes[..., 0] / np.maximum(slopes[..., 1] - slopes[..., 0], 1e-9)
    # The parabola's derivative is linear, and equals each chord's slope at the chord's midpoint.
    return ((x[..., 0] + x[..., 1] + fraction * (x[..., 2] - x[..., 0])) / 2).clip(x[..., 0], x[..., 2])


def fit_mean_curve_slope(runs: pd.DataFrame, over: str, column: str = "lambda_1") -> Estimate:
    """Return the slope of log λ* over log `over`. `runs` has one row per replicate, `over` and positive `column`."""
    losses = runs[runs[column] > 0].pivot(index="replicate", columns=[over, column], values="val_loss")
    sizes, grid = (np.unique(losses.columns.get_level_values(name)) for name in (over, column))
    stacked = losses.reindex(columns=pd.MultiIndex.from_product([sizes, grid])).to_numpy()
    x = np.log(sizes) - np.log(sizes).mean()
    return bootstrap(
        stacked.reshape(-1, len(sizes), len(grid)), lambda means: locate_minimum(means, grid) @ x / (x @ x)
    )
