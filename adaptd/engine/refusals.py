"""The refusals of one round of reading the socket, which are sent when it ends.

ROUTER drops what a peer's queue cannot take, and the engine can refuse frames faster than ZeroMQ's thread sends the
answers. The queue counts messages, not their parts. So in a flood each peer's refusals go as one message.
"""

import numpy as np

from adaptd.engine import messages
from adaptd.engine.records import MESSAGE
from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, copy_bytes, location, pointer, record_view
from adaptd.native.stack import stack_table
from adaptd.protocol.frames import OUTPUT_BYTES, OUTPUT_RECORD

FRAMES_A_ROUND = 256
_FLOOD, _FLOOD_FOR_SHORT_QUEUES = 32, 1  # refusals in one round
_NONE = -1

_REFUSAL = np.dtype(
    [
        ("peer", MESSAGE),  # its routing id
        ("peer_bytes", "i8"),
        ("next", "i8"),  # the same peer's next refusal, or _NONE
        ("is_peers_first", "i8"),
        ("frame", OUTPUT_RECORD),
    ]
)
_refusal_at = record_view(_REFUSAL)
new_table = stack_table(_REFUSAL, FRAMES_A_ROUND)


@compiled
def add(table: Address, count: int, peer: Record, peer_bytes: int) -> Address:
    """Takes the message `peer` over, and returns where to write the frame."""
    new = _refusal_at(table, count)
    messages.move(peer, new.peer)
    new.peer_bytes, new.next, new.is_peers_first = peer_bytes, _NONE, 1
    for index in range(count - 1, -1, -1):
        if _has_same_peer(_refusal_at(table, index), new):
            _refusal_at(table, index).next, new.is_peers_first = count, 0
            break
    return location(new.frame)


@compiled
def _has_same_peer(one: Record, other: Record) -> bool:
    ours, theirs = pointer(messages.data(one.peer), np.uint8), pointer(messages.data(other.peer), np.uint8)
    same = one.peer_bytes == other.peer_bytes
    for index in range(one.peer_bytes if same else 0):
        same &= ours[index] == theirs[index]
    return same


@compiled
def flush(engine: Record, table: Address, count: int) -> None:
    is_flood = count > (_FLOOD_FOR_SHORT_QUEUES if engine.short_queues else _FLOOD)
    for index in range(count):
        refusal = _refusal_at(table, index)
        if is_flood and not refusal.is_peers_first:
            messages.empty(refusal.peer)
            continue
        messages.address(engine, refusal.peer)
        following = index
        while following != _NONE:
            part = _refusal_at(table, following)
            following = part.next if is_flood else _NONE
            frame = messages.reserve(engine.outgoing, OUTPUT_BYTES)
            if frame:
                copy_bytes(frame, location(part.frame), OUTPUT_BYTES)
            messages.send(engine.inputs, engine.outgoing, following != _NONE)
