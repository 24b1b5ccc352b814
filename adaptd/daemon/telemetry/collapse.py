"""Findings about an effective learning rate that has fallen too far to learn with."""

from collections.abc import Iterator

import numpy as np

from adaptd.daemon.hosting.hosted import Capture
from adaptd.daemon.telemetry.findings import Finding, for_each
from adaptd.daemon.telemetry.windows import Stretch, Windows

# These divide by the size of past gradients, so that a step is about `lr * scale` while all is well.
NORMALISING = ("adagrad", "rmsprop", "adam", "adamw", "amsgrad")
_COLLAPSED = 1 / 30  # a step below this share of `lr * scale` has collapsed
_SCHEDULED_AWAY = 1e-3  # of the declared lr


def schedule_ended(capture: Capture) -> Iterator[Finding]:
    spec, progress = capture.learner.spec, capture.state.progress
    if spec.optimizer.lr == 0:
        yield Finding("rate_collapsed", "lr is 0, so nothing is learned; raise lr", "lr")
    elif (
        capture.state.count("schedule_step") > spec.schedule.warmup
        and progress["lr"] < _SCHEDULED_AWAY * spec.optimizer.lr
    ):
        message = (
            f"the schedule has taken lr from {spec.optimizer.lr:g} to {progress['lr']:.2g}, so the set no longer "
            "adapts; give the schedule a higher floor"
        )
        yield Finding("rate_collapsed", message, "schedule")


def decayed(windows: Windows, stretch: Stretch, gains: np.ndarray) -> Iterator[Finding]:
    """Small steps are a fault only while the gradient keeps pushing one way, and does not shrink."""
    selection = windows.selection
    early, late = stretch.gradient_squares()
    share = gains * np.sqrt(late / selection.sizes)[selection.owners]
    if not (elements := share < _COLLAPSED).any():
        return
    walk = windows.walk(stretch)
    net = stretch.values[-1] - stretch.values[0]
    elements &= (np.square(net) > 25 * walk) & (stretch.moves * np.sign(net) > 0).all(axis=0)
    rule = windows.spec.optimizer.name

    def describe(index: int) -> Finding:
        first = windows.first(index, elements)
        if gains[first] / windows.scale[first] > 0.5 / _eps(windows):
            setting, cause = "eps", "its gradient is smaller than eps; lower eps, or raise its scale"
        elif rule in ("adagrad", "amsgrad"):
            setting, cause = "optimizer", f"{rule} never forgets past gradients; change the optimizer to adam"
        else:
            setting = "rho" if rule == "rmsprop" else "beta2"
            cause = f"{rule} still remembers much larger gradients; lower {setting}"
        message = (
            f"the effective rate of {windows.subject(index, elements)} has collapsed: it still has a way to go, "
            f"but its steps are {100 * share[first]:.2g}% of what lr allows, because {cause}"
        )
        return Finding("rate_collapsed", message, setting, selection.names[index])

    yield from for_each(windows.enough(elements) & (late > 0.9 * early), describe)


def _eps(windows: Windows) -> float:
    record = dict(windows.spec.optimizer)
    return float(np.sqrt(record["eps"]) if record["eps_inside_root"] else record["eps"])
