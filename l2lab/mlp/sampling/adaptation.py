"""Tune the masses, the step size and the trajectory length during warm-up.

A trajectory amplifies the last bit of these, so only IEEE arithmetic, square roots and sequential sums are used.
"""

import numpy as np

from l2lab.mlp.functions import exp
from l2lab.mlp.simd.lanes import LANES, Doubles, Integers

INITIAL_STEP_SIZE = 0.1
MIN_STEPS, MAX_STEPS = 10, 300
TRAJECTORY_TIME = 3.0  # about half the period of a coordinate that only the prior constrains


def sum_rows(values: Doubles) -> Doubles:
    """Sum over the first axis in index order, which `np.sum` does not promise."""
    return np.add.accumulate(values)[-1]


class Adaptation:
    """Lanes i and i + prior_count have the same posterior, so they pool their estimates once they are near it."""

    def __init__(self, mass_group_indices: Integers, prior_count: int, target_acceptance: float) -> None:
        self.group_sizes = np.bincount(mass_group_indices)[:, None]
        self.prior_indices, self.target_acceptance = np.arange(LANES) % prior_count, target_acceptance
        self.curvatures = np.ones((len(self.group_sizes), LANES))  # the mean of (gradient / stiffness)²
        self.stiffnesses = np.ones(LANES)
        self.step_size = np.full(LANES, INITIAL_STEP_SIZE)

    def update(
        self, squared_gradients: Doubles, stiffnesses: Doubles, acceptance: Doubles, index: int, count: int
    ) -> None:
        """Learn from trajectory `index` of a warm-up of `count`."""
        # In equilibrium the mean squared gradient is the mean curvature, of which the prior alone gives 1.
        curvatures = np.maximum(squared_gradients / self.group_sizes, 1) / (stiffnesses * stiffnesses)
        gain = 0.1 + 2.7 / (3 + index)
        self.curvatures += gain * (curvatures - self.curvatures)
        self.stiffnesses += gain * (stiffnesses - self.stiffnesses)
        if is_pooled := index >= count // 3:
            self.curvatures, self.stiffnesses = self._pool(self.curvatures), self._pool(self.stiffnesses)
            acceptance = self._pool(acceptance)
        # A mean over many chains is less noisy, and so can take a larger gain.
        chain_counts = np.bincount(self.prior_indices)[self.prior_indices] if is_pooled else 1
        step_gain = np.minimum(2, 10 * np.sqrt(chain_counts) / (5 + index))
        self.step_size *= exp(step_gain * (acceptance - self.target_acceptance))
        if is_pooled:
            self.step_size = self._pool(self.step_size)

    def get_step_sizes(self) -> Doubles:
        """Return step size / √mass, with shape (mass groups, LANES).

        The best diagonal mass lies between the curvature and the inverse variance, which is about 1. We take their
        geometric mean, and normalise it so that the mean of curvature / mass is 1.
        """
        masses = np.sqrt(self.curvatures)
        return self.step_size / np.sqrt(masses * self._average_coordinates(masses))

    def choose_step_count(self) -> int:
        step_counts = TRAJECTORY_TIME * self.stiffnesses / self._average_coordinates(self.get_step_sizes())
        return int(np.clip(np.median(step_counts), MIN_STEPS, MAX_STEPS))

    def _average_coordinates(self, values: Doubles) -> Doubles:
        return sum_rows(values * self.group_sizes) / self.group_sizes.sum()

    def _pool(self, values: Doubles) -> Doubles:
        """Replace each lane, on the last axis, by the mean over the lanes with the same prior."""
        counts = np.bincount(self.prior_indices)
        sums = np.zeros((len(counts), *values.shape[:-1]))
        np.add.at(sums, self.prior_indices, values.T)
        return (sums.T / counts)[..., self.prior_indices]
