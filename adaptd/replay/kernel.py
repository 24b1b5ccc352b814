"""The compiled loop over recorded inputs. It returns to Python for every other entry, and at each event."""

import math
from enum import IntEnum
from typing import Any

import numpy as np
from numba import types

from adaptd.native.jit import PythonKernel, compiled
from adaptd.native.memory import Address, Record, bits_of, call, plus_product, pointer, record_view
from adaptd.optim.check.rows import Verdict, row_at, samples_in_group
from adaptd.optim.guard.trips import trip_at
from adaptd.optim.output.trial import trial_at
from adaptd.optim.pipeline.step import pipeline_at
from adaptd.optim.state.records import (
    ADDRESS,
    FLAG,
    FLOAT,
    INTEGER,
    Screened,
    doubles,
    element,
    flags,
    learner_at,
    progress_at,
    record,
)
from adaptd.protocol.entries import ENTRY, ENTRY_BYTES, EntryKind
from adaptd.protocol.frames import Reason

MOST_SENDERS = 64  # the last stands for all further ones
REASONS, SCREENED = len(Reason), len(Screened)
LOSS_BIN_SHIFT = 46  # a loss's bits, shifted by this, number its bin; neighbours are about 1% apart

# Each sender has one COUNT for each Reason, and then one for each Screened.
COUNT = record(count=INTEGER, first_at=INTEGER, last_at=INTEGER)
PLAYER = record(
    learner=ADDRESS,
    is_what_if=FLAG,
    cursor=ADDRESS,
    end=ADDRESS,
    # Added to a payload's address, this gives a flag for each row that is left out of the loss. The actual replay sets
    # the flags and the what-ifs read them, so that all are scored on the same rows.
    unscored_offset=INTEGER,
    now=INTEGER,
    until=INTEGER,  # it stops before the first entry that is this late
    inputs_left=INTEGER,
    gradients=INTEGER,  # how many the live learner accepted
    loss_sum=FLOAT,
    loss_count=INTEGER,
    loss_bins=ADDRESS,
    sender_count=INTEGER,
    senders=(INTEGER, MOST_SENDERS),
    counts=ADDRESS,
    moves=ADDRESS,  # for each sender, how far it has moved each element's estimate
    accounted=ADDRESS,  # the estimate when its moves were last added to `moves` or noted as a jump
    screened=(INTEGER, SCREENED),  # the learner's counts before the input
)
_player_at, _entry_at, _count_at = record_view(PLAYER), record_view(ENTRY), record_view(COUNT)
_wide: Any = np.int64  # mixed with unsigned types, Numba's arithmetic would give floats


class Stop(IntEnum):
    """Why the loop has returned."""

    NEEDS_MORE = 0
    OTHER_ENTRY = 1  # the entry at the cursor is whole, and is no input
    COUNTED_DOWN = 2  # `inputs_left` has reached 0
    TRIPPED = 3
    NOTICED_CHANGE = 4
    TRIAL_RAN_OUT = 5
    DAMAGED = 6
    REACHED_TIME = 7


def _play(address: Address) -> int:
    player = _player_at(address)
    learner, stop = learner_at(player.learner), Stop.NEEDS_MORE.value
    while stop == Stop.NEEDS_MORE.value and player.end - player.cursor >= ENTRY_BYTES:
        entry = _entry_at(player.cursor)
        following = player.cursor + ENTRY_BYTES + ((_wide(entry.length) + 7) & -8)
        if following > player.end:
            break
        reached = min(entry.at, player.until)
        if player.learner and trial_at(learner.trial).running and reached >= trial_at(learner.trial).deadline:
            stop = Stop.TRIAL_RAN_OUT.value
            player.now = trial_at(learner.trial).deadline
        elif entry.at >= player.until:
            stop = Stop.REACHED_TIME.value
            player.now = max(player.now, player.until)
        elif entry.kind != EntryKind.INPUT.value:
            stop = Stop.OTHER_ENTRY.value
            player.now = entry.at
        elif not player.inputs_left:
            stop = Stop.COUNTED_DOWN.value
        else:
            stop = _take_input(player, learner, entry, player.cursor + ENTRY_BYTES).value
            player.cursor, player.now = following, entry.at
            player.inputs_left -= 1
    if player.learner:
        call(learner.follow, (player.learner, player.now))
    return stop


@compiled
def _take_input(player: Record, learner: Record, entry: Record, payload: Address) -> Stop:
    rows, weighted, code = _wide(entry.rows), _wide(entry.weighted != 0), _wide(entry.outcome)
    # A what-if also gets the inputs refused as frozen or settling, since under its settings the set might not be.
    is_sound = code == Reason.ACCEPTED.value or code == Reason.FROZEN.value or code == Reason.SETTLING.value
    if not player.learner or code >= REASONS:
        return Stop.DAMAGED
    numbers = rows * (learner.features + learner.targets + weighted) if rows else learner.size
    if (entry.submitted or is_sound) and entry.length != numbers * learner.itemsize:
        return Stop.DAMAGED
    player.gradients += not rows and not weighted and code == Reason.ACCEPTED.value

    progress, sender = progress_at(learner.progress), _sender_index(player, entry.sender)
    changes, was_tripped = progress.changes, trip_at(learner.trip).cause
    for index in range(SCREENED):
        player.screened[index] = progress.screened[index]
    if entry.submitted or (is_sound and player.is_what_if):
        code = call(learner.submit, (player.learner, payload, rows, weighted, entry.loss, entry.at))
    _count(player, sender, code, entry.at)
    was_held = False
    for index in range(SCREENED):
        if progress.screened[index] != player.screened[index]:
            _count(player, sender, REASONS + index, entry.at)
            was_held |= index == Screened.SPIKE.value or index == Screened.REST.value
    if not player.is_what_if and (was_held or (learner.row_screen and code == Reason.ACCEPTED.value)):
        _mark_unscored(learner, payload + player.unscored_offset, rows, was_held)
    if rows and is_sound:
        _score(player, learner, payload, rows, weighted)
    if trip_at(learner.trip).cause and not was_tripped:
        return Stop.TRIPPED
    moves, accounted = doubles(player.moves + 8 * sender * learner.size), doubles(player.accounted)
    for i in range(learner.size):
        value = element(learner, learner.estimate, i)
        moves[i] += value - accounted[i]
        accounted[i] = value
    return Stop.NOTICED_CHANGE if progress.changes != changes else Stop.NEEDS_MORE


@compiled
def _mark_unscored(learner: Record, marks: Address, rows: int, was_held: bool) -> None:
    """Flags the rows that the screen held back. A long observation's rows all get their channel's last verdict."""
    for row in range(rows):
        judged = row_at(pipeline_at(learner.pipeline).rows, row % samples_in_group(learner))
        is_held = was_held and judged.verdict not in (Verdict.PASSED.value, Verdict.EMPTY.value)
        flags(marks)[row] = not learner.row_screen or is_held or judged.may_be_rest


@compiled
def _score(player: Record, learner: Record, payload: Address, rows: int, weighted: int) -> None:
    """Adds the rows' mean weighted squared error to the loss, at the estimate from before they were learned from."""
    n, targets, squares, has_weight = learner.features, learner.targets, 0.0, False
    for row in range(rows):
        weight = element(learner, payload, rows * (n + targets) + row) if weighted else 1.0
        for target in range(targets if weight > 0.0 and not flags(payload + player.unscored_offset)[row] else 0):
            error = -element(learner, payload, rows * n + row * targets + target)
            for i in range(n):
                regressor = element(learner, payload, row * n + i)
                error = plus_product(error, regressor, doubles(player.accounted)[target * n + i])
            squares, has_weight = squares + weight * error * error / targets, True
    if has_weight and math.isfinite(squares):
        player.loss_sum += squares / rows
        player.loss_count += 1
        pointer(player.loss_bins, np.int64)[bits_of(squares / rows) >> LOSS_BIN_SHIFT] += 1


@compiled
def _sender_index(player: Record, sender: int) -> int:
    for index in range(player.sender_count):
        if player.senders[index] == sender:
            return index
    if player.sender_count < MOST_SENDERS:
        player.senders[player.sender_count] = sender
        player.sender_count += 1
    return player.sender_count - 1


@compiled
def _count(player: Record, sender: int, index: int, now: int) -> None:
    count = _count_at(player.counts, sender * (REASONS + SCREENED) + index)
    count.first_at, count.last_at = count.first_at if count.count else now, now
    count.count += 1


PLAY = PythonKernel("replay_play", types.int64(types.int64), _play, blocks=True)
