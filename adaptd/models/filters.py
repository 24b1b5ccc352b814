"""Causal filters for samples that come at uneven times.

Each has `step` for a live stream, and `steps` for a batch of a log, which gives the same result several times as fast.
"""

import cmath
import math
import struct
from collections import deque
from typing import Any, NamedTuple

import numpy as np

_SMOOTHING_HZ, _SMOOTHING_FILLS_S = 15.0, 0.15
LONGEST_STEP_S = 0.25
_SHORTEST_GAP_S, _GAP_STEPS = 0.05, 3.0  # a step is a gap if it is longer than this time, and than 3 usual steps
_SAME_STAMP_S = 1e-6
_FASTEST = 30.0  # rad/s or m/s; a faster move is a glitch
_USUAL_GAIN = 0.1  # of the running mean of the steps
_JITTER_S = 0.005  # by how much a stamp may be off
_fill_three_rows = struct.Struct("15d").pack_into  # a third of the time of assigning a tuple to an array


class LowPass:
    """Second-order Butterworth, exact for an input that is straight between its samples. It starts at `value`.

    Its poles are conjugate, so one complex state, `lag`, holds how far the output is behind the input:

        lag = decay * lag + gain * (input - last_input);  output = input - lag.real

    A step is written as one real matrix product, since on small arrays the time goes into calling NumPy.
    """

    def __init__(self, cutoff_hz: float, value: np.ndarray) -> None:
        self._pole = 2 * math.pi * cutoff_hz * cmath.exp(0.75j * math.pi)
        self._state = np.zeros((5, value.size))  # rows: lag.real, lag.imag, output, last input, and input
        self._state[3] = value
        self._matrix = np.zeros((5, 5))
        self._matrix[3, 4], self._bytes = 1.0, self._matrix.data

    def step(self, seconds: float, value: np.ndarray) -> np.ndarray:
        """`value` is one-dimensional, and is not kept. The result is never changed afterwards."""
        exponent = self._pole * seconds
        decay = cmath.exp(exponent)
        gain = (decay - 1) / exponent * (1 - 1j)
        a, b, c, d = decay.real, decay.imag, gain.real, gain.imag
        _fill_three_rows(self._bytes, 0,
                         a, -b, 0, -c, c,
                         b, a, 0, -d, d,
                         -a, b, 0, c, 1 - c)  # fmt: skip
        self._state[4] = value
        self._state = self._matrix.dot(self._state)
        return self._state[2]

    def steps(self, seconds: np.ndarray, values: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """What `step` would return for the rows `kept` of `values`. It overflows past 150 periods of the cutoff."""
        exponents, wanted = self._pole * seconds, np.append(kept, len(values) - 1)
        decays = np.exp(exponents.cumsum())
        # The recursion, unrolled: a lag is the first lag plus the weighted changes of the input up to there, decayed.
        gains = np.append(np.expm1(exponents) / exponents * (1 - 1j) / decays, [1, 1j])
        terms = np.empty((gains.size, values.shape[1]))
        terms[0], terms[-2:] = values[0] - self._state[3], self._state[:2]
        np.subtract(values[1:], values[:-1], out=terms[1:-2])
        ends = np.append(decays[wanted], -1j * decays[-1])  # the last one gives the imaginary part of the last lag
        weights = np.column_stack([ends.real, -ends.imag]) @ np.array([gains.real, gains.imag])
        weights[:-1, :-2] *= np.arange(len(values)) <= wanted[:, None]
        lags = weights @ terms
        self._state = np.vstack([lags[-2:], values[[-1, -1, -1]]])
        return values[kept] - lags[:-2]


class Motion(NamedTuple):
    """The joints' smoothed state at one moment, a little before the newest sample. A batch adds a first axis."""

    seconds: Any  # the time step that it covers
    age: Any  # seconds since the first motion after a gap
    position: np.ndarray
    velocity: np.ndarray
    acceleration: np.ndarray
    torque: np.ndarray
    torque_lost: list[int]  # the joints whose torque has been missing for too long to hold its last value


class Differentiator:
    """Turns joint samples into smooth motion. It leaves out faulty samples, and starts again after a gap."""

    def __init__(self, turns: np.ndarray) -> None:
        """`turns` says which joints' positions are angles, and so may wrap."""
        self._turn = 2 * math.pi * turns
        self._q, self._dq, self._torque = (np.s_[..., row * turns.size : (row + 1) * turns.size] for row in range(3))
        self._usual_step = LONGEST_STEP_S
        self._smoothed: deque[tuple[float, np.ndarray]] = deque(maxlen=3)
        self._start(-math.inf, np.zeros((3, turns.size)), False)

    def _start(self, t: float, sample: np.ndarray, has_velocity: bool) -> None:
        self._time = self._started = t
        self._last, self._measures_velocity = np.where(np.isfinite(sample), sample, 0.0), has_velocity
        self._last_positions = sample[0].tolist()
        self._torque_time: float | np.ndarray = np.where(np.isfinite(sample[2]), t, -math.inf)
        self._smoother, self._age = LowPass(_SMOOTHING_HZ, self._last.ravel()), -1.0
        self._smoothed.clear()

    def step(self, t: float, sample: np.ndarray) -> Motion | None:
        """`sample` has a row each of positions, velocities and torques, with NaN for what is missing.

        The array is changed and kept, so the caller must not use it again.
        """
        positions, velocities, torques = sample.tolist()  # a few numbers are checked faster without NumPy
        if not math.isfinite(sum(positions) + t):
            return None
        seconds, has_velocity = t - self._time, math.isfinite(sum(velocities))
        if abs(seconds) > _SHORTEST_GAP_S and abs(seconds) > min(_GAP_STEPS * self._usual_step, LONGEST_STEP_S):
            # A gap, or a clock that was set back.
            self._usual_step += _USUAL_GAIN * (min(abs(seconds), LONGEST_STEP_S) - self._usual_step)
            self._start(t, sample, has_velocity)
            return None
        if seconds < _SAME_STAMP_S or (self._measures_velocity and not has_velocity):
            return None
        longest_move = _FASTEST * (seconds + _JITTER_S)
        if math.dist(positions, self._last_positions) > min(longest_move, math.pi):  # a wrapped angle, or a glitch
            sample[0] -= self._turn * np.rint((sample[0] - self._last[0]) / (2 * math.pi))
            if np.abs(sample[0] - self._last[0]).max() > longest_move:
                return None
            positions = sample[0].tolist()
        if not self._measures_velocity:
            sample[1] = 0.0
        torque_lost = []
        if math.isfinite(sum(torques)):
            self._torque_time = t
        else:
            has_torque = np.isfinite(sample[2])
            sample[2] = np.where(has_torque, sample[2], self._last[2])
            self._torque_time = np.where(has_torque, t, self._torque_time)
            torque_lost = np.flatnonzero(self._torque_time < t - _SHORTEST_GAP_S).tolist()
        self._usual_step += _USUAL_GAIN * (seconds - self._usual_step)
        self._time, self._last, self._last_positions = t, sample, positions
        self._smoothed.append((t, self._smoother.step(seconds, sample.ravel())))
        if len(self._smoothed) < 3 or self._smoothed[0][0] < self._started + _SMOOTHING_FILLS_S:
            return None
        seconds = (t - self._smoothed[0][0]) / 2
        self._age = 0.0 if self._age < 0 else self._age + seconds
        return Motion(seconds, self._age, *self._differences(*self._smoothed), torque_lost)

    def steps(self, times: np.ndarray, samples: np.ndarray) -> Motion | None:
        """A motion for every sample. If any needs the care of `step`, it returns None and takes in none of them."""
        samples, steps = samples.copy(), np.diff(times, prepend=self._time)
        if not self._measures_velocity:
            samples[:, 1] = 0.0
        is_steady = steps.min() >= _SAME_STAMP_S and steps.max() <= _SHORTEST_GAP_S
        if self._age < 0 or not is_steady or not np.isfinite(samples).all():
            return None
        moves = np.diff(samples[:, 0], axis=0, prepend=self._last[:1])
        wraps = self._turn * np.rint(moves / (2 * math.pi))
        if (np.abs(moves - wraps) > _FASTEST * (steps[:, None] + _JITTER_S)).any():
            return None
        samples[:, 0] -= wraps.cumsum(axis=0)

        _, (t0, before), (t1, middle) = self._smoothed
        smoothed = self._smoother.steps(steps, samples.reshape(times.size, -1), np.arange(times.size))
        t, smoothed = np.append([t0, t1], times), np.vstack([before, middle, smoothed])
        seconds = (t[2:] - t[:-2]) / 2
        ages = self._age + seconds.cumsum()
        for step in steps.tolist():
            self._usual_step += _USUAL_GAIN * (step - self._usual_step)
        self._time = self._torque_time = float(times[-1])
        self._last, self._last_positions, self._age = samples[-1], samples[-1, 0].tolist(), float(ages[-1])
        self._smoothed.extend(zip(t[-3:].tolist(), smoothed[-3:], strict=True))
        thirds = ((t[part, None], smoothed[part]) for part in np.s_[:-2, 1:-1, 2:])
        return Motion(seconds, ages, *self._differences(*thirds), [])

    def _differences(self, *three: tuple[Any, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Position, velocity, acceleration and torque at the middle one of three samples, by central differences."""
        (t0, before), (t1, middle), (t2, after) = three
        q, dq, span = self._q, self._dq, t2 - t0
        if self._measures_velocity:
            return middle[q], middle[dq], (after[dq] - before[dq]) / span, middle[self._torque]
        early, late = (middle[q] - before[q]) / (t1 - t0), (after[q] - middle[q]) / (t2 - t1)
        return middle[q], (after[q] - before[q]) / span, (late - early) / (span / 2), middle[self._torque]
