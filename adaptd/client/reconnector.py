"""Keeps opened sets linked across restarts, from a thread of its own, so that no control loop has to wait."""

import logging
import queue
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from time import monotonic_ns
from typing import Any

from adaptd.client.clock import RoundTrip
from adaptd.client.control import Control
from adaptd.client.dialer import Dialer
from adaptd.client.layout_map import LayoutMap
from adaptd.client.link import Link
from adaptd.client.mailbox import Linked, Mailbox, Unlinked
from adaptd.client.packer import Packer
from adaptd.client.transports import Transports
from adaptd.protocol.errors import Refused, Unavailable
from adaptd.protocol.frames import PROTOCOL

log = logging.getLogger("adaptd")

_INTERVAL = 0.2  # seconds between two questions to the daemon
_RAMP_INTERVAL = 0.01  # the same while a set is catching up, so that a freeze or a new bound stops it soon
_PATIENCE = 2.0


@dataclass(eq=False)
class _Followed:
    mailbox: "weakref.ref[Mailbox]"
    link: Link | None = None
    layout_map: Any = None
    packer: Any = None
    generation: int | None = None  # the daemon's, when the set was last described
    complaint: str = ""  # the last warning, so that it is logged once
    deleted_id: int | None = None  # the id of a set that this client has deleted itself


class Reconnector:
    def __init__(self, dialer: Dialer, shared_memory: bool | None) -> None:
        self._dialer, self._control, self._transports = dialer, Control(dialer), Transports(dialer, shared_memory)
        self._sets: list[_Followed] = []
        self._retired: list[Link] = []  # to be closed once no call is using them
        self._relinked_at, self._trouble = 0, ""
        # In a round, the thread asks the daemon once and updates every set. Each item here starts one, and is told
        # when it has ended. A SimpleQueue is safe in a signal handler, but may take a timeout of 0 for none at all.
        self._wakeups: queue.SimpleQueue[queue.SimpleQueue[None]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="adaptd-reconnect", daemon=True)
        self._unstarted = threading.Lock()

    def follow(self, mailbox: Mailbox, control: Control | None, timeout: float) -> None:
        """Keeps the set linked from now on. Given `control`, it first links it in the caller's thread, or raises."""
        followed = _Followed(weakref.ref(mailbox))
        with self._dialer.in_use():
            if control:
                self._greet(timeout)  # opens the thread's own connection, before sets use up the descriptors
                self._link(followed, mailbox, control, timeout)
            self._sets.append(followed)
            if self._unstarted.acquire(blocking=False):
                self._thread.start()
            elif not control:
                self._wake()

    @contextmanager
    def deleting(self, name: str) -> Iterator[None]:
        """Wraps this client's own `delete`, so that no warning is logged when the set then goes missing."""
        own = [f for f in self._sets.copy() if f.link and (mailbox := f.mailbox()) and mailbox.name == name]
        for followed in own:
            followed.deleted_id = followed.layout_map.set_id
        try:
            yield
        except Refused:
            for followed in own:
                followed.deleted_id = None
            raise

    def refresh(self) -> None:
        """Asks the daemon for changes now, and waits until they are in the opened sets' mailboxes."""
        ended = self._wake()
        with suppress(queue.Empty):
            ended.get(timeout=_PATIENCE)

    def _wake(self) -> queue.SimpleQueue[None]:
        """Starts a round, and returns the queue that is told of its end."""
        self._wakeups.put(ended := queue.SimpleQueue[None]())
        return ended

    def end_sets(self, why: Refused) -> None:
        for followed in self._sets.copy():
            if mailbox := followed.mailbox():
                mailbox.end(why)

    def leave_to_parent(self, why: Refused) -> None:
        """For a forked child, which has neither this thread nor ZeroMQ's."""
        self.end_sets(why)
        for link in self._links():
            link.leave_to_parent()

    def close(self) -> None:
        """Call it only once the dialer is closed and no longer in use."""
        self._wake()
        if self._thread.ident is not None:
            self._thread.join()
        self._transports.close()
        self._control.close()
        for link in self._links():
            link.close(wait=True)

    def _links(self) -> list[Link]:
        return [*self._retired, *(followed.link for followed in self._sets if followed.link)]

    def _run(self) -> None:
        waiting: list[queue.SimpleQueue[None]] = []
        while not self._dialer.is_closed:
            try:
                self._look_after_sets()
                self._trouble = ""
            except Unavailable:
                pass  # the daemon is away, which `stale` shows
            except Exception as error:
                if str(error) != self._trouble and not self._dialer.is_closed:
                    log.warning("%s; trying again", error)
                self._trouble = str(error)
            while waiting:
                waiting.pop().put(None)
            with suppress(queue.Empty):
                waiting.append(self._wakeups.get(timeout=self._pause()))
                while True:
                    waiting.append(self._wakeups.get_nowait())

    def _pause(self) -> float:
        lately = monotonic_ns() - int(_INTERVAL * 1e9)
        lagging = (box.has_lagged_since(lately) for followed in self._sets.copy() if (box := followed.mailbox()))
        return _RAMP_INTERVAL if self._relinked_at > lately or any(lagging) else _INTERVAL

    def _look_after_sets(self) -> None:
        for dropped in [followed for followed in self._sets.copy() if followed.mailbox() is None]:
            self._unlink(dropped, None)
            self._sets.remove(dropped)
        self._retired = [link for link in self._retired if not link.close(wait=False)]
        if not (sets := self._sets.copy()):
            return
        for followed in sets:
            if followed.link and followed.link.is_cut():
                self._unlink(followed, None)
                followed.generation = None
        try:
            generation, trip = self._greet(_PATIENCE)
        except Refused as error:
            for followed in sets:
                self._complain(followed, error)
            return
        # Sets that failed last time come last, so that their timeouts delay no other.
        for followed in sorted(sets, key=lambda followed: bool(followed.complaint)):
            if mailbox := followed.mailbox():
                if followed.generation != generation:
                    self._relink(followed, mailbox, generation)
                elif followed.link and trip:
                    mailbox.post(Linked(followed.link, followed.layout_map, followed.packer, trip))

    def _greet(self, timeout: float) -> tuple[int, RoundTrip | None]:
        """Returns a round trip, and the daemon's generation: a number that changes when any of its sets does."""
        asked_at, hello = monotonic_ns(), self._control.request("hello", timeout)
        if hello["protocol"] != PROTOCOL:
            spoken = f"speaks protocol {hello['protocol']}, not {PROTOCOL}"
            raise Refused(f"the daemon at {self._dialer.endpoint} {spoken}; use a client of its version", "protocol")
        trip = RoundTrip(asked_at, int(hello["stamp"]), monotonic_ns()) if "stamp" in hello else None
        return hello["generation"], trip

    def _relink(self, followed: _Followed, mailbox: Mailbox, generation: int) -> None:
        old_link = followed.link
        try:
            self._link(followed, mailbox, self._control, _PATIENCE)
        except Refused as error:
            self._complain(followed, error)
            if error.reason in ("unknown_set", "layout_changed"):
                followed.generation = generation
        except Exception as error:
            if not followed.link:
                self._complain(followed, Refused(str(error), "other"))
            if followed.link or isinstance(error, Unavailable):
                raise
        if followed.link and followed.link is not old_link and followed.layout_map.envelope:
            self._relinked_at = monotonic_ns()

    def _link(self, followed: _Followed, mailbox: Mailbox, control: Control, timeout: float) -> None:
        asked_at, description = monotonic_ns(), control.request("open", timeout, set=mailbox.name)
        trip = RoundTrip(asked_at, description["stamp"], monotonic_ns())
        if "max_frame_bytes" not in description:
            raise Refused(f"the daemon at {self._dialer.endpoint} is older than this client; upgrade it", "protocol")
        if followed.link and followed.link.set_id != description["set_id"]:
            self._unlink(followed, None)  # first, since the new link may need its descriptors
        if not (followed.link and followed.layout_map.describes(description)):
            followed.layout_map = LayoutMap(description, mailbox.opened_layout)
        followed.link = followed.link or self._transports.link(description, control, timeout)
        followed.link.note_description(description)
        followed.packer = Packer(mailbox.name, followed.link, followed.layout_map)
        followed.generation, followed.complaint = description["generation"], ""
        mailbox.opened_layout = followed.layout_map.opened
        mailbox.post(Linked(followed.link, followed.layout_map, followed.packer, trip))

    def _unlink(self, followed: _Followed, why: Refused | None) -> None:
        if mailbox := followed.mailbox():
            mailbox.post(Unlinked(why))
        link, followed.link = followed.link, None
        if link and not link.close(wait=False):
            self._retired.append(link)

    def _complain(self, followed: _Followed, error: Refused) -> None:
        followed.generation = None
        if str(error) != followed.complaint and not self._dialer.is_closed:
            followed.complaint = str(error)
            is_deleted = followed.layout_map and followed.layout_map.set_id == followed.deleted_id
            if not (is_deleted and error.reason == "unknown_set"):
                log.warning("%s; the last values stay in use", error)
            self._unlink(followed, Refused(str(error), error.reason))  # a copy: the traceback would keep the set alive
