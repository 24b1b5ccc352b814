"""Tells which joints slide, that is, have broken free of stiction and are moving.

A joint that stands still holds any torque within its stiction, which on a geared arm can hide kilograms of payload.
Its friction is known only while it slides.
"""

import math

import numpy as np

from adaptd.models.filters import Motion

_SLOWEST = 0.01  # rad/s; below it the sign of dry friction is in doubt
_BREAKAWAY = 0.01  # rad; a stuck joint that is pushed bends by less than this
_STUCK_S = 0.1  # a joint that is slow for a shorter time is only reversing


class Sliding:
    """`step` loops over Python floats, which for an arm's few joints is three times as fast as NumPy."""

    def __init__(self, levers: np.ndarray, position: np.ndarray) -> None:
        """`levers` converts radians into each joint's own unit."""
        self._speeds, self._breakaways = (_SLOWEST * levers).tolist(), (_BREAKAWAY * levers).tolist()
        self._stuck_at = position.tolist()  # infinite for a joint that has broken away
        self._slow_s = [0.0] * levers.size

    def step(self, motion: Motion) -> list[float]:
        """For each joint, 1 if it slides and 0 if not."""
        stuck_at, slow_s, slides = self._stuck_at, self._slow_s, [0.0] * len(self._slow_s)
        for joint, velocity in enumerate(motion.velocity.tolist()):
            is_fast = abs(velocity) > self._speeds[joint]
            slow_s[joint] = 0.0 if is_fast else slow_s[joint] + motion.seconds
            if slow_s[joint] > _STUCK_S:
                stuck_at[joint] = motion.position[joint]
            elif stuck_at[joint] == math.inf or abs(motion.position[joint] - stuck_at[joint]) > self._breakaways[joint]:
                stuck_at[joint], slides[joint] = math.inf, float(is_fast)
        return slides

    def steps(self, motion: Motion) -> np.ndarray:
        """What `step` would give for each motion of a batch."""
        is_fast, elapsed = np.abs(motion.velocity) > self._speeds, motion.seconds.cumsum()[:, None]
        slow_s = elapsed - np.maximum.accumulate(np.where(is_fast, elapsed, np.negative(self._slow_s)))
        # Rows count from 1 here, and 0 stands for the state before the batch.
        rows, places = np.arange(1, len(is_fast) + 1)[:, None], np.vstack([self._stuck_at, motion.position])
        last_stuck = np.maximum.accumulate(rows * (slow_s > _STUCK_S))
        stuck_at = places[last_stuck, range(is_fast.shape[1])]
        is_free = np.maximum.accumulate(rows * (np.abs(motion.position - stuck_at) > self._breakaways)) > last_stuck
        self._slow_s, self._stuck_at = slow_s[-1].tolist(), np.where(is_free[-1], math.inf, stuck_at[-1]).tolist()
        return (is_free & is_fast).astype(float)
