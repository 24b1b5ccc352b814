"""Findings about how values and the loss move: wandering, swinging, getting worse."""

from collections.abc import Iterator

import numpy as np

from adaptd.daemon.telemetry.findings import Finding, for_each
from adaptd.daemon.telemetry.history import WINDOWS, History, Stretch
from adaptd.daemon.telemetry.tally import Column

# Shares of a parameter's yardstick, below which a motion is not worth a finding.
_WANDER, _SWING, _JITTER, _ALTERNATION = 0.05, 0.1, 0.3, 0.02


def noise(history: History) -> Iterator[Finding]:
    """A random walk. A value that has converged stays nearer than that, and one that learns goes further."""
    stretch = history.last(8.0, 200, 16)
    if stretch is None or not history.spec.optimizer.has_rate_to_tune:
        return
    selection = history.selection
    spread = np.ptp(stretch.values, axis=0)
    wide = spread > _WANDER * history.yardstick()
    if not wide.any():
        return
    walk = history.walk(stretch)
    squares = np.square(stretch.moves)
    seen, reach = squares.sum(axis=0), np.square(spread)
    elements = wide & (seen > 0.6 * walk) & (seen < 1.6 * walk) & (reach > 2 * np.maximum(seen, walk))
    elements &= (reach < 6 * walk) & (squares.max(axis=0) < 0.4 * seen)
    if not elements.any():
        return
    # The end of an approach can look like a walk, but it follows a steady push, and its gradient shrinks.
    longer = history.everything()
    elements &= np.square(longer.moves).sum(axis=0) < 1.6 * history.walk(longer)
    elements &= np.square(np.ptp(longer.values, axis=0)) < 6 * history.walk(longer)
    early, late = stretch.gradient_squares()

    def describe(index: int) -> Finding:
        message = (
            f"{history.subject(index, elements)} moves on noise alone: it wandered "
            f"{spread[history.first(index, elements)]:.2g} with no steady push; "
            f"set its dead_zone to about {4 * np.sqrt(late[index]):.2g}, or lower lr"
        )
        return Finding("noise", message, "dead_zone", selection.names[index])

    yield from for_each(history.enough(elements) & (late > 0.7 * early), describe)


def oscillating(history: History, stretch: Stretch) -> Iterator[Finding]:
    """Runs back and forth that are long, lead nowhere and do not die down."""
    selection, (early, late) = history.selection, stretch.halves
    turns = np.minimum(early[Column.REVERSALS], late[Column.REVERSALS])
    if turns.max() < 3:
        return

    def rms(elements: np.ndarray) -> np.ndarray:
        return np.sqrt(selection.sums(np.square(elements)) / selection.counts)

    paths = [np.sqrt(half[Column.STEP_SQUARES] * half[Column.STEPS] / selection.sizes) for half in (early, late)]
    before, swing = paths[0] / early[Column.REVERSALS], paths[1] / late[Column.REVERSALS]
    turn_share = late[Column.REVERSALS] / late[Column.STEPS]
    # Noise alone turns a value on half to two thirds of its steps.
    least = np.where(turn_share > 0.9, _ALTERNATION, np.where(turn_share > 0.4, _JITTER, _SWING))
    flagged = (turns >= 3) & (swing > least * rms(history.yardstick())) & (swing > 0.7 * before)
    if not flagged.any():
        return
    for path, net in zip(paths, stretch.net_moves(), strict=True):
        flagged &= rms(net) < 0.4 * path
    # One leap among small steps makes a long path too, but only in its own half.
    flagged &= (before > 0.1 * swing) | (turn_share > 0.9)
    remedy = " or momentum" if history.spec.optimizer.name in ("momentum", "nesterov") else ""

    def describe(index: int) -> Finding:
        run = 1 / turn_share[index]
        # Steps that rest against a bound make the estimate too long.
        size = min(swing[index], (history.high - history.low)[selection.part(index)].max())
        message = (
            f"{history.subject(index)} oscillates: it swings by about {size:.3g} and turns every "
            f"{'step' if run < 1.5 else f'{run:,.0f} steps'}; lower lr (now {history.spec.optimizer.lr:g}){remedy}"
        )
        return Finding("oscillating", message, "lr", selection.names[index])

    yield from for_each(flagged, describe)


def loss_rising(history: History, floor: float) -> Iterator[Finding]:
    """A steady climb to new heights. A jump is a change in the world, and learning is the answer to that."""
    losses = [loss for window in history.windows if (loss := window.tally.loss) is not None]
    for count in (8, 16, WINDOWS):
        if len(losses) < count or losses[-1] <= max(losses[: -count // 2]) or abs(losses[-1]) < floor:
            continue
        quarters = np.reshape(losses[-count:], (4, -1))
        levels = quarters.mean(axis=1)
        steady = _even(levels) or (levels[0] > 0 and _even(np.log(levels)))
        above = quarters[3].min() > max(quarters[:2].max(), *losses[:-count], -np.inf)
        if steady and above and levels[3] - levels[0] >= abs(levels[0]) / 2:
            message = (
                f"the loss is rising, from {levels[0]:.3g} to {levels[3]:.3g}; check the gradient's sign, "
                f"lower lr (now {history.spec.optimizer.lr:g}){'' if history.spec.guard else ', and set a guard'}"
            )
            yield Finding("loss_rising", message, "lr")
            return


def _even(levels: np.ndarray) -> bool:
    """Whether each rise is a fair part of the whole."""
    return bool(np.diff(levels).min() > 0.12 * abs(levels[-1] - levels[0]))
