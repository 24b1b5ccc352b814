"""What a set did between two looks at it, and over its last seconds."""

import math
from collections import deque
from enum import IntEnum
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from adaptd.daemon.hosting.jobs import Capture
from adaptd.optim.state.records import Screened

_SECONDS = 10.0

_LEAST_HOLD = 0.5  # seconds


class Column(IntEnum):
    """The fields of TALLY that a tally keeps."""

    STEPS = 0
    AT_BOUND = 1
    AT_RATE = 2
    REVERSALS = 3
    DEAD_ZONE_STEPS = 4
    DEAD_ZONE_BALANCE = 5
    # Each look zeroes these two. The others are running totals.
    GRADIENT_SQUARES = 6
    STEP_SQUARES = 7


_FIELDS = [column.name.lower() for column in Column]
_GROWING = slice(Column.GRADIENT_SQUARES)


class Tally(NamedTuple):
    seconds: float  # on the wall clock
    steps: int
    inputs: int
    clipped_steps: int
    loss_count: int
    loss_sum: float
    candidate_loss_count: int
    candidate_loss_sum: float
    missed: int
    lateness_sum: int
    lateness: np.ndarray  # by bucket
    answers: np.ndarray  # by reason
    screened: np.ndarray  # by reason
    params: np.ndarray  # by Column, then by named parameter

    @classmethod
    def so_far(cls, capture: Capture, seconds: float) -> "Tally":
        """The counters as they stand."""
        progress, traffic = capture.state.progress, capture.traffic
        return cls(
            seconds,
            int(progress["steps"]),
            int(progress["inputs"]),
            int(progress["clipped_steps"]),
            int(progress["loss_count"]),
            float(progress["loss_sum"]),
            int(progress["candidate_loss_count"]),
            float(progress["candidate_loss_sum"]),
            int(traffic["missed"]),
            int(traffic["lateness_sum"]),
            traffic["lateness"].copy(),
            traffic["answers"].copy(),
            progress["screened"].copy(),
            np.array([capture.state.tallies[field] for field in _FIELDS], float),
        )

    def since(self, earlier: "Tally") -> "Tally":
        """The difference of two results of `so_far`. Both captures must have been taken with `drain`."""
        params = self.params.copy()
        params[_GROWING] -= earlier.params[_GROWING]
        counts = Tally._make(a - b for a, b in self._beside(earlier))
        return counts._replace(
            seconds=self.seconds, loss_sum=self.loss_sum, candidate_loss_sum=self.candidate_loss_sum, params=params
        )

    def plus(self, other: "Tally") -> "Tally":
        return Tally._make(a + b for a, b in self._beside(other))

    def _beside(self, other: "Tally") -> "zip[tuple[Any, Any]]":
        return zip(self, other, strict=True)

    @property
    def loss(self) -> float | None:
        return self.loss_sum / self.loss_count if self.loss_count else None

    @property
    def estimate_loss(self) -> float | None:
        """The loss of the values being learned: the candidate's in a shadow set, and otherwise `loss`."""
        return self.candidate_loss_sum / self.candidate_loss_count if self.candidate_loss_count else self.loss


def seconds_of(capture: Capture, tally: Tally) -> float:
    """On the set's clock, or on the wall clock where that ran faster."""
    spec = capture.learner.spec
    return max(tally.seconds, tally.inputs / spec.rate_hz if spec.clock == "steps" else 0.0)


class _Sums(NamedTuple):
    inputs: int
    screened: Any  # by reason
    loss_sum: float
    loss_count: int
    candidate_loss_sum: float
    candidate_loss_count: int


class RecentMeans:
    def __init__(self) -> None:
        self._looks: deque[tuple[float, _Sums]] = deque()
        # Replaced whole, so that any thread may read it.
        self.means: dict[str, Any] = {"mean_loss": None, "mean_candidate_loss": None, "screened_share": {}}

    def note(self, tally: Tally, now: float, is_shadow: bool) -> None:
        if not (tally.inputs or tally.loss_count):
            if self._looks and self._looks[-1][0] <= now - _SECONDS:
                self.means = {**self.means, "screened_share": {}}
            return
        self._looks.append((now, _Sums._make(getattr(tally, field) for field in _Sums._fields)))
        while self._looks[0][0] <= now - _SECONDS:
            self._looks.popleft()
        total = _Sums._make(map(sum, zip(*(sums for _, sums in self._looks), strict=True)))
        has_candidate = is_shadow and total.candidate_loss_count
        self.means = {
            "mean_loss": total.loss_sum / total.loss_count if total.loss_count else None,
            "mean_candidate_loss": total.candidate_loss_sum / total.candidate_loss_count if has_candidate else None,
            "screened_share": {
                reason.name.lower(): count / max(total.inputs, count)
                for reason in Screened
                if (count := int(total.screened[reason]))
            },
        }


class Pace:
    def __init__(self) -> None:
        self.last_at = -math.inf
        self._gaps: deque[float] = deque(maxlen=3)

    def note(self, count: int, now: float) -> None:
        """`count` have arrived since the last call."""
        if count:
            if self.has_begun:
                self._gaps.append((now - self.last_at) / count)
            self.last_at = now

    def is_current(self, now: float) -> bool:
        """Whether the next arrival is not overdue yet."""
        return now - self.last_at <= max(_LEAST_HOLD, 2 * self.usual_gap)

    @property
    def has_begun(self) -> bool:
        return self.last_at > -math.inf

    @property
    def usual_gap(self) -> float:
        return median_low(self._gaps) if self._gaps else 0.0
