"""Causal filters for samples that come at uneven times."""

import cmath
import math
import struct
from collections import deque
from typing import NamedTuple

import numpy as np

_SMOOTHING_HZ, _SMOOTHING_FILLS_S = 15.0, 0.15
LONGEST_STEP_S = 0.25
_SHORTEST_GAP_S, _GAP_STEPS = 0.05, 3.0  # a step is a gap if it is longer than this time, and than 3 usual steps
_SAME_STAMP_S = 1e-6
_FASTEST = 30.0  # rad/s or m/s; a faster move is a glitch
_JITTER_S = 0.005  # by how much a stamp may be off
_fill_three_rows = struct.Struct("15d").pack_into  # a third of the time of assigning a tuple to an array


class LowPass:
    """Second-order Butterworth, exact for an input that is straight between its samples. It starts at `value`.

    Its poles are conjugate, so one complex state, `lag`, holds how far the output is behind the input:

        lag = decay * lag + gain * (input - last_input);  output = input - lag.real

    A step is written as one real matrix product, since the number of NumPy calls is what it costs.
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
        """What `step` would return for each row of `values`, at the indices `kept`. They may span 25 s at 5 Hz."""
        exponents, wanted = self._pole * seconds, np.append(kept, len(values) - 1)
        decays = np.exp(exponents.cumsum())
        gains = np.expm1(exponents) / exponents * (1 - 1j)
        # The recursion, unrolled: each wanted lag is a weighted sum of the first lag, the last input and the values.
        by_change = np.outer(decays[wanted], gains / decays) * (np.arange(len(values)) <= wanted[:, None])
        by_value = -np.diff(by_change, append=0.0)
        by_state = np.outer(decays[wanted], [1, 1j, 0, 0, 0]) - np.outer(by_change[:, 0], [0, 0, 0, 1, 0])
        lags = np.vstack([by_value.real, by_value[-1].imag]) @ values
        lags += np.vstack([by_state.real, by_state[-1].imag]) @ self._state
        self._state = np.vstack([lags[-2:], values[[-1, -1, -1]]])
        return values[kept] - lags[:-2]


class Motion(NamedTuple):
    """The joints' smoothed state at one moment, a little before the newest sample."""

    seconds: float  # the time step that it covers
    age: float  # seconds since the first motion after a gap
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
        self._q, self._dq, self._torque = (slice(row * turns.size, (row + 1) * turns.size) for row in range(3))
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
            self._usual_step += 0.1 * (min(abs(seconds), LONGEST_STEP_S) - self._usual_step)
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
        self._usual_step += 0.1 * (seconds - self._usual_step)
        self._time, self._last, self._last_positions = t, sample, positions
        self._smoothed.append((t, self._smoother.step(seconds, sample.ravel())))
        if len(self._smoothed) < 3 or self._smoothed[0][0] < self._started + _SMOOTHING_FILLS_S:
            return None
        return self._motion(torque_lost)

    def _motion(self, torque_lost: list[int]) -> Motion:
        """Central differences, at the middle one of three samples."""
        (t0, before), (t1, middle), (t2, after) = self._smoothed
        q, dq, seconds = self._q, self._dq, (t2 - t0) / 2
        self._age = 0.0 if self._age < 0 else self._age + seconds
        if self._measures_velocity:
            velocity, acceleration = middle[dq], (after[dq] - before[dq]) / (t2 - t0)
        else:
            early, late = (middle[q] - before[q]) / (t1 - t0), (after[q] - middle[q]) / (t2 - t1)
            velocity, acceleration = (after[q] - before[q]) / (t2 - t0), (late - early) / seconds
        return Motion(seconds, self._age, middle[q], velocity, acceleration, middle[self._torque], torque_lost)
