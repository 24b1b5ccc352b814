"""The requests that change a set. Each takes effect first, and is answered once it is on disk."""

import logging
from collections.abc import Callable
from typing import Any

from adaptd.daemon.control.replies import Answer, Reply
from adaptd.daemon.control.server import Caller, RequestType
from adaptd.daemon.hosting.engine_log import record_trial_endings
from adaptd.daemon.hosting.freezes import note_command
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.jobs import Reading
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.hosting.sharing import Sharing
from adaptd.daemon.requests.freezer import Freezer
from adaptd.daemon.store.saver import Saver
from adaptd.protocol.errors import Refused, quoted
from adaptd.protocol.keys import Role
from adaptd.schema import requests
from adaptd.schema.advice import advice
from adaptd.schema.changes import configured, described, differences, shown
from adaptd.schema.sets import SetSpec
from adaptd.schema.uncertainty import placed

log = logging.getLogger("adaptd")


def with_frame(reading: Reading, caller: Caller) -> Reply:
    """A reply with the new values, so that the caller's next read shows what its command did."""
    trial = {"trial": reading.trial_id} if reading.trial_id else {}
    return {"frame": reading.frame_for(caller.takes_sections), **trial}


def history_detail(names: list[str], **flags: bool) -> str:
    """The parameters that a command named, or "all", and the flags that it had."""
    return " ".join([", ".join(names) or "all", *(f"({flag})" for flag, given in flags.items() if given)])


def move_detail(names: list[str], request: requests.Move) -> str:
    trial = "" if request.for_s is None else f" (on trial for {request.for_s:g} s)"
    return history_detail(names, immediate=request.immediate) + trial


def once_saved(saver: Saver, name: str, reply: Reply) -> Answer:
    """A trial is answered at once: nothing of it is saved, and its time is running."""
    return reply if "trial" in reply else saver.once_saved(name, reply)


class Commands:
    def __init__(self, registry: Registry, sharing: Sharing, saver: Saver, freezer: Freezer) -> None:
        self._registry, self._sharing, self._saver, self._freezer = registry, sharing, saver, freezer

    def request_types(self) -> dict[str, RequestType]:
        return {
            "freeze": RequestType(requests.OfParams, Role.NODE, self._freezer.freeze),
            "resume": RequestType(requests.Resume, Role.OPERATOR, self._resume),
            "assign": RequestType(requests.Assign, Role.OPERATOR, self._assign),
            "reset": RequestType(requests.MoveParams, Role.OPERATOR, self._reset),
            "promote": RequestType(requests.MoveParams, Role.OPERATOR, self._promote),
            "keep": RequestType(requests.OfTrial, Role.OPERATOR, self._keep),
            "end_trial": RequestType(requests.OfTrial, Role.NODE, self._end_trial),
            "configure": RequestType(requests.Configure, Role.OPERATOR, self._configure),
            "create": RequestType(requests.Create, Role.OPERATOR, self._create),
            "delete": RequestType(requests.OfSet, Role.OPERATOR, self._delete),
        }

    def _resume(self, request: requests.Resume, caller: Caller) -> Answer:
        self._freezer.note_resume(request.set)
        detail = history_detail(request.params, clear_guard=request.clear_guard)
        return self._do(request, caller, "resume", detail, lambda s: s.resume(request.params, request.clear_guard))

    def _reset(self, request: requests.MoveParams, caller: Caller) -> Answer:
        arguments, detail = (request.params, request.immediate, request.for_s), move_detail(request.params, request)
        return self._do(request, caller, "reset", detail, lambda hosted: hosted.reset(*arguments))

    def _promote(self, request: requests.MoveParams, caller: Caller) -> Answer:
        arguments, detail = (request.params, request.immediate, request.for_s), move_detail(request.params, request)
        return self._do(request, caller, "promote", detail, lambda hosted: hosted.promote(*arguments))

    def _keep(self, request: requests.OfTrial, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        return self._recorded(
            hosted.name,
            caller,
            "keep",
            "",
            with_frame(hosted.trials.keep(request.trial or hosted.trials.newest()), caller),
        )

    def _end_trial(self, request: requests.OfTrial, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        trial_id = request.trial or hosted.trials.newest()
        reading = hosted.trials.end(trial_id)
        reply = with_frame(reading or hosted.read(), caller) | {
            "trial": trial_id,
            "ended": hosted.trials.ending(trial_id),
        }
        return self._recorded(hosted.name, caller, "end_trial", "", reply) if reading else reply

    def _assign(self, request: requests.Assign, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        uncertainty = placed(request.uncertainty, hosted.spec.layout)
        reading = hosted.assign(request.values, request.immediate, uncertainty, request.for_s)
        note_command(self._registry, hosted, "assign", request.values if isinstance(request.values, dict) else ())
        detail = move_detail([shown(request.values)], request)
        return self._recorded(hosted.name, caller, "assign", detail, with_frame(reading, caller))

    def _configure(self, request: requests.Configure, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        new = configured(hosted.spec, request.changes)
        changes, goes_live = described(hosted.spec, new), hosted.spec.shadow and not new.shadow
        reply = {**with_frame(self._registry.reconfigure(hosted, new), caller), "changes": changes}
        if goes_live:
            note_command(self._registry, hosted, "promote", ())
        return self._recorded(hosted.name, caller, "configure", "; ".join(changes) or "no change", reply)

    def _create(self, request: requests.Create, caller: Caller) -> Answer:
        name, spec = request.set, SetSpec.check(request.spec, f"sets.{request.set}")
        if hosted := self._registry.find(name):
            return self._create_again(hosted, spec, caller)
        self._registry.add(name, self._registry.build(name, spec), spec, "create")
        for note in advice(name, spec):
            log.warning("%s", note)
        return self._recorded(name, caller, "create", f"{spec.layout.size:,} elements, {spec.optimizer.name}", {})

    def _create_again(self, hosted: HostedSet, spec: SetSpec, caller: Caller) -> Answer:
        changes = list(differences(hosted.declared.table(), spec.table()))
        others = [
            f"{'.'.join(path)} is {shown(old)}, not {shown(new)}"
            for path, old, new in changes
            if len(path) != 3 or path[-1] != "init"
        ]
        if others or list(spec.layout.fields.items()) != list(hosted.spec.layout.fields.items()):
            how = others[0] if others else "its parameters have another order or shape"
            raise Refused(f"set {quoted(hosted.name)} exists, and {how}; configure it, or delete it first", "exists")
        if not changes:
            return self._saver.once_saved(hosted.name, {})
        inits = {path[1]: {"init": new} for path, _, new in changes}
        with hosted.lock:  # a save must see both changes or neither
            self._registry.reconfigure(hosted, configured(hosted.spec, {"params": inits}))
            if hosted.origin == "create":
                hosted.declared = spec
        return self._recorded(hosted.name, caller, "create", "again, with a new init; what was learned is kept", {})

    def _delete(self, request: requests.OfSet, caller: Caller) -> Answer:
        if request.set in self._registry.dormant:
            self._registry.dormant.remove(request.set)
        else:
            hosted = self._registry.get(request.set)
            self._registry.remove(hosted)
            self._sharing.drop(hosted)
        return self._recorded(request.set, caller, "delete", "", {})

    def _do(self, request: Any, caller: Caller, op: str, detail: str, act: Callable[[HostedSet], Reading]) -> Answer:
        hosted = self._registry.get(request.set)
        reading = act(hosted)
        note_command(self._registry, hosted, op, request.params)
        return self._recorded(hosted.name, caller, op, detail, with_frame(reading, caller))

    def _recorded(self, name: str, caller: Caller, op: str, detail: str, reply: Reply) -> Answer:
        hosted = self._registry.find(name)
        record_trial_endings(self._saver, hosted)
        self._saver.record(name, caller.name, op, detail)
        if hosted and (frozen := self._freezer.repeat_overtaking(hosted)) and "frame" in reply:
            reply = {**reply, **with_frame(frozen, caller)}
        return once_saved(self._saver, name, reply)
