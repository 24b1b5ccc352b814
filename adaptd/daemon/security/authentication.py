"""Who may connect to which socket: the handler for ZeroMQ's authentication protocol, ZAP (RFC 27)."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

import zmq
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from adaptd.daemon.security.connections import HANDSHAKE_SECONDS, Connections
from adaptd.daemon.security.keyring import Keyring
from adaptd.protocol.endpoints import Port
from adaptd.protocol.errors import AdaptdError
from adaptd.protocol.keys import Role

log = logging.getLogger("adaptd")

# A revocation cuts connections to these. The control socket checks the key of each request instead.
STREAMS = frozenset(Port) - {Port.CONTROL}
_LEAST_ROLE = {**dict.fromkeys(Port, Role.MONITOR), Port.SMALL_IN: Role.NODE, Port.LARGE_IN: Role.NODE}


def require_key(socket: zmq.Socket, port: Port, keyring: Keyring | None) -> None:
    """Call it before binding. Even without keys, a ZAP domain keeps stray TCP bytes from being read as messages."""
    socket.zap_domain = port.name.encode()
    if keyring:
        socket.curve_server, socket.curve_secretkey = 1, keyring.own_key().secret.encode()
        socket.zap_enforce_domain, socket.handshake_ivl = 1, HANDSHAKE_SECONDS * 1000
        if port in STREAMS:
            socket.monitor(f"inproc://{port.name}", zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)


@contextmanager
def guarded_context(keyring: Keyring | None, streams: Mapping[Port, Connections]) -> Iterator[zmq.Context]:
    """For the sockets of `streams`, and perhaps the control socket. They must be closed before it ends."""
    context = zmq.Context()
    try:
        if keyring:
            gate = _Gate(context, keyring, streams)
            threading.Thread(target=gate.run, name="adaptd-keys", daemon=True).start()
        yield context
    finally:
        context.term()


class _Gate:
    def __init__(self, context: zmq.Context, keyring: Keyring, streams: Mapping[Port, Connections]) -> None:
        self._keyring, self._streams = keyring, streams
        with ExitStack() as sockets:
            self._questions = sockets.enter_context(context.socket(zmq.REP))
            self._questions.linger = 0
            self._questions.bind("inproc://zeromq.zap.01")
            self._reports = {port: sockets.enter_context(context.socket(zmq.PAIR)) for port in streams}
            for port, reports in self._reports.items():
                reports.linger = reports.rcvhwm = 0  # a full queue would stall ZeroMQ's thread
                reports.connect(f"inproc://{port.name}")
            self._sockets = sockets.pop_all()

    def run(self) -> None:
        """Until the context ends."""
        with self._sockets, suppress(zmq.ContextTerminated):
            poller = zmq.Poller()
            for socket in (self._questions, *self._reports.values()):
                poller.register(socket, zmq.POLLIN)
            while True:
                has_question = self._questions in dict(poller.poll())
                self._read_reports()  # first, since a connection is reported before its key is asked about
                if has_question:
                    self._answer()

    def _read_reports(self) -> None:
        for port, reports in self._reports.items():
            while reports.poll(0):
                report, connections = recv_monitor_message(reports), self._streams[port]
                note = connections.note_accepted if report["event"] == zmq.EVENT_ACCEPTED else connections.note_closed
                note(int(report["value"]))

    def _answer(self) -> None:
        version, number, domain, _, _, mechanism, *credentials = self._questions.recv_multipart()
        port, key = Port[domain.decode()], z85.encode(credentials[0]).decode() if mechanism == b"CURVE" else ""
        try:
            grant = self._keyring.grants().get(key)
        except AdaptdError as error:
            log.error("%s", error)
            grant = None
        is_admitted = grant is not None and grant.role >= _LEAST_ROLE[port]
        if port in self._streams:
            self._streams[port].note_key(key if is_admitted else None)
        self._questions.send_multipart([version, number, b"200" if is_admitted else b"400", b"", key.encode(), b""])
