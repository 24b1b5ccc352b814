"""Jobs from the control plane, carried out between two steps."""

import numpy as np

from adaptd.engine.intake import (
    addressee,
    bring_up_to_date,
    checkpoint_if_due,
    find_set,
    take_input,
    tick,
    write_values,
)
from adaptd.engine.publishing import deadlines, publish, schedule
from adaptd.engine.recording import ring_at, write_checkpoint, write_entry
from adaptd.engine.records import GONE, SET, SLOT_MASK, JobKind, job_at, set_at
from adaptd.native import foreign
from adaptd.native.channel import end_at
from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, call, copy_bytes, location, pointer
from adaptd.native.system import NEVER, SECOND
from adaptd.optim.state.clock import start_clock
from adaptd.optim.state.records import learner_at, progress_at, tally_at
from adaptd.protocol.entries import CONTROL_SOCKET, EntryKind

_SET_BYTES = SET.itemsize
_SLICE = 20_000  # nanoseconds of jobs before gradients get a turn


@compiled
def run_jobs(engine: Record) -> None:
    end = tick(engine) + _SLICE
    while True:
        job = job_at(engine.jobs, engine.job_count - engine.jobs_left)
        job.result = _run(engine, job)
        engine.jobs_left -= 1
        if not engine.jobs_left:
            foreign.eventfd_write(engine.done, 1)
            return
        if tick(engine) >= min(end, engine.next_deadline):
            return


@compiled
def _run(engine: Record, job: Record) -> int:
    kind, result = job.kind, 0
    if kind in (JobKind.STOP.value, JobKind.PING.value, JobKind.CLOSE_INPUTS.value):
        engine.closing |= kind != JobKind.PING.value
        engine.stopping = kind == JobKind.STOP.value
        return 0
    if kind == JobKind.DETACH.value:
        _detach(engine, job.channel)
        return 0
    slot = set_at(engine.sets, job.set_id & SLOT_MASK)
    if not find_set(engine, job.set_id) and (kind != JobKind.INSTALL.value or job.command):
        return GONE

    if kind == JobKind.REMOVE.value:
        _remove(engine, slot)
        return 0
    if kind == JobKind.CAPTURE.value or kind == JobKind.DRAIN.value:
        copy_bytes(job.buffer, learner_at(slot.learner).block, job.buffer_bytes)
        copy_bytes(job.reply, location(slot), _SET_BYTES)
        if kind == JobKind.DRAIN.value:
            _drain(learner_at(slot.learner))
        return 0
    if kind == JobKind.RECORD.value or kind == JobKind.NOTE.value or kind == JobKind.CHECKPOINT.value:
        return _serve_recorder(engine, slot, job)
    if kind == JobKind.INSTALL.value:
        result = _install(engine, slot, job)
    elif kind == JobKind.APPLY.value:
        result = _apply(engine, slot, slot.learner, job)
    elif kind == JobKind.SUBMIT.value:
        frame, length = job.buffer, job.buffer_bytes
        result = take_input(engine, addressee(engine, frame, length), frame, length, True, CONTROL_SOCKET)
    elif kind == JobKind.ATTACH.value:
        _attach(engine, slot, job.channel)
    if kind != JobKind.SUBMIT.value and kind != JobKind.READ.value and not result:
        publish(engine, slot)  # a freeze must not wait for a slow set's next deadline
    if job.reply:
        pointer(job.reply, np.int64)[0] = write_values(slot, job.reply + 8, 0, bring_up_to_date(engine, slot), True)
    return result


@compiled
def _apply(engine: Record, slot: Record, learner: Address, job: Record) -> int:
    checkpoint_if_due(engine, slot)
    engine.busy_set, now = location(slot), tick(engine)
    result = call(learner_at(learner).apply_command, (learner, job.command, now))
    engine.busy_set = 0
    if slot.ring:
        ring, takes_over = ring_at(slot.ring), learner != slot.learner
        kind = EntryKind.CONFIGURE.value if takes_over else EntryKind.COMMAND.value
        write_entry(ring, kind, result, now, job.content, job.content_bytes)
        if takes_over and not result:
            ring.settings, ring.settings_bytes = job.content, job.content_bytes
    return result


@compiled
def _serve_recorder(engine: Record, slot: Record, job: Record) -> int:
    if job.kind == JobKind.RECORD.value:
        slot.ring = job.ring
        ring_at(slot.ring).settings, ring_at(slot.ring).settings_bytes = job.content, job.content_bytes
    ring = ring_at(slot.ring)
    checkpoint_if_due(engine, slot)
    if job.kind == JobKind.NOTE.value:
        write_entry(ring, EntryKind.EVENT.value, 0, tick(engine), job.content, job.content_bytes)
    elif job.kind == JobKind.CHECKPOINT.value:
        write_checkpoint(ring_at(job.ring), ring, slot.learner, bring_up_to_date(engine, slot))
    return ring.written


@compiled
def _drain(learner: Record) -> None:
    progress_at(learner.progress).loss_sum = progress_at(learner.progress).candidate_loss_sum = 0.0
    for index in range(learner.param_count):
        state = tally_at(learner.tallies, index)
        state.gradient_squares = state.step_squares = 0.0


@compiled
def _install(engine: Record, slot: Record, job: Record) -> int:
    learner = learner_at(job.learner)
    learner.pause, learner.host = engine.pause, location(engine)
    if job.command:
        result = _apply(engine, slot, job.learner, job)
        if result:
            return result
    else:
        start_clock(learner, tick(engine))
    slot.set_id, slot.learner = job.set_id, job.learner
    slot.period = np.int64(learner.period * SECOND + 0.5)
    engine.slots_used = max(engine.slots_used, (job.set_id & SLOT_MASK) + 1)
    schedule(engine, slot)
    return 0


@compiled
def _remove(engine: Record, slot: Record) -> None:
    while slot.channels:
        _detach(engine, slot.channels)
    deadlines(engine)[slot.set_id & SLOT_MASK] = NEVER
    for index in range(_SET_BYTES):
        pointer(location(slot), np.uint8)[index] = 0


@compiled
def _attach(engine: Record, slot: Record, address: Address) -> None:
    end = end_at(address)
    end.slot, end.next = slot.set_id & SLOT_MASK, slot.channels
    slot.channels = address
    pointer(engine.channels, np.int64)[engine.channel_count] = address
    engine.channel_count += 1


@compiled
def _detach(engine: Record, address: Address) -> None:
    """Does nothing if the channel was already removed with its set."""
    ends, end = pointer(engine.channels, np.int64), end_at(address)
    for index in range(engine.channel_count):
        if ends[index] == address:
            engine.channel_count -= 1
            ends[index] = ends[engine.channel_count]
            break
    for index in range(engine.channel_count):
        if end_at(ends[index]).next == address:
            end_at(ends[index]).next = end.next
    slot = set_at(engine.sets, end.slot)
    if slot.channels == address:
        slot.channels = end.next
