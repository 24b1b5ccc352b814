"""Finds the elements that the rows do not excite.

Noise in a regressor pulls its element to zero. So an element is in doubt while its column has collapsed against its
working level, or is too faint to show above the noise anywhere in its range, or has been noise from the start.
It is then held, unless the target follows that column.
"""

import math

import numpy as np

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Record, record_view
from adaptd.optim.estimators.interface import estimator_at
from adaptd.optim.records import (
    ADDRESS,
    FLAG,
    FLOAT,
    HELD_AS_NOISE,
    INTEGER,
    Hindsight,
    doubles,
    element,
    flags,
    prior_at,
    record,
)
from adaptd.optim.rows import Verdict, any_passed, is_informative, row_at
from adaptd.optim.screen import first_rows
from adaptd.optim.screen.levels import WORKING, next_level
from adaptd.optim.screen.rows import restart_gates
from adaptd.optim.state.parts import Part, Per
from adaptd.optim.state.stage import Scratch, Stage
from adaptd.schema.sets import SetSpec

_BLOCK_S = 0.1
_RECENT_S = 0.5  # the time constant of a recent peak
_SIGNIFICANT, _EVIDENCE_BLOCKS = 5.0, 2**13
_ONE_SIDED = 0.7  # |mean| over mean magnitude, at which a column is plainly no noise
_VANISHED = 0.01  # of the working level

COLUMN_SCREEN = record(
    **dict.fromkeys(("judge", "columns", "column_block_s", "held_columns", "excitation"), ADDRESS),
    **first_rows.FIRST_ROWS_FIELDS,
)
COLUMN = record(
    blocks=INTEGER,
    level=FLOAT,
    block_peak=FLOAT,
    recent_peak=FLOAT,
    visibility=FLOAT,  # the recent peak of what the element's range does to a prediction, over the noise
    in_doubt=FLAG,
    # Since it came into doubt: the fit of this element alone, and its scatter from block to block.
    total=FLOAT,
    magnitude=FLOAT,
    squares=FLOAT,
    products=FLOAT,
    block_products=FLOAT,
    scatter=FLOAT,
)
column_screen_at, column_at = record_view(COLUMN_SCREEN), record_view(COLUMN)


def stage(spec: SetSpec, judge: Kernel) -> Stage:
    parts = {"columns": Part(COLUMN, Per.ELEMENT, resets=True), "column_block_s": Part(np.float64, Per.SET)}
    scratch = {"held_columns": Scratch(spec.layout.size, np.uint8), "excitation": Scratch(spec.layout.size)}
    return Stage(COLUMN_SCREEN, {"judge": judge}, {**parts, **first_rows.PARTS}, scratch)


@compiled
def judge(learner: Record, rows: Address, count: int, step: Record) -> Address:
    own, solution = column_screen_at(learner.column_screen), estimator_at(learner.estimator).solution
    informative, passed = False, any_passed(rows, count)
    for index in range(count):
        informative |= is_informative(row_at(rows, index))
    hindsight = first_rows.look_back(learner, own, rows, count, step.sample_seconds) if informative else Hindsight.NONE
    step.hindsight = hindsight.value
    if hindsight == Hindsight.WOKE:
        restart_gates(learner)  # the noise so far was measured at rest
    block_s, kept = doubles(own.column_block_s), 1.0 - step.sample_seconds / _RECENT_S if informative else 1.0
    block_s[0] += step.sample_seconds if passed else 0.0
    block_ends, any_held = block_s[0] >= _BLOCK_S, False
    for i in range(learner.size):
        column, prior = column_at(own.columns, i), prior_at(learner.priors, i)
        column.recent_peak = column.recent_peak * kept if column.recent_peak > 1e-150 else 0.0
        column.visibility = column.visibility * kept if column.visibility > 1e-150 else 0.0
        value = doubles(solution)[i] if solution else element(learner, learner.estimate, i)
        is_noise = first_rows.is_noise(own, i)
        # A gradient rule's errors stay far above the noise for long, and every column would seem faint beside them.
        _take_in(column, rows, count, i, value, prior.high - prior.low if solution else math.inf, is_noise)
        held = column.in_doubt and not _is_followed(column, prior, is_noise)
        if block_ends:
            _end_block(column, held)
        flags(own.held_columns)[i] = (HELD_AS_NOISE if is_noise else 1) if held else 0
        activity = (2.0 * column.recent_peak / column.level) ** 2 if column.level else 1.0
        doubles(own.excitation)[i] = 0.0 if held else min(activity, 1.0)
        any_held |= held
    block_s[0] *= not block_ends
    step.excitation = own.excitation
    return own.held_columns if any_held else 0


@compiled
def _take_in(column: Record, rows: Address, count: int, i: int, value: float, span: float, is_noise: bool) -> None:
    for index in range(count):
        row = row_at(rows, index)
        if not is_informative(row) or not doubles(row.regressor)[i]:
            continue
        # Spikes count here, since motion may come back together with a change. The caps limit what a glitch does.
        size = abs(doubles(row.regressor)[i]) * math.sqrt(row.weight)
        column.recent_peak = max(column.recent_peak, min(size, column.level) if column.level else size)
        column.visibility = max(column.visibility, min(size * span / math.sqrt(row.noise_variance), 10.0))
        if row.verdict == Verdict.PASSED.value:
            column.block_peak = max(column.block_peak, size)
    was_in_doubt = column.in_doubt
    column.in_doubt = is_noise or column.recent_peak < WORKING * column.level or column.visibility < 1.0
    if not column.in_doubt:
        return
    if not was_in_doubt:
        column.total = column.magnitude = column.squares = 0.0
        column.products = column.block_products = column.scatter = 0.0
    for index in range(count):
        row = row_at(rows, index)
        if row.verdict == Verdict.PASSED.value:
            entry = doubles(row.regressor)[i]
            column.total += row.weight * entry
            column.magnitude += row.weight * abs(entry)
            column.squares += row.weight * entry * entry
            column.block_products += max(-1e140, min(row.weight * entry * (row.error + entry * value), 1e140))


@compiled
def _is_followed(column: Record, prior: Record, is_noise: bool) -> bool:
    """Whether the target is correlated with this column, by a factor that lies within the element's bounds."""
    if not prior.low <= (column.products + column.block_products) / column.squares <= prior.high:
        return False
    if abs(column.total) > _ONE_SIDED * column.magnitude and not is_noise:
        return column.squares >= _VANISHED * column.level * column.magnitude
    return column.products**2 > _SIGNIFICANT**2 * column.scatter


@compiled
def _end_block(column: Record, held: bool) -> None:
    kept = 1.0 - 1.0 / _EVIDENCE_BLOCKS
    column.products = kept * column.products + column.block_products
    column.scatter = kept * column.scatter + column.block_products**2
    column.total, column.magnitude, column.squares = kept * column.total, kept * column.magnitude, kept * column.squares
    if column.block_peak > WORKING * column.level or (column.block_peak and column.in_doubt and not held):
        column.blocks += 1
        column.level = next_level(column.level, column.block_peak, column.blocks)
    column.block_peak = column.block_products = 0.0


@compiled
def after_move(learner: Record) -> None:
    """A moved element is unsure again, so it must see motion anew before a row may move it."""
    for i in range(learner.size):
        column = column_at(column_screen_at(learner.column_screen).columns, i)
        column.recent_peak = column.visibility = 0.0
        column.in_doubt = False
