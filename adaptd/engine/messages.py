"""libzmq's message calls, none of which blocks."""

import errno

import zmq

from adaptd.engine.records import MESSAGE
from adaptd.native import foreign
from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, copy_bytes, location

_DONT_WAIT, _SEND_MORE, _EVENTS = int(zmq.DONTWAIT), int(zmq.SNDMORE), int(zmq.EVENTS)
_MESSAGE_BYTES = MESSAGE.itemsize


@compiled
def receive(socket: Address, message: Record) -> int:
    """Returns the length, or -1 once the socket is empty, which re-arms its edge-triggered descriptor."""
    while True:
        length = foreign.zmq_msg_recv(location(message), socket, _DONT_WAIT)
        if length >= 0 or foreign.zmq_errno() != errno.EINTR:
            return length


@compiled
def has_more(message: Record) -> bool:
    return foreign.zmq_msg_more(location(message)) != 0


@compiled
def data(message: Record) -> Address:
    return foreign.zmq_msg_data(location(message))


@compiled
def empty(message: Record) -> None:
    foreign.zmq_msg_close(location(message))
    foreign.zmq_msg_init(location(message))


@compiled
def reserve(message: Record, length: int) -> Address:
    """Room to write a frame into an empty message, or 0 if libzmq has no memory for it."""
    if foreign.zmq_msg_init_size(location(message), length) != 0:
        foreign.zmq_msg_init(location(message))
        return 0
    return data(message)


@compiled
def move(source: Record, target: Record) -> None:
    """As zmq_msg_move, but `target` need not have been initialised."""
    copy_bytes(location(target), location(source), _MESSAGE_BYTES)
    foreign.zmq_msg_init(location(source))


@compiled
def address(engine: Record, peer: Record) -> None:
    """Begins an answer on the input socket, by sending the routing id `peer`."""
    if engine.short_queues:
        # Reading ZMQ_EVENTS updates the socket's count of what each peer has taken, which a busy socket does only
        # once a millisecond. With an old count it could take an empty queue for full, and drop the answer.
        engine.option.length = 4
        foreign.zmq_getsockopt(engine.inputs, _EVENTS, location(engine.option), location(engine.option) + 8)
    send(engine.inputs, peer, True)


@compiled
def send(socket: Address, message: Record, more: bool) -> None:
    """Leaves the message empty. ROUTER and XPUB drop what a full queue cannot take."""
    while foreign.zmq_msg_send(location(message), socket, _DONT_WAIT | (_SEND_MORE if more else 0)) < 0:
        if foreign.zmq_errno() != errno.EINTR:
            empty(message)
            return
