"""Findings about a set that takes steps and goes nowhere, although it has not converged."""

import math
from collections.abc import Iterator

import numpy as np

from adaptd.daemon.telemetry.findings import Finding, for_each
from adaptd.daemon.telemetry.tally import Column, Tally
from adaptd.daemon.telemetry.windows import Stretch, Windows

_FALLEN = 0.1  # of the first loss, or of the first squared gradient
_RISEN = 100.0  # times the lowest loss
_NEGLIGIBLE = 1e-6  # of the first loss
_NEAR = 1e-4  # of a value's size; nearer to its optimum than this, it has converged
_ONE_SIDED = 0.6  # the balance of a gradient that points one way on four steps in five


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
