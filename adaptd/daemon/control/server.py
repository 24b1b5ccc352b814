"""The control socket's loop. It answers what is urgent and hands on the rest, so a `freeze` always gets through."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from typing import Any

import zmq

from adaptd.daemon.control.chores import Chore
from adaptd.daemon.control.handlers import Caller, RequestType
from adaptd.daemon.control.replies import Answer, Packed, Replies, attempt, packed, too_busy
from adaptd.daemon.control.request_thread import RequestThread
from adaptd.daemon.control.waiting import call_from_thread, until_done, until_readable
from adaptd.daemon.security.keyring import Grant, Keyring
from adaptd.protocol import wire
from adaptd.protocol.errors import Invalid, Refused, listing, quoted
from adaptd.protocol.keys import Role
from adaptd.protocol.long_messages import LONG_BYTES

# Their handlers run in the socket's own thread, and must wait for nothing. Clients take "hello" as a sign of life.
_URGENT = ("freeze", "hello")
# These run there too while the request thread is idle, which saves two wake-ups. For a large set they return a future.
_QUICK = ("get", "step", "sets")
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)


class ControlServer:
    def __init__(
        self,
        socket: zmq.Socket,
        keyring: Keyring | None,
        request_types: Mapping[str, RequestType],
        request_thread: RequestThread,
        packer: Executor,
        chores: Sequence[Chore],
    ) -> None:
        """`packer` packs long replies. Only the thread that calls `run` may touch the socket from then on."""
        self._socket, self._keyring, self._request_types = socket, keyring, request_types
        self._request_thread, self._chores = request_thread, chores
        self._loop, self._may_have_input, self._stopping = asyncio.SelectorEventLoop(), asyncio.Event(), False
        # The socket's descriptor is edge-triggered, and any call on the socket may consume the edge.
        self._replies = Replies(socket, packer, after_sending=self._may_have_input.set)

    def run(self) -> None:
        with closing(self._loop):
            self._loop.run_until_complete(self._run())

    def stop(self) -> None:
        self._stopping = True
        call_from_thread(self._loop, self._may_have_input.set)

    async def _run(self) -> None:
        self._loop.add_reader(self._socket.fileno(), self._may_have_input.set)
        chores = asyncio.gather(*map(self._repeat, self._chores), return_exceptions=True)
        try:
            while not self._stopping:
                if int(self._socket.get(_EVENTS)) & _READABLE:
                    self._serve(self._socket.recv_multipart(copy=False))
                    await asyncio.sleep(0)  # starts the reply's task, so that `has_room` counts it
                else:
                    self._may_have_input.clear()
                    await self._may_have_input.wait()
        finally:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(chores, *others, return_exceptions=True)

    async def _repeat(self, chore: Chore) -> None:
        while True:
            due = time.monotonic() + chore.interval
            if chore.uses_socket:
                chore.do()
                self._may_have_input.set()
            else:
                await until_done(self._request_thread.submit_chore(chore.do))
            await until_readable(chore.descriptor, due)

    def _serve(self, frames: list[Any]) -> None:
        # A REQ socket puts an empty frame before its message, and wants one before the reply.
        start = 2 if len(frames) > 2 and not len(frames[1]) else 1
        envelope = [frame.bytes for frame in frames[:start]]
        self._replies.send(envelope, attempt(lambda: self._take(envelope[0], frames[start:])), len(frames[-1]))

    def _take(self, client: bytes, frames: list[Any]) -> Answer | Packed:
        if len(frames) != 1:
            raise Refused(f"a request is one frame, not {len(frames)}", "malformed")
        key = frames[0].get("User-Id") if self._keyring else ""
        grant, message = self._grant(key), frames[0].buffer
        if len(message) > LONG_BYTES and grant and grant.role == Role.MONITOR:
            raise Refused("a monitor key may only read, and no such request is this long", "forbidden")
        if len(message) <= LONG_BYTES:
            body = wire.unpack(message)
            if (op := _op_of(body)) in _URGENT or (op in _QUICK and self._request_thread.is_idle):
                return _packed_answer(lambda: self._answer(body, grant, key))
        if not self._replies.has_room(client, len(message)):
            raise too_busy()
        # The request waits packed, since `has_room` counts that size. Unpacked, it may be many times larger.
        return self._request_thread.submit(lambda: _packed_answer(lambda: self._answer(_unpacked(message), grant, key)))

    def _answer(self, body: Any, grant: Grant | None, key: str) -> Answer:
        op, caller = body.pop("op"), _caller(grant, key, body.pop("by", None))
        wants_frame, takes_sections = body.pop("frame", True) is not False, body.pop("sections", False) is True
        caller = caller._replace(op=op, wants_frame=wants_frame, takes_sections=takes_sections)
        if op not in self._request_types:
            raise Invalid(f"no operation {quoted(op)}; there are {listing(self._request_types, 40)}")
        request_type = self._request_types[op]
        if caller.role < request_type.least_role:
            raise Refused(
                f"{op} needs the {request_type.least_role} role, and this key is a {caller.role}'s", "forbidden"
            )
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
    body = wire.unpack(message)
    if _op_of(body) in _URGENT:
        raise Invalid(f"a {body['op']} request is at most {LONG_BYTES >> 20} MiB long")
    return body


def _packed_answer(handle: Callable[[], Answer]) -> Answer | Packed:
    answer = attempt(handle)
    return packed(answer) if isinstance(answer, dict) else answer


def _caller(grant: Grant | None, key: str, claimed: object) -> Caller:
    who = quoted(claimed)[1:-1][:80] if isinstance(claimed, str) else "unnamed client"
    return Caller(f"key {grant.name} ({who})", grant.role, key) if grant else Caller(who, Role.OPERATOR)
