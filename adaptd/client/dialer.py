"""Makes the sockets that reach one daemon."""

import os

import zmq

from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.keys import Key
from adaptd.protocol.limits import MAX_SETS
from adaptd.protocol.sockets import new_socket

_MOST_SOCKETS = 8 * MAX_SETS  # two for each opened set, twice over during a restart, and some to spare


class Dialer:
    def __init__(self, endpoint: str | None, key: str | os.PathLike | Key | None) -> None:
        self.endpoint = Endpoint.parse(endpoint)
        # The variable is for daemons elsewhere; a folder's permissions guard the one on this machine.
        key = key or (None if self.endpoint.folder else os.environ.get("ADAPTD_KEY"))
        self.key = key if isinstance(key, Key) else Key.load(key) if key else None
        self.context = zmq.Context()
        self.context.set(zmq.MAX_SOCKETS, _MOST_SOCKETS)

    def socket(self, kind: int, **options: int | bytes) -> zmq.Socket:
        """Not yet connected."""
        curve = self.key.client_options() if self.key else {}
        return new_socket(self.context, kind, self.endpoint, **{"reconnect_ivl": 50, **curve, **options})

    def dial(self, kind: int, port: Port, **options: int | bytes) -> zmq.Socket:
        socket = self.socket(kind, **options)
        socket.connect(self.endpoint.address(port))
        return socket
