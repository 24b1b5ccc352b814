"""Judges a set's first rows in hindsight, since they came before anything was known to judge them by.

A robot usually boots parked. Its target then shows nothing but noise, and so do the columns that change their sign.
Those elements go back to what was known before, and wait until the robot has moved.
"""

import math

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, record_view
from adaptd.optim.records import ADDRESS, FLAG, FLOAT, INTEGER, Hindsight, doubles, record
from adaptd.optim.rows import CHANNELS, Verdict, any_passed, row_at
from adaptd.optim.state.parts import Part, Per

_GLITCH_GROUPS, _GLITCH = 16, 20.0**2  # among so many first groups, one this much larger than all others is a glitch
_JUDGED_S, _JUDGED_GROUPS = 0.25, 64
_ONE_SIDED = 0.7  # |mean| over mean magnitude
_VARIES = 4.0  # a target's variance over its noise's
_EXPLAINED = 0.5  # the share of the target that the columns must explain to count as motion, however large the errors
_CONSTANT = 1e-6  # a column that varies by less than this share of its mean square explains nothing
_WAKES = 8.0  # times a column's peak while parked
_RESPONDS = 4.0**2  # a target's squared deviation over its noise's variance

FIRST_ROWS_FIELDS = dict.fromkeys(("first_rows", "first_targets", "first_columns"), ADDRESS)
FIRST_ROWS = record(
    has_worked=FLAG,
    judged=FLAG,
    seconds=FLOAT,
    groups=INTEGER,
    rows=FLOAT,
    target_total=FLOAT,  # these two about each channel's mean so far
    target_squares=FLOAT,
    largest=FLOAT,  # the two largest groups, by their prior variance
    second=FLOAT,
)
FIRST_TARGET = record(rows=FLOAT, mean=FLOAT, variance=FLOAT)
FIRST_COLUMN = record(total=FLOAT, magnitude=FLOAT, peak=FLOAT, highest=FLOAT, squares=FLOAT, products=FLOAT)
first_rows_at, target_at, column_at = record_view(FIRST_ROWS), record_view(FIRST_TARGET), record_view(FIRST_COLUMN)

PARTS = {
    "first_rows": Part(FIRST_ROWS, Per.SET, resets=True),
    "first_targets": Part(FIRST_TARGET, Per.SET, CHANNELS, resets=True),
    "first_columns": Part(FIRST_COLUMN, Per.ELEMENT, resets=True),
}


@compiled
def look_back(learner: Record, own: Record, rows: Address, count: int, seconds: float) -> Hindsight:
    """Measures a group of rows, until the robot has worked. Returns what that says of earlier rows."""
    first = first_rows_at(own.first_rows)
    if first.has_worked:
        return Hindsight.NONE
    if not first.groups:
        _start(learner, own)
    if first.judged and _wakes(learner, own, rows, count):
        first.has_worked = True
        return Hindsight.WOKE
    if not any_passed(rows, count):
        return Hindsight.NONE
    size, varies = 0.0, False
    for channel in range(count):
        row = row_at(rows, channel)
        if row.verdict == Verdict.PASSED.value:
            size += row.weight * row.prior_variance
            target = target_at(own.first_targets, channel)
            varies |= _varies(target, row)
            if not first.judged:
                _measure(learner, own, row, math.sqrt(row.weight) * row.target - target.mean)
    first.seconds, first.groups = first.seconds + seconds, first.groups + 1
    first.largest, first.second = max(first.largest, size), max(first.second, min(first.largest, size))
    if first.groups == _GLITCH_GROUPS and first.largest > _GLITCH * first.second:
        first.groups = 0
        return Hindsight.RETRACT
    if first.seconds < _JUDGED_S or first.groups < _JUDGED_GROUPS:
        return Hindsight.NONE
    varies |= not first.judged and _explained(learner, own) > _EXPLAINED
    was_judged, first.judged, first.has_worked = first.judged, True, varies
    for i in range(0 if was_judged else learner.size):
        if is_noise(own, i) and column_at(own.first_columns, i).magnitude:
            return Hindsight.RETRACT
    return Hindsight.NONE


@compiled
def _start(learner: Record, own: Record) -> None:
    first = first_rows_at(own.first_rows)
    first.seconds = first.largest = first.second = first.rows = first.target_total = first.target_squares = 0.0
    for i in range(learner.size):
        column = column_at(own.first_columns, i)
        column.total = column.magnitude = column.peak = column.highest = column.squares = column.products = 0.0


@compiled
def _explained(learner: Record, own: Record) -> float:
    """The sum of the columns' squared correlations with the target, less what chance gives."""
    first, total = first_rows_at(own.first_rows), 0.0
    for i in range(learner.size):
        column = column_at(own.first_columns, i)
        mean = column.total / first.rows
        squares, products = column.squares - mean * column.total, column.products - mean * first.target_total
        if squares > _CONSTANT * column.squares and first.target_squares > 0.0:
            total += products / squares * products / first.target_squares - 1.0 / first.rows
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
def _measure(learner: Record, own: Record, row: Record, deviation: float) -> None:
    first = first_rows_at(own.first_rows)
    first.rows += 1.0
    first.target_total += deviation
    first.target_squares += deviation**2
    for i in range(learner.size):
        column, entry = column_at(own.first_columns, i), math.sqrt(row.weight) * doubles(row.regressor)[i]
        column.total, column.magnitude = column.total + entry, column.magnitude + abs(entry)
        column.squares, column.products = column.squares + entry**2, column.products + entry * deviation
        column.peak = max(column.peak, abs(entry))


@compiled
def _wakes(learner: Record, own: Record, rows: Address, count: int) -> bool:
    """Whether a column is far above its parked peak while the target responds. Such a row is no spike.

    An encoder that flickers by one count makes a column rise and fall again, and the target stays within its noise.
    """
    any_wakes = False
    for channel in range(count):
        row, rises = row_at(rows, channel), False
        if row.verdict == Verdict.PASSED.value or row.verdict == Verdict.SPIKE.value:
            for i in range(learner.size):
                column, size = column_at(own.first_columns, i), math.sqrt(row.weight) * abs(doubles(row.regressor)[i])
                column.highest = max(column.highest, size)
                if 2.0 * size < column.highest:
                    column.peak = max(column.peak, column.highest)
                rises |= size > _WAKES * column.peak
            deviation = math.sqrt(row.weight) * row.target - target_at(own.first_targets, channel).mean
            if rises and deviation**2 > _RESPONDS * row.noise_variance:
                row.verdict, any_wakes = Verdict.PASSED.value, True
    return any_wakes


@compiled
def is_noise(own: Record, i: int) -> bool:
    """A column that was all zeros counts too, since its encoder may begin to flicker later."""
    first, column = first_rows_at(own.first_rows), column_at(own.first_columns, i)
    return first.judged and not first.has_worked and abs(column.total) <= _ONE_SIDED * column.magnitude
