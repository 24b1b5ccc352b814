"""Runs a tuner's proposals on the machine itself, each as a trial that the daemon ends if the tuner does not."""

import numpy as np

from adaptd.client import OpenedSet, Trial
from adaptd.protocol.errors import Invalid, quoted
from adaptd.schema.sets import SetSpec
from adaptd.tuning.search.space import per_element

ABORTS = ("guard", "freeze")  # a trial that ends for one of these reasons had unsafe values


class LiveTrials:
    """Runs one trial at a time."""

    def __init__(self, opened: OpenedSet, for_s: float) -> None:
        self._opened, self._for_s = opened, for_s
        self._running: Trial | None = None
        self._must_return = False

    def require_idle(self) -> None:
        if self._running:
            name = quoted(self._opened.name)
            raise Invalid(f"set {name} runs one live trial at a time; tell() the last one first, with None to abort it")

    def begin(self, spec: SetSpec, values: np.ndarray) -> None:
        """Returns when the controllers have the values, or the trial has ended on the way."""
        opened = self._opened
        now = opened.wait()
        while self._must_return and now.mode == "settling":  # after an abort, wait for the safe values
            now = opened.wait()
        present = spec.layout.gather(dict(now), np.dtype(float), ())
        travel_s = float(np.max(np.abs(values - present) / per_element(spec, "max_rate")))
        trial = opened.trial(spec.layout.split(values), self._for_s + travel_s)
        try:
            if trial.wait():
                opened.wait()
        except BaseException:  # such as Ctrl-C, after which nobody would judge the trial
            trial.end()
            raise
        self._running = trial

    def end(self, has_failed: bool) -> str:
        """Goes back, and returns why the trial ended: "client" if it was still running."""
        trial, self._running, self._must_return = self._running, None, True
        assert trial is not None
        ending = trial.end()
        self._must_return = has_failed or ending in ABORTS
        return ending
