"""Cuts the streams that a revoked key has open, since ZeroMQ checks a key only when it connects."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from adaptd.daemon.hosting.sharing import Sharing
from adaptd.daemon.security.listener import Listener
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.errors import Invalid

log = logging.getLogger("adaptd")

INTERVAL = 0.5
_STREAMS = [port for port in Port if port != Port.CONTROL]  # the control socket checks each request's key


def enforce(listener: Listener, sharing: Sharing) -> None:
    if listener.keyring is None:
        return
    admissions = listener.admissions.copy()  # first, so that none is newer than the grants
    try:
        granted = listener.keyring.grants()
    except Invalid:  # a damaged file admits nobody new, but must not cut off a robot
        return
    sharing.keep_only(granted)
    revoked = {admission for admission in admissions if admission.key not in granted}
    listener.admissions -= revoked
    if hosts := {admission.host for admission in revoked}:
        log.warning("a key was revoked; clients on its machine must connect again")
        _cut(listener.endpoint, hosts)


def _cut(endpoint: Endpoint, hosts: set[str]) -> None:
    """ZeroMQ tells where a key came from, but not on which connection. Those with a good key come back."""
    for connection in _sockets_of_this_process():
        with suppress(OSError):  # it is not connected, or no longer
            own, peer = connection.getsockname(), connection.getpeername()
            if endpoint.folder:
                is_suspect = any(f"ipc://{own}" == endpoint.address(port) for port in _STREAMS)
            else:
                is_tcp = connection.family in (socket.AF_INET, socket.AF_INET6)
                is_suspect = is_tcp and own[1] - endpoint.port in _STREAMS and peer[0] in hosts
            if is_suspect:
                connection.shutdown(socket.SHUT_RDWR)


def _sockets_of_this_process() -> Iterator[socket.socket]:
    """Copies, since ZeroMQ may close a descriptor meanwhile, and its number be used again."""
    for entry in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if entry.is_socket():
                # Said to be non-blocking, so that Python leaves its mode alone.
                with socket.socket(type=socket.SOCK_NONBLOCK, fileno=os.dup(int(entry.name))) as copy:
                    yield copy
