"""The flight recorder's writing end: a ring for each set, in which new entries overwrite the oldest."""

from typing import Any

import numpy as np

from adaptd.native import foreign
from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, copy_bytes, location, pointer, record_view
from adaptd.optim.state.records import ADDRESS, INTEGER, learner_at, record
from adaptd.protocol.entries import CONNECTION_BIT, ENTRY, ENTRY_BYTES, EntryKind

CHECKPOINTS_A_LAP = 16
_CHECKPOINTS = CHECKPOINTS_A_LAP + 2
_SENDERS, _TEXT_BYTES = 32, 48
PEER_PROPERTIES = ("Peer-Address", "User-Id")  # as libzmq names them; the second is the public key

_SENDER = record(number=INTEGER, texts=(f"S{_TEXT_BYTES}", len(PEER_PROPERTIES)))
RING = record(
    data=ADDRESS,
    size=INTEGER,
    written=INTEGER,  # bytes of whole entries since the start; a position in the stream
    offset=INTEGER,  # in `data`, of the next byte
    settings=ADDRESS,  # the content of a SETTINGS entry for the present learner
    settings_bytes=INTEGER,
    checkpoint_due=INTEGER,  # a position
    checkpoint_count=INTEGER,
    checkpoints=(INTEGER, _CHECKPOINTS),  # the positions of the newest
    header=ENTRY,
    sender_count=INTEGER,
    properties=(f"S{_TEXT_BYTES}", len(PEER_PROPERTIES)),
    senders=(_SENDER, _SENDERS),  # the newest connections
)
_SENDERS_OFFSET, _PROPERTIES_OFFSET = (dict(RING.fields or ())[name][1] for name in ("senders", "properties"))
_PROPERTY_COUNT = len(PEER_PROPERTIES)
# Numba has no records with arrays of text or of records, so compiled code reaches those by offset.
ring_at, _sender_at = record_view(RING[list(RING.names or ())[:-2]]), record_view(_SENDER[["number"]])


@compiled
def _put(ring: Record, source: Address, count: int) -> None:
    if count <= ring.size:  # a longer one is skipped, and `written` tells a reader that all was overwritten
        first = min(count, ring.size - ring.offset)
        copy_bytes(ring.data + ring.offset, source, first)
        if first < count:
            copy_bytes(ring.data, source + first, count - first)
    ring.offset += (count + 7) & -8
    if ring.offset >= ring.size:
        ring.offset %= ring.size


@compiled
def _append(ring: Record, content: Address, length: int) -> None:
    ring.header.length = length
    _put(ring, location(ring.header), ENTRY_BYTES)
    _put(ring, content, length)
    ring.written += ENTRY_BYTES + ((length + 7) & -8)


@compiled
def write_entry(ring: Record, kind: int, outcome: int, now: int, content: Address, length: int) -> None:
    header = ring.header
    header.kind, header.outcome, header.at = kind, outcome, now
    header.submitted = header.weighted = header.sender = header.rows = header.loss = 0
    _append(ring, content, length)


@compiled
def write_input(ring: Record, payload: Address, length: int) -> None:
    """The caller has filled in `ring.header`."""
    ring.header.kind = EntryKind.INPUT.value
    _append(ring, payload, length)


@compiled
def write_checkpoint(target: Record, ring: Record, learner_address: Address, now: int) -> None:
    """Writes the settings and state that a replay can start from. The caller has brought the output up to `now`."""
    learner, start = learner_at(learner_address), target.written
    write_entry(target, EntryKind.SETTINGS.value, 0, now, ring.settings, ring.settings_bytes)
    write_entry(target, EntryKind.STATE.value, 0, now, learner.block, learner.block_bytes)
    target.checkpoints[target.checkpoint_count % _CHECKPOINTS] = start
    target.checkpoint_count += 1
    target.checkpoint_due = target.written + max(target.size // CHECKPOINTS_A_LAP, 2 * (target.written - start))


@compiled
def connection_number(ring: Record, routing_id: Address, length: int, message: Record) -> int:
    """A hash of the routing id. For a connection that is new to the ring, it also notes where `message` came from."""
    number: Any = 0
    for index in range(length):
        number = (number * 257 + np.int64(pointer(routing_id, np.uint8)[index])) & (CONNECTION_BIT - 1)
    number |= CONNECTION_BIT
    senders = location(ring) + _SENDERS_OFFSET
    for index in range(min(ring.sender_count, _SENDERS)):
        if _sender_at(senders, index).number == number:
            return number
    sender = _sender_at(senders, ring.sender_count % _SENDERS)
    sender.number = number
    ring.sender_count += 1
    for index in range(_PROPERTY_COUNT):
        found = foreign.zmq_msg_gets(location(message), location(ring) + _PROPERTIES_OFFSET + index * _TEXT_BYTES)
        text, has_ended = pointer(location(sender) + 8 + index * _TEXT_BYTES, np.uint8), found == 0
        for i in range(_TEXT_BYTES):
            text[i] = 0 if has_ended else pointer(found, np.uint8)[i]
            has_ended = text[i] == 0
    return number
