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
_DESCRIPTORS = 4  # for a control connection or a link; ZeroMQ takes as many again when it starts its threads


def closed() -> Refused:
    return Refused("this client is closed", "closed")


def forked() -> Refused:
    return Refused("this client belongs to the process that this one was forked from; connect again here", "forked")


class Dialer:
    def __init__(self, endpoint: str | None, key: str | os.PathLike | Key | None) -> None:
        self.endpoint = Endpoint.parse(endpoint)
        # $ADAPTD_KEY applies only over TCP. Over ipc, the folder's permissions decide who may connect.
        key = key or (None if self.endpoint.folder else os.environ.get("ADAPTD_KEY"))
        self.key = key if isinstance(key, Key) else Key.load(key) if key else None
        self.pid, self.is_closed = os.getpid(), False
        self._is_ipv6, self._has_threads = self.endpoint.is_ipv6, False
        self._users: set[object] = set()
        self.require_descriptors()
        self.context = zmq.Context()
        self.context.set(zmq.MAX_SOCKETS, _MOST_SOCKETS)

    def socket(self, kind: int, **options: int | bytes) -> zmq.Socket:
        """A socket with this daemon's key, not yet connected."""
        curve = self.key.client_options() if self.key else {}
        self._has_threads = True
        options = {"reconnect_ivl": 50, "ipv6": self._is_ipv6, **curve, **options}
        return new_socket(self.context, kind, self.endpoint, **options)

    def dial(self, kind: int, port: Port, **options: int | bytes) -> zmq.Socket:
        socket = self.socket(kind, **options)
        socket.connect(self.endpoint.address(port))
        return socket

    def look_up_host(self) -> None:
        """Finds out whether the host needs IPv6, or is unknown. ZeroMQ would fail in silence on either."""
        if self.endpoint.folder or self.endpoint.is_ipv6:
            return
        try:
            found = sockets.getaddrinfo(self.endpoint.host.encode(), None)
        except OSError as error:
            raise Unavailable(f"cannot find host {quoted(self.endpoint.host)}: {error.strerror}") from None
        self._is_ipv6 = all(family == sockets.AF_INET6 for family, *_ in found)

    def require_descriptors(self) -> None:
        """Raises if too few file descriptors are free. ZeroMQ would retry in silence, or abort the process."""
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
        """Marks a use of sockets, which closing the client waits for. Raises in a closed or forked client."""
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
        """Waits until no `in_use` block is running. Set `is_closed` first, which keeps new ones out."""
        while self._users:
            time.sleep(0.001)
