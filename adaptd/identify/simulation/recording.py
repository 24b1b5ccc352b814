"""A log's inputs and outputs, made ready for simulating."""

from dataclasses import dataclass, replace

import numpy as np

from adaptd.client.tracking.model import Samples
from adaptd.client.tracking.windows import pieces
from adaptd.identify.motion import reached_at
from adaptd.models.angles import Angles
from adaptd.protocol.errors import Invalid

_FEWEST_SAMPLES = 8  # between two gaps
_SPIKE = 20.0  # times the 90th percentile of the steps between measurements


@dataclass(frozen=True)
class Recording:
    samples: Samples  # its stamps start at 0 and rise throughout
    start: float  # the first stamp, as it was given
    pieces: list[slice]  # what lies between gaps; other samples are not used
    angles: Angles
    sizes: np.ndarray  # each output's standard deviation, or 1 if it has none

    @classmethod
    def of(cls, t: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> "Recording":
        """NaN is what a row does not have: an input then holds, and an output was not measured."""
        t, inputs, outputs = _merged(t, held(inputs), np.where(np.isfinite(outputs), outputs, np.nan))
        whole = [piece for piece in pieces(t) if piece.stop - piece.start >= _FEWEST_SAMPLES]
        if not whole:
            raise Invalid(f"it has no {_FEWEST_SAMPLES} samples in a row with rising stamps and every input")
        steps = np.diff(t, prepend=t[0])
        steps[steps < 0] = np.median(steps[steps > 0])  # where a clock was set back
        for column in outputs.T:
            _drop_spikes(column)
        angles = Angles(outputs.shape[1])
        angles.watch(outputs)
        return cls(
            Samples(steps.cumsum(), inputs, outputs),
            t[0],
            whole,
            angles,
            np.where((sizes := spreads(outputs)) > 0, sizes, 1.0),
        )

    def within(self, start: int, stop: int) -> "Recording":
        cut = (slice(max(piece.start, start), min(piece.stop, stop)) for piece in self.pieces)
        return replace(self, pieces=[each for each in cut if each.stop - each.start > 1])

    @property
    def count(self) -> int:
        return sum(piece.stop - piece.start for piece in self.pieces)

    def motion_reached_at(self, shares: np.ndarray | float) -> np.ndarray:
        """The samples by which these shares of the outputs' motion have passed."""
        used = np.concatenate([np.arange(piece.start, piece.stop) for piece in self.pieces])
        return used[np.minimum(reached_at(self.samples.outputs[used] / self.sizes, shares), used.size - 1)]


def held(table: np.ndarray) -> np.ndarray:
    """Fills in each missing number with the last one above it."""
    if (present := np.isfinite(table)).all():
        return table
    return np.take_along_axis(
        table, np.maximum.accumulate(np.where(present, np.arange(len(table))[:, None], 0)), axis=0
    )


def _merged(t: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Makes one sample of rows with the same stamp, and leaves out those before every input is known."""
    t, inputs, outputs = (each[np.isfinite(t)] for each in (t, inputs, outputs))
    lasts = np.flatnonzero(np.diff(t, append=np.inf))
    if lasts.size < t.size:
        outputs = np.fmax.reduceat(outputs, np.append(0, lasts[:-1] + 1))  # fmax skips NaN
    known = np.isfinite(inputs[lasts]).all(axis=1)
    return t[lasts][known], np.ascontiguousarray(inputs[lasts][known]), outputs[known]


def _drop_spikes(column: np.ndarray) -> None:
    """A spike is one measurement that is far above both of its neighbours, or far below."""
    measured = np.flatnonzero(np.isfinite(column))
    steps = np.diff(column[measured])
    if (moves := np.abs(steps[steps != 0])).size > 2:
        is_far = np.abs(steps) > _SPIKE * np.quantile(moves, 0.9)
        column[measured[1:-1][is_far[1:] & is_far[:-1] & (np.sign(steps[1:]) != np.sign(steps[:-1]))]] = np.nan


def spreads(outputs: np.ndarray) -> np.ndarray:
    """The standard deviation of each output's measurements, or 0 if it has none."""
    measured = (column[np.isfinite(column)] for column in outputs.T)
    return np.array([column.std() if column.size else 0.0 for column in measured])
