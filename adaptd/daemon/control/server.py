"""The control socket's loop. It answers what is urgent and hands on the rest, so a `freeze` always gets through."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, NamedTuple

import zmq

from adaptd.daemon.control.replies import Later, Packed, Replies, Reply, attempt, packed
from adaptd.daemon.control.request_thread import Chore, RequestThread, milliseconds_until
from adaptd.daemon.security.keyring import Grant, Keyring
from adaptd.protocol import long_messages, wire
from adaptd.protocol.errors import Invalid, Refused, listing, quoted
from adaptd.protocol.keys import Role
from adaptd.protocol.long_messages import LONG_BYTES
from adaptd.schema.checked import Checked

__all__ = ["Caller", "ControlServer", "Later", "Reply", "RequestType"]

# Their handlers run in the socket's own thread, and must wait for nothing. Clients take "hello" as a sign of life.
_URGENT = ("freeze", "hello")
# These run there too where they overtake nothing, which saves two wake-ups. They hand a large set on themselves.
_QUICK = ("get", "step", "sets")


class Caller(NamedTuple):
    name: str
    role: Role
    key: str = ""  # public


class RequestType(NamedTuple):
    body: type[Checked]
    least: Role
    handler: Callable[[Any, Caller], Reply | Later]


class ControlServer:
    def __init__(
        self,
        socket: zmq.Socket,
        keyring: Keyring | None,
        request_types: Mapping[str, RequestType],
        commands: RequestThread,
        packer: Executor,
        chore: Chore,
    ) -> None:
        """`packer` packs long replies. `chore` runs in this thread, which alone may touch the socket."""
        self._socket, self._keyring, self._request_types = socket, keyring, request_types
        self._commands, self._chore, self._replies = commands, chore, Replies(socket, packer)
        self._stopping = False

    def run(self) -> None:
        poller, doorbell = zmq.Poller(), self._replies.doorbell
        for source in (self._socket, doorbell.descriptor):
            poller.register(source, zmq.POLLIN)
        while not self._stopping:
            deadline = self._replies.next_deadline
            ready = dict(poller.poll(milliseconds_until(min(self._chore.due, deadline))))
            if doorbell.descriptor in ready:
                doorbell.clear()
            if self._socket in ready:
                self._serve(self._socket.recv_multipart(copy=False))
            if doorbell.descriptor in ready or time.monotonic() >= deadline:
                self._replies.send_ready()
            if time.monotonic() >= self._chore.due:
                self._chore.do()

    def stop(self) -> None:
        self._stopping = True
        self._replies.doorbell.ring()

    def _serve(self, frames: list[Any]) -> None:
        # A REQ socket puts an empty frame before its message, and wants one before the reply.
        start = 2 if len(frames) > 2 and not len(frames[1]) else 1
        envelope = [frame.bytes for frame in frames[:start]]
        self._replies.send(envelope, attempt(lambda: self._take(envelope[0], frames[start:])), len(frames[-1]))

    def _take(self, client: bytes, frames: list[Any]) -> Later | Packed:
        if len(frames) != 1:
            raise Refused(f"a request is one frame, not {len(frames)}", "malformed")
        key = frames[0].get("User-Id") if self._keyring else ""
        grant, message = self._grant(key), frames[0].buffer
        if len(message) > LONG_BYTES and grant and grant.role == Role.MONITOR:
            raise Refused("a monitor key may only read, and no such request is this long", "forbidden")
        if len(message) <= LONG_BYTES:
            body = wire.unpack(message)
            if (op := _op_of(body)) in _URGENT or (op in _QUICK and self._commands.is_idle):
                return _outcome(lambda: self._answer(body, grant, key))
        # It waits as bytes, since those are what is counted, and unpacked it may be many times larger.
        self._replies.check_room(client, len(message))
        return Later(self._commands.submit(lambda: _outcome(lambda: self._answer(_unpacked(message), grant, key))))

    def _answer(self, body: Any, grant: Grant | None, key: str) -> Reply | Later:
        op, caller = body.pop("op"), _caller(grant, key, body.pop("by", None))
        if op not in self._request_types:
            raise Invalid(f"no operation {quoted(op)}; there are {listing(self._request_types, 40)}")
        request_type = self._request_types[op]
        if caller.role < request_type.least:
            raise Refused(f"{op} needs the {request_type.least} role, and this key is a {caller.role}'s", "forbidden")
        return request_type.handler(request_type.body.check(body), caller)

    def _grant(self, key: str) -> Grant | None:
        if self._keyring is None:
            return None
        if grant := self._keyring.grants().get(key):
            return grant
        raise Refused("this key has been revoked", "key")


def _op_of(body: Any) -> str:
    if not isinstance(body, dict) or not isinstance(body.get("op"), str):
        raise Refused('a request is a msgpack map with an "op"', "malformed")
    return body["op"]


def _unpacked(message: memoryview) -> Any:
    body = long_messages.unpack(message) if len(message) > LONG_BYTES else wire.unpack(message)
    if _op_of(body) in _URGENT:
        raise Invalid(f"a {body['op']} request is at most {LONG_BYTES >> 20} MiB long")
    return body


def _outcome(answer: Callable[[], Reply | Later]) -> Later | Packed:
    reply = attempt(answer)
    return reply if isinstance(reply, Later) else packed(reply)


def _caller(grant: Grant | None, key: str, claimed: object) -> Caller:
    who = quoted(claimed)[1:-1][:80] if isinstance(claimed, str) else "unnamed client"
    return Caller(f"key {grant.name} ({who})", grant.role, key) if grant else Caller(who, Role.OPERATOR)
