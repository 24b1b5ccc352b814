"""Keeps opened sets linked across restarts, from a thread of its own, so that no control loop has to wait."""

import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from adaptd.client.arrangement import Arrangement
from adaptd.client.control import Control
from adaptd.client.dialer import Dialer
from adaptd.client.link import Link, SocketLink
from adaptd.client.opened import OpenedSet, Relink
from adaptd.protocol.errors import AdaptdError, Refused

log = logging.getLogger("adaptd")

_INTERVAL = 0.2  # seconds between two questions to the daemon
_PATIENCE = 2.0


@dataclass(eq=False)
class _Kept:
    handle: "weakref.ref[OpenedSet]"
    retired: deque[Link]
    links: list[Link] = field(default_factory=list)  # all that are still open
    set_id: int = 0
    revision: int = 0
    generation: int = 0
    complaint: str = ""


class Keeper:
    def __init__(self, dialer: Dialer, shared_memory: bool) -> None:
        self._dialer, self._shared_memory = dialer, shared_memory
        self._control = Control(dialer)
        self._kept: list[_Kept] = []
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="adaptd-keeper", daemon=True)
        self._starting = threading.Lock()

    def keep(self, handle: OpenedSet, request: Callable[..., dict[str, Any]] | None) -> None:
        """With `request`, links the set before it returns, or raises."""
        kept = _Kept(weakref.ref(handle), handle.retired)
        if request:
            self._link(kept, handle, request, handle.timeout)
        self._kept.append(kept)
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._control.close()
        if self._thread.ident not in (None, threading.get_ident()):
            self._thread.join()
        for kept in self._kept:
            if handle := kept.handle():
                handle.release()
            for link in kept.links:
                link.close()

    def _run(self) -> None:
        while not self._closing.is_set():
            self._look_after_sets()
            self._closing.wait(_INTERVAL)

    def _look_after_sets(self) -> None:
        request = partial(self._control.request, timeout=_PATIENCE)
        handles = [(kept, handle) for kept in self._kept.copy() if (handle := self._tidy(kept))]
        try:
            generation = request("hello")["generation"] if handles else 0
        except AdaptdError as error:
            if isinstance(error, Refused):
                for kept, handle in handles:
                    kept.generation = 0
                    self._complain(kept, handle, error)
            return
        for kept, handle in handles:
            try:
                if kept.generation != generation and not self._closing.is_set():
                    self._link(kept, handle, request, _PATIENCE)
            except Refused as error:
                kept.generation = generation if error.reason in ("unknown_set", "layout_changed") else 0
                self._complain(kept, handle, error)
            except AdaptdError:
                return

    def _tidy(self, kept: _Kept) -> OpenedSet | None:
        """Closes the links that the loop is done with, which is all of them once the handle is dropped."""
        handle = kept.handle()
        while kept.retired:
            kept.links.remove(link := kept.retired.popleft())
            link.close()
        if handle is None:
            self._kept.remove(kept)
            for link in kept.links:
                link.close()
        return handle

    def _link(self, kept: _Kept, handle: OpenedSet, request: Callable[..., dict[str, Any]], timeout: float) -> None:
        description = request("open", set=handle.name)
        offset = time.monotonic_ns() - description["stamp"]
        if (description["set_id"], description["revision"]) != (kept.set_id, kept.revision):
            arrangement, link = Arrangement(description, handle.opened_layout), None
            if description["set_id"] != kept.set_id:
                link = self._connect(description, request, timeout)
                kept.links.append(link)
            handle.opened_layout = arrangement.opened
            self._post(handle, Relink(arrangement, link, description["set_id"], offset))
        kept.set_id, kept.revision = description["set_id"], description["revision"]
        kept.generation, kept.complaint = description["generation"], ""

    def _connect(self, description: dict[str, Any], request: Callable[..., dict[str, Any]], timeout: float) -> Link:
        if not (self._shared_memory and description["may_send"]):
            return SocketLink(self._dialer, description, timeout)
        from adaptd.client.shared_link import SharedLink  # imports Numba

        SharedLink.load()  # first, since a ticket does not last as long as a compilation
        offer = request("share", set=description["set"], set_id=description["set_id"])
        if folder := self._dialer.endpoint.folder:  # a container may see the folder under another path
            offer["socket"] = str(folder / offer["socket"])
        return SharedLink(description, offer, timeout)

    def _complain(self, kept: _Kept, handle: OpenedSet, error: Refused) -> None:
        if str(error) != kept.complaint:
            kept.complaint, kept.set_id = str(error), 0
            log.warning("%s; the last values stay in use", error)
            self._post(handle, error.with_traceback(None))

    @staticmethod
    def _post(handle: OpenedSet, mail: Relink | Refused) -> None:
        handle.inbox.append(mail)
        handle.has_mail.set()
