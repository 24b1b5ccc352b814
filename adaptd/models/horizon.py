"""Decides how closely the simulated state follows the measurements, and so over how long a time the model is judged.

The Kalman filter with the most likely noise levels, called the best predictor here, follows them closely. It judges
the model by the next sample alone, which stresses high frequencies, where models of real machines are at their worst.
A free simulation judges the model over long times, but can drift or diverge. So the rows come from a second filter in
between. It has the best predictor's sensor noise, and as little process noise as keeps its errors within a tolerance.

The noise levels are fitted to the errors at the present values. While those values are far off, as after a change, the
levels are high, so rows that were linearised at a poor guess get little weight.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptd.models.kalman import OUTLIER, Belief, Filtered, Steps, filtered, mean_squares
from adaptd.models.noise import Noise
from adaptd.models.signals import Signals

FIRST_FIT = 8  # samples before the noise levels are first fitted
_HISTORY = 512  # samples to which they are fitted
_RECENT = 32  # the fewest samples on which the present errors are judged
_SURGE = 12  # if most of this many measurements look like spikes, the noise itself has risen
_NOTCH, _NOTCHES = 0.1, 12  # the process noise is lowered in notches, each by this factor

# The tolerance on an output's mean squared error is the least of these three.
_OF_BEST = 30.0**2  # times the best predictor's
_OF_SIGNAL = 0.3**2  # times the output's variance
_OF_USUAL = 2.0**2  # times its own usual level, so that the filter tightens when a good model meets a change
_AS_GOOD = 2.0  # the tolerance is never below this many times the best predictor's
_USUAL_SAMPLES = 2048  # over which the usual level is averaged
_BURST = 2.0**2  # the recent samples alone may exceed the tolerance by this factor

_LARGEST_ERROR = 10.0  # times the usual one. A row with more is scaled down to this, which the screen sees as a spike


class Errors(NamedTuple):
    rows: np.ndarray  # (samples, outputs, columns): predicted minus measured with its slopes, in standard deviations
    raw: np.ndarray  # (samples, outputs): in the outputs' units, and NaN where nothing was measured
    deviations: np.ndarray  # (samples, outputs): those standard deviations
    gains: np.ndarray  # (outputs,): how much the filter has magnified the slopes that a single step would have


class Horizon:
    """Keeps the recent linearised samples, and runs both filters over them again at each `retune`."""

    def __init__(self, blank: Steps, spans: np.ndarray) -> None:
        """`blank` has no samples, and gives the sizes. `spans` has each element's range."""
        _, outputs, states = blank.sensing.shape
        self.history, self.samples, self.signals = blank, 0, Signals(outputs)
        self.belief = Belief(np.zeros(blank.drive.shape[1:]), np.zeros((states, states)))  # after the history
        self._oldest = self._best_oldest = self.belief  # before the history, for the two filters
        self._noise, self._spans, self._gains = Noise(states, outputs), spans, np.ones(outputs)
        self._levels, self._outlier, self._notch = self._noise.levels, OUTLIER, 0
        self._moves = np.empty((0, spans.size))  # of the values, since each sample was linearised
        self._log_usual = math.log(_OF_BEST / _OF_USUAL)  # of the mean squared error over the best predictor's

    def filtered(self, steps: Steps) -> Filtered:
        """What the filter would make of these next samples."""
        return filtered(steps, self.belief, self._levels, self._outlier)

    def extend(self, steps: Steps, result: Filtered) -> None:
        self.history, self.belief = self.history.followed_by(steps), result.belief
        self._moves = np.vstack([self._moves, np.zeros((len(steps.seconds), self._spans.size))])
        self.samples += len(steps.seconds)

    def move_values(self, change: np.ndarray, sizes: np.ndarray) -> None:
        """Corrects the history, to first order, for values that have moved by `change`. `sizes` has their scales."""

        def moved(array: np.ndarray) -> np.ndarray:
            array = array.copy()
            array[..., 0] += array[..., 1 : 1 + change.size] @ change
            return array

        steps, self._moves = self.history, self._moves + change
        # That correction is itself wrong, by about the share of its size by which each element has moved. This doubt is
        # added to the process noise, so that the state forgets what was simulated at a poor guess. It is left out when
        # the model's own misfit is the larger error, since it would then only shorten the horizon.
        shares = np.minimum(np.abs(self._moves) / sizes, 1.0)
        doubt = (np.abs(steps.drive[..., 1 : 1 + change.size]) @ (shares * np.abs(self._moves))[..., None])[..., 0] ** 2
        doubt *= self._outlier <= _AS_GOOD * OUTLIER
        self.history = steps._replace(drive=moved(steps.drive), direct=moved(steps.direct), doubt=doubt)
        self.belief, self._oldest, self._best_oldest = (
            Belief(moved(mean), covariance) for mean, covariance in (self.belief, self._oldest, self._best_oldest)
        )

    def retune(self, newest: int) -> Errors:
        """Fits the noise levels and chooses the filter again. Returns the errors of the `newest` samples."""
        largest = _LARGEST_ERROR * math.sqrt(self._outlier / OUTLIER)
        if self.samples < FIRST_FIT:
            result = filtered(self.history, self._oldest, self._levels)
        else:
            if surge := newest and self._surge_length(largest):
                self._keep(max(newest, surge))  # older, quieter samples would keep the fitted levels too low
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
        """For how many samples most of an output's errors have been over `largest`, as when motion starts; or 0."""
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
        # Leave out spikes, and the first samples after a restart, where every filter has large errors.
        counts = (best.errors[..., 0] ** 2 <= OUTLIER * variances) & (variances <= 4 * sensors)
        least = np.maximum(sensors, mean_squares(best.errors[..., 0], counts))
        most = least * min(_OF_BEST, _OF_USUAL * math.exp(self._log_usual))
        tolerance = np.clip(_OF_SIGNAL * self.signals.variance, _AS_GOOD * least, most)
        recent = slice(-max(newest, _RECENT), None)

        self._notch = min(self._notch + 1, _NOTCHES) if states else 0
        while self._notch:
            self._levels = np.concatenate([_NOTCH**self._notch * levels[:states], sensors, levels[-1:]])
            result = filtered(self.history, self._oldest, self._levels, self._outlier)
            squares = mean_squares(result.errors[..., 0], counts)
            present = mean_squares(result.errors[recent, :, 0], counts[recent])
            if (np.maximum(squares, present / _BURST) <= tolerance).all():
                self._log_usual += (
                    newest / _USUAL_SAMPLES * (math.log((squares / least).max(initial=1)) - self._log_usual)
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
        """Drops all but that many samples of the history, and moves the filters' starting beliefs past the rest."""
        if (extra := len(self.history.seconds) - samples) > 0:
            dropped, self.history = self.history.part(slice(extra)), self.history.part(slice(extra, None))
            self._moves = self._moves[extra:]
            self._oldest = filtered(dropped, self._oldest, self._levels, self._outlier).belief
            self._best_oldest = filtered(dropped, self._best_oldest, self._noise.levels).belief
