"""Frames in, from the socket and from shared memory."""

import numpy as np

from adaptd.engine import messages, refusals
from adaptd.engine.intake import (
    addressee,
    bring_up_to_date,
    take_input,
    tick,
    values_bytes,
    wants_reply,
    write_refusal,
    write_values,
)
from adaptd.engine.recording import connection_number, ring_at
from adaptd.engine.records import input_at, set_at
from adaptd.native import channel
from adaptd.native.jit import compiled
from adaptd.native.memory import Record, location, pointer
from adaptd.protocol.channel import CLIENT_CPU, ENGINE_CPU
from adaptd.protocol.frames import WITH_SECTIONS

_FRAMES_A_TURN = 32  # from one channel, before the next sender's turn
_SMALL_STEP = 50_000  # nanoseconds by which reading the channels may delay a publication
_LISTEN = 50_000  # nanoseconds of spinning after a step, in case another follows
_BACK_TO_BACK = 250_000  # nanoseconds; a sender whose steps come closer than this is polled for
_POLL_PAUSE = 2_000_000  # nanoseconds without polling, after polling found no frame


@compiled
def read_socket(engine: Record) -> None:
    """Takes frames until there are none, a deadline is due or jobs should get a turn."""
    waiting, count = refusals.new_table(), 0
    for _ in range(refusals.FRAMES_A_ROUND):
        sender_bytes = messages.receive(engine.inputs, engine.sender)
        if sender_bytes < 0:
            engine.inputs_ready = count > 0  # look again, since sending refusals can swallow the next wake-up
            break
        length = messages.receive(engine.inputs, engine.incoming)
        frame, whole = messages.data(engine.incoming), not messages.has_more(engine.incoming)
        target, sender = addressee(engine, frame, length), 0
        if target and set_at(target).ring:
            ring = ring_at(set_at(target).ring)
            sender = connection_number(ring, messages.data(engine.sender), sender_bytes, engine.incoming)
        reason = take_input(engine, target, frame, length, whole, sender)
        if reason:
            write_refusal(engine, reason, frame, length, refusals.add(waiting, count, engine.sender, sender_bytes))
            count += 1
        if wants_reply(frame, length):
            refusals.flush(engine, waiting, count)  # earlier refusals must arrive before this step's answer
            count = 0
            if not reason:
                _answer_step(engine, set_at(target), input_at(frame))
        while messages.has_more(engine.incoming) and messages.receive(engine.inputs, engine.incoming) >= 0:
            pass
        if (engine.now if target else tick(engine)) >= engine.next_deadline:
            break
    refusals.flush(engine, waiting, count)
    messages.empty(engine.incoming)


@compiled
def _answer_step(engine: Record, slot: Record, header: Record) -> None:
    now, with_sections = bring_up_to_date(engine, slot), header.flags & WITH_SECTIONS != 0
    answer = messages.reserve(engine.outgoing, values_bytes(slot, with_sections))
    if answer:
        write_values(slot, answer, header.sequence, now, with_sections)
        messages.address(engine, engine.sender)
        messages.send(engine.inputs, engine.outgoing, False)
    _expect_next_step(engine)


@compiled
def _expect_next_step(engine: Record) -> None:
    """Most of a round trip is spent waking idle cores, so the engine polls while a sender steps back to back."""
    if engine.now - engine.answered_at < _BACK_TO_BACK and engine.now >= engine.may_poll_from:
        engine.poll_until = engine.now + _BACK_TO_BACK
    engine.answered_at = engine.now


@compiled
def keeps_polling(engine: Record) -> bool:
    """Whether to poll the socket instead of sleeping.

    If no frame came, polling stops for a while: it may be what kept ZeroMQ's own thread from delivering one.
    """
    if engine.poll_until and engine.now >= engine.poll_until:
        engine.poll_until, engine.may_poll_from = 0, engine.now + _POLL_PAUSE
    return engine.poll_until != 0


@compiled
def read_channels(engine: Record) -> bool:
    """Gives each channel a turn, until a deadline is due. Returns whether any had a frame."""
    found = False
    for _ in range(engine.channel_count):
        if _read_channel(engine, _next_channel(engine)):
            found = True
            if engine.now >= engine.next_deadline:
                break
    return found


@compiled
def read_before_publishing(engine: Record) -> None:
    """Takes what was pushed while the engine slept, as far as that is expected to fit in _SMALL_STEP."""
    until = engine.now + _SMALL_STEP
    for _ in range(engine.channel_count):
        end = _next_channel(engine)
        for _ in range(_FRAMES_A_TURN):
            if not (_next_frame_fits(end, until - engine.now) and _take_frame(engine, end, True)):
                break


@compiled
def _next_frame_fits(end: Record, nanoseconds: int) -> bool:
    length = channel.next_length(end)
    return length >= 0 and end.timed_bytes > 0 and end.frame_ns * max(1.0, length / end.timed_bytes) <= nanoseconds


@compiled
def _next_channel(engine: Record) -> Record:
    """Each round goes on where the last one stopped, so that no sender is always last."""
    engine.turn = engine.turn + 1 if engine.turn + 1 < engine.channel_count else 0
    return channel.end_at(pointer(engine.channels, np.int64)[engine.turn])


@compiled
def _read_channel(engine: Record, end: Record) -> bool:
    for taken in range(_FRAMES_A_TURN):
        if not _take_frame(engine, end, taken == 0):
            return taken > 0
        if engine.now >= engine.next_deadline:
            break
    return True


@compiled
def _take_frame(engine: Record, end: Record, timed: bool) -> bool:
    """False if the ring is empty. With `timed`, it notes how long the frame took, for `_next_frame_fits`."""
    start, length = engine.now, channel.take(end)
    if length == channel.EMPTY:
        return False
    frame, target = end.scratch, location(set_at(engine.sets, end.slot))
    reason = take_input(engine, target, frame, length, addressee(engine, frame, length) == target, end.sender)
    if reason:
        channel.count_refusal(end, reason)
    if wants_reply(frame, length):
        if channel.has_own_cpu(end, ENGINE_CPU, CLIENT_CPU):
            engine.listen_until = engine.now + _LISTEN
            if not end.listening:
                channel.set_listening(end, True)
        answer, slot = channel.begin_writing(end.replies), set_at(target)
        if reason:
            written = write_refusal(engine, reason, frame, length, answer)
        else:
            sequence, now = input_at(frame).sequence, bring_up_to_date(engine, slot)
            written = write_values(slot, answer, sequence, now, end.takes_sections)
        channel.finish_writing(end.replies, written)
    if timed:  # the estimate falls by at most half, since a refused or screened frame is misleadingly quick
        end.frame_ns, end.timed_bytes = max(tick(engine) - start, end.frame_ns // 2), max(length, 0)
    return True


@compiled
def stop_listening(engine: Record) -> None:
    engine.listen_until = 0
    for index in range(engine.channel_count):
        end = channel.end_at(pointer(engine.channels, np.int64)[index])
        if end.listening:
            channel.set_listening(end, False)
