"""A link over shared memory. Its compiled calls supply the fences that Python lacks."""

import mmap
import os
import socket
import time
from typing import Any

import numpy as np

from adaptd.client.link import SEQUENCE, Frame, Link
from adaptd.native import channel
from adaptd.native.jit import KERNELS
from adaptd.native.memory import address_of
from adaptd.protocol.channel import PUBLICATIONS, REPLIES, geometry
from adaptd.protocol.errors import Unavailable
from adaptd.protocol.frames import OUTPUT_HEADER

_NAP = 0.05  # seconds of one sleep in compiled code, during which Ctrl-C has to wait
_TRIES = 3  # at a copy that the engine does not overtake


class SharedLink(Link):
    @staticmethod
    def load() -> None:
        for name, kernel in KERNELS.items():
            if name.startswith("channel_"):
                _ = kernel.loaded

    def __init__(self, description: dict[str, Any], offer: dict[str, Any], timeout: float) -> None:
        """`offer` is the daemon's reply to `share`."""
        super().__init__(description)
        self._push, self._ask = (kernel.function for kernel in channel.SENDERS[self.dtype.name])
        self._newest, self._is_intact = channel.NEWEST.function, channel.IS_INTACT.function
        self._await_publication = channel.AWAIT_PUBLICATION.function
        self._await_reply, self._refusals = channel.AWAIT_REPLY.function, channel.REFUSALS.function

        # The daemon reclaims the channel when this connection closes, however this process ends.
        self._lifeline = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            self._lifeline.settimeout(timeout)
            self._lifeline.connect(offer["socket"])
            self._lifeline.send(offer["ticket"])
            _, (memory, self._doorbell), _, _ = socket.recv_fds(self._lifeline, 1, 2, socket.MSG_CMSG_CLOEXEC)
        except (OSError, ValueError) as error:
            self._lifeline.close()
            raise Unavailable(f"the daemon gave no shared memory, which needs the same host: {error}") from None
        shape = geometry(description["size"], self.dtype.itemsize)
        try:
            self._memory = mmap.mmap(memory, shape.total_bytes, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        except BaseException:
            self._lifeline.close()
            os.close(self._doorbell)
            raise
        finally:
            os.close(memory)
        base = address_of(np.frombuffer(self._memory, np.uint8))
        self._end = channel.new_end(base, shape)
        self._end["doorbell"] = self._doorbell
        self._address = address_of(self._end)
        starts = [int(self._end[slot]["buffers"][0]) - base for slot in ("publications", "replies")]
        self._publications, self._replies = (
            [slice(at, at + shape.frame_bytes) for at in (start, start + shape.buffer_bytes)] for start in starts
        )
        self._publication_words, self._reply_words = base + PUBLICATIONS, base + REPLIES
        self._seen = self._answered = 0

    def newest(self) -> Frame | None:
        for _ in range(_TRIES):
            number = self._newest(self._address)
            if number == self._seen:
                break
            frame = self._memory[self._publications[number & 1]]
            if self._is_intact(self._publication_words, number):
                self._seen = number
                return frame
        return None

    def wait(self, timeout: float) -> Frame | None:
        self._await_publication(self._address, self._seen, int(min(timeout, _NAP) * 1e9))
        return self.newest()

    def push(self, header: bytes, payload: np.ndarray) -> bool:
        return self._push(self._address, header, payload)

    def ask(self, header: bytes, payload: np.ndarray, sequence: int, timeout: float) -> tuple[Any, Frame] | None:
        number, deadline = channel.FULL, 0.0
        while True:
            if number == channel.FULL:
                number = self._ask(self._address, header, payload, self._answered)
            else:
                number = self._await_reply(self._address, self._answered, int(min(timeout, _NAP) * 1e9))
            if number > self._answered:
                self._answered, frame = number, self._memory[self._replies[number & 1]]
                answer = OUTPUT_HEADER.unpack_from(frame)
                if answer[SEQUENCE] == sequence and self._is_intact(self._reply_words, number):
                    return answer, frame
            if not deadline:
                deadline = time.monotonic() + timeout
            elif time.monotonic() > deadline or self._daemon_is_gone():
                return None
            if number == channel.FULL:
                time.sleep(0.0005)

    def _daemon_is_gone(self) -> bool:
        try:
            return not os.read(self._lifeline.fileno(), 1)
        except BlockingIOError:
            return False
        except OSError:
            return True

    def refusals(self) -> tuple[int, int]:
        return divmod(self._refusals(self._address), 256)

    def close(self, wait: bool) -> bool:
        """The mapping goes with this object, so that a late call finds memory rather than a fault."""
        if self._lifeline.fileno() >= 0:
            self._lifeline.close()
            self._end["doorbell"] = -1
            os.close(self._doorbell)
        return True

    def leave_to_parent(self) -> None:
        self.close(wait=False)  # or this copy of the lifeline would keep a dead parent's channel alive
