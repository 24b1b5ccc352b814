"""Logs what the engines can only count: refused inputs, guard trips and the ends of trials."""

import logging
from collections import Counter

from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.jobs import capture_sets
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.hosting.status import guard_reason, refusal_counts
from adaptd.daemon.hosting.trials import explained
from adaptd.daemon.store.saver import Saver
from adaptd.protocol.errors import quoted
from adaptd.protocol.frames import EXPLANATIONS, Reason

log = logging.getLogger("adaptd")

INTERVAL = 0.5
_QUIET_ROUNDS = 20  # at least so many rounds lie between two log lines about one set's refusals


def record_trial_endings(saver: Saver, hosted: HostedSet) -> None:
    for ending in hosted.trials.take_unreported():
        saver.record(hosted.name, "daemon", "end_trial", explained(ending))


class EngineLog:
    def __init__(self, registry: Registry, saver: Saver) -> None:
        self._registry, self._saver = registry, saver
        self._round = 0
        self._logged: dict[object, tuple[Counter[str], int]] = {}  # the counts logged so far, and when to log again
        self._tripped = {hosted.set_id for hosted in registry.all() if hosted.learner.state.is_tripped}
        for hosted in registry.all():
            if reason := guard_reason(hosted.learner.state):
                log.warning("set %s is still frozen by its guard: %s", quoted(hosted.name), reason)

    def update(self) -> None:
        self._round += 1
        sets, logged, self._logged = self._registry.all(), self._logged, {}
        for engine in self._registry.engines:
            self._log_refusals(engine, f"the {engine.name} engine", refusal_counts(engine.strays), logged)
        tripped = set()
        for hosted in sets:
            counts = refusal_counts(hosted.engine.answers(hosted.set_id))
            self._log_refusals(hosted.set_id, f"set {quoted(hosted.name)}", counts, logged)
            record_trial_endings(self._saver, hosted)
            if hosted.learner.state.is_tripped:
                tripped.add(hosted.set_id)
                for capture in capture_sets([hosted], arrays=False) if hosted.set_id not in self._tripped else ():
                    self._report_trip(hosted.name, guard_reason(capture.state))
        self._tripped = tripped

    def _report_trip(self, name: str, reason: str | None) -> None:
        log.warning("set %s went back to its last good values and is frozen: %s", quoted(name), reason)
        self._saver.record(name, "guard", "trip", reason or "")
        self._saver.save_soon(name)

    def _log_refusals(self, key: object, who: str, counts: dict[str, int], logged: dict) -> None:
        counts.pop("frozen", None)  # sending to a frozen set is no fault
        if not counts:
            return
        before, next_line = self._logged[key] = logged.get(key, (Counter(), 0))
        if self._round >= next_line and (new := Counter(counts) - before):
            self._logged[key] = (Counter(counts), self._round + _QUIET_ROUNDS)
            for word, count in new.items():
                log.warning("%s refused %s input(s) as %s: %s", who, count, word, EXPLANATIONS[Reason[word.upper()]])
