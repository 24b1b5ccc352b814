"""Findings about values that should move and do not: held by a limit, or by steps that are too small."""

import math
from collections.abc import Iterator

import numpy as np

from adaptd.daemon.hosting.jobs import Capture
from adaptd.daemon.telemetry.diagnosing.findings import Finding, for_each
from adaptd.daemon.telemetry.diagnosing.windows import Stretch, Windows
from adaptd.daemon.telemetry.measuring.tally import Column, Tally

_FALLEN = 0.1  # the share of its first level below which a loss or squared gradient has fallen
_RISEN = 100.0  # a loss has risen again at this multiple of its lowest
_NEGLIGIBLE = 1e-6  # the share of the first loss below which a loss counts as zero
_NEAR = 1e-4  # of a value's size; nearer to its optimum than this, it has converged
_ONE_SIDED = 0.6  # the balance of a gradient that points one way on four steps in five

# Shares of steps that a bound stops. Where the optimum lies on the bound, noise alone gives well under half.
_PINNED, _ALWAYS = 0.6, 0.9
_LIMITED = 0.8  # the share of steps that max_rate cuts short

_COLLAPSED = 1 / 30  # a step below this share of `lr * scale` has collapsed
_SCHEDULED_AWAY = 1e-3  # of the declared lr


class Baseline:
    """The loss and the gradients when learning began. They have no natural scale, so they are judged by these."""

    def __init__(self, param_count: int) -> None:
        self._first_loss, self._lowest_loss = 0.0, math.inf
        # Of each parameter's gradient, in the first and the last window in which it was not zero.
        self._first_squares = self._last_squares = np.zeros(param_count)

    def note(self, window: Tally) -> None:
        if (loss := window.estimate_loss) is not None:
            self._first_loss, self._lowest_loss = self._first_loss or abs(loss), min(self._lowest_loss, loss)
        squares = window.params[Column.GRADIENT_SQUARES] / window.steps
        self._first_squares = np.where(self._first_squares > 0, self._first_squares, squares)
        self._last_squares = np.where(squares > 0, squares, self._last_squares)

    @property
    def negligible_loss(self) -> float:
        return _NEGLIGIBLE * self._first_loss

    def has_not_converged(self, stretch: Stretch) -> np.ndarray:
        """By parameter: neither its gradient nor the loss has fallen, or the loss has risen again."""
        unshrunk, loss = self._last_squares >= _FALLEN * self._first_squares, stretch.loss
        if loss is None or loss < 0:
            return unshrunk
        risen = loss > max(self.negligible_loss, _RISEN * abs(self._lowest_loss))
        return risen | (unshrunk & (loss > _FALLEN * self._first_loss))


def zero_gradient(stretch: Stretch, baseline: Baseline) -> Iterator[Finding]:
    if not stretch.gradient_norms.any() and (stretch.loss or 0.0) > 0 and baseline.has_not_converged(stretch).all():
        message = (
            f"nothing is learned: every gradient is exactly zero, while the loss stays at {stretch.loss:.3g}; "
            "check that the sender fills in its gradient or regressor"
        )
        yield Finding("zero_gradient", message)


def in_dead_zone(windows: Windows, stretch: Stretch, baseline: Baseline) -> Iterator[Finding]:
    """Finds a one-sided gradient deep inside the dead zone. Noise, or a stop at the zone's edge, is no fault."""
    totals, zones, norms = stretch.totals, windows.learner.params["dead_zone"], stretch.gradient_norms
    held = totals[Column.DEAD_ZONE_STEPS]
    pushed = (held > 10 * totals[Column.STEPS]) & (np.abs(totals[Column.DEAD_ZONE_BALANCE]) > _ONE_SIDED * held)
    at_edge = (norms > zones / 2) & (windows.learner.state.tallies["steps"] > 0)

    def describe(index: int) -> Finding:
        message = (
            f"{windows.subject(index)} is not learning: its gradient of {norms[index]:.3g} keeps pushing one way, "
            f"but lies inside its dead_zone of {zones[index]:g}; lower dead_zone, or remove it"
        )
        return Finding("dead_zone", message, "dead_zone", windows.selection.names[index])

    yield from for_each(pushed & ~at_edge & baseline.has_not_converged(stretch), describe)


def rounded_away(windows: Windows, stretch: Stretch, baseline: Baseline, rates: np.ndarray) -> Iterator[Finding]:
    """`rates` are the selected elements' effective learning rates."""
    selection, values, dtype = windows.selection, stretch.values[-1], windows.learner.dtype
    steps = rates * (stretch.gradient_norms / np.sqrt(selection.sizes))[selection.owners]
    gaps = np.spacing(np.abs(values).astype(dtype))
    inside = (values - gaps > windows.low) & (values + gaps < windows.high)
    elements = (steps > 0) & (steps < gaps) & inside & ~stretch.moves.any(axis=0) & ~windows.frozen
    if stretch.loss is not None and stretch.loss >= 0:
        way_left = 2 * stretch.loss / stretch.gradient_norms  # if the loss is a parabola with a minimum of zero
        elements &= way_left[selection.owners] > _NEAR * windows.yardstick()
    wider = ', or set dtype to "float64"' if dtype.itemsize < 8 else ""

    def describe(index: int) -> Finding:
        first = windows.first(index, elements)
        message = (
            f"{windows.subject(index, elements)} is not learning: its steps of about {steps[first]:.2g} are lost in "
            f"rounding, since {dtype} numbers near {values[first]:.3g} are {gaps[first]:.2g} apart; raise lr{wider}"
        )
        return Finding("rounded_away", message, "lr", selection.names[index])

    stepping = stretch.totals[Column.STEPS] > 0
    yield from for_each(windows.enough(elements) & stepping & baseline.has_not_converged(stretch), describe)


def _least_share(stretch: Stretch, column: Column) -> np.ndarray:
    """By parameter, the mean number of elements that a limit stopped in a step: the lower of the two halves'."""
    return np.minimum(*(half[column] / np.maximum(half[Column.STEPS], 1) for half in stretch.halves))


def pinned(windows: Windows, stretch: Stretch) -> Iterator[Finding]:
    stopped, selection = _least_share(stretch, Column.AT_BOUND), windows.selection
    if stopped.max() < _PINNED:
        return
    values, movable = stretch.values[1:], windows.low < windows.high
    stopped = stopped * selection.counts / selection.sizes - selection.sums(~movable)
    step = np.sqrt(stretch.totals[Column.STEP_SQUARES] / np.maximum(stretch.totals[Column.STEPS], 1) / selection.sizes)
    above, below = (windows.high - values).max(axis=0), (values - windows.low).max(axis=0)
    gap = np.minimum(above, below) - np.abs(values[-1]) * np.finfo(windows.learner.dtype).eps
    reach = np.minimum(10 * step[selection.owners], 0.1 * (windows.high - windows.low))
    near, on = movable & (gap <= reach), movable & (gap <= 0)
    all_near = windows.enough(near) & (stopped >= _PINNED * selection.sums(near))
    thrown = windows.enough(movable & (step[selection.owners] > 0.25 * (windows.high - windows.low)))
    elements = np.where(windows.enough(on)[selection.owners], on, near)

    def describe(index: int) -> Finding:
        first = windows.first(index, elements)
        key, bound = ("max", windows.high[first]) if above[first] < below[first] else ("min", windows.low[first])
        message = (
            f"{windows.subject(index, elements)} is pinned at its {key} of {bound:g}, and is pushed further; "
            f"{'raise' if key == 'max' else 'lower'} {key} if that is safe, or check the model and its signs"
        )
        return Finding("pinned", message, key, selection.names[index])

    flagged = all_near | (windows.enough(on) & (stopped >= _ALWAYS * windows.quorum))
    # A value that bounces between its bounds can happen to be on the same one whenever it is sampled.
    yield from for_each(flagged & ~thrown, describe)


def rate_limited(windows: Windows, stretch: Stretch) -> Iterator[Finding]:
    stopped, selection = _least_share(stretch, Column.AT_RATE), windows.selection
    if stopped.max() < _LIMITED:
        return
    spec = windows.spec
    seconds = stretch.inputs / spec.rate_hz if spec.clock == "steps" else stretch.seconds
    flat_out = np.abs(stretch.values[-1] - stretch.values[0]) >= _LIMITED * windows.max_rate * seconds
    # Where both a bound and max_rate cut a step short, the bound is to blame.
    unbounded = stopped - _least_share(stretch, Column.AT_BOUND)
    flagged = (unbounded >= _LIMITED * selection.sizes) | (windows.enough(flat_out) & (stopped >= _LIMITED))

    def describe(index: int) -> Finding:
        limit = windows.max_rate[windows.first(index, flat_out)]
        message = (
            f"{windows.subject(index, flat_out)} is held back by its max_rate of {limit:g} a second; "
            f"raise max_rate if the robot can take it{', or lower lr' * spec.optimizer.has_rate_to_tune}"
        )
        return Finding("rate_limited", message, "max_rate", selection.names[index])

    yield from for_each(flagged, describe)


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
