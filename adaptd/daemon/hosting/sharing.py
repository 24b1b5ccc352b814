"""Hands out shared-memory channels, and takes each back when its client is gone.

A client asks over the control socket and gets a ticket. It shows that at a Unix socket, and receives the
memory and a doorbell as descriptors. The connection then stays open, and its closing shows that the client is gone.

A channel is optional if its client can fall back on ZeroMQ, as most can. Optional channels must never be why a set
cannot be created, so they do not count against the memory budget, and have a limit of their own.
"""

import itertools
import logging
import os
import secrets
import selectors
import socket
import time
from collections import deque
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

import numpy as np

from adaptd.daemon.control.server import Caller
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.security.listener import SHARED_MEMORY_SOCKET, Listener
from adaptd.engine.engine import Job
from adaptd.engine.records import JobKind
from adaptd.native.channel import new_end
from adaptd.native.memory import address_of, zeroed
from adaptd.native.sealed_memory import sealed_memory
from adaptd.protocol.channel import ABSTRACT_PREFIX, OPTIONAL, TICKET_BYTES, Geometry, geometry, mapped
from adaptd.protocol.entries import HIDDEN_PROCESS_BIT
from adaptd.protocol.errors import Refused, quoted
from adaptd.protocol.frames import max_input_bytes
from adaptd.protocol.limits import MAX_CHANNELS

log = logging.getLogger("adaptd")

_TICKET_SECONDS = 5.0
_LINGER_SECONDS = 0.2  # for the engine to take what a client had pushed before it left
_BACKLOG = 64  # of the listening socket
_OPTIONAL_SHARE = 4  # optional channels get at most a quarter of the memory budget, and of MAX_CHANNELS
_hidden_processes = itertools.count()


def _geometry(hosted: HostedSet, caller: Caller) -> Geometry:
    longest = hosted.max_frame_bytes if caller.takes_sections else 0
    return geometry(hosted.spec.layout.size, hosted.learner.dtype.itemsize, longest)


def _cost(shape: Geometry) -> int:
    """The shared memory, and the engine's private copy of one frame."""
    return shape.total_bytes + shape.ring_bytes


def _sender_number(connection: socket.socket) -> int:
    """The client's process id. Linux gives 0 for a process outside our PID namespace, as when we run in Docker."""
    pid = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
    return pid or HIDDEN_PROCESS_BIT | next(_hidden_processes) % HIDDEN_PROCESS_BIT


class _Channel:
    def __init__(self, hosted: HostedSet, caller: Caller, connection: socket.socket, is_optional: bool) -> None:
        shape = _geometry(hosted, caller)
        self.hosted, self.key, self.is_optional, self.cost = hosted, caller.key, is_optional, _cost(shape)
        self._scratch = zeroed(max_input_bytes(hosted.spec.layout.size, hosted.learner.dtype.itemsize))
        memory = sealed_memory("adaptd-channel", shape.total_bytes)
        try:
            self._memory = mapped(memory, shape)
            self._doorbell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
            self._end = new_end(address_of(np.frombuffer(self._memory, np.uint8)), shape)
            self._end["scratch"], self._end["scratch_bytes"] = address_of(self._scratch), self._scratch.size
            self._end["sender"], self._end["takes_sections"] = _sender_number(connection), caller.takes_sections
            if hosted.ring:
                hosted.ring.channels.append((int(self._end["sender"][0]), caller.key))
            hosted.engine.wake_on(self._doorbell)
            hosted.engine.run([Job(JobKind.ATTACH, hosted.set_id, channel=address_of(self._end))])
            with suppress(OSError):  # the client has left already, which `serve` will notice
                socket.send_fds(connection, [b"\x01"], [memory, self._doorbell])
        finally:
            os.close(memory)

    def close(self) -> None:
        self.hosted.engine.run([Job(JobKind.DETACH, channel=address_of(self._end))])
        self.hosted.engine.stop_waking_on(self._doorbell)
        os.close(self._doorbell)
        self._memory.close()


class Sharing:
    """Runs in the request thread, which calls `serve` when `fileno` is readable and at least now and then."""

    def __init__(self, listener: Listener, registry: Registry) -> None:
        self._listener, self._registry = listener, registry
        self._tickets: dict[bytes, tuple[HostedSet, Caller, float]] = {}  # the last is the expiry
        self._strangers: dict[socket.socket, float] = {}  # connections that have yet to show a ticket
        self._channels: dict[socket.socket, _Channel] = {}
        self._departed: deque[tuple[float, _Channel]] = deque()  # with the time at which to free each
        self._optional_count = self._optional_bytes = 0
        self._name = SHARED_MEMORY_SOCKET if listener.endpoint.folder else ABSTRACT_PREFIX + secrets.token_hex(8)
        self._selector = selectors.EpollSelector()
        self._server = self._listen()

    def _listen(self) -> socket.socket:
        server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        if folder := self._listener.endpoint.folder:
            (folder / self._name).unlink(missing_ok=True)
            server.bind(str(folder / self._name))
            self._listener.adopt(folder / self._name)
        else:
            server.bind(self._name)
        server.listen(_BACKLOG)
        self._selector.register(server, selectors.EVENT_READ)
        return server

    def bind_again(self) -> None:
        """Listens anew if the socket's file has been deleted."""
        if self._listener.has_lost(self._name):
            old, self._server = self._server, self._listen()
            self._selector.unregister(old)
            old.close()

    def fileno(self) -> int:
        return self._selector.fileno()

    def __len__(self) -> int:
        return len(self._channels) + len(self._departed)

    def offer(self, hosted: HostedSet, caller: Caller) -> dict[str, Any]:
        """A ticket reserves nothing, since a client on another host never shows it."""
        self._check_room(hosted, caller)
        if len(self._tickets) >= MAX_CHANNELS:
            del self._tickets[next(iter(self._tickets))]
        ticket = secrets.token_bytes(TICKET_BYTES)
        self._tickets[ticket] = (hosted, caller, time.monotonic() + _TICKET_SECONDS)
        return {"socket": self._name, "ticket": ticket}

    def serve(self) -> None:
        now = time.monotonic()
        for key, _ in self._selector.select(0):
            connection: Any = key.fileobj
            if connection is self._server:
                self._accept(now)
            elif connection in self._strangers:
                self._admit(connection, now)
            else:
                self._hang_up(connection, now)
        for ticket in [ticket for ticket, (*_, until) in self._tickets.items() if until < now]:
            del self._tickets[ticket]
        for connection in [connection for connection, until in self._strangers.items() if until < now]:
            self._hang_up(connection, now)
        while self._departed and self._departed[0][0] < now:
            channel = self._departed.popleft()[1]
            channel.close()
            self._count(channel, -1)

    def drop(self, hosted: HostedSet) -> None:
        self._hang_up_on(lambda channel: channel.hosted is hosted)

    def keep_only(self, keys: Container[str]) -> None:
        self._hang_up_on(lambda channel: channel.key not in keys)

    def close(self) -> None:
        for connection in [*self._strangers, *self._channels]:
            self._hang_up(connection, 0.0)
        for _, channel in self._departed:
            channel.close()
        self._selector.close()
        self._server.close()

    def _accept(self, now: float) -> None:
        with suppress(OSError):
            connection, _ = self._server.accept()
            connection.setblocking(False)
            self._selector.register(connection, selectors.EVENT_READ)
            self._strangers[connection] = now + _TICKET_SECONDS
            if len(self._strangers) > len(self._tickets) + _BACKLOG:
                self._hang_up(connection, now)

    def _admit(self, connection: socket.socket, now: float) -> None:
        hosted = None
        try:
            message = connection.recv(TICKET_BYTES + len(OPTIONAL))
            hosted, caller, _ = self._tickets.pop(message[:TICKET_BYTES])
            is_optional = message[TICKET_BYTES:] == OPTIONAL
            self._check_room(hosted, caller, is_optional)
            channel = self._channels[connection] = _Channel(hosted, caller, connection, is_optional)
        except Exception as error:  # whatever it is, the client must hear at once, so that it can use ZeroMQ
            if hosted and not isinstance(error, Refused):
                log.error("no shared memory for set %s: %s", quoted(hosted.name), error)
            self._hang_up(connection, now)
        else:
            del self._strangers[connection]
            self._count(channel, +1)

    def _check_room(self, hosted: HostedSet, caller: Caller, is_optional: bool = False) -> None:
        if len(self) >= MAX_CHANNELS:
            raise Refused(f"{MAX_CHANNELS:,} sets are open over shared memory, which is the limit", "limit")
        what, cost = f"shared memory for set {quoted(hosted.name)}", _cost(_geometry(hosted, caller))
        if is_optional:
            cost += self._optional_bytes
            most_bytes, most = self._registry.memory_budget // _OPTIONAL_SHARE, MAX_CHANNELS // _OPTIONAL_SHARE
            if cost > most_bytes or self._optional_count >= most:
                raise Refused(f"there is no room for optional {what}", "limit")
        self._registry.check_room(what, cost)

    def _count(self, channel: _Channel, change: int) -> None:
        if channel.is_optional:
            self._optional_count += change
            self._optional_bytes += change * channel.cost
        else:
            self._registry.memory_used += change * channel.cost

    def _hang_up_on(self, is_unwanted: Callable[[_Channel], bool]) -> None:
        for connection, channel in list(self._channels.items()):
            if is_unwanted(channel):
                self._hang_up(connection, time.monotonic())

    def _hang_up(self, connection: socket.socket, now: float) -> None:
        self._selector.unregister(connection)
        self._strangers.pop(connection, None)
        if channel := self._channels.pop(connection, None):
            self._departed.append((now + _LINGER_SECONDS, channel))
        connection.close()
