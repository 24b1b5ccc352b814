"""Judges a set's first rows in hindsight, since they came before anything was known to judge them by.

A robot usually boots parked. Its target then shows nothing but noise, and so do the columns that change their sign.
Those elements go back to what was known before, and wait until the robot has moved.
"""

import math

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, record_view
from adaptd.optim.records import ADDRESS, FLAG, FLOAT, INTEGER, Hindsight, doubles, record
from adaptd.optim.rows import CHANNELS, Verdict, row_at
from adaptd.optim.state.parts import Part, Per

_GLITCH_GROUPS, _GLITCH = 16, 20.0**2  # among so many first groups, one this much larger than all others is a glitch
_JUDGED_S, _JUDGED_GROUPS = 0.25, 64
_ONE_SIDED = 0.7  # |mean| over mean magnitude
_VARIES = 4.0  # a target's variance over its noise's
_EXPLAINED = 0.5  # the share of the target that the columns must explain to count as motion, however large the errors
_WAKES = 8.0  # times a column's first peak

FIRST_ROWS_FIELDS = dict.fromkeys(("first_rows", "first_targets", "first_columns"), ADDRESS)
FIRST_ROWS = record(
    has_worked=FLAG,
    judged=FLAG,
    seconds=FLOAT,
    groups=INTEGER,
    rows=FLOAT,
    target_squares=FLOAT,  # about each channel's mean
    largest=FLOAT,  # the two largest groups, by their prior variance
    second=FLOAT,
)
FIRST_TARGET = record(rows=FLOAT, mean=FLOAT, variance=FLOAT)
FIRST_COLUMN = record(total=FLOAT, magnitude=FLOAT, peak=FLOAT, squares=FLOAT, products=FLOAT)
first_rows_at, target_at, column_at = record_view(FIRST_ROWS), record_view(FIRST_TARGET), record_view(FIRST_COLUMN)

PARTS = {
    "first_rows": Part(FIRST_ROWS, Per.SET, resets=True),
    "first_targets": Part(FIRST_TARGET, Per.SET, CHANNELS, resets=True),
    "first_columns": Part(FIRST_COLUMN, Per.ELEMENT, resets=True),
}


@compiled
def look_back(learner: Record, own: Record, rows: Address, count: int, seconds: float) -> Hindsight:
    """Measures a group with rows that passed, until the robot has worked. Returns what that says of earlier rows."""
    first = first_rows_at(own.first_rows)
    if first.has_worked:
        return Hindsight.NONE
    if not first.groups:
        _start(learner, own)
    size, varies, woke = 0.0, False, False
    for channel in range(count):
        row = row_at(rows, channel)
        if row.verdict == Verdict.PASSED.value:
            size += row.weight * row.prior_variance
            target = target_at(own.first_targets, channel)
            varies |= _varies(target, row)
            woke |= _wakes(learner, own, row, math.sqrt(row.weight) * row.target - target.mean)
    first.seconds, first.groups = first.seconds + seconds, first.groups + 1
    first.largest, first.second = max(first.largest, size), max(first.second, min(first.largest, size))
    if first.groups == _GLITCH_GROUPS and first.largest > _GLITCH * first.second:
        first.groups = 0
        return Hindsight.RETRACT
    if first.seconds < _JUDGED_S or first.groups < _JUDGED_GROUPS:
        return Hindsight.NONE
    varies |= not first.judged and _explained(learner, own) > _EXPLAINED
    was_judged, first.judged, first.has_worked = first.judged, True, varies or woke
    for i in range(0 if was_judged else learner.size):
        if is_noise(own, i):
            return Hindsight.RETRACT
    return Hindsight.WOKE if woke else Hindsight.NONE


@compiled
def _start(learner: Record, own: Record) -> None:
    first = first_rows_at(own.first_rows)
    first.seconds = first.largest = first.second = first.rows = first.target_squares = 0.0
    for i in range(learner.size):
        column = column_at(own.first_columns, i)
        column.total = column.magnitude = column.peak = column.squares = column.products = 0.0


@compiled
def _explained(learner: Record, own: Record) -> float:
    """The sum of the columns' squared correlations with the target, less what chance gives."""
    first, total = first_rows_at(own.first_rows), 0.0
    for i in range(learner.size):
        column = column_at(own.first_columns, i)
        if column.squares > 0.0 and first.target_squares > 0.0:
            total += column.products / column.squares * column.products / first.target_squares - 1.0 / first.rows
    return total


@compiled
def _varies(target: Record, row: Record) -> bool:
    """Whether the target varies by more than its noise. A constant zero counts too: no parked sensor gives that."""
    target.rows += 1.0
    deviation = math.sqrt(row.weight) * row.target - target.mean
    target.mean += deviation / target.rows
    target.variance += ((target.rows > 1.0) * deviation**2 - target.variance) / target.rows
    return target.variance > _VARIES * row.noise_variance or target.mean == target.variance == 0.0


@compiled
def _wakes(learner: Record, own: Record, row: Record, deviation: float) -> bool:
    """Whether an entry is far above its column's first peak. Until the columns are judged, it only measures them."""
    first, wakes = first_rows_at(own.first_rows), False
    first.rows += 1.0
    first.target_squares += deviation**2
    for i in range(learner.size):
        column, entry = column_at(own.first_columns, i), math.sqrt(row.weight) * doubles(row.regressor)[i]
        if first.judged:
            wakes |= abs(entry) > _WAKES * column.peak
        else:
            column.total, column.magnitude = column.total + entry, column.magnitude + abs(entry)
            column.squares, column.products = column.squares + entry**2, column.products + entry * deviation
            column.peak = max(column.peak, abs(entry))
    return wakes


@compiled
def is_noise(own: Record, i: int) -> bool:
    first, column = first_rows_at(own.first_rows), column_at(own.first_columns, i)
    return first.judged and not first.has_worked and abs(column.total) < _ONE_SIDED * column.magnitude
