"""Notices outputs that are angles which wrap, in radians or degrees."""

import math

import numpy as np

_TURNS = np.array([[2 * math.pi], [360.0]])
_GLITCHES = 0.01  # the share of an angle's measurements that may lie outside its range
_SLACK = 0.02  # of a turn, for noise that was added after the wrapping
_DRIVEN = 0.1  # of a turn: a jump that the values can move by less is no doing of the model


class Angles:
    """An output is an angle once it has jumped by a whole turn, give or take one of its ordinary steps.

    It must also move in small steps and, glitches apart, stay between -½ and ½ a turn, or between 0 and 1.

    A square wave of nearly a turn passes all that, and only the model can tell it from an angle that sits where it
    wraps. A wrap is an ordinary step to the model, whereas the height of a real jump depends on the values.
    """

    def __init__(self, outputs: int) -> None:
        self._last, self._count, self._turns = np.full(outputs, math.nan), np.zeros(outputs), np.zeros(outputs)
        shape = (len(_TURNS), outputs)
        self._outside = np.zeros((2, *shape))  # counts of measurements outside each of those two ranges
        self._travel, self._longest = np.zeros(shape), np.zeros(shape)  # of the steps, taken the short way round
        self._nearest = np.full(shape, math.inf)  # how close a jump has come to a whole turn
        self._jumps, self._reach_at_jumps = np.zeros((2, *shape))
        self._products, self._squares = np.zeros((2, *shape))  # for the reach in proportion to an ordinary step

    def watch(self, outputs: np.ndarray) -> None:
        """Takes the next measured outputs, (samples, outputs). All sums are in turns, for both sizes of a turn."""
        held = np.vstack([self._last, outputs])
        newest = np.maximum.accumulate(np.where(np.isnan(held), 0, np.arange(len(held))[:, None]))
        held = np.take_along_axis(held, newest, axis=0)
        self._last, steps = held[-1], np.nan_to_num(np.abs(np.diff(held, axis=0)))[:, None] / _TURNS
        self._count += np.isfinite(outputs).sum(axis=0)
        self._outside += [(np.abs(outputs[:, None] / _TURNS - mid) > 0.5 + _SLACK).sum(axis=0) for mid in (0.0, 0.5)]
        self._travel += np.abs(steps - np.round(steps)).sum(axis=0)
        self._longest = np.maximum(self._longest, np.where(steps < 0.5, steps, 0.0).max(axis=0))
        self._nearest = np.minimum(self._nearest, np.where(steps < 0.5, math.inf, np.abs(1 - steps)).min(axis=0))
        self._decide()

    def compare(self, steps: np.ndarray, reach: np.ndarray) -> None:
        """Takes measured steps, (samples, outputs), and how far plausible values could move the model's own steps."""
        sizes, reach = np.nan_to_num(np.abs(steps))[:, None] / _TURNS, reach[:, None] / _TURNS
        is_jump, ordinary = sizes >= 0.5, np.where(sizes < 0.5, sizes, 0.0)
        self._jumps += is_jump.sum(axis=0)
        self._reach_at_jumps += (is_jump * reach).sum(axis=0)
        self._products += (ordinary * reach).sum(axis=0)
        self._squares += (ordinary**2).sum(axis=0)
        self._decide()

    def _decide(self) -> None:
        # A jump with more reach than a step of half a turn would have has gone the long way round.
        of_half_a_turn = self._products / np.maximum(self._squares, 1e-300) / 2
        is_driven = self._reach_at_jumps > self._jumps * np.maximum(of_half_a_turn, _DRIVEN)
        is_smooth = (self._outside.min(axis=0) <= _GLITCHES * self._count) & (self._travel < self._count / 6)
        self._turns = ((is_smooth & ~is_driven & (self._nearest <= 3 * self._longest)) * _TURNS).max(axis=0)

    def wrapped(self, differences: np.ndarray) -> np.ndarray:
        """Differences of outputs, (..., outputs), with those of angles taken the short way round."""
        if not self._turns.any():
            return differences
        return differences - self._turns * np.round(differences / np.where(self._turns > 0, self._turns, 1.0))
