"""What a set did between two looks at it."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from adaptd.daemon.hosting.hosted import Capture
from adaptd.optim.state.parts import State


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


def arrays_of(capture: Capture) -> State:
    """The captured state if it has the arrays. For a set too large to copy often, the live state."""
    return capture.state if capture.state.is_whole else capture.learner.state


def seconds_of(capture: Capture, tally: Tally) -> float:
    """On the set's clock, or on the wall clock where that ran faster."""
    spec = capture.learner.spec
    return max(tally.seconds, tally.inputs / spec.rate_hz if spec.clock == "steps" else 0.0)
