"""The control socket's loop. It never waits for the disk, so a `freeze` always gets through."""

import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import zmq

from adaptd.daemon.keyring import Keyring
from adaptd.protocol import wire
from adaptd.protocol.checked import Checked
from adaptd.protocol.errors import AdaptdError, Invalid, Refused, listing, quoted
from adaptd.protocol.keys import Role

log = logging.getLogger("adaptd")

Reply = dict[str, Any]
_MOST_PENDING = 1024


class Caller(NamedTuple):
    name: str
    role: Role


class Later(NamedTuple):
    """A reply that another thread is working on. After `patience` seconds, `otherwise` is sent instead."""

    future: "Future[Reply]"
    otherwise: Reply | None = None
    patience: float = math.inf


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
        self._pending: list[tuple[list[bytes], Later, float]] = []
        self._wakeup = open(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "r+b", buffering=0)  # noqa: SIM115
        self._stopping = False

    def run(self) -> None:
        poller, wakeup = zmq.Poller(), self._wakeup.fileno()
        for source in (self._socket, wakeup, *(chore.descriptor for chore in self._chores if chore.descriptor)):
            poller.register(source, zmq.POLLIN)
        with self._wakeup:
            while not self._stopping:
                due = min([chore.due for chore in self._chores] + [deadline for _, _, deadline in self._pending])
                ready = dict(poller.poll(math.ceil(max(0.0, due - time.monotonic()) * 1000)))
                if wakeup in ready:
                    self._wakeup.read(8)
                if self._socket in ready:
                    self._serve(self._socket.recv_multipart(copy=False))
                now = time.monotonic()
                self._finish_pending(now)
                for chore in self._chores:
                    if now >= chore.due or chore.descriptor in ready:
                        chore.due = now + chore.interval
                        chore.work()

    def stop(self) -> None:
        self._stopping = True
        self._wake()

    def _wake(self, _: object = None) -> None:
        with suppress(ValueError):  # the loop has ended
            self._wakeup.write((1).to_bytes(8, "little"))

    def _serve(self, frames: list[Any]) -> None:
        # A REQ socket puts an empty frame before its message, and wants one before the reply.
        start = 2 if len(frames) > 2 and not len(frames[1]) else 1
        envelope = [frame.bytes for frame in frames[:start]]
        reply = _attempt(lambda: self._answer(frames[start:]))
        if isinstance(reply, Later):
            self._pending.append((envelope, reply, time.monotonic() + reply.patience))
            reply.future.add_done_callback(self._wake)
            if len(self._pending) > _MOST_PENDING:
                envelope, oldest, _ = self._pending.pop(0)
                self._give_up(envelope, oldest)
        else:
            self._send(envelope, reply)

    def _answer(self, frames: list[Any]) -> Reply | Later:
        if len(frames) != 1:
            raise Refused(f"a request is one frame, not {len(frames)}", "malformed")
        body = wire.unpack(frames[0].buffer)
        if not isinstance(body, dict) or not isinstance(body.get("op"), str):
            raise Refused('a request is a msgpack map with an "op"', "malformed")
        op, caller = body.pop("op"), self._identify(frames[0], body.pop("by", None))
        if op not in self._operations:
            raise Invalid(f"no operation {quoted(op)}; there are {listing(self._operations, 40)}")
        operation = self._operations[op]
        if caller.role < operation.least:
            raise Refused(f"{op} needs the {operation.least} role, and this key is a {caller.role}'s", "forbidden")
        return operation.handler(operation.body.check(body), caller)

    def _identify(self, frame: Any, claimed: object) -> Caller:
        who = quoted(claimed)[1:-1][:80] if isinstance(claimed, str) else "unnamed client"
        if self._keyring is None:
            return Caller(who, Role.OPERATOR)
        grant = self._keyring.grants().get(frame.get("User-Id"))
        if grant is None:
            raise Refused("this key has been revoked", "key")
        return Caller(f"key {grant.name} ({who})", grant.role)

    def _finish_pending(self, now: float) -> None:
        pending, self._pending = self._pending, []
        for envelope, later, deadline in pending:
            if later.future.done():
                self._send(envelope, _attempt(later.future.result))
            elif now >= deadline:
                self._give_up(envelope, later)
            else:
                self._pending.append((envelope, later, deadline))

    def _give_up(self, envelope: list[bytes], later: Later) -> None:
        if later.otherwise is not None:
            self._send(envelope, later.otherwise)
        elif later.future.cancel():
            self._send(envelope, _failure(Refused("the daemon is too busy for this now; nothing changed", "busy")))
        else:
            self._pending.append((envelope, later, math.inf))

    def _send(self, envelope: list[bytes], reply: Reply) -> None:
        self._socket.send_multipart([*envelope, wire.pack({"ok": True, **reply})], copy=False)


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
