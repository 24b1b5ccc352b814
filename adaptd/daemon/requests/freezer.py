"""`freeze` overtakes every request that is waiting or under way, and none of those can undo it."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Executor, Future, wait
from contextlib import suppress
from typing import Any

from adaptd.daemon.control.handlers import Caller, RequestType, handles
from adaptd.daemon.control.replies import Answer, TimeLimit
from adaptd.daemon.control.request_thread import RequestThread
from adaptd.daemon.hosting.freezes import note_command
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.requests.receipts import new_values
from adaptd.daemon.store.saver import Saver
from adaptd.protocol.errors import Refused
from adaptd.protocol.keys import Role
from adaptd.schema import requests

_Freeze = tuple[requests.OfParams, Caller]


def _is_locked(hosted: HostedSet) -> bool:
    if is_free := hosted.lock.acquire(blocking=False):
        hosted.lock.release()
    return not is_free


class Freezer:
    def __init__(self, registry: Registry, saver: Saver, request_thread: RequestThread, large: Executor) -> None:
        """Large sets are frozen in the thread `large`, since their engine may be in the middle of a long copy."""
        self._registry, self._saver, self._request_thread, self._large = registry, saver, request_thread, large
        # Freezes that skipped the queue. Each stays until its turn would have come, so that the command that is
        # running finds here exactly those that arrived after it.
        self._ahead_of_turn: deque[_Freeze] = deque()
        self._since: dict[object, list[_Freeze]] = {}  # for each `restore` or `rollback` under way, later freezes

    @handles(Role.NODE)
    def freeze(self, request: requests.OfParams, caller: Caller) -> Answer:
        """In the control socket's thread."""
        hosted, overtakes = self._registry.find(request.set), not self._request_thread.is_idle
        if hosted is None:  # it waits its turn, in case a `create` of the set is in the queue
            return self._request_thread.submit(lambda: self._answer(self._registry.get(request.set), request, caller))
        if overtakes:
            self._ahead_of_turn.append((request, caller))
            self._request_thread.submit(self._ahead_of_turn.popleft)
        for freezes in self._since.copy().values():
            freezes.append((request, caller))
        if not hosted.spec.is_large:
            return self._answer(hosted, request, caller)
        frozen: Future[Any] = self._large.submit(self._answer, hosted, request, caller)
        self._request_thread.submit(lambda: wait([frozen]))  # a later `resume` must not get there first
        return frozen

    def repeat_overtaking(self, hosted: HostedSet) -> None:
        """Call it after each command, which may have undone a freeze that overtook it. It repeats such freezes."""
        self._repeat(hosted, self._ahead_of_turn.copy())

    def overtakable(self, request_type: RequestType) -> RequestType:
        """Adds what `repeat_overtaking` does to a request that moves a set from the store's thread."""

        def handler(request: requests.OfSet, caller: Caller) -> Answer:
            def repeat(done: Future) -> None:
                freezes, hosted = self._since.pop(token), self._registry.find(request.set)
                if hosted and not done.cancelled() and not done.exception():
                    self._repeat(hosted, freezes)

            answer, token = request_type.handler(request, caller), object()
            assert isinstance(answer, TimeLimit)
            self._since[token] = []
            self._since[token].extend(self._ahead_of_turn.copy())
            answer.future.add_done_callback(repeat)
            return answer

        return request_type._replace(handler=handler)

    def note_resume(self, name: str) -> None:
        """Forgets this set's freezes from before a `resume`, so that none is repeated after it."""
        later = self._ahead_of_turn.copy()
        for freezes in self._since.copy().values():
            for freeze in [freeze for freeze in freezes if freeze[0].set == name and freeze not in later]:
                freezes.remove(freeze)

    def _repeat(self, hosted: HostedSet, freezes: Iterable[_Freeze]) -> None:
        overtaking = {tuple(r.params): (r, caller) for r, caller in freezes if r.set == hosted.name}
        for request, caller in overtaking.values():
            with suppress(Refused):  # its caller has been told
                self._apply(hosted, request, caller)

    def _answer(self, hosted: HostedSet, request: requests.OfParams, caller: Caller) -> Answer:
        self._apply(hosted, request, caller)
        is_locked = not self._request_thread.is_idle and _is_locked(hosted)
        return self._saver.once_saved_unless_behind(hosted.name, new_values(hosted, caller), is_locked)

    def _apply(self, hosted: HostedSet, request: requests.OfParams, caller: Caller) -> None:
        shows_trial = hosted.learner.state.shows_trial
        hosted.freeze(request.params)
        if not shows_trial:  # noting it would stop a lagging client on the trial's values
            note_command(self._registry, hosted, "freeze", request.params)
        self._saver.record(hosted.name, caller.name, "freeze", ", ".join(request.params) or "all")
