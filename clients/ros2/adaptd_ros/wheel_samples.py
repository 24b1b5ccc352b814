"""Merges the wheels' angles and the poses, which arrive apart and out of order, into samples whose stamps rise."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_LATEST_POSE_S = 1.0  # the wheels wait this long for a pose that is still on its way
_MOST_POSES = 1000
_NO_POSE = (math.nan,) * 3


class Sample(NamedTuple):
    t: float
    angles: Sequence[float]
    pose: Sequence[float]


class WheelSamples:
    def __init__(self) -> None:
        self._wheels: deque[Sample] = deque()
        self._poses: deque[tuple[float, Sequence[float]]] = deque(maxlen=_MOST_POSES)

    def add_wheels(self, t: float, angles: Sequence[float]) -> None:
        if self._wheels and t < self._wheels[-1].t:  # the clock has been set back, as when a bag starts again
            self._wheels.clear()
            self._poses.clear()
        if not self._wheels or t > self._wheels[-1].t:
            self._wheels.append(Sample(t, angles, _NO_POSE))

    def add_pose(self, t: float, pose: Sequence[float]) -> None:
        self._poses.append((t, pose))

    def ready(self) -> Iterator[Sample]:
        """Each of the wheels' samples that has waited long enough, and each pose with the angles at its stamp."""
        wheels, poses = self._wheels, self._poses
        while len(wheels) > 1 and wheels[1].t <= wheels[-1].t - _LATEST_POSE_S:
            before, after = wheels.popleft(), wheels[0]
            yield before
            # A pose far ahead of the wheels has a wrong stamp, and must not hold up the others.
            while poses and not after.t <= poses[0][0] <= wheels[-1].t + _LATEST_POSE_S:
                t, pose = poses.popleft()
                if before.t <= t < after.t:
                    share = (t - before.t) / (after.t - before.t)
                    yield Sample(
                        t, [a + share * (b - a) for a, b in zip(before.angles, after.angles, strict=True)], pose
                    )
