"""Tells which joints slide.

A joint that stands still holds any torque within its stiction, which on a geared arm is worth kilograms. Only while it
slides is its friction known.
"""

import numpy as np

from adaptd.models.filters import Motion

_SLOWEST = 0.01  # rad/s; below it the sign of dry friction is in doubt
_BREAKAWAY = 0.01  # rad; a stuck joint that is pushed bends by less than this
_STUCK_S = 0.1  # a joint that is slow for a shorter time is only reversing


class Sliding:
    def __init__(self, levers: np.ndarray, position: np.ndarray) -> None:
        """`levers` converts radians into each joint's own unit."""
        self._speed, self._breakaway = _SLOWEST * levers, _BREAKAWAY * levers
        self._stuck_at, self._slow_s = position.copy(), np.zeros(levers.size)

    def step(self, motion: Motion) -> np.ndarray:
        """For each joint, whether it slides."""
        fast = np.abs(motion.velocity) > self._speed
        self._slow_s = np.where(fast, 0.0, self._slow_s + motion.seconds)
        np.copyto(self._stuck_at, motion.position, where=self._slow_s > _STUCK_S)
        # Infinity marks a joint that has broken away, so that it does not seem stuck when it passes that place again.
        self._stuck_at[np.abs(motion.position - self._stuck_at) > self._breakaway] = np.inf
        return fast & np.isinf(self._stuck_at)
