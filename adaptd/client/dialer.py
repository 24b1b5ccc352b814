"""Makes the sockets that reach one daemon."""

import os
import resource
import socket as sockets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import zmq

from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.errors import AdaptdError, Refused, Unavailable, quoted
from adaptd.protocol.keys import Key
from adaptd.protocol.limits import MAX_SETS
from adaptd.protocol.sockets import new_socket

_MOST_SOCKETS = 8 * MAX_SETS  # two for each opened set, twice over during a restart, and some to spare
_DESCRIPTORS = 4  # of a control connection or of a set's link; ZeroMQ's own threads take as many, once


def closed() -> Refused:
    return Refused("this client is closed", "closed")


def forked() -> Refused:
    return Refused("this client belongs to the process that this one was forked from; connect again here", "forked")


class Dialer:
    def __init__(self, endpoint: str | None, key: str | os.PathLike | Key | None) -> None:
        self.endpoint = Endpoint.parse(endpoint)
        # The variable is for daemons elsewhere; a folder's permissions guard the one on this machine.
        key = key or (None if self.endpoint.folder else os.environ.get("ADAPTD_KEY"))
        self.key = key if isinstance(key, Key) else Key.load(key) if key else None
        self.pid, self.is_closed = os.getpid(), False
        self._is_ipv6, self._has_threads = self.endpoint.is_ipv6, False
        self._users: set[object] = set()
        self.require_descriptors()
        self.context = zmq.Context()
        self.context.set(zmq.MAX_SOCKETS, _MOST_SOCKETS)

    def socket(self, kind: int, **options: int | bytes) -> zmq.Socket:
        """Not yet connected."""
        curve = self.key.client_options() if self.key else {}
        self._has_threads = True
        options = {"reconnect_ivl": 50, "ipv6": self._is_ipv6, **curve, **options}
        return new_socket(self.context, kind, self.endpoint, **options)

    def dial(self, kind: int, port: Port, **options: int | bytes) -> zmq.Socket:
        socket = self.socket(kind, **options)
        socket.connect(self.endpoint.address(port))
        return socket

    def look_up_host(self) -> None:
        """ZeroMQ looks for one kind of address only, and says nothing when it finds none."""
        if self.endpoint.folder or self.endpoint.is_ipv6:
            return
        try:
            found = sockets.getaddrinfo(self.endpoint.host.encode(), None)
        except OSError as error:
            raise Unavailable(f"cannot find host {quoted(self.endpoint.host)}: {error.strerror}") from None
        self._is_ipv6 = all(family == sockets.AF_INET6 for family, *_ in found)

    def require_descriptors(self) -> None:
        """Without them ZeroMQ retries in silence, or aborts the process."""
        with ExitStack() as probes:
            try:
                for _ in range(_DESCRIPTORS if self._has_threads else 2 * _DESCRIPTORS):
                    probes.callback(os.close, os.eventfd(0))
            except OSError:
                limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
                way_out = f'each opened set takes up to {_DESCRIPTORS}, so raise "ulimit -n"'
                raise AdaptdError(f"too many open files: this process may have {limit}; {way_out}") from None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around the use of sockets that `await_users` must not let anybody close."""
        self._users.add(user := object())
        try:
            if self.pid != os.getpid():
                raise forked()
            if self.is_closed:
                raise closed()
            yield
        finally:
            self._users.discard(user)

    def await_users(self) -> None:
        """After `is_closed` is set, which keeps new ones out."""
        while self._users:
            time.sleep(0.001)
