"""Findings about how values and the loss move: swinging, and getting worse."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from adaptd.daemon.telemetry.diagnosing.findings import Finding, for_each
from adaptd.daemon.telemetry.diagnosing.windows import WINDOWS, Stretch, Windows
from adaptd.daemon.telemetry.measuring.tally import Column

# Shares of `Windows.yardstick` below which a motion is ignored: a slow swing, noise, and a turn on every step.
_SWING, _JITTER, _ALTERNATION = 0.1, 0.3, 0.02
_LEGS = 4  # stretches between a peak and a trough, so two whole swings
_LEAST_WINDOWS = 20  # that the swings must last, since noise can look like a few quick ones
_REPEATING = 0.93  # the correlation of a value with itself one period earlier
_MANY_JUMPS, _JUMP_SECONDS = 10, 20.0
_TRACED = 16  # parameters that are searched for a slow swing, those that move most
# By the number of windows: the standard errors by which a loss must climb. Student's t gives noise one chance in 10^7.
_SURE_CLIMB = {8: 27.0, 16: 9.5, WINDOWS: 6.7}


class Jumps:
    """Reports frequent noticed changes. Each one clears the other findings, so they would hide a swing."""

    def __init__(self) -> None:
        self._now = 0.0
        self._times: deque[float] = deque(maxlen=_MANY_JUMPS)

    def findings(self, count: int, seconds: float) -> list[Finding]:
        """`count` have come in the `seconds` since the last call."""
        self._now += seconds
        self._times.extend([self._now] * min(count, _MANY_JUMPS))
        if len(self._times) < _MANY_JUMPS or self._now - self._times[0] > _JUMP_SECONDS:
            return []
        message = (
            f"the values jump about: {_MANY_JUMPS} changes of the plant were noticed within {_JUMP_SECONDS:g} s; "
            "unless it does change that often, the model lacks a term or a sensor is unreliable"
        )
        return [Finding("oscillating", message)]


def oscillating(windows: Windows, stretch: Stretch) -> Iterator[Finding]:
    """Finds values that move far back and forth, get nowhere and do not settle."""
    selection, (early, late) = windows.selection, stretch.halves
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
    flagged = (turns >= 3) & (swing > least * rms(windows.yardstick())) & (swing > 0.7 * before)
    if not flagged.any():
        return
    for path, net in zip(paths, stretch.net_moves(), strict=True):
        flagged &= rms(net) < 0.4 * path
    # Both halves must show it, since a single jump also makes a long path.
    flagged &= (before > 0.1 * swing) | (turn_share > 0.9)

    def describe(index: int) -> Finding:
        run = 1 / turn_share[index]
        # Steps that end against a bound make `swing` too large.
        size = min(swing[index], (windows.high - windows.low)[selection.part(index)].max())
        message = (
            f"{windows.subject(index)} oscillates: it swings by about {size:.3g} and turns every "
            f"{'step' if run < 1.5 else f'{run:,.0f} steps'}; {_remedy(windows)}"
        )
        return Finding("oscillating", message, "lr", selection.names[index])

    yield from for_each(flagged, describe)


def swinging_slowly(windows: Windows) -> Iterator[Finding]:
    """Swings that take several windows each, traced in the values themselves, where noise cannot hide them."""
    if len(windows.trail) <= _LEAST_WINDOWS or not windows.spec.optimizer.has_rate_to_tune:
        return
    selection = windows.selection
    times, values = np.cumsum([seconds for seconds, _ in windows.trail]), np.array([at for _, at in windows.trail])
    least = _SWING * windows.yardstick()
    width = np.nan_to_num(np.ptp(values, axis=0) / least)
    widest = np.maximum.reduceat(width, selection.starts)
    swings, elements = {}, np.zeros(width.size, bool)
    for index in np.argsort(-widest)[: min(_TRACED, int(np.sum(widest > 1)))].tolist():
        at = windows.first(index, width == widest[selection.owners])
        on_bound = np.minimum(windows.high[at] - values[:, at], values[:, at] - windows.low[at]) < 1e-3 * least[at]
        if swing := _steady_swing(times, values[:, at], on_bound, least[at]):
            swings[index], elements[at] = swing, True

    def describe(index: int) -> Finding:
        size, period = swings[index]
        message = (
            f"{windows.subject(index)} oscillates: it swings by about {size:.3g} every {period:.0f} s; "
            f"unless the true value does that too, {_remedy(windows)}"
        )
        return Finding("oscillating", message, "lr", selection.names[index])

    yield from for_each(selection.sums(elements) > 0, describe)


def _turns(values: list[float], least: float) -> list[int]:
    """The indices of the peaks and troughs from which the value came back by more than `least`."""
    turns: list[int] = []
    lowest = highest = direction = 0
    for index, value in enumerate(values):
        lowest, highest = (index if value < values[lowest] else lowest), (index if value > values[highest] else highest)
        if direction <= 0 and value > values[lowest] + least:
            turns, direction, highest = [*turns, lowest], 1, index
        elif direction >= 0 and value < values[highest] - least:
            turns, direction, lowest = [*turns, highest], -1, index
    return turns[1:]  # the first is only where the record begins


def _steady_swing(
    times: np.ndarray, values: np.ndarray, on_bound: np.ndarray, least: float
) -> tuple[float, float] | None:
    """The size and period of the last swings, if they are regular, still going on and not dying down."""
    turns = _turns(values.tolist(), least)
    starts = [at for at in range(len(turns) - _LEGS) if turns[-1] - turns[at] >= _LEAST_WINDOWS]
    if not starts:
        return None
    turns = turns[starts[-1] :]
    sizes, period = np.abs(np.diff(values[turns])), float(np.mean(times[turns][2:] - times[turns][:-2]))
    if sizes[-2:].sum() < 0.7 * sizes[:2].sum() or times[-1] - times[turns[-1]] > period:
        return None
    # Not a swing: a value that follows changes of the plant rests between its moves.
    moves = np.abs(np.diff(values[turns[0] : turns[-1] + 1]))
    stays = np.mean((moves < 0.1 * moves.max()) & ~on_bound[turns[0] : turns[-1]]) > 1 / 3
    # Nor is a value that wanders on noise, which does not repeat from one period to the next.
    later = times >= times[turns[0]] + period
    repeats = np.corrcoef(values[later], np.interp(times[later] - period, times, values))[0, 1] > _REPEATING
    return (float(sizes.mean()), period) if repeats and not stays else None


def _remedy(windows: Windows) -> str:
    optimizer = windows.spec.optimizer
    if not optimizer.has_rate_to_tune:
        return "check the model, and that each regressor belongs to its target in time"
    return f"lower lr (now {optimizer.lr:g}){' or momentum' * (optimizer.name in ('momentum', 'nesterov'))}"


def loss_rising(windows: Windows, floor: float) -> Iterator[Finding]:
    """Finds a loss that climbs steadily past all earlier values. A sudden jump is a change of the plant instead."""
    losses = [loss for window in windows.kept if (loss := window.tally.estimate_loss) is not None]
    for count, sure_climb in _SURE_CLIMB.items():
        if len(losses) < count or losses[-1] <= max(losses[: -count // 2]) or abs(losses[-1]) < floor:
            continue
        quarters = np.reshape(losses[-count:], (4, -1))
        levels = quarters.mean(axis=1)
        steady = _even(levels) or (levels[0] > 0 and _even(np.log(levels)))
        above = quarters[3].min() > max(quarters[:2].max(), *losses[:-count], -np.inf)
        is_large = levels[3] - levels[0] >= abs(levels[0]) / 2
        if steady and above and is_large and _climb_in_errors(quarters.ravel()) > sure_climb:
            optimizer = windows.spec.optimizer
            lower = f", lower lr (now {optimizer.lr:g})" * optimizer.has_rate_to_tune
            message = (
                f"the loss is rising, from {levels[0]:.3g} to {levels[3]:.3g}; check the model and its signs"
                f"{lower}{'' if windows.spec.guard else ', and set a guard'}"
            )
            yield Finding("loss_rising", message, "lr" if lower else None)
            return


def _climb_in_errors(losses: np.ndarray) -> float:
    """The slope of a line through the losses or their logarithms, over its standard error: the larger of the two."""
    curves = [losses, np.log(losses)] if losses.min() > 0 else [losses]
    correlation = max(np.corrcoef(np.arange(losses.size), curve / np.abs(curve).max())[0, 1] for curve in curves)
    return float(correlation * np.sqrt((losses.size - 2) / max(1 - correlation**2, 1e-12)))


def _even(levels: np.ndarray) -> bool:
    """Whether each rise is a fair part of the total rise."""
    return bool(np.diff(levels).min() > 0.12 * abs(levels[-1] - levels[0]))
