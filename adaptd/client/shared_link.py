"""A link over shared memory."""

import array  # noqa: F401  # or `socket.recv_fds` would load it in the reconnecting thread, and stall the loop
import mmap
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack
from time import monotonic, sleep
from typing import Any

from adaptd.client import ordering
from adaptd.client.channel import FULL_RING_NAP, Doorbell, DoubleBufferReader, RingWriter, word
from adaptd.client.copier import Copier
from adaptd.client.link import LINGER, SEQUENCE, Frame, Link, queue_length
from adaptd.client.outbox import Outbox
from adaptd.protocol import channel
from adaptd.protocol.frames import OUTPUT_HEADER

_SPIN = 60e-6  # seconds that `ask` watches for its answer before it sleeps
_NAP = 0.05  # seconds of sleep between two looks at whether the daemon is still there
_LONGEST_COPIED_IN_LOOP = 2**20  # bytes of a publication
_FAST_RATE_HZ = 500  # the engine reads the rings at every publication, which from this rate on is soon enough
_unpack = OUTPUT_HEADER.unpack_from
_current_cpu = ordering.libc_with_gil.sched_getcpu


class NoSharedMemory(Exception):
    """The daemon answers, but this process cannot map a channel to it."""


class SharedLink(Link):
    def __init__(self, description: dict[str, Any], offer: dict[str, Any], is_optional: bool, timeout: float) -> None:
        """`offer` is the daemon's reply to `share`. `is_optional` lets the daemon decline if it is short of room."""
        super().__init__(description)
        shape = channel.geometry(description["size"], self.dtype.itemsize, description["max_frame_bytes"])
        ticket = offer["ticket"] + channel.OPTIONAL if is_optional else offer["ticket"]
        # The lifeline is a Unix socket. The daemon frees the channel when it closes, even if this process crashes.
        self._lifeline, memory, self._doorbell = _redeem(offer["socket"], ticket, shape, timeout)
        self._memory = memory
        self._listening, self._refused = word(memory, channel.LISTENING), word(memory, channel.REFUSED)
        self._own_cpu, self._engine_cpu = word(memory, channel.CLIENT_CPU), word(memory, channel.ENGINE_CPU)

        replies_at = channel.BUFFERS + 2 * shape.buffer_bytes
        self._copier = Copier(memory, shape) if shape.frame_bytes > _LONGEST_COPIED_IN_LOOP else None
        self._publications = self._copier or DoubleBufferReader(memory, channel.PUBLICATIONS, channel.BUFFERS, shape)
        self._replies = DoubleBufferReader(memory, channel.REPLIES, replies_at, shape)
        self.newest = self._publications.newest

        self._inputs = Outbox(RingWriter(memory, shape), self._doorbell, queue_length(description["large"]))
        self.push = self._inputs.push

    def note_description(self, description: dict[str, Any]) -> None:
        self._inputs.wakes_engine = description["rate_hz"] < _FAST_RATE_HZ

    def hurry_input(self) -> None:
        if not self._inputs.is_empty():
            self._doorbell.ring()

    def wait(self, timeout: float) -> Frame | None:
        self.hurry_input()  # so that what was pushed shows in the publication that is awaited
        self._publications.sleep(min(timeout, _NAP))
        return self.newest()

    def ask(self, header: bytes, payload: Frame, sequence: int, timeout: float) -> tuple[Any, Frame] | None:
        if not self._inputs.put(header, payload) and not self._put_patiently(header, payload, timeout):
            return None
        replies, is_listening = self._replies, self._listening[0]
        if is_listening or self._wake_engine():
            counter, answered, until = replies.counter, replies.next_counter, monotonic() + _SPIN
            while counter[0] < answered and monotonic() < until:
                pass
        deadline = None
        # The answer to an earlier frame, whose caller stopped waiting, may come first.
        while not (frame := replies.newest()) or (answer := _unpack(frame))[SEQUENCE] != sequence:
            if deadline is None:
                deadline = monotonic() + timeout
                if is_listening:  # it was read without a fence, so the engine may have fallen asleep after all
                    self._wake_engine()
            elif monotonic() > deadline or self.is_cut():
                return None
            replies.sleep(min(deadline - monotonic(), _NAP))
        return answer, frame

    def refusals(self) -> tuple[int, int]:
        return divmod(self._refused[0], channel.REASONS)

    def is_cut(self) -> bool:
        try:
            return not self._lifeline.recv(1)
        except BlockingIOError:
            return False
        except OSError:
            return True

    def close(self, wait: bool) -> bool:
        """The memory stays mapped for as long as this object lives, so a call that is under way comes to no harm."""
        if wait:
            self._await(self._inputs.is_empty, LINGER)
        elif self._inputs.has_backlog() and not self.is_cut():
            return False
        self._close_descriptors()
        self._inputs.close()
        if self._copier:
            self._copier.close()
        return True

    def leave_to_parent(self) -> None:
        self._close_descriptors()  # or this copy of the lifeline would keep a dead parent's channel alive

    def _close_descriptors(self) -> None:
        self._lifeline.close()
        self._doorbell.close()

    def _wake_engine(self) -> bool:
        """Returns whether to spin for its answer: on the engine's own CPU, that would only keep it from running."""
        self._own_cpu[0] = cpu = 1 + _current_cpu()  # 0 stands for none
        self._doorbell.ring()
        return self._engine_cpu[0] != cpu

    def _put_patiently(self, header: bytes, payload: Frame, timeout: float) -> bool:
        return self._await(lambda: self._inputs.put(header, payload), timeout)

    def _await(self, condition: Callable[[], bool], timeout: float) -> bool:
        """Has the engine read the ring until `condition` holds."""
        deadline = monotonic() + timeout
        while not condition():
            if monotonic() > deadline or self.is_cut():
                return False
            self._doorbell.ring()
            sleep(FULL_RING_NAP)
        return True


def _redeem(
    address: str, ticket: bytes, shape: channel.Geometry, timeout: float
) -> tuple[socket.socket, mmap.mmap, Doorbell]:
    """Shows the ticket at the daemon's Unix socket. Returns that connection, the memory and the doorbell."""
    try:
        with ExitStack() as undo:
            lifeline = undo.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            lifeline.settimeout(timeout)
            lifeline.connect(address)
            lifeline.send(ticket)
            descriptors = socket.recv_fds(lifeline, 1, 2)[1]
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
                undo.callback(os.close, descriptor)
            if len(descriptors) < 2:
                raise ConnectionError("it hung up")
            memory = channel.mapped(descriptors[0], shape)
            lifeline.setblocking(False)
            undo.pop_all()
    except (OSError, ValueError) as error:
        raise NoSharedMemory(error) from None
    os.close(descriptors[0])
    return lifeline, memory, Doorbell(descriptors[1])
