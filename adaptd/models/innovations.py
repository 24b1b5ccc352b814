"""Turns samples into rows by simulating a model beside the machine.

Each window is simulated from the estimated state, and linearised along that path. A Kalman filter then corrects the
state, and its innovations are the rows. The window ends where the corrections leave the range in which the
linearisation holds. At its shortest it is one sample, which is an extended Kalman filter's step.
"""

import math

import numpy as np

from adaptd.client.tracking.model import Finding, Observer, Rows, Samples
from adaptd.models.angles import Angles
from adaptd.models.diagnosis import Diagnosis
from adaptd.models.held_weights import HeldWeights
from adaptd.models.horizon import FIRST_FIT, Horizon
from adaptd.models.kalman import Filtered, Steps, run_filter
from adaptd.models.roughness import Roughness
from adaptd.models.simulated import Simulated, delayed, require_finite

_FIRST_ROWS = 3 * FIRST_FIT  # samples before the noise levels are trusted, and rows are given out
_BATCH = 128  # the most samples between two retunings
_LONGEST_MOVE = 0.25  # the share of its size by which an element of `values` may move in one call
_LINEAR = 0.1  # the linearisation's largest error in one step, in standard deviations


class Innovations(Observer):
    """`values` are those that it simulates with, which follow the learner's."""

    def __init__(self, model: Simulated) -> None:
        self._model, self.values, self._diagnosis = model, model.init, Diagnosis(model)
        self._is_prepared, self._window, self._unsent = False, 1, 0
        self._state_sizes, self._good_values, self._has_failed = np.abs(model.state), model.init, False
        self._roughness = Roughness()
        _ = run_filter.loaded  # compiles now, and not while samples wait
        self.restart()

    def restart(self) -> None:
        self._has_been_measured = np.zeros(0, bool)  # each output, since the state started afresh
        self._log: Samples | None = None  # samples still to do, after as many earlier ones as the delay needs
        self._next = 0  # the first of them to do
        self._state: np.ndarray | None = None  # of the simulated path, at the last sample that was done

    def expect_change(self) -> None:
        """Restarts the state from its present estimate, or the next rows would charge its past to the new values."""
        self._has_been_measured = np.zeros_like(self._has_been_measured)
        if self._is_prepared:
            self._held.end_calm()

    def findings(self) -> list[Finding]:
        return self._roughness.findings + self._diagnosis.findings

    def rows(self, samples: Samples, values: np.ndarray) -> Rows:
        # After a failure, simulate with the last values that worked. The learner's may be the cause, and would stay
        # where they are without new rows.
        values, self._has_failed = self._good_values if self._has_failed else values, True
        if not self._is_prepared:
            self._prepare(samples)
        values, outputs = self._towards(values), samples.outputs.shape[1]
        log, batches = self._append(samples), [Rows(np.empty((0, outputs, values.size)), *np.empty((2, 0, outputs)))]
        self._horizon.move_values(values - self.values, self._model.sizes(values))
        self.values = values.copy()
        # With a delay below 0, a sample's outputs depend on inputs that are still to come.
        end = int(np.searchsorted(log.t, log.t[-1] + min(0.0, self._model.delay(values)), "right"))
        with np.errstate(all="ignore"):
            while self._next < end and len(log.t) > 1:
                batch = min(max(self._horizon.samples, FIRST_FIT), _BATCH)
                batches.append(self._do_batch(log, min(end, self._next + batch)))
        self._trim(log)
        self._good_values, self._has_failed = self.values, False
        return Rows(*map(np.concatenate, zip(*batches, strict=True)))

    def _towards(self, values: np.ndarray) -> np.ndarray:
        """One short step towards the learner's values.

        Those can overshoot wildly at first, and rows that were linearised there would lead back only slowly.
        """
        if not self._horizon.samples:
            return values
        move = values - self.values
        share = (np.abs(move) / self._model.sizes(self.values)).max()
        return values if share <= _LONGEST_MOVE else self.values + move * _LONGEST_MOVE / share

    def _do_batch(self, log: Samples, stop: int) -> Rows:
        horizon = self._horizon
        self._angles.watch(log.outputs[self._next : stop])
        horizon.signals.watch(log.outputs[self._next : stop])
        while self._next < stop:
            self._do_window(log, stop)
        count = self._unsent if horizon.samples >= _FIRST_ROWS else 0
        errors, self._unsent = horizon.retune(count), self._unsent - count
        if not np.isfinite(errors.rows).all() or not all(np.isfinite(part).all() for part in horizon.belief):
            self._is_prepared, self._unsent = False, 0  # the history would spoil every later window as well
            require_finite(errors.rows, *horizon.belief)
        weights = np.isfinite(errors.raw) * errors.gains**2 * (not self._roughness.findings)
        if count:
            seconds = horizon.history.seconds[-count:].sum()
            self._diagnosis.add(errors, seconds, self.values, horizon.signals.variance)
            weights *= self._held.factors(errors, seconds, self._model.sizes(self.values))
        # The filter's magnification moves from the regressor to the weights. Otherwise a tighter filter would shrink
        # the regressor, and the screen would take that for a machine that has stopped.
        rows = errors.rows[..., : 1 + self.values.size] / errors.gains[:, None]
        slopes = rows[..., 1:]
        return Rows(slopes, slopes @ self.values - rows[..., 0], weights)

    def _append(self, samples: Samples) -> Samples:
        if self._log is None:
            self._origin = samples.t[0]  # stamps since 1970 are too coarse for a slope by the delay
        t, inputs, outputs = (np.array(field, float, order="C") for field in samples)
        new = Samples(t - self._origin, inputs, np.where(np.isfinite(outputs), outputs, math.nan))
        self._log = new if self._log is None else Samples(*map(np.concatenate, zip(self._log, new, strict=True)))
        return self._log

    def _trim(self, log: Samples) -> None:
        needed_from = log.t[max(self._next - 1, 0)] - max(0.0, self._model.delay(self._model.high))
        first = max(0, int(np.searchsorted(log.t, needed_from)) - 2)
        self._log, self._next = log.part(slice(first, None)), self._next - first

    def _prepare(self, samples: Samples) -> None:
        self._model.check(np.array(samples.inputs[0], float), np.array(samples.outputs[0], float))
        outputs = samples.outputs.shape[1]
        # Columns: the error, its slopes by the values, by a delay of the inputs, and by a delay of each output.
        self._horizon = Horizon(
            _blank_steps(0, self._model.state.size, outputs, 2 + self.values.size + outputs), self._model.spans
        )
        self._angles, self._is_prepared = Angles(outputs), True
        self._held = HeldWeights(outputs, self.values.size)

    def _do_window(self, log: Samples, stop: int) -> None:
        first, model = self._next, self._model
        if self._state is None and log.t[first] < model.delay(self.values):
            self._next += 1  # the inputs that act now are from before the start
            return
        measured = np.isfinite(log.outputs[first:stop])
        if self._state is None:
            self._has_been_measured = np.zeros(measured.shape[1], bool)
        # The state also starts afresh at each output's first measurement, which may be far from the guess.
        is_new = (measured & ~self._has_been_measured).any(axis=1)
        if self._state is None or is_new[0]:
            guess = None if self._state is None else self._state + self._horizon.belief.mean[:, 0]
            path = model.first_state(log.part(slice(first, first + 1)), self.values, guess)[None]
            steps, _ = self._linearise(log, first, None, path)
            result = self._horizon.filtered(steps)
            self._has_been_measured |= measured[0]
        else:
            most = int(np.argmax(is_new)) if is_new.any() else stop - first
            path, steps, result = self._longest_linear_window(log, first, most, self._state)
        require_finite(path, *result.belief)
        self._horizon.extend(steps, result)
        self._state_sizes = np.maximum(0.99 * self._state_sizes, np.abs(path).max(axis=0))
        self._state, self._next, self._unsent = path[-1], first + len(path), self._unsent + len(path)

    def _longest_linear_window(
        self, log: Samples, first: int, most: int, state: np.ndarray
    ) -> tuple[np.ndarray, Steps, Filtered]:
        start, count = state + self._horizon.belief.mean[:, 0], min(self._window, most)
        path = self._advance(log, np.array([first - 1]), count, start[None])[0]
        count = max(1, int(np.isfinite(path).all(axis=1).sum()))
        path = path[:count]
        require_finite(path)
        steps, (ends, outputs) = self._linearise(log, first, start, path)
        # The last window's path ended at `state` and this one begins at `start`, so the deviation takes up the jump.
        steps.drive[0, :, 0] += steps.transition[0] @ (state - start)
        result = self._horizon.filtered(steps)
        good = self._linear_samples(log, first, path, steps, result, ends, outputs) if count > 1 else 1
        if good == count:
            self._window = min(max(self._window, 2 * count), _BATCH)
            return path, steps, result
        self._window, steps = good, steps.part(slice(good))
        return path[:good], steps, self._horizon.filtered(steps)

    def _linear_samples(
        self,
        log: Samples,
        first: int,
        path: np.ndarray,
        steps: Steps,
        result: Filtered,
        ends: np.ndarray,
        outputs: np.ndarray,
    ) -> int:
        """For how many samples the linearisation agrees with the model itself at the corrected states."""
        deviations, stamps = result.deviations[..., None], np.arange(first, first + len(path))
        corrected = path + result.deviations
        state_errors = self._advance(log, stamps[:-1], 1, corrected[:-1])[:, 0] - ends[1:]
        state_errors -= (steps.transition[1:] @ deviations[:-1])[..., 0]
        inputs = delayed(log.t, log.inputs, log.t[stamps], np.array([self._model.delay(self.values)]))
        output_errors = self._model.measure(inputs, corrected[:, None], self.values[None])[:, 0] - outputs
        output_errors = self._angles.wrapped(output_errors - (steps.sensing @ deviations)[..., 0])
        is_linear = (state_errors**2 <= _LINEAR**2 * result.state_variances[1:] + (1e-9 * path[1:]) ** 2).all(axis=1)
        is_linear &= (output_errors**2 <= _LINEAR**2 * result.error_variances)[1:].all(axis=1)
        good = len(path) if is_linear.all() else 1 + int(np.argmin(is_linear))
        # Later steps are left out, since they began further from the path than any step that is used.
        self._roughness.add(
            ((steps.sensing[1:] @ state_errors[..., None])[..., 0] ** 2 / result.error_variances[1:])[:good]
        )
        return good

    def _advance(self, log: Samples, starts: np.ndarray, count: int, states: np.ndarray) -> np.ndarray:
        delays = np.array([self._model.delay(self.values)])
        return self._model.advance(log.t, log.inputs, starts, count, states[:, None], self.values[None], delays)[:, 0]

    def _linearise(
        self, log: Samples, first: int, start: np.ndarray | None, path: np.ndarray
    ) -> tuple[Steps, tuple[np.ndarray, np.ndarray]]:
        """Also returns where each step ends, and the outputs. Without `start`, the state begins afresh on `path`."""
        model, (count, states), stamps = self._model, path.shape, np.arange(first, first + len(path))
        steps = _blank_steps(count, states, *self._horizon.history.direct.shape[1:])
        members = model.members(self.values, np.maximum(self._state_sizes, np.abs(path).max(axis=0)), log.t)
        by_values = slice(1, 1 + len(members.steps) - states)

        inputs = delayed(log.t, log.inputs, log.t[stamps], members.delays)
        outputs = model.measure(inputs, path[:, None] + members.offsets, members.values)
        require_finite(outputs)
        slopes = members.slopes(self._angles.wrapped(outputs - outputs[:, :1]))
        steps.sensing[:], steps.direct[..., by_values] = slopes[..., :states], slopes[..., states:]
        if start is None:
            steps.direct[..., 0] = -model.residuals(log.outputs[stamps], outputs[:, 0], self._angles)
            steps.fresh[:] = np.abs(path).max(initial=1.0) ** 2  # a hidden state may be as large as any other
            return steps, (path, outputs[:, 0])

        before = np.vstack([start, path[:-1]])
        ends = model.advance(log.t, log.inputs, stamps - 1, 1, before[:, None] + members.offsets, *members[1:3])[
            :, :, 0
        ]
        require_finite(ends)
        slopes = members.slopes(ends)
        steps.transition[:], steps.drive[..., by_values] = slopes[..., :states], slopes[..., states:]
        steps.drive[..., 0], steps.seconds[:] = ends[:, 0] - path, log.t[stamps] - log.t[stamps - 1]
        self._angles.compare(log.outputs[stamps] - log.outputs[stamps - 1], self._reach(steps))
        steps.direct[..., 0] = -model.residuals(log.outputs[stamps], outputs[:, 0], self._angles)
        # An output that is stamped late shows what it was a little earlier.
        rates = (steps.sensing @ (path - before)[..., None])[..., 0] / steps.seconds[:, None]
        steps.direct[..., by_values.stop :] = -rates[:, :, None] * np.eye(rates.shape[1])
        return steps, (ends[:, 0], outputs[:, 0])

    def _reach(self, steps: Steps) -> np.ndarray:
        """How far each output's step from the sample before would move, if each value moved by its own size."""
        direct = np.diff(steps.direct, axis=0, prepend=self._horizon.history.direct[-1:])
        slopes = (direct + steps.sensing @ steps.drive)[..., 1 : 1 + self.values.size]
        return np.abs(slopes) @ self._model.sizes(self.values)


def _blank_steps(samples: int, states: int, outputs: int, columns: int) -> Steps:
    shapes = [(), (states,), (states,), (states, states), (states, columns), (outputs, states), (outputs, columns)]
    return Steps(*(np.zeros((samples, *shape)) for shape in shapes))
