"""Findings about an effective learning rate that has fallen too far to learn with."""

from collections.abc import Iterator

import numpy as np

from adaptd.daemon.hosted import Capture
from adaptd.daemon.telemetry.findings import Finding, for_each
from adaptd.daemon.telemetry.history import History, Stretch
from adaptd.daemon.telemetry.tally import Column, Tally

# These divide by the size of past gradients, so that a step is about `lr * scale` while all is well.
NORMALISING = ("adagrad", "rmsprop", "adam", "adamw", "amsgrad")
_COLLAPSED = 1 / 30  # of that step
_SPIKE = 100.0  # times the other gradients
_SCHEDULED_AWAY = 1e-3


def schedule_ended(capture: Capture) -> Iterator[Finding]:
    spec, progress = capture.learner.spec, capture.state.progress
    if spec.optimizer.lr == 0:
        yield Finding("rate_collapsed", "lr is 0, so gradients change nothing; raise lr", "lr")
    elif (
        capture.state.count("schedule_step") > spec.schedule.warmup
        and progress["lr"] < _SCHEDULED_AWAY * spec.optimizer.lr
    ):
        message = (
            f"the schedule has taken lr from {spec.optimizer.lr:g} to {progress['lr']:.2g}, so the set no longer "
            "adapts; give the schedule a higher floor"
        )
        yield Finding("rate_collapsed", message, "schedule")


class Spikes:
    """Remembers, by parameter, a lone large gradient until the rule has got over it."""

    def __init__(self, count: int) -> None:
        self._peak, self._usual = np.zeros(count), np.zeros(count)  # squared norms

    def note(self, history: History, tally: Tally, capture: Capture) -> None:
        peak, squares = tally.params[Column.GRADIENT_PEAK], tally.params[Column.GRADIENT_SQUARES]
        usual = np.maximum(squares - peak, 0) / max(tally.steps - 1, 1)
        most_usual = usual + np.finfo(float).eps * peak  # beside a huge spike, the others vanish in the sum
        if clip_norm := history.spec.clip_norm:
            peak = np.minimum(peak, np.square(clip_norm / history.scale[history.selection.starts]))
        others = (usual > 0) | (capture.state.progress["gradient_norm"] > 0)
        lone = others & (peak > _SPIKE**2 * most_usual) & (peak > self._peak)
        self._peak = np.where(lone, peak, self._peak)
        self._usual = np.where(lone, usual, np.maximum(self._usual, usual))

    def forget(self, which: np.ndarray) -> None:
        self._peak[which] = 0.0

    @property
    def remembered(self) -> np.ndarray:
        return self._peak > 0

    def findings(self, history: History, gains: np.ndarray) -> Iterator[Finding]:
        if not self._peak.any():
            return
        selection = history.selection
        elements = gains * np.sqrt(self._usual / selection.sizes)[selection.owners] < _COLLAPSED
        self.forget(~history.enough(elements))

        def describe(index: int) -> Finding:
            usual = f"about {3 * np.sqrt(self._usual[index]) * history.scale[selection.starts[index]]:.2g}"
            message = (
                f"the effective rate of {history.subject(index, elements)} collapsed after one gradient of norm "
                f"{np.sqrt(self._peak[index]):.2g}; set clip_norm to "
                f"{usual if self._usual[index] else 'a few times the usual norm'}. To clear the moments and keep the "
                "values, freeze the set, change its optimizer and change it back"
            )
            return Finding("rate_collapsed", message, "clip_norm", selection.names[index])

        yield from for_each(self.remembered, describe)


def decayed(history: History, stretch: Stretch, gains: np.ndarray, explained: np.ndarray) -> Iterator[Finding]:
    """Small steps are a fault only while the gradient keeps pushing one way, and does not shrink."""
    selection = history.selection
    early, late = stretch.gradient_squares()
    share = gains * np.sqrt(late / selection.sizes)[selection.owners]
    if not (elements := share < _COLLAPSED).any():
        return
    walk = history.walk(stretch)
    net = stretch.values[-1] - stretch.values[0]
    elements &= (np.square(net) > 25 * walk) & (stretch.moves * np.sign(net) > 0).all(axis=0)
    rule = history.spec.optimizer.name

    def describe(index: int) -> Finding:
        first = history.first(index, elements)
        if gains[first] / history.scale[first] > 0.5 / _eps(history):
            setting, cause = "eps", "its gradient is smaller than eps; lower eps, or raise its scale"
        elif rule in ("adagrad", "amsgrad"):
            setting, cause = "optimizer", f"{rule} never forgets past gradients; change the optimizer to adam"
        else:
            setting = "rho" if rule == "rmsprop" else "beta2"
            cause = f"{rule} still remembers much larger gradients; lower {setting}, or set clip_norm"
        message = (
            f"the effective rate of {history.subject(index, elements)} has collapsed: it still has a way to go, "
            f"but its steps are {100 * share[first]:.2g}% of what lr allows, because {cause}"
        )
        return Finding("rate_collapsed", message, setting, selection.names[index])

    yield from for_each(history.enough(elements) & (late > 0.9 * early) & ~explained, describe)


def _eps(history: History) -> float:
    record = dict(history.spec.optimizer)
    return float(np.sqrt(record["eps"]) if record["eps_inside_root"] else record["eps"])
