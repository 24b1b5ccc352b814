"""Notices outputs that are angles which wrap, in radians or degrees."""

import math

import numpy as np

_TURNS = np.array([[2 * math.pi], [360.0]])
_SLACK = 0.02  # of a turn, for noise that was added after the wrapping


class Angles:
    """An output is an angle once it has jumped by a whole turn, give or take one of its ordinary steps.

    It must also have stayed within one turn, from 0 or about 0, and its ordinary steps must be a small part of one.
    """

    def __init__(self, outputs: int) -> None:
        self._last = np.full(outputs, math.nan)
        self._low, self._high = np.full(outputs, math.inf), np.full(outputs, -math.inf)
        self._ordinary = np.zeros((len(_TURNS), outputs))  # the longest step that was no jump
        self._nearest = np.full((len(_TURNS), outputs), math.inf)  # how close a jump has come to a whole turn
        self._turns = np.zeros(outputs)

    def watch(self, outputs: np.ndarray) -> None:
        """Takes the next measured outputs, (samples, outputs)."""
        held = np.vstack([self._last, outputs])
        newest = np.maximum.accumulate(np.where(np.isnan(held), 0, np.arange(len(held))[:, None]))
        held = np.take_along_axis(held, newest, axis=0)
        self._last, steps = held[-1], np.abs(np.diff(held, axis=0))[:, None]
        self._low, self._high = np.fmin(self._low, np.fmin.reduce(held)), np.fmax(self._high, np.fmax.reduce(held))
        self._ordinary = np.maximum(self._ordinary, np.where(steps < _TURNS / 2, steps, 0.0).max(axis=0))
        misses = np.where(steps >= _TURNS / 2, np.abs(_TURNS - steps), math.inf)
        self._nearest = np.minimum(self._nearest, misses.min(axis=0))

        low, high = self._low / _TURNS + _SLACK, self._high / _TURNS - _SLACK
        fits = ((low >= -0.5) & (high <= 0.5)) | ((low >= 0) & (high <= 1))
        wraps = fits & (self._nearest <= 3 * self._ordinary) & (self._ordinary < _TURNS / 3)
        self._turns = (wraps * _TURNS).max(axis=0)

    def wrapped(self, differences: np.ndarray) -> np.ndarray:
        """Differences of outputs, (..., outputs), with those of angles taken the short way round."""
        if not self._turns.any():
            return differences
        return differences - self._turns * np.round(differences / np.where(self._turns > 0, self._turns, 1.0))
