"""Sends each request's reply once it is ready, without ever waiting for it."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import zmq

from adaptd.daemon.control.request_thread import Doorbell
from adaptd.protocol import long_messages, wire
from adaptd.protocol.errors import AdaptdError, Refused
from adaptd.protocol.limits import MAX_MESSAGE_BYTES
from adaptd.protocol.long_messages import LONG_BYTES

log = logging.getLogger("adaptd")

Reply = dict[str, Any]
Packed = bytes | memoryview
_MOST_PENDING = 1024  # of one client
_MOST_PENDING_IN_ALL = 4096
_MOST_WAITING_BYTES = MAX_MESSAGE_BYTES  # of all requests under way, and of one client's unread replies
_UNCOUNTED_BYTES = _MOST_WAITING_BYTES // _MOST_PENDING_IN_ALL  # the limit on their number covers shorter requests
_BUSY = ("the daemon is too busy for this now; nothing changed", "busy")


class Later(NamedTuple):
    """A reply, or another `Later`, that a thread is working on. After `patience` seconds `otherwise` is sent.

    Without `otherwise`, work that has not begun is then called off. `so_far` is part of the reply either way.
    """

    future: "Future[Any]"
    otherwise: Reply | None = None
    patience: float = math.inf
    so_far: Reply | None = None


class _Pending(NamedTuple):
    envelope: list[bytes]
    later: Later
    deadline: float
    request_bytes: int

    @property
    def size(self) -> int:
        """The bytes that it keeps alive, about."""
        return self.request_bytes + len((self.later.so_far or {}).get("frame", b""))


def attempt(work: Callable[[], Any]) -> Any:
    """Turns an exception into a reply. No request may end a thread, since robots depend on it."""
    try:
        return work()
    except AdaptdError as error:
        return _failure(error)
    except Exception as error:
        log.exception("a request failed")
        return _failure(AdaptdError(f"the daemon failed on this request: {type(error).__name__}; see its log"))


def _failure(error: Exception) -> Reply:
    return {"ok": False, "reason": getattr(error, "reason", "failed"), "error": str(error)}


def packed(reply: Reply) -> Packed:
    message = attempt(lambda: long_messages.pack({"ok": True, **reply}))
    return wire.pack(message) if isinstance(message, dict) else message


class Replies:
    """For the thread that owns the socket. It calls `send_ready` when `doorbell` rings, and at `next_deadline`."""

    def __init__(self, socket: zmq.Socket, packer: Executor) -> None:
        self._socket, self._packer = socket, packer
        self.doorbell = Doorbell()
        self._pending: list[_Pending] = []
        self._unread: list[tuple[bytes, int, Any]] = []  # long replies: their client, bytes and tracker

    @property
    def next_deadline(self) -> float:
        return min((pending.deadline for pending in self._pending), default=math.inf)

    def check_room(self, client: bytes, request_bytes: int) -> None:
        """Before work is queued, since a queue keeps even what is called off."""
        if self._is_full(client, request_bytes):
            raise Refused(*_BUSY)

    def send(self, envelope: list[bytes], reply: Reply | Later | Packed, request_bytes: int = 0) -> None:
        if isinstance(reply, dict):
            quick = long_messages.is_quick_to_pack(reply)
            reply = packed(reply) if quick else Later(self._packer.submit(packed, reply))
        if not isinstance(reply, Later):
            self._transmit(envelope, reply)
            return
        self._await(_Pending(envelope, reply, time.monotonic() + reply.patience, request_bytes))

    def send_ready(self) -> None:
        now = time.monotonic()
        ready: list[_Pending] = []
        waiting: list[_Pending] = []
        for pending in self._pending:
            (ready if now >= pending.deadline or pending.later.future.done() else waiting).append(pending)
        self._pending = waiting
        for pending in ready:
            if not pending.later.future.done():
                self._give_up(pending)
                continue
            reply = attempt(pending.later.future.result)
            if isinstance(reply, Later):
                self._await(pending._replace(later=reply, deadline=min(pending.deadline, now + reply.patience)))
            elif isinstance(reply, dict):
                self.send(pending.envelope, {**(pending.later.so_far or {}), **reply}, pending.request_bytes)
            else:
                self._transmit(pending.envelope, reply)

    def _await(self, pending: _Pending) -> None:
        if pending.later.otherwise is not None and self._is_full(pending.envelope[0], pending.size):
            self._give_up(pending)
        else:
            self._pending.append(pending)
            pending.later.future.add_done_callback(self.doorbell.ring)

    def _is_full(self, client: bytes, size: int) -> bool:
        if size > _UNCOUNTED_BYTES and sum(pending.size for pending in self._pending) > _MOST_WAITING_BYTES:
            return True
        if len(self._pending) < _MOST_PENDING:
            return False
        own = sum(pending.envelope[0] == client for pending in self._pending)
        return own >= _MOST_PENDING or len(self._pending) >= _MOST_PENDING_IN_ALL

    def _give_up(self, pending: _Pending) -> None:
        later = pending.later
        if later.otherwise is not None:
            self.send(pending.envelope, {**(later.so_far or {}), **later.otherwise})
        elif later.future.cancel():
            self.send(pending.envelope, _failure(Refused(*_BUSY)))
        else:
            self._pending.append(pending._replace(deadline=math.inf))

    def _transmit(self, envelope: list[bytes], message: Packed) -> None:
        if len(message) <= LONG_BYTES:
            self._socket.send_multipart([*envelope, message])
            return
        # ZeroMQ drops replies to a client that does not read them, but counts them rather than their bytes.
        self._unread = [entry for entry in self._unread if not entry[2].done]
        if sum(size for client, size, _ in self._unread if client == envelope[0]) <= _MOST_WAITING_BYTES:
            tracker = self._socket.send_multipart([*envelope, message], copy=False, track=True)
            self._unread.append((envelope[0], len(message), tracker))
