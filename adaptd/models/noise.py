"""Finds a Kalman filter's noise levels from the recent samples, by maximum likelihood."""

import math
from typing import Any

import numpy as np

from adaptd.models.kalman import Belief, Filtered, Steps, filtered, mean_squares, surprise
from adaptd.models.signals import Signals

_FACTORS = np.array([1 / 64, 1 / 2, 2.0, 64.0])[:, None]  # by which a search tries to scale the levels
_SHARES = np.array([1e-4, 1e-2, 1.0])[:, None]  # a guessed process noise adds these shares of the sensors' noise
_WORTHWHILE, _DECISIVE = 0.5, 10.0  # gains in log-likelihood: enough to move the levels, and to search on
_FASTEST_FALL = 64.0  # of a sensor's variance in one fit, since a coarse sensor that has barely moved looks exact
_SEARCHES = 3  # directions that a fit searches, once the levels have settled
_REACH = 16  # samples over which a state's effect on the outputs is summed


class Noise:
    """`levels` is the `noise` that `filtered` takes. A direction of search is a mask of levels to scale together."""

    def __init__(self, states: int, outputs: int) -> None:
        self.levels = np.concatenate([np.full(states + outputs, 1e-4), [1.0]])
        self._process, self._sensors = slice(states), slice(states, -1)
        each = np.eye(self.levels.size, dtype=bool)
        self._directions: list[Any] = [each[self._process].any(axis=0), ~each[-1], *each] if states else list(each[:-1])
        self._turn = 0

    def fit(self, steps: Steps, belief: Belief, signals: Signals, thoroughly: bool) -> Filtered:
        """Searches along a few directions, or all if it finds much to gain. Returns the filter's result."""
        scratch = filtered(steps, belief, self.levels)
        guesses = self._guesses(steps, scratch)
        # Without a floor, a signal that has no noise would give rows of endless weight.
        least = np.where(signals.variance > 0, np.maximum(1e-9 * signals.variance, signals.rounding), 1e-4)
        least = np.maximum(least, self.levels[self._sensors] / _FASTEST_FALL)
        floor = np.concatenate([np.full(self._process.stop, 1e-40), least, [1e-12]])

        cost = math.inf

        def best_of(candidates: np.ndarray) -> float:
            """Takes the best of these levels if they are worth it, and returns the gain."""
            nonlocal cost
            candidates = np.clip(candidates, floor, 1e40)
            costs = np.nan_to_num([surprise(steps, belief, levels, scratch) for levels in candidates], nan=1e300)
            if (gain := cost - costs.min()) > _WORTHWHILE:
                self.levels, cost = candidates[np.argmin(costs)], costs.min()
            return gain

        def search(direction: np.ndarray) -> float:
            # A level that is far too low has no effect, and scaling it shows no gain. So the guesses are tried too.
            leaps = np.where(direction, guesses, self.levels)
            return best_of(np.vstack([self.levels * np.where(direction, _FACTORS, 1.0), leaps]))

        best_of(self.levels[None])
        some = [self._directions[(self._turn + i) % len(self._directions)] for i in range(_SEARCHES)]
        self._turn += _SEARCHES
        if thoroughly or max(map(search, some)) > _DECISIVE:
            for _ in range(8):
                if max(map(search, self._directions)) < _DECISIVE:
                    break
        return filtered(steps, belief, self.levels)

    def _guesses(self, steps: Steps, result: Filtered) -> np.ndarray:
        """Levels from the errors alone: their white part as sensor noise, with process noise in each of `_SHARES`."""
        errors = result.errors[..., 0]
        is_pair = np.isfinite(result.error_variances[1:] + result.error_variances[:-1])
        white = mean_squares(np.diff(errors, axis=0), is_pair) / 2
        white = np.where(white > 0, white, mean_squares(errors, np.isfinite(result.error_variances)))
        white = np.where(white > 0, white, self.levels[self._sensors])
        seen, effect = steps.sensing[-1] / np.sqrt(white)[:, None], np.zeros(self._process.stop)
        for _ in range(_REACH):
            seen, effect = seen @ steps.transition[-1], effect + (seen**2).sum(axis=0)
        levels = np.tile(self.levels, (len(_SHARES), 1))
        levels[:, self._sensors] = white
        unit = 1 / (effect * steps.seconds.mean())
        levels[:, self._process] = np.where(np.isfinite(unit), _SHARES * unit, self.levels[self._process])
        return levels
