"""Simulates the first samples again as the values improve.

The simulated state remembers the values that it was simulated with. Its slopes correct for small moves of those values,
but not for the large ones away from `init`, and a slow or integrating machine would carry that error for ever. So each
time the number of samples has doubled, a new filter runs over all of them at the present values, and takes over. Its
rows for those samples are not sent, since the learner has counted them once already.
"""

import contextlib
import time

import numpy as np

from adaptd.client.tracking.model import Finding, ModelFailed, Observer, Rows, Samples
from adaptd.models.innovations import Innovations
from adaptd.models.simulated import Simulated

_FIRST, _LAST = 32, 1024  # samples at the first and the last repeat


class WarmUp(Observer):
    def __init__(self, model: Simulated) -> None:
        self._model, self._filter = model, Innovations(model)
        self._stretches: list[list[Samples]] = [[]]  # the windows so far, between restarts. Empty once it is over
        self._samples, self._due = 0, _FIRST

    def rows(self, samples: Samples, values: np.ndarray) -> Rows:
        rows = self._filter.rows(samples, values)
        if self._stretches:
            self._stretches[-1].append(samples)
            self._samples += len(samples.t)
            if self._samples >= self._due:
                self._repeat()
        return rows

    def restart(self) -> None:
        self._filter.restart()
        if self._stretches and self._stretches[-1]:
            self._stretches.append([])

    def expect_change(self) -> None:
        self._filter.expect_change()
        self._stretches = []  # the new values do not hold for the old samples

    def findings(self) -> list[Finding]:
        return self._filter.findings()

    def _repeat(self) -> None:
        while self._due <= self._samples:
            self._due *= 2
        fresh, started = Innovations(self._model), time.thread_time()
        with contextlib.suppress(ModelFailed):  # the present filter then carries on
            for windows in self._stretches:
                fresh.restart()
                fresh.rows(Samples(*map(np.concatenate, zip(*windows, strict=True))), self._filter.values)
            self._filter = fresh
        if self._due > _LAST or 2 * (time.thread_time() - started) > self.spare_s:
            self._stretches = []
