"""What a set did between two looks at it."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from adaptd.daemon.hosted import Capture


class Tally(NamedTuple):
    seconds: float  # on the wall clock
    steps: int
    inputs: int
    clipped_steps: int
    loss_count: int
    loss_sum: float
    published: int
    missed: int
    lateness_sum: int
    lateness: np.ndarray  # by bucket
    answers: np.ndarray  # by reason
    # By named parameter, as in PARAM_STATE.
    param_steps: np.ndarray
    at_bound: np.ndarray
    at_rate: np.ndarray
    reversals: np.ndarray
    gradient_squares: np.ndarray
    step_squares: np.ndarray

    @classmethod
    def between(cls, before: Capture, after: Capture, seconds: float) -> "Tally":
        old, new = before.state, after.state
        return cls._make(
            [
                seconds,
                *(int(new.progress[key] - old.progress[key]) for key in _OF_PROGRESS),
                float(new.progress["loss_sum"] - old.progress["loss_sum"]),
                *(int(after.traffic[key] - before.traffic[key]) for key in ("published", "missed", "lateness_sum")),
                *(after.traffic[key] - before.traffic[key] for key in ("lateness", "answers")),
                *(new.params[key] - old.params[key] for key in _OF_PARAMS),
            ]
        )

    def plus(self, other: "Tally") -> "Tally":
        return Tally._make([mine + theirs for mine, theirs in zip(self, other, strict=True)])  # type: ignore[operator]

    @property
    def loss(self) -> float | None:
        return self.loss_sum / self.loss_count if self.loss_count else None


_OF_PROGRESS = ("steps", "inputs", "clipped_steps", "loss_count")
_OF_PARAMS = ("steps", "at_bound", "at_rate", "reversals", "gradient_squares", "step_squares")


def total(tallies: Iterable[Tally]) -> Tally:
    return reduce(Tally.plus, tallies)
