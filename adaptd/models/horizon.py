"""Decides how closely the model's state follows the measurements, and so over how long a time it is judged.

The best predictor follows them closely, and judges the model by the next sample. That weighs the highest frequencies
most, where any model of a real machine is at its worst. A free simulation judges it by what it is for, but can drift
or diverge. So the rows come from a filter that has the best predictor's noise levels, with only as much of its process
noise as keeps the errors within a tolerance.
"""

from typing import NamedTuple

import numpy as np

from adaptd.models.kalman import OUTLIER, Belief, Filtered, Steps, filtered, mean_squares
from adaptd.models.noise import Noise
from adaptd.models.signals import Signals

HISTORY = 512  # samples from which the noise is found
FIRST_FIT = 8  # samples before it is first found
_TIMES_BEST = 10.0  # the tolerance, in the best predictor's errors
_OF_SIGNAL = 0.3  # and at most this share of the output's standard deviation
_NOTCH, _NOTCHES = 0.1, 12  # the factor on the process noise for each notch
_LARGEST_ERROR = 10.0  # times the usual. A row that errs more is scaled down, and still shows as a spike


class Errors(NamedTuple):
    rows: np.ndarray  # (samples, outputs, columns): predicted minus measured with its slopes, in standard deviations
    raw: np.ndarray  # (samples, outputs): in the outputs' units, and NaN where nothing was measured


class Horizon:
    """It keeps the recent linearised samples, and runs both filters over them again whenever it retunes."""

    def __init__(self, blank: Steps) -> None:
        _, outputs, states = blank.sensing.shape
        self.history, self.noise, self.signals = blank, Noise(states, outputs), Signals(outputs)
        self.belief = Belief(np.zeros(blank.drive.shape[1:]), np.zeros((states, states)))  # after the history
        self._oldest = self._best_oldest = self.belief  # before the history, for the two filters
        self._levels, self._outlier, self._notch, self.samples = self.noise.levels, OUTLIER, 0, 0

    def filtered(self, steps: Steps) -> Filtered:
        """What the filter would make of these next samples."""
        return filtered(steps, self.belief, self._levels, self._outlier)

    def extend(self, steps: Steps, result: Filtered) -> None:
        self.history, self.belief = self.history.followed_by(steps), result.belief
        self.samples += len(steps.seconds)

    def move_values(self, change: np.ndarray) -> None:
        """Restates everything as if it had been simulated with values that are larger by `change`."""

        def moved(array: np.ndarray) -> np.ndarray:
            array = array.copy()
            array[..., 0] += array[..., 1 : 1 + change.size] @ change
            return array

        self.history = self.history._replace(drive=moved(self.history.drive), direct=moved(self.history.direct))
        self.belief, self._oldest, self._best_oldest = (
            Belief(moved(mean), covariance) for mean, covariance in (self.belief, self._oldest, self._best_oldest)
        )

    def retune(self, newest: int) -> Errors:
        """Returns the errors of the `newest` samples."""
        if self.samples < FIRST_FIT:
            result = filtered(self.history, self._oldest, self._levels)
        else:
            result = self._loosest_filter(
                self.noise.fit(self.history, self._best_oldest, self.signals, self.samples <= 8 * FIRST_FIT)
            )
        self.belief, kept = result.belief, slice(len(result.errors) - newest, None)
        errors, variances = result.errors[kept], result.error_variances[kept]
        largest = _LARGEST_ERROR * np.sqrt(self._outlier / OUTLIER)
        deviations = np.maximum(np.sqrt(variances), np.abs(errors[..., 0]) / largest)
        if (extra := len(self.history.seconds) - HISTORY) > 0:
            dropped, self.history = self.history.part(slice(extra)), self.history.part(slice(extra, None))
            self._oldest = filtered(dropped, self._oldest, self._levels, self._outlier).belief
            self._best_oldest = filtered(dropped, self._best_oldest, self.noise.levels).belief
        return Errors(errors / deviations[..., None], np.where(np.isfinite(variances), errors[..., 0], np.nan))

    def _loosest_filter(self, best: Filtered) -> Filtered:
        states, levels = len(self.belief.mean), self.noise.levels
        sensors, variances = levels[states:-1], best.error_variances
        # Spikes do not count, and nor does the start of a fresh state, when any filter's errors are large.
        usual = np.array([np.median(each[each < np.inf]) if each.min() < np.inf else 0.0 for each in variances.T])
        usual = np.maximum(usual, sensors)
        counts = (best.errors[..., 0] ** 2 <= OUTLIER * variances) & (variances <= 4 * usual)
        least = np.maximum(usual, mean_squares(best.errors[..., 0], counts))
        tolerance = np.clip(_OF_SIGNAL**2 * self.signals.variance, 2 * least, _TIMES_BEST**2 * least)

        self._notch = min(self._notch + 1, _NOTCHES) if states else 0
        while self._notch:
            share = _NOTCH**self._notch
            self._levels = np.concatenate([share * levels[:states], usual, levels[-1:]])
            result = filtered(self.history, self._oldest, self._levels, self._outlier)
            squares = mean_squares(result.errors[..., 0], counts)
            if (squares <= tolerance).all():
                self._outlier = OUTLIER * max(1.0, (squares / usual).max())
                return result
            self._notch -= 1
        self._levels, self._outlier, self._oldest = levels, OUTLIER, self._best_oldest
        return best
