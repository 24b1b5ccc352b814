"""Findings about a parameter that its envelope holds back."""

from collections.abc import Iterator

import numpy as np

from adaptd.daemon.telemetry.findings import Finding, for_each
from adaptd.daemon.telemetry.tally import Column
from adaptd.daemon.telemetry.windows import Stretch, Windows

# Shares of steps that a bound stops. Where the optimum lies on the bound, noise alone gives well under half.
_PINNED, _ALWAYS = 0.6, 0.9
_LIMITED = 0.8  # the share of steps that max_rate cuts short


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
    # A value that is thrown from one bound to the other can be on the same one at each look.
    yield from for_each(flagged & ~thrown, describe)


def rate_limited(windows: Windows, stretch: Stretch) -> Iterator[Finding]:
    stopped, selection = _least_share(stretch, Column.AT_RATE), windows.selection
    if stopped.max() < _LIMITED:
        return
    spec = windows.spec
    seconds = stretch.inputs / spec.rate_hz if spec.clock == "steps" else stretch.seconds
    flat_out = np.abs(stretch.values[-1] - stretch.values[0]) >= _LIMITED * windows.max_rate * seconds
    # A step into a bound can be cut short by both, and then the bound is the cause.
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
