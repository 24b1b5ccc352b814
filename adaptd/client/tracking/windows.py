"""Cuts a stream of samples into windows, and finds where it breaks off."""

from collections import deque
from itertools import pairwise

import numpy as np

from adaptd.client.tracking.model import Samples

WINDOW_S = 0.1
_LONGEST_WINDOW = 256  # samples
_GAP = 5.0  # times the usual time between samples
_RECENT = 32  # intervals from which the usual one is found
_ENOUGH = 8  # samples in the very first window, so that the usual interval is known


class Breaks:
    """A stream breaks where a stamp goes back, or comes much later than usual."""

    def __init__(self) -> None:
        self._intervals: deque[float] = deque(maxlen=_RECENT)
        self._last: float | None = None

    def pieces(self, t: np.ndarray) -> list[tuple[slice, bool]]:
        """Splits the next stamps. With each piece comes whether it follows on from the stamps before it."""
        intervals = np.diff(t, prepend=t[0] if self._last is None else self._last)
        self._last, is_break = t[-1], intervals <= 0
        for start in range(0, len(t), _RECENT):
            some = intervals[start : start + _RECENT]
            self._intervals.extend(some[some > 0].tolist())
            if self._intervals:
                # The upper quartile, since half of all intervals are tiny where two sensors report in quick succession.
                usual = sorted(self._intervals)[(3 * len(self._intervals) - 1) // 4]
                is_break[start : start + _RECENT] |= some > _GAP * usual
        edges = sorted({0, len(t), *np.flatnonzero(is_break).tolist()})
        return [(slice(start, stop), not is_break[start]) for start, stop in pairwise(edges)]


def pieces(t: np.ndarray) -> list[slice]:
    """The stretches of a log's stamps between its gaps and the stamps that do not rise."""
    return [piece for piece, _ in Breaks().pieces(np.asarray(t, float))] if len(t) else []


class Windows:
    """Samples with the same stamp become one, so that each sensor may have a call of its own."""

    def __init__(self, inputs: int) -> None:
        self._inputs, self._breaks = inputs, Breaks()
        self._rows: list[np.ndarray] = []
        self._least = _ENOUGH
        self.repeats = 0  # samples in a row that have had the same stamp
        self.replaced = 0  # samples that gave way to one with the same stamp and other outputs

    def add(self, row: np.ndarray) -> list[tuple[Samples, bool]]:
        """Takes a stamp, inputs and outputs in one array. Returns as `take` does, once a window is complete."""
        rows = self._rows
        if rows and row[0] == rows[-1][0]:
            self.replaced += bool(((row < rows[-1]) | (row > rows[-1]))[1 + self._inputs :].any())
            rows[-1], self.repeats = np.where(np.isnan(row), rows[-1], row), self.repeats + 1
            return []
        is_due = len(rows) >= self._least and (
            len(rows) >= _LONGEST_WINDOW or not rows[-1][0] < row[0] < rows[0][0] + WINDOW_S
        )
        complete = self.take() if is_due else []
        self._rows.append(row)
        self.repeats = 0
        return complete

    def take(self) -> list[tuple[Samples, bool]]:
        """All samples that wait, in pieces, each with whether it follows on from the one before."""
        if not self._rows:
            return []
        table, self._rows, self._least = np.array(self._rows), [], 1
        samples = Samples(table[:, 0], table[:, 1 : 1 + self._inputs], table[:, 1 + self._inputs :])
        return [(samples.part(piece), follows) for piece, follows in self._breaks.pieces(samples.t)]
