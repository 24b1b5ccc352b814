"""A whole replay's values and losses over time, at a resolution that falls as it gets longer, to bound the memory."""

from typing import NamedTuple

import numpy as np

_MOST_SEGMENTS, _FEWEST_SEGMENTS = 1024, 16
_MOST_NUMBERS = 2**20


class Segment(NamedTuple):
    """Consecutive inputs. Times are seconds from the recording's start."""

    start: float  # of its first input
    end: float
    inputs: int
    estimate: np.ndarray  # at its end
    output: np.ndarray
    moves: dict[int, np.ndarray]  # of the estimate, by the sender's index
    loss_sum: float
    loss_count: int


class Timeline:
    def __init__(self, size: int) -> None:
        self.segments: list[Segment] = []
        self.width = 1  # inputs that the next segment should have
        self.inputs = 0
        self._most = min(max(_MOST_NUMBERS // size, _FEWEST_SEGMENTS), _MOST_SEGMENTS) | 1

    def add(self, segment: Segment) -> None:
        """Once there are too many, neighbours merge. The first holds the starting values, and stays."""
        self.segments.append(segment)
        self.inputs += segment.inputs
        if len(self.segments) == self._most:
            self.segments[1:] = map(_merged, self.segments[1::2], self.segments[2::2])
            self.width = max(1, -(-self.inputs // (len(self.segments) - 1)))


def _merged(first: Segment, second: Segment) -> Segment:
    moves = {**first.moves, **{key: move + first.moves.get(key, 0.0) for key, move in second.moves.items()}}
    sums = {key: getattr(first, key) + getattr(second, key) for key in ("inputs", "loss_sum", "loss_count")}
    return second._replace(start=first.start if first.inputs else second.start, moves=moves, **sums)
