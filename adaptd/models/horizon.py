"""Decides how closely the model's state follows the measurements, and so over how long a time the model is judged.

The best predictor follows them closely, and judges the model by the next sample. That weighs the highest frequencies
most, where any model of a real machine is at its worst. A free simulation judges it by what it is for, but can drift
or diverge. So the rows come from a filter that has the best predictor's noise levels, but only as much of its process
noise as keeps the errors within a tolerance.

The noise levels are those that explain the errors at the present values. While those are far off, as after a change,
the levels are high and the rows, which were linearised at a poor guess, weigh little.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptd.models.kalman import OUTLIER, Belief, Filtered, Steps, filtered, mean_squares
from adaptd.models.noise import Noise
from adaptd.models.signals import Signals

FIRST_FIT = 8  # samples before the noise is first found
_HISTORY, _RECENT = 512, 32  # samples: from which the noise is found, and the fewest that count as the present
_SURGE = 12  # measurements, most of which must look like spikes to count as a lasting surge
_NOTCH, _NOTCHES = 0.1, 12  # each notch multiplies the process noise by this

# The tolerance on the mean squared error is the least of these three.
_OF_BEST = 30.0**2  # times the best predictor's
_OF_SIGNAL = 0.3**2  # times the output's variance
_OF_HABIT = 2.0**2  # times what has been usual, so that a model that was exact is held closely after a change
_AS_GOOD = 2.0  # but up to this many times the best predictor's, it always passes
_HABIT_SAMPLES = 2048
_BURST = 2.0**2  # the present errors may be this many times the tolerance

_LARGEST_ERROR = 10.0  # times the usual. A row that errs more is scaled down, and still shows as a spike


class Errors(NamedTuple):
    rows: np.ndarray  # (samples, outputs, columns): predicted minus measured with its slopes, in standard deviations
    raw: np.ndarray  # (samples, outputs): in the outputs' units, and NaN where nothing was measured
    deviations: np.ndarray  # (samples, outputs): those standard deviations
    gains: np.ndarray  # (outputs,): the size of those slopes, over that of a single step's slopes


class Horizon:
    """It keeps the recent linearised samples, and runs both filters over them again whenever it retunes."""

    def __init__(self, blank: Steps, spans: np.ndarray) -> None:
        """`blank` has no samples, and gives the sizes. `spans` has each element's range."""
        _, outputs, states = blank.sensing.shape
        self.history, self.samples, self.signals = blank, 0, Signals(outputs)
        self.belief = Belief(np.zeros(blank.drive.shape[1:]), np.zeros((states, states)))  # after the history
        self._oldest = self._best_oldest = self.belief  # before the history, for the two filters
        self._noise, self._spans, self._gains = Noise(states, outputs), spans, np.ones(outputs)
        self._levels, self._outlier, self._notch = self._noise.levels, OUTLIER, 0
        self._moves = np.empty((0, spans.size))  # of the values, since each sample was linearised
        self._log_habit = math.log(_OF_BEST / _OF_HABIT)  # of the mean squared error over the best predictor's

    def filtered(self, steps: Steps) -> Filtered:
        """What the filter would make of these next samples."""
        return filtered(steps, self.belief, self._levels, self._outlier)

    def extend(self, steps: Steps, result: Filtered) -> None:
        self.history, self.belief = self.history.followed_by(steps), result.belief
        self._moves = np.vstack([self._moves, np.zeros((len(steps.seconds), self._spans.size))])
        self.samples += len(steps.seconds)

    def move_values(self, change: np.ndarray, sizes: np.ndarray) -> None:
        """Restates everything as if it had been simulated with values of these sizes, which have moved by `change`."""

        def moved(array: np.ndarray) -> np.ndarray:
            array = array.copy()
            array[..., 0] += array[..., 1 : 1 + change.size] @ change
            return array

        steps, self._moves = self.history, self._moves + change
        # A slope is off by about the share by which its element has moved since. That error counts as process noise,
        # so that the state forgets what was simulated at a poor guess. Where the model misses by more than the best
        # predictor does, it is the lesser error, and would only shorten the horizon.
        shares = np.minimum(np.abs(self._moves) / sizes, 1.0)
        doubt = (np.abs(steps.drive[..., 1 : 1 + change.size]) @ (shares * np.abs(self._moves))[..., None])[..., 0] ** 2
        doubt *= self._outlier <= _AS_GOOD * OUTLIER
        self.history = steps._replace(drive=moved(steps.drive), direct=moved(steps.direct), doubt=doubt)
        self.belief, self._oldest, self._best_oldest = (
            Belief(moved(mean), covariance) for mean, covariance in (self.belief, self._oldest, self._best_oldest)
        )

    def retune(self, newest: int) -> Errors:
        """Returns the errors of the `newest` samples."""
        largest = _LARGEST_ERROR * math.sqrt(self._outlier / OUTLIER)
        if self.samples < FIRST_FIT:
            result = filtered(self.history, self._oldest, self._levels)
        else:
            if surge := newest and self._surge_length(largest):
                self._keep(max(newest, surge))  # the calm before it would hide the new noise levels
            is_new = surge > 0 or len(self.history.seconds) <= 2 * _RECENT
            best = self._noise.fit(self.history, self._best_oldest, self.signals, thoroughly=is_new)
            result = self._loosest_filter(best, newest)
        self.belief = result.belief
        self._measure_gains(result, slice(-max(newest, _RECENT), None))
        self._keep(_HISTORY)
        errors, variances = (part[len(part) - newest :] for part in (result.errors, result.error_variances))
        deviations = np.maximum(np.sqrt(variances), np.abs(errors[..., 0]) / largest)
        raw = np.where(np.isfinite(variances), errors[..., 0], math.nan)
        return Errors(errors / deviations[..., None], raw, deviations, self._gains)

    def _surge_length(self, largest: float) -> int:
        """The samples since most of an output's errors became this large, as when a rest ends; or 0."""
        result = filtered(self.history, self._oldest, self._levels, self._outlier)
        for errors, variances in zip(result.errors[..., 0].T, result.error_variances.T, strict=True):
            last = np.flatnonzero(variances < math.inf)[-_SURGE:]
            if (errors[last] ** 2 > largest**2 * variances[last]).sum() > _SURGE / 2:
                return len(errors) - int(last[0])
        return 0

    def _loosest_filter(self, best: Filtered, newest: int) -> Filtered:
        """Tries one notch looser than last time, and then tightens until the errors are within the tolerance."""
        states, levels, variances = len(self.belief.mean), self._noise.levels, best.error_variances
        usual = [np.median(each[each < math.inf]) if each.min() < math.inf else 0.0 for each in variances.T]
        sensors = np.maximum(usual, levels[states:-1])
        # Spikes do not count, and nor does the start of a fresh state, when any filter's errors are large.
        counts = (best.errors[..., 0] ** 2 <= OUTLIER * variances) & (variances <= 4 * sensors)
        least = np.maximum(sensors, mean_squares(best.errors[..., 0], counts))
        most = least * min(_OF_BEST, _OF_HABIT * math.exp(self._log_habit))
        tolerance = np.clip(_OF_SIGNAL * self.signals.variance, _AS_GOOD * least, most)
        recent = slice(-max(newest, _RECENT), None)

        self._notch = min(self._notch + 1, _NOTCHES) if states else 0
        while self._notch:
            self._levels = np.concatenate([_NOTCH**self._notch * levels[:states], sensors, levels[-1:]])
            result = filtered(self.history, self._oldest, self._levels, self._outlier)
            squares = mean_squares(result.errors[..., 0], counts)
            present = mean_squares(result.errors[recent, :, 0], counts[recent])
            if (np.maximum(squares, present / _BURST) <= tolerance).all():
                self._log_habit += (
                    newest / _HABIT_SAMPLES * (math.log((squares / least).max(initial=1)) - self._log_habit)
                )
                self._outlier = OUTLIER * (squares / sensors).max(initial=1)
                return result
            self._notch -= 1
        self._levels, self._outlier, self._oldest = levels, OUTLIER, self._best_oldest
        return best

    def _measure_gains(self, result: Filtered, recent: slice) -> None:
        columns = slice(1, 1 + self._spans.size)
        steps, variances = self.history.part(recent), result.error_variances[recent]
        single = (steps.sensing @ steps.drive[..., columns] + steps.direct[..., columns]) ** 2 @ self._spans**2
        whitened = result.errors[recent, :, columns] ** 2 @ self._spans**2 / variances
        gains = np.sqrt(whitened.sum(axis=0) / (single * np.isfinite(variances)).sum(axis=0))
        self._gains = np.where((gains > 1e-30) & (gains < 1e30), gains, self._gains)

    def _keep(self, samples: int) -> None:
        if (extra := len(self.history.seconds) - samples) > 0:
            dropped, self.history = self.history.part(slice(extra)), self.history.part(slice(extra, None))
            self._moves = self._moves[extra:]
            self._oldest = filtered(dropped, self._oldest, self._levels, self._outlier).belief
            self._best_oldest = filtered(dropped, self._best_oldest, self._noise.levels).belief
