"""Values out, on absolute deadlines."""

import numpy as np

from adaptd.engine import messages
from adaptd.engine.intake import bring_up_to_date, find_set, values_bytes, write_values
from adaptd.engine.records import LATENESS_BUCKETS, SLOT_MASK, output_at, set_at
from adaptd.native.channel import begin_writing, end_at, finish_writing
from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Floats, Record, location, pointer
from adaptd.native.system import NEVER
from adaptd.protocol.frames import TOPIC_BYTES, WITH_SECTIONS

_SUBSCRIBE = 1
_SUBSCRIPTIONS_A_ROUND = 16


@compiled
def deadlines(engine: Record) -> Floats:
    return pointer(engine.deadlines, np.int64)


@compiled
def schedule(engine: Record, slot: Record) -> None:
    """Deadlines are multiples of the period, so that sets with one rate share one wake-up."""
    deadline = (engine.now // slot.period + 1) * slot.period
    deadlines(engine)[slot.set_id & SLOT_MASK] = deadline
    engine.next_deadline = min(engine.next_deadline, deadline)


@compiled
def publish(engine: Record, slot: Record) -> None:
    now = bring_up_to_date(engine, slot)
    slot.published += 1
    channel = slot.channels
    while channel:
        end = end_at(channel)
        length = write_values(slot, begin_writing(end.publications), slot.published, now, end.takes_sections)
        finish_writing(end.publications, length)
        channel = end.next
    if slot.subscribed_with_sections:
        _send(engine, slot, now, WITH_SECTIONS)
    if slot.subscribed or engine.all_subscribed:
        _send(engine, slot, now, 0)


@compiled
def _send(engine: Record, slot: Record, now: int, topic_flags: int) -> None:
    frame: Address = messages.reserve(engine.outgoing, values_bytes(slot, topic_flags != 0))
    if frame:
        write_values(slot, frame, slot.published, now, topic_flags != 0)
        output_at(frame).flags = topic_flags
        messages.send(engine.outputs, engine.outgoing, False)
        engine.outputs_ready = True  # a send can swallow the edge-triggered wake-up for a new subscriber


@compiled
def publish_due(engine: Record) -> None:
    """A missed deadline is counted and skipped, never made up in a burst."""
    due, upcoming, start = deadlines(engine), NEVER, engine.now
    for index in range(engine.slots_used):
        slot = set_at(engine.sets, index)
        if due[index] <= start and location(slot) != engine.busy_set:
            publish(engine, slot)
            lateness = engine.now - due[index]
            missed = lateness // slot.period
            due[index] += (missed + 1) * slot.period
            _tally(slot, lateness, missed)
        upcoming = min(upcoming, due[index])
    engine.next_deadline = upcoming


@compiled
def _tally(slot: Record, lateness: int, missed: int) -> None:
    slot.missed += missed
    slot.lateness_sum += lateness
    slot.lateness_max = max(slot.lateness_max, lateness)
    bucket = 0
    while bucket < LATENESS_BUCKETS - 1 and lateness >= 1000 << bucket:
        bucket += 1
    slot.lateness[bucket] += 1


@compiled
def greet_subscribers(engine: Record) -> None:
    """Publishes at once for a new subscriber, which could otherwise wait ten seconds for its first values."""
    for _ in range(_SUBSCRIPTIONS_A_ROUND):
        length = messages.receive(engine.outputs, engine.incoming)
        if length < 0:
            engine.outputs_ready = False
            return
        request = messages.data(engine.incoming)
        # Unsubscribing is ignored: libzmq passes it on even from a peer that never subscribed.
        if length and pointer(request, np.uint8)[0] == _SUBSCRIBE:
            engine.all_subscribed |= length <= TOPIC_BYTES
            target = find_set(engine, output_at(request + 1).set_id) if length == 1 + TOPIC_BYTES else 0
            if target:
                slot, with_sections = set_at(target), output_at(request + 1).flags == WITH_SECTIONS
                slot.subscribed_with_sections |= with_sections
                slot.subscribed |= not with_sections
                publish(engine, slot)
