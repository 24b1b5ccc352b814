"""Puts each change of the plant that an estimator notices into words: which values moved, from what to what."""

import time
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adaptd.daemon.hosting.jobs import Capture
from adaptd.display.values import number
from adaptd.optim.learner import Learner

_FITS_A_SECOND, _FITS_KEPT = 2, 32
_SURE = 3.0  # stds by which a value must have moved to be named
# Seconds that the fit is given to settle after a change, and that it is given if no value has surely moved by then.
_SETTLING, _PATIENCE = 2.0, 10.0
_NAMED = 8  # elements in one entry


class Change(NamedTuple):
    time: float  # at which it was noticed, in seconds since 1970
    detail: str


class _Fit(NamedTuple):
    learner: Learner
    values: np.ndarray
    std: np.ndarray


@dataclass
class _Settling:
    """A change that has been noticed, while the fit is still on its way to the new values."""

    time: float
    count: int
    before: _Fit | None  # None if it came before the first look at the set
    after: _Fit
    seconds: float = 0.0


class ChangeTracker:
    def __init__(self, count: int) -> None:
        """`count`: the changes that the history has already."""
        self._count, self._moved_at, self._since_fit = count, 0, np.inf
        self._fits: deque[_Fit] = deque(maxlen=_FITS_KEPT)  # since the last change or command
        self._settling: _Settling | None = None

    def update(self, capture: Capture, inputs: int, seconds: float) -> list[Change]:
        """The changes that are now complete. `inputs` have come in the `seconds` since the last call."""
        if not capture.learner.estimator.notices_changes:
            return self.finish()
        count, moved_at = int(capture.state.progress["changes"]), int(capture.state.record("stamps")["moved_at"])
        noticed, was_moved = count - self._count, moved_at != self._moved_at
        self._count, self._moved_at = count, moved_at
        self._since_fit += seconds
        done = self.finish() if noticed or was_moved else []
        if was_moved:
            self._fits.clear()
        if noticed > 0:
            self._settling = _Settling(time.time(), noticed, _surest(self._fits), _fit_of(capture))
            self._fits.clear()
        elif settling := self._settling:
            settling.after, settling.seconds = _fit_of(capture), settling.seconds + seconds
            if settling.seconds >= (_SETTLING if _moved(settling).any() else _PATIENCE):
                done += self.finish()
        elif (inputs or not self._fits) and self._since_fit >= 1 / _FITS_A_SECOND:
            self._fits.append(_fit_of(capture))
            self._since_fit = 0.0
        return done

    def finish(self) -> list[Change]:
        """The change that is still settling, if any, with the values as they last were."""
        settling, self._settling = self._settling, None
        if not settling:
            return []
        self._fits.append(settling.after)
        return [Change(settling.time, _described(settling))]


def _fit_of(capture: Capture) -> _Fit:
    learner, estimator = capture.learner, capture.learner.estimator
    values, knowledge = estimator.best_fit(learner, capture.state), estimator.knowledge(learner, capture.state)
    return _Fit(learner, values.astype(float), knowledge.uncertainty.std if knowledge else np.zeros(values.size))


def _surest(fits: deque[_Fit]) -> _Fit | None:
    """Each element from the fit in which its std was least. The newest fits have already felt the change."""
    if not fits:
        return None
    values, std = np.array([fit.values for fit in fits]), np.array([fit.std for fit in fits])
    surest = std.argmin(axis=0), np.arange(std.shape[1])
    return _Fit(fits[-1].learner, values[surest], std[surest])


def _on_bound(fit: _Fit) -> np.ndarray:
    low, high = fit.learner.priors["low"], fit.learner.priors["high"]
    return ((fit.values <= low) | (fit.values >= high)) & (low < high)


def _moved(settling: _Settling) -> np.ndarray:
    """The elements that have surely moved."""
    before, after = settling.before, settling.after
    if not before:
        return np.ones(after.values.size, bool)
    # On a bound the std grows with the data's pull past it. That is no reason to doubt that the value moved.
    spread = np.hypot(*(np.where(_on_bound(fit), 0.0, fit.std) for fit in (before, after)))
    return np.abs(after.values - before.values) > _SURE * spread


def _described(settling: _Settling) -> str:
    before, after, moved = settling.before, settling.after, _moved(settling)
    spec, stopped = after.learner.spec, _on_bound(after)
    shares = np.abs(after.values - (before.values if before else 0.0)) / after.learner.priors["span"]
    named = np.flatnonzero(moved if moved.any() else stopped if stopped.any() else shares == shares.max())
    parts = []
    for i in named[np.argsort(-shares[named], kind="stable")][:_NAMED].tolist():
        (name,) = spec.layout.element_names(np.arange(shares.size) == i)
        unit = next(field.unit for field in spec.layout.fields.values() if field.start <= i < field.stop)
        bound = "min" if after.values[i] <= after.learner.priors["low"][i] else "max"
        remark = f" (stopped by its {bound})" if stopped[i] else "" if moved[i] else " (not certain)"
        values = f"{number(before.values[i], 4) if before else '?'} -> {number(after.values[i], 4)}"
        parts.append(f"{name}: {values}{f' {unit}' if unit else ''}{remark}")
    parts += [f"{named.size - _NAMED:,} more elements"] * (named.size > _NAMED)
    parts += [f"in {settling.count:,} changes"] * (settling.count > 1)
    return "; ".join(parts)
