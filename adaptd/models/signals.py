"""The variance and the resolution of each measured output, which need no model."""

import math

import numpy as np

_MEMORY = 100_000  # samples
_FURTHEST = 30.0  # standard deviations from the mean, at which a measurement is clipped


class Signals:
    """Each attribute has one number for each output."""

    def __init__(self, outputs: int) -> None:
        self.variance, self._mean, self._count = np.zeros(outputs), np.zeros(outputs), np.zeros(outputs)
        self._least_step, self._last = np.full(outputs, math.inf), np.full((1, outputs), math.nan)

    @property
    def rounding(self) -> np.ndarray:
        """The variance that a sensor's resolution adds; 0 until it has taken a step smaller than its spread."""
        return np.where(self._least_step**2 < self.variance, self._least_step, 0.0) ** 2 / 12

    def watch(self, outputs: np.ndarray) -> None:
        """Takes the next measured outputs, (samples, outputs)."""
        count = np.isfinite(outputs).sum(axis=0)
        outputs = self._without_glitches(outputs)
        self._count = np.minimum(self._count, _MEMORY) + count
        total, before = np.maximum(self._count, 1), outputs - self._mean
        self._mean = self._mean + np.nansum(before, axis=0) / total
        self.variance += (np.nansum(before * (outputs - self._mean), axis=0) - count * self.variance) / total
        steps, self._last = np.abs(np.diff(outputs, axis=0, prepend=self._last)), outputs[-1:]
        self._least_step = np.minimum(self._least_step, np.where(steps > 0, steps, math.inf).min(axis=0))

    def _without_glitches(self, outputs: np.ndarray) -> np.ndarray:
        """Clips outliers, so that one cannot swell the variance for good. A real rise still gets through in time."""
        outputs = outputs.copy()
        for i in np.flatnonzero((np.abs(outputs - self._mean) > _FURTHEST * np.sqrt(self.variance)).any(axis=0)):
            measured = outputs[np.isfinite(outputs[:, i]), i]
            centre = self._mean[i] if self._count[i] else np.median(measured)
            spread = max(math.sqrt(self.variance[i]), np.median(np.abs(measured - centre)) * (measured.size > 4))
            if spread:
                outputs[:, i] = np.clip(outputs[:, i], centre - _FURTHEST * spread, centre + _FURTHEST * spread)
        return outputs
