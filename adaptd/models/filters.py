"""Causal filters for samples that come at uneven times."""

import cmath
import math
from collections import deque
from typing import NamedTuple

import numpy as np

_SMOOTHING_HZ, _SMOOTHING_FILLS_S = 15.0, 0.15
LONGEST_STEP_S = 0.25
_SHORTEST_GAP_S, _GAP_STEPS = 0.05, 3.0  # a gap is longer than both this time and so many usual steps
_SAME_STAMP_S = 1e-6
_FASTEST, _JITTER_S = 30.0, 0.005  # a move faster than this, in rad/s or m/s, with so much slack, is a glitch


class LowPass:
    """Second-order Butterworth, exact for an input that is straight between its samples. It starts at `value`."""

    def __init__(self, cutoff_hz: float, value: np.ndarray) -> None:
        self._pole = 2 * math.pi * cutoff_hz * cmath.exp(0.75j * math.pi)
        self._input, self._lag = value, np.zeros(value.shape, complex)

    def step(self, seconds: float, value: np.ndarray) -> np.ndarray:
        # The two poles are conjugate, so one complex state holds how far the output lags the input.
        exponent = self._pole * seconds
        decay = cmath.exp(exponent)
        self._lag *= decay
        self._lag += (value - self._input) * ((decay - 1) / exponent * (1 - 1j))
        self._input = value
        return value - self._lag.real


class Motion(NamedTuple):
    """The joints' smoothed state at one moment, a little before the newest sample."""

    seconds: float  # the time step that it covers
    age: float  # seconds since the first motion after a gap
    position: np.ndarray
    velocity: np.ndarray
    acceleration: np.ndarray
    torque: np.ndarray
    torque_lost: np.ndarray  # for each joint, whether its torque has been missing for long


class Differentiator:
    """Turns joint samples into smooth motion. It leaves out faulty samples, and starts again after a gap."""

    def __init__(self, turns: np.ndarray) -> None:
        """`turns` says which joints' positions are angles, and so may wrap."""
        self._turn = 2 * math.pi * turns
        self._usual_step = LONGEST_STEP_S
        self._smoothed: deque[tuple[float, np.ndarray]] = deque(maxlen=3)
        self._start(-math.inf, np.zeros((3, turns.size)), False, np.zeros(turns.size, bool))

    def _start(self, t: float, sample: np.ndarray, has_velocity: bool, has_torque: np.ndarray) -> None:
        self._time = self._started = t
        self._last, self._measures_velocity = sample, has_velocity
        self._torque_time = np.where(has_torque, t, -math.inf)
        self._smoother, self._age = LowPass(_SMOOTHING_HZ, sample), -1.0
        self._smoothed.clear()

    def step(self, t: float, sample: np.ndarray) -> Motion | None:
        """`sample` has a row each of positions, velocities and torques, with NaN for what is missing.

        The array is changed and kept, so the caller must not use it again.
        """
        finite = np.isfinite(sample)
        has_position, has_velocity, has_torques = finite.all(axis=1).tolist()
        if not (has_position and math.isfinite(t)):
            return None
        seconds, gap = t - self._time, min(max(_GAP_STEPS * self._usual_step, _SHORTEST_GAP_S), LONGEST_STEP_S)
        if abs(seconds) > gap:  # a gap, or a clock that was set back
            self._usual_step += 0.1 * (min(abs(seconds), LONGEST_STEP_S) - self._usual_step)
            self._start(t, np.where(finite, sample, 0.0), has_velocity, finite[2])
            return None
        if seconds < _SAME_STAMP_S or (self._measures_velocity and not has_velocity):
            return None
        sample[0] -= self._turn * np.rint((sample[0] - self._last[0]) / (2 * math.pi))
        if np.abs(sample[0] - self._last[0]).max() > _FASTEST * (seconds + _JITTER_S):
            return None
        if not (has_velocity and has_torques):
            sample = np.where(finite, sample, self._last)
        self._torque_time[finite[2]] = t
        self._usual_step += 0.1 * (seconds - self._usual_step)
        self._time, self._last = t, sample
        self._smoothed.append((t, self._smoother.step(seconds, sample)))
        if len(self._smoothed) < 3 or self._smoothed[0][0] < self._started + _SMOOTHING_FILLS_S:
            return None
        return self._motion(self._torque_time < t - _SHORTEST_GAP_S)

    def _motion(self, torque_lost: np.ndarray) -> Motion:
        """Central differences, at the middle one of three samples."""
        (t0, before), (t1, middle), (t2, after) = self._smoothed
        seconds = (t2 - t0) / 2
        self._age = 0.0 if self._age < 0 else self._age + seconds
        if self._measures_velocity:
            velocity, acceleration = middle[1], (after[1] - before[1]) / (t2 - t0)
        else:
            early, late = (middle[0] - before[0]) / (t1 - t0), (after[0] - middle[0]) / (t2 - t1)
            velocity, acceleration = (after[0] - before[0]) / (t2 - t0), (late - early) / seconds
        return Motion(seconds, self._age, middle[0], velocity, acceleration, middle[2], torque_lost)
