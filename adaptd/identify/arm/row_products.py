"""Sums an arm's rows into normal equations, whose size does not grow with the number of rows."""

import numpy as np

from adaptd.models.arm import Rows

ERROR_S = 0.5  # a model's error persists about this long, so rows within it count as one
SAMPLED_S = 0.04  # filtered rows change slowly, so only one in this time is summed


class RowProducts:
    """For each joint, the outer products of its row and target, integrated over the time in which it slides."""

    def __init__(self, joints: int, size: int) -> None:
        self.products, self.seconds = np.zeros((joints, size + 1, size + 1)), np.zeros(joints)
        self._last = -np.inf

    def add(self, t: float, rows: Rows) -> None:
        if (elapsed := abs(t - self._last)) < SAMPLED_S:
            return
        self._last, seconds = t, min(elapsed, 2 * SAMPLED_S) * rows.weights
        self.add_many(rows.regressor[None], rows.target[None], seconds[None])

    def add_many(self, regressor: np.ndarray, target: np.ndarray, seconds: np.ndarray) -> None:
        """Each has a first axis of samples. `seconds` is the time that each joint's row stands for."""
        for joint, products in enumerate(self.products):
            sides = np.column_stack([regressor[:, joint], target[:, joint]]) * np.sqrt(seconds[:, joint, None])
            products += sides.T @ sides
        self.seconds += seconds.sum(axis=0)
