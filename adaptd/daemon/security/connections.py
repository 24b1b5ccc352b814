"""Which key each open connection came with, so that a revoked key's connections can be cut.

ZeroMQ checks a key only at the handshake. It reports each new connection's descriptor, and a moment later asks about
a key, but does not say which belongs to which. So a key is put down to every connection that may still be in its
handshake. That is nearly always just one. Where it is more, a client with a good key may be cut, and connects again.
"""

import os
import socket
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

HANDSHAKE_SECONDS = 10  # ZeroMQ closes a connection whose handshake takes longer


@dataclass
class Connection:
    descriptor: int  # ZeroMQ's
    accepted_at: float
    file: os.stat_result | None = None  # None if it was closed at once
    keys: frozenset[str] = frozenset()  # public; its own is among them

    def cut(self) -> None:
        """Through a copy, since ZeroMQ may close the descriptor at any time and its number be used again."""
        with suppress(OSError):
            copy = os.dup(self.descriptor)
            if not (self.file and os.path.samestat(os.fstat(copy), self.file)):
                os.close(copy)
                return
            # Said to be non-blocking, so that Python leaves its mode alone.
            with socket.socket(type=socket.SOCK_NONBLOCK, fileno=copy) as connection:
                connection.shutdown(socket.SHUT_RDWR)


class Connections:
    """Those of one ZeroMQ socket. One thread notes what happens to them, and any may call `all`."""

    def __init__(self) -> None:
        self._open: dict[int, Connection] = {}
        self._newest: deque[Connection] = deque()  # every one that has yet to show its key is among these
        self._keys_to_come = 0

    def all(self) -> list[Connection]:
        return list(self._open.values())

    def note_accepted(self, descriptor: int) -> None:
        self._forget_old()
        connection = self._open[descriptor] = Connection(descriptor, time.monotonic())
        with suppress(OSError):
            connection.file = os.fstat(descriptor)
        self._newest.append(connection)
        self._keys_to_come += 1

    def note_closed(self, descriptor: int) -> None:
        """It stays in `_newest`, since ZeroMQ's request to check its key may still be on its way."""
        self._open.pop(descriptor, None)

    def note_key(self, key: str | None) -> None:
        """None stands for a key that was turned away."""
        self._forget_old()
        for connection in self._newest:
            connection.keys |= {key} if key else set()
        self._keys_to_come -= 1
        if self._keys_to_come <= 0:
            self._newest.clear()

    def _forget_old(self) -> None:
        """Some connections never show a key."""
        while self._newest and self._newest[0].accepted_at < time.monotonic() - 2 * HANDSHAKE_SECONDS:
            self._newest.popleft()
        if not self._newest:
            self._keys_to_come = 0
