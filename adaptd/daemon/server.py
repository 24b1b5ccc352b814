"""The control socket's loop. It never waits for the disk, so a `freeze` always gets through."""

import logging
import math
import os
import time
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

import zmq

from adaptd.daemon.keyring import Grant, Keyring
from adaptd.protocol import wire
from adaptd.protocol.checked import Checked
from adaptd.protocol.errors import AdaptdError, Invalid, Refused, listing, quoted
from adaptd.protocol.keys import Role
from adaptd.protocol.limits import MAX_MESSAGE_BYTES

log = logging.getLogger("adaptd")

Reply = dict[str, Any]
_MOST_PENDING = 1024
_MOST_WAITING_BYTES = MAX_MESSAGE_BYTES  # of all requests under way, and of one client's unread replies
_SMALL_BYTES = 2**20
_BUSY = ("the daemon is too busy for this now; nothing changed", "busy")


class Caller(NamedTuple):
    name: str
    role: Role
    key: str = ""  # public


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
    size: int  # bytes that it keeps alive, about


class Operation(NamedTuple):
    body: type[Checked]
    least: Role
    handler: Callable[[Any, Caller], Reply | Later]


@dataclass
class Chore:
    """Work for the control thread: every `interval` seconds, and whenever `descriptor` is readable."""

    work: Callable[[], None]
    interval: float
    descriptor: int | None = None
    due: float = 0.0


class ControlServer:
    def __init__(
        self, socket: zmq.Socket, keyring: Keyring | None, operations: Mapping[str, Operation], chores: list[Chore]
    ) -> None:
        self._socket, self._keyring, self._operations, self._chores = socket, keyring, operations, chores
        self._pending: list[_Pending] = []
        self._unread: list[tuple[bytes, int, Any]] = []  # large replies: their client, bytes and tracker
        self._faulty_chores: set[int] = set()
        self._wakeup = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        # Open for as long as another thread can still reach `_wake`, or it would write to a reused number.
        weakref.finalize(self, os.close, self._wakeup).atexit = False
        self._stopping = False

    def run(self) -> None:
        poller, wakeup = zmq.Poller(), self._wakeup
        for source in (self._socket, wakeup, *(chore.descriptor for chore in self._chores if chore.descriptor)):
            poller.register(source, zmq.POLLIN)
        while not self._stopping:
            due = min([chore.due for chore in self._chores] + [pending.deadline for pending in self._pending])
            ready = dict(poller.poll(math.ceil(max(0.0, due - time.monotonic()) * 1000)))
            if wakeup in ready:
                os.eventfd_read(wakeup)
            if self._socket in ready:
                self._serve(self._socket.recv_multipart(copy=False))
            now = time.monotonic()
            self._finish_pending(now)
            for chore in self._chores:
                if now >= chore.due or chore.descriptor in ready:
                    chore.due = now + chore.interval
                    self._do_chore(chore)

    def stop(self) -> None:
        self._stopping = True
        self._wake()

    def _wake(self, _: object = None) -> None:
        os.eventfd_write(self._wakeup, 1)

    def _do_chore(self, chore: Chore) -> None:
        try:
            chore.work()
        except Exception:
            if id(chore) not in self._faulty_chores:
                self._faulty_chores.add(id(chore))
                log.exception("background work failed, and will be tried again")

    def _serve(self, frames: list[Any]) -> None:
        # A REQ socket puts an empty frame before its message, and wants one before the reply.
        start = 2 if len(frames) > 2 and not len(frames[1]) else 1
        envelope = [frame.bytes for frame in frames[:start]]
        reply = _attempt(lambda: self._answer(frames[start:]))
        if not isinstance(reply, Later):
            self._send(envelope, reply)
            return
        size = len(frames[-1]) + len((reply.so_far or {}).get("frame", b""))
        self._await(_Pending(envelope, reply, time.monotonic() + reply.patience, size))
        held = sum(pending.size for pending in self._pending[:-1]) if size > _SMALL_BYTES else 0
        if len(self._pending) > _MOST_PENDING or held > _MOST_WAITING_BYTES:
            self._give_up(self._pending.pop())

    def _answer(self, frames: list[Any]) -> Reply | Later:
        if len(frames) != 1:
            raise Refused(f"a request is one frame, not {len(frames)}", "malformed")
        key = frames[0].get("User-Id") if self._keyring else ""
        grant, size = self._grant(key), len(frames[0])
        if size > _SMALL_BYTES and grant and grant.role == Role.MONITOR:
            raise Refused("a monitor key may only read, and no such request is this long", "forbidden")
        # Before the work is queued, since a queue keeps even what is called off.
        if size > _SMALL_BYTES and sum(pending.size for pending in self._pending) > _MOST_WAITING_BYTES:
            raise Refused(*_BUSY)
        body = wire.unpack(frames[0].buffer)
        if not isinstance(body, dict) or not isinstance(body.get("op"), str):
            raise Refused('a request is a msgpack map with an "op"', "malformed")
        op, caller = body.pop("op"), _caller(grant, key, body.pop("by", None))
        if op not in self._operations:
            raise Invalid(f"no operation {quoted(op)}; there are {listing(self._operations, 40)}")
        operation = self._operations[op]
        if caller.role < operation.least:
            raise Refused(f"{op} needs the {operation.least} role, and this key is a {caller.role}'s", "forbidden")
        return operation.handler(operation.body.check(body), caller)

    def _grant(self, key: str) -> Grant | None:
        if self._keyring is None:
            return None
        if grant := self._keyring.grants().get(key):
            return grant
        raise Refused("this key has been revoked", "key")

    def _await(self, pending: _Pending) -> None:
        self._pending.append(pending)
        pending.later.future.add_done_callback(self._wake)

    def _finish_pending(self, now: float) -> None:
        waiting, self._pending = self._pending, []
        for pending in waiting:
            if pending.later.future.done():
                reply = _attempt(pending.later.future.result)
                if isinstance(reply, Later):
                    self._await(pending._replace(later=reply, deadline=min(pending.deadline, now + reply.patience)))
                else:
                    self._send(pending.envelope, {**(pending.later.so_far or {}), **reply})
            elif now >= pending.deadline:
                self._give_up(pending)
            else:
                self._pending.append(pending)

    def _give_up(self, pending: _Pending) -> None:
        later = pending.later
        if later.otherwise is not None:
            self._send(pending.envelope, {**(later.so_far or {}), **later.otherwise})
        elif later.future.cancel():
            self._send(pending.envelope, _failure(Refused(*_BUSY)))
        else:
            self._pending.append(pending._replace(deadline=math.inf))

    def _send(self, envelope: list[bytes], reply: Reply) -> None:
        message = _attempt(lambda: wire.pack({"ok": True, **reply}))
        if not isinstance(message, bytes):
            message = wire.pack(message)
        if len(message) <= _SMALL_BYTES:
            self._socket.send_multipart([*envelope, message])
            return
        # ZeroMQ drops replies to a client that does not read them, but counts them rather than their bytes.
        self._unread = [entry for entry in self._unread if not entry[2].done]
        if sum(size for client, size, _ in self._unread if client == envelope[0]) <= _MOST_WAITING_BYTES:
            tracker = self._socket.send_multipart([*envelope, message], copy=False, track=True)
            self._unread.append((envelope[0], len(message), tracker))


def _caller(grant: Grant | None, key: str, claimed: object) -> Caller:
    who = quoted(claimed)[1:-1][:80] if isinstance(claimed, str) else "unnamed client"
    return Caller(f"key {grant.name} ({who})", grant.role, key) if grant else Caller(who, Role.OPERATOR)


def _failure(error: Exception) -> Reply:
    return {"ok": False, "reason": getattr(error, "reason", "failed"), "error": str(error)}


def _attempt(work: Callable[[], Any]) -> Any:
    """No request may end the loop, since robots depend on it."""
    try:
        return work()
    except AdaptdError as error:
        return _failure(error)
    except Exception as error:
        log.exception("a request failed")
        return _failure(AdaptdError(f"the daemon failed on this request: {type(error).__name__}; see its log"))
