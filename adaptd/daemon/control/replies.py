"""What a request's handler may return, and sending each reply once it is ready."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import zmq

from adaptd.daemon.control.waiting import until_done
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
_UNCOUNTED_BYTES = _MOST_WAITING_BYTES // _MOST_PENDING_IN_ALL  # shorter requests are limited by their number alone


class TimeLimit(NamedTuple):
    """The answer is that of `future` if it comes within `seconds`, and otherwise that of `on_timeout`."""

    future: "Future[Any]"
    seconds: float
    on_timeout: Callable[[], Any]
    so_far: Reply | None = None  # goes into the reply either way


Answer = Reply | Future | TimeLimit  # a future gives another Answer


def too_busy() -> Refused:
    return Refused("the daemon is too busy for this now; nothing changed", "busy")


def unless_late(future: "Future[Any]", seconds: float) -> TimeLimit:
    """Work that has not begun within `seconds` is cancelled, and its request refused."""
    return TimeLimit(future, seconds, lambda: _failure(too_busy()) if future.cancel() else future)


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
    """For the event loop that owns the socket."""

    def __init__(self, socket: zmq.Socket, packer: Executor, after_sending: Callable[[], None]) -> None:
        self._socket, self._packer, self._after_sending = socket, packer, after_sending
        self._pending: dict[object, tuple[bytes, int]] = {}  # each one's client, and the bytes that it keeps alive
        self._tasks: set[asyncio.Task] = set()  # the loop itself keeps only weak references
        self._unread: list[tuple[bytes, int, Any]] = []  # long replies: their client, bytes and tracker

    def has_room(self, client: bytes, size: int) -> bool:
        """Whether one more request may wait, with `size` bytes."""
        if size > _UNCOUNTED_BYTES and sum(held for _, held in self._pending.values()) > _MOST_WAITING_BYTES:
            return False
        if len(self._pending) < _MOST_PENDING:
            return True
        own = sum(other == client for other, _ in self._pending.values())
        return own < _MOST_PENDING and len(self._pending) < _MOST_PENDING_IN_ALL

    def send(self, envelope: list[bytes], answer: Answer | Packed, request_bytes: int) -> None:
        if isinstance(answer, dict):
            answer = packed(answer)
        if isinstance(answer, bytes | memoryview):
            self._transmit(envelope, answer)
        else:
            self._tasks.add(task := asyncio.create_task(self._send_when_ready(envelope, answer, request_bytes)))
            task.add_done_callback(self._tasks.discard)

    async def _send_when_ready(self, envelope: list[bytes], answer: Any, request_bytes: int) -> None:
        client, deadline = envelope[0], math.inf
        so_far: Reply = {}
        while not isinstance(answer, bytes | memoryview):
            if isinstance(answer, dict):
                reply = {**so_far, **answer}
                answer = packed(reply) if long_messages.is_quick_to_pack(reply) else self._packer.submit(packed, reply)
            elif isinstance(answer, Future):
                await self._wait(answer, math.inf, client, request_bytes)
                answer = attempt(answer.result)
            else:
                # If one time limit leads to another, the earlier deadline holds, or the client would time out.
                deadline, so_far = min(deadline, time.monotonic() + answer.seconds), answer.so_far or so_far
                if self.has_room(client, size := request_bytes + len(so_far.get("frame", b""))):
                    await self._wait(answer.future, deadline, client, size)
                if answer.future.done():
                    answer = attempt(answer.future.result)
                else:
                    answer, deadline = answer.on_timeout(), math.inf
        self._transmit(envelope, answer)
        self._after_sending()

    async def _wait(self, future: Future, deadline: float, client: bytes, size: int) -> None:
        self._pending[token := object()] = client, size
        await until_done(future, deadline)
        del self._pending[token]

    def _transmit(self, envelope: list[bytes], message: Packed) -> None:
        if len(message) <= LONG_BYTES:
            self._socket.send_multipart([*envelope, message])
            return
        # ZeroMQ limits how many replies wait for a client that does not read, but not how many bytes they hold.
        self._unread = [entry for entry in self._unread if not entry[2].done]
        if sum(size for client, size, _ in self._unread if client == envelope[0]) <= _MOST_WAITING_BYTES:
            tracker = self._socket.send_multipart([*envelope, message], copy=False, track=True)
            self._unread.append((envelope[0], len(message), tracker))
