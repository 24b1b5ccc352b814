"""Parts of a recording, each of which is simulated open loop from a first state of its own."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from adaptd.client.tracking.model import ModelFailed
from adaptd.identify.simulation.recording import Recording, held
from adaptd.models.simulated import Members, Simulated, delayed


class Linearised(NamedTuple):
    errors: np.ndarray  # (samples, outputs): measured minus simulated; 0 if not measured, and NaN if diverged
    slopes: np.ndarray  # (samples, outputs, ·): of the outputs, by the first state and then the values
    growths: np.ndarray  # (stretches,): the factor by which an error in the first state grows up to the last
    state_sizes: np.ndarray  # (states,): the largest of each

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.errors).all() and np.isfinite(self.slopes).all())


class Stretches:
    """A batch is the starts of some stretches, and their one length. Arrays of samples are ordered as `indices`."""

    def __init__(self, model: Simulated, recording: Recording, batches: Iterable[tuple[np.ndarray, int]]) -> None:
        self.model, self.recording = model, recording
        self._batches = [np.asarray(starts, np.int64)[:, None] + np.arange(length) for starts, length in batches]
        self.indices = np.concatenate(self._batches, axis=None)
        self.lengths = np.concatenate([np.full(*batch.shape) for batch in self._batches])
        self.measured = recording.samples.outputs[self.indices]
        self.is_measured = np.isfinite(self.measured)

    @classmethod
    def covering(cls, model: Simulated, recording: Recording, longest: int) -> "Stretches":
        """Cuts each piece into equal stretches."""
        batches = []
        for piece in recording.pieces:
            count = -(-(size := piece.stop - piece.start) // longest)
            batches.append((piece.start + size // count * np.arange(count), size // count))
        return cls(model, recording, batches)

    def first_states(self, values: np.ndarray) -> np.ndarray:
        """(stretches, states): the model's guess, made to agree with the first measurements."""
        parts = (self.recording.samples.part(slice(row[0], row[-1] + 1)) for batch in self._batches for row in batch)
        return np.array([self.model.first_state(part, values) for part in parts])

    def errors(self, values: np.ndarray, states: np.ndarray) -> np.ndarray:
        alone = Members(np.zeros((1, states.shape[1])), values[None], np.array([self.model.delay(values)]), np.zeros(0))
        try:
            return self._errors(np.concatenate([outputs[:, 0] for _, outputs in self._simulated(alone, states)]))
        except ModelFailed:  # as with the root of a negative number; a shorter step may do
            return np.full(self.measured.shape, np.nan)

    def linearised(self, values: np.ndarray, states: np.ndarray, by_values: bool) -> Linearised:
        size = states.shape[1]
        members = self._members(values, states, np.arange(size + by_values * values.size))
        paths, batches = zip(*self._simulated(members, states), strict=True)
        slopes = self._slopes(members, outputs := np.concatenate(batches))
        transitions = members.slopes(np.concatenate([path[:, -1] for path in paths]))[..., :size]
        growths = np.full(len(states), np.inf)
        is_finite = np.isfinite(transitions).all(axis=(1, 2))
        growths[is_finite] = np.abs(np.linalg.eigvals(transitions[is_finite])).max(axis=1, initial=0.0)
        sizes = np.max([np.abs(path[:, :, 0]).max(axis=(0, 1)) for path in paths], axis=0)
        return Linearised(self._errors(outputs[:, 0]), slopes, growths, sizes)

    def delay_slopes(self, values: np.ndarray, states: np.ndarray) -> np.ndarray:
        """(samples, outputs): how the outputs would change if the inputs acted later, per second."""
        members = self._members(values, states, np.array([states.shape[1] + values.size]))
        slopes = self._slopes(members, np.concatenate([outputs for _, outputs in self._simulated(members, states)]))
        return np.nan_to_num(slopes[..., 0], posinf=0.0, neginf=0.0)

    def products(self, columns: np.ndarray) -> np.ndarray:
        """From (samples, outputs, n) to (stretches, n, n): the sums of outer products."""
        parts = np.split(columns, np.cumsum([batch.size for batch in self._batches])[:-1])
        stacked = (
            part.reshape(len(batch), -1, part.shape[2]) for part, batch in zip(parts, self._batches, strict=True)
        )
        return np.concatenate([each.transpose(0, 2, 1) @ each for each in stacked])

    def _members(self, values: np.ndarray, states: np.ndarray, unknowns: np.ndarray) -> Members:
        """The model, and a copy for the slope by each of these unknowns."""
        *parts, steps = self.model.members(values, np.abs(states).max(axis=0), self.recording.samples.t)
        offsets, moved, delays = (part[np.append(0, 1 + unknowns)] for part in parts)
        return Members(offsets, moved, delays, steps[unknowns])

    def _slopes(self, members: Members, outputs: np.ndarray) -> np.ndarray:
        slopes = members.slopes(self.recording.angles.wrapped(outputs - outputs[:, :1]))
        slopes[~self.is_measured] = 0.0
        return slopes

    def _simulated(self, members: Members, states: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each batch, the states (stretches, length, members, ·) and the outputs (samples, members, ·)."""
        (t, inputs, _), done = self.recording.samples, 0
        for batch in self._batches:
            first, done = states[done : done + len(batch), None] + members.offsets, done + len(batch)
            starts, count = batch[:, 0].copy(), batch.shape[1] - 1
            later = self.model.advance(t, inputs, starts, count, first, members.values, members.delays)
            path = np.concatenate([first[:, None], later.transpose(0, 2, 1, 3)], axis=1)
            delays, which = np.unique(members.delays, return_inverse=True)
            acting = np.ascontiguousarray(delayed(t, inputs, t[batch.ravel()], delays)[:, which])
            yield path, self.model.measure(acting, path.reshape(batch.size, *first.shape[1:]), members.values)

    def _errors(self, outputs: np.ndarray) -> np.ndarray:
        errors = self.model.residuals(self.measured, outputs, self.recording.angles)
        # An angle's error must go on growing past half a turn, or a fit could settle on any number of turns.
        steps = np.diff(held(np.vstack([np.zeros_like(errors[:1]), errors])), axis=0)
        turns = np.cumsum(self.recording.angles.wrapped(steps) - steps, axis=0)
        if turns.any():
            errors += turns - np.repeat(turns[np.cumsum(self.lengths) - self.lengths], self.lengths, axis=0)
        return np.where(self.is_measured, errors, 0.0)
