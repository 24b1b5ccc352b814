"""A run's course, in memory that does not grow with its length."""

from typing import NamedTuple

import numpy as np

_MOST_WINDOWS, _FEWEST_WINDOWS = 1024, 16
_MOST_NUMBERS = 2**20


class Window(NamedTuple):
    """Some inputs in a row. Times are seconds from the recording's start."""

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
        self.windows: list[Window] = []
        self.width = 1  # inputs that the next window should have
        self.inputs = 0
        self._most = min(max(_MOST_NUMBERS // size, _FEWEST_WINDOWS), _MOST_WINDOWS) | 1

    def add(self, window: Window) -> None:
        """Once there are too many, neighbours merge. The first holds the starting values, and stays."""
        self.windows.append(window)
        self.inputs += window.inputs
        if len(self.windows) == self._most:
            self.windows[1:] = map(_merged, self.windows[1::2], self.windows[2::2])
            self.width = max(1, -(-self.inputs // (len(self.windows) - 1)))


def _merged(first: Window, second: Window) -> Window:
    moves = {**first.moves, **{key: move + first.moves.get(key, 0.0) for key, move in second.moves.items()}}
    sums = {key: getattr(first, key) + getattr(second, key) for key in ("inputs", "loss_sum", "loss_count")}
    return second._replace(start=first.start if first.inputs else second.start, moves=moves, **sums)
