"""What every input frame goes through, whichever way it came, and the frames that answer it."""

import numpy as np

from adaptd.engine.recording import ring_at, write_checkpoint, write_input
from adaptd.engine.records import SLOT_MASK, input_at, output_at, set_at
from adaptd.engine.sections import append_sections
from adaptd.engine.trips import await_trip_note
from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, call, copy_bytes, location
from adaptd.native.system import monotonic
from adaptd.optim.guard.trips import trip_at
from adaptd.optim.output.ramp import ramp_at
from adaptd.optim.output.trial import trial_at
from adaptd.optim.state.records import learner_at, progress_at, stamps_at
from adaptd.protocol.frames import (
    INPUT_BYTES,
    MAGIC,
    OUTPUT_BYTES,
    PROTOCOL,
    WANTS_REPLY,
    WEIGHTED,
    WITH_SECTIONS,
    Kind,
    Mode,
    Reason,
)


@compiled
def tick(engine: Record) -> int:
    """Reads the clock. No two readings are equal, so stamps order commands and frames exactly."""
    engine.now = max(monotonic(engine.times), engine.now + 1)
    return engine.now


@compiled
def bring_up_to_date(engine: Record, slot: Record) -> int:
    """Moves the set's output along its ramp to the present, and returns that time."""
    now, learner = tick(engine), learner_at(slot.learner)
    if learner.rate_limited or trial_at(learner.trial).running:
        call(learner.follow, (slot.learner, now))
    return now


@compiled
def find_set(engine: Record, set_id: int) -> Address:
    slot = set_at(engine.sets, set_id & SLOT_MASK)
    return location(slot) if set_id != 0 and slot.set_id == set_id else 0


@compiled
def has_header(frame: Address, length: int) -> bool:
    return length >= INPUT_BYTES and input_at(frame).magic == MAGIC and input_at(frame).protocol == PROTOCOL


@compiled
def addressee(engine: Record, frame: Address, length: int) -> Address:
    """The set that a frame names, or 0."""
    return find_set(engine, input_at(frame).set_id) if has_header(frame, length) else 0


@compiled
def take_input(engine: Record, target: Address, frame: Address, length: int, whole: bool, sender: int) -> int:
    """Checks a frame, steps on it if it passes, and counts and records it. `whole` is false for a fragment."""
    if not target:
        reason = Reason.UNKNOWN_SET if whole and has_header(frame, length) else Reason.MALFORMED
        engine.strays[reason.value] += 1
        return reason.value
    slot = set_at(target)
    checkpoint_if_due(engine, slot)
    learner, now = learner_at(slot.learner), tick(engine)
    code = _check_header(learner, frame, length, now).value if whole else Reason.MALFORMED.value
    is_submitted = code == Reason.ACCEPTED.value
    if is_submitted:
        header = input_at(frame)
        rows, weighted = np.int64(header.rows), 1 if _has_weights(header) else 0
        engine.busy_set, was_tripped = target, trip_at(learner.trip).cause
        code = call(learner.submit, (slot.learner, frame + INPUT_BYTES, rows, weighted, header.loss, now))
        if trip_at(learner.trip).cause and not was_tripped:
            await_trip_note(engine, slot, now)
        engine.busy_set = 0
    slot.answers[code] += 1
    slot.input_at = now
    if slot.ring:
        ring, has_numbers = ring_at(slot.ring), code != Reason.MALFORMED.value and code != Reason.WRONG_SIZE.value
        noted = ring.header
        noted.outcome, noted.submitted, noted.sender, noted.at = code, is_submitted, sender, now
        noted.rows = noted.weighted = noted.loss = 0
        if has_numbers:
            header = input_at(frame)
            noted.rows, noted.weighted, noted.loss = header.rows, _has_weights(header), header.loss
        write_input(ring, frame + INPUT_BYTES, length - INPUT_BYTES if has_numbers else 0)
    return code


@compiled
def _has_weights(header: Record) -> bool:
    """The learner and the recorder have no kind for `expect_change`: they take it as weights without rows."""
    return header.flags & WEIGHTED != 0 or header.kind == Kind.EXPECT_CHANGE.value


@compiled
def checkpoint_if_due(engine: Record, slot: Record) -> None:
    """Call it before each input and command, so that a replay can start from anywhere in the ring."""
    ring = ring_at(slot.ring)
    if slot.ring and ring.written >= ring.checkpoint_due:
        write_checkpoint(ring, ring, slot.learner, bring_up_to_date(engine, slot))


@compiled
def _check_header(learner: Record, frame: Address, length: int, now: int) -> Reason:
    header, ramp = input_at(frame), ramp_at(learner.ramp)
    rows, flags = np.int64(header.rows), np.int64(header.flags) & ~WITH_SECTIONS
    expects_change = header.kind == Kind.EXPECT_CHANGE.value
    if (header.kind == Kind.GRADIENT.value or expects_change) and rows == 0 and not flags & ~WANTS_REPLY:
        count = learner.size
    elif header.kind == Kind.OBSERVATION.value and rows > 0 and not flags & ~(WANTS_REPLY | WEIGHTED):
        count = rows * (learner.features + learner.targets + (1 if flags & WEIGHTED else 0))
    else:
        return Reason.MALFORMED
    if length != INPUT_BYTES + count * learner.itemsize:
        return Reason.WRONG_SIZE
    if expects_change:
        return Reason.ACCEPTED  # it was not computed from any values
    if progress_at(learner.progress).frozen:
        return Reason.ACCEPTED  # passed on, however old, so that the learner notes its loss and refuses it
    if trial_at(learner.trial).running:  # end it if its time is up, which outdates inputs from its values
        call(learner.follow, (location(learner), now))
    outdated = not stamps_at(learner.stamps).moved_at <= header.stamp <= now
    if not outdated and (now - header.stamp) * 1e-9 <= learner.max_age:
        return Reason.ACCEPTED
    call(learner.follow, (location(learner), now))
    if outdated:
        return Reason.SETTLING if ramp.settling else Reason.OUTDATED
    return Reason.ACCEPTED if header.version == ramp.version else Reason.STALE


@compiled
def values_bytes(slot: Record, with_sections: bool) -> int:
    """Of the frame that `write_values` would write. That can change whenever the set is brought up to date."""
    learner = learner_at(slot.learner)
    length = OUTPUT_BYTES + learner.size * learner.itemsize
    return append_sections(learner, 0, length) if with_sections else length


@compiled
def _write_header(frame: Address, kind: Kind, set_id: int, sequence: int, reason: int, now: int) -> Record:
    header = output_at(frame)
    header.magic, header.protocol, header.kind, header.flags = MAGIC, PROTOCOL, kind.value, 0
    header.set_id, header.sequence, header.reason, header.stamp = set_id, sequence, reason, now
    header.mode = header.version = header.stepped_at = header.jumped_at = header.jumped = header.period = 0
    return header


@compiled
def write_values(slot: Record, frame: Address, sequence: int, now: int, with_sections: bool) -> int:
    """Writes a values frame, and returns its length. The caller has brought the output up to `now`."""
    learner = learner_at(slot.learner)
    progress, ramp, stamps = progress_at(learner.progress), ramp_at(learner.ramp), stamps_at(learner.stamps)
    header = _write_header(frame, Kind.VALUES, slot.set_id, sequence, 0, now)
    mode = Mode.FROZEN if progress.frozen else Mode.SETTLING if ramp.settling else Mode.LEARNING
    header.mode, header.version, header.period = mode.value, ramp.version, slot.period
    header.stepped_at, header.jumped_at, header.jumped = stamps.stepped_at, stamps.jumped_at, stamps.jumped
    copy_bytes(frame + OUTPUT_BYTES, learner.output, learner.size * learner.itemsize)
    length = OUTPUT_BYTES + learner.size * learner.itemsize
    return append_sections(learner, frame, length) if with_sections else length


@compiled
def wants_reply(frame: Address, length: int) -> bool:
    return has_header(frame, length) and input_at(frame).flags & WANTS_REPLY != 0


@compiled
def write_refusal(engine: Record, reason: int, frame: Address, length: int, answer: Address) -> int:
    """Writes the refusal of `frame` to `answer`, and returns its length."""
    set_id = sequence = 0
    if has_header(frame, length):
        set_id, sequence = input_at(frame).set_id, input_at(frame).sequence
    _write_header(answer, Kind.REFUSAL, set_id, sequence, reason, engine.now)
    return OUTPUT_BYTES
