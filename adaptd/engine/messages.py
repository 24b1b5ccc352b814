"""libzmq's message calls, none of which blocks."""

import errno

import zmq

from adaptd.native import foreign
from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, location

_DONT_WAIT, _SEND_MORE, _EVENTS = int(zmq.DONTWAIT), int(zmq.SNDMORE), int(zmq.EVENTS)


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
def catch_up(socket: Address, option: Record) -> None:
    """Has the socket learn what its peers have read. A busy one otherwise does so only once a millisecond."""
    option.length = 4
    foreign.zmq_getsockopt(socket, _EVENTS, location(option), location(option) + 8)


@compiled
def send(socket: Address, message: Record, more: bool) -> None:
    """Leaves the message empty. ROUTER and XPUB drop what a full queue cannot take."""
    while foreign.zmq_msg_send(location(message), socket, _DONT_WAIT | (_SEND_MORE if more else 0)) < 0:
        if foreign.zmq_errno() != errno.EINTR:
            empty(message)
            return
