"""Who may connect to which socket: the handler for ZeroMQ's authentication protocol (RFC 27)."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import zmq
from zmq.utils import z85

from adaptd.daemon.security.keyring import Keyring
from adaptd.protocol.errors import AdaptdError
from adaptd.protocol.keys import Role

log = logging.getLogger("adaptd")


class Admission(NamedTuple):
    key: str
    host: str  # empty over ipc


def access_options(keyring: Keyring | None, least: Role) -> dict[str, int | bytes]:
    """The domain names the least role that a socket admits. It also keeps stray TCP bytes from being read."""
    options: dict[str, int | bytes] = {"zap_domain": least.name.encode()}
    if keyring:
        secret = keyring.own_key().secret.encode()
        options |= {"curve_server": 1, "curve_secretkey": secret, "zap_enforce_domain": 1}
    return options


@contextmanager
def guarded_context(keyring: Keyring | None, admissions: set[Admission]) -> Iterator[zmq.Context]:
    """Adds whoever it lets in to `admissions`. Its sockets must be closed before it ends."""
    context = zmq.Context()
    if keyring:
        socket = context.socket(zmq.REP)
        socket.bind("inproc://zeromq.zap.01")
        threading.Thread(target=_answer, args=(socket, keyring, admissions), name="adaptd-keys", daemon=True).start()
    try:
        yield context
    finally:
        context.term()


def _answer(socket: zmq.Socket, keyring: Keyring, admissions: set[Admission]) -> None:
    with socket, suppress(zmq.ContextTerminated):
        socket.linger = 0
        while True:
            version, request, domain, address, _, mechanism, *credentials = socket.recv_multipart()
            public = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
            try:
                grant = keyring.grants().get(public.decode())
            except AdaptdError as error:
                log.error("%s", error)
                grant = None
            admitted = grant is not None and grant.role >= Role[domain.decode()]
            if admitted:
                # An ipc peer comes as localhost and its process id, of which there would be no end.
                host = "" if address.startswith(b"localhost") else address.decode().partition("%")[0]
                admissions.add(Admission(public.decode(), host))
            socket.send_multipart([version, request, b"200" if admitted else b"400", b"", public, b""])
