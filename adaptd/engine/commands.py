"""Commands from the control plane, carried out between two steps."""

import numpy as np

from adaptd.engine.admission import addressee, admit, bring_up_to_date, checkpoint_if_due, find_set, tick, write_values
from adaptd.engine.publishing import deadlines, publish, schedule
from adaptd.engine.recording import ring_at, write_checkpoint, write_entry
from adaptd.engine.records import GONE, SET, SLOT_MASK, Action, command_at, set_at
from adaptd.native import foreign
from adaptd.native.channel import end_at
from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, call, copy_bytes, location, pointer
from adaptd.native.system import NEVER, SECOND
from adaptd.optim.clock import start_clock
from adaptd.optim.records import learner_at, progress_at, tally_at
from adaptd.protocol.entries import CONTROL_SOCKET, EntryKind

_SET_BYTES = SET.itemsize
_SLICE = 20_000  # nanoseconds of commands before gradients get a turn


@compiled
def run_commands(engine: Record) -> None:
    end = tick(engine) + _SLICE
    while True:
        command = command_at(engine.commands, engine.command_count - engine.commands_left)
        command.result = _run(engine, command)
        engine.commands_left -= 1
        if not engine.commands_left:
            foreign.eventfd_write(engine.done, 1)
            return
        if tick(engine) >= min(end, engine.next_deadline):
            return


@compiled
def _run(engine: Record, command: Record) -> int:
    action, result = command.action, 0
    if action in (Action.STOP.value, Action.PING.value, Action.CLOSE_INPUTS.value):
        engine.closing |= action != Action.PING.value
        engine.stopping = action == Action.STOP.value
        return 0
    if action == Action.DETACH.value:
        _detach(engine, command.subject)
        return 0
    entry = set_at(engine.sets, command.set_id & SLOT_MASK)
    if not find_set(engine, command.set_id) and (action != Action.INSTALL.value or command.extra):
        return GONE

    if action == Action.REMOVE.value:
        _remove(engine, entry)
        return 0
    if action == Action.CAPTURE.value or action == Action.DRAIN.value:
        copy_bytes(command.subject, learner_at(entry.learner).block, command.extra)
        copy_bytes(command.reply, location(entry), _SET_BYTES)
        if action == Action.DRAIN.value:
            _drain(learner_at(entry.learner))
        return 0
    if action == Action.RECORD.value or action == Action.NOTE.value or action == Action.CHECKPOINT.value:
        return _serve_recorder(engine, entry, command)
    if action == Action.INSTALL.value:
        result = _install(engine, entry, command)
    elif action == Action.ORDER.value:
        result = _obey(engine, entry, entry.learner, command.subject, command)
    elif action == Action.SUBMIT.value:
        frame, length = command.subject, command.extra
        result = admit(engine, addressee(engine, frame, length), frame, length, True, CONTROL_SOCKET)
    elif action == Action.ATTACH.value:
        _attach(engine, entry, command.subject)
    if action != Action.SUBMIT.value and action != Action.READ.value and not result:
        publish(engine, entry)  # a freeze must not wait for a slow set's next deadline
    if command.reply:
        write_values(entry, command.reply, 0, bring_up_to_date(engine, entry))
    return result


@compiled
def _obey(engine: Record, entry: Record, learner: Address, order: Address, command: Record) -> int:
    checkpoint_if_due(engine, entry)
    engine.busy_set, now = location(entry), tick(engine)
    outcome = call(learner_at(learner).obey, (learner, order, now))
    engine.busy_set = 0
    if entry.ring:
        ring, takes_over = ring_at(entry.ring), learner != entry.learner
        kind = EntryKind.CONFIGURE.value if takes_over else EntryKind.ORDER.value
        write_entry(ring, kind, outcome, now, command.content, command.content_bytes)
        if takes_over and not outcome:
            ring.settings, ring.settings_bytes = command.content, command.content_bytes
    return outcome


@compiled
def _serve_recorder(engine: Record, entry: Record, command: Record) -> int:
    if command.action == Action.RECORD.value:
        entry.ring = command.subject
        ring_at(entry.ring).settings, ring_at(entry.ring).settings_bytes = command.content, command.content_bytes
    ring = ring_at(entry.ring)
    checkpoint_if_due(engine, entry)
    if command.action == Action.NOTE.value:
        write_entry(ring, EntryKind.EVENT.value, 0, tick(engine), command.content, command.content_bytes)
    elif command.action == Action.CHECKPOINT.value:
        write_checkpoint(ring_at(command.subject), ring, entry.learner, bring_up_to_date(engine, entry))
    return ring.written


@compiled
def _drain(learner: Record) -> None:
    progress_at(learner.progress).loss_sum = progress_at(learner.progress).candidate_loss_sum = 0.0
    for index in range(learner.param_count):
        state = tally_at(learner.tallies, index)
        state.gradient_squares = state.step_squares = 0.0


@compiled
def _install(engine: Record, entry: Record, command: Record) -> int:
    learner = learner_at(command.subject)
    learner.pause, learner.host = engine.pause, location(engine)
    if command.extra:
        outcome = _obey(engine, entry, command.subject, command.extra, command)
        if outcome:
            return outcome
    else:
        start_clock(learner, tick(engine))
    entry.set_id, entry.learner = command.set_id, command.subject
    entry.period = np.int64(learner.period * SECOND + 0.5)
    engine.slots_used = max(engine.slots_used, (command.set_id & SLOT_MASK) + 1)
    schedule(engine, entry)
    return 0


@compiled
def _remove(engine: Record, entry: Record) -> None:
    while entry.channels:
        _detach(engine, entry.channels)
    deadlines(engine)[entry.set_id & SLOT_MASK] = NEVER
    for index in range(_SET_BYTES):
        pointer(location(entry), np.uint8)[index] = 0


@compiled
def _attach(engine: Record, entry: Record, address: Address) -> None:
    end = end_at(address)
    end.slot, end.next = entry.set_id & SLOT_MASK, entry.channels
    entry.channels = address
    pointer(engine.channels, np.int64)[engine.channel_count] = address
    engine.channel_count += 1


@compiled
def _detach(engine: Record, address: Address) -> None:
    """Does nothing for a channel that went with its set."""
    ends, end = pointer(engine.channels, np.int64), end_at(address)
    for index in range(engine.channel_count):
        if ends[index] == address:
            engine.channel_count -= 1
            ends[index] = ends[engine.channel_count]
            break
    for index in range(engine.channel_count):
        if end_at(ends[index]).next == address:
            end_at(ends[index]).next = end.next
    entry = set_at(engine.sets, end.slot)
    if entry.channels == address:
        entry.channels = end.next
