"""Makes whole samples from JointState messages, each of which may hold only some of the joints."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adaptd.models.filters import LONGEST_STEP_S


def message_state(message: Any, joints: Sequence[str]) -> np.ndarray:
    """A row each of positions, velocities and efforts, with NaN for what the message lacks."""
    theirs = [index for index, name in enumerate(message.name) if name in joints]
    ours, state = [joints.index(message.name[index]) for index in theirs], np.full((3, len(joints)), np.nan)
    for row, given in zip(state, (message.position, message.velocity, message.effort), strict=True):
        if len(given) == len(message.name):
            row[ours] = np.asarray(given)[theirs]
    return state


class Merger:
    """Gives a sample once every joint has a new position, interpolated to the oldest of their stamps."""

    def __init__(self, joints: int) -> None:
        self._times, self._states = np.full((2, joints), -math.inf), np.full((2, 3, joints), np.nan)  # the last two
        self.awaited = np.ones(joints, bool)  # the joints that the next sample still needs

    def add(self, t: float, state: np.ndarray) -> tuple[float, np.ndarray] | None:
        """`state` is as from `message_state`. A joint counts as heard if it has a position."""
        heard = np.isfinite(state[0]) & math.isfinite(t)
        for kept, new in ((self._times, t), (self._states, state)):
            np.copyto(kept[0], kept[1], where=heard)
            np.copyto(kept[1], new, where=heard)
        self.awaited &= ~heard
        if self.awaited.any():
            return None
        self.awaited[:] = True
        (earlier, later), (before, after) = self._times, self._states
        t = float(later.min())
        if (ahead := later - t).max() == 0:
            return t, after.copy()
        if ahead.max() > LONGEST_STEP_S:  # a publisher has paused, or has another clock
            return None
        change = after - before
        change[0] = (change[0] + math.pi) % (2 * math.pi) - math.pi  # an angle may have wrapped
        # A fast joint's last two samples may both be later than `t`. The earlier one is then the nearest.
        share = ahead / np.maximum(later - earlier, ahead + 1e-12)
        return t, np.where(ahead > 0, after - share * change, after)
