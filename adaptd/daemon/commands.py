"""The operations that change a set. Each takes effect first, and is answered once it is on disk."""

import logging
from collections.abc import Callable
from typing import Any

from adaptd.daemon.advice import advice
from adaptd.daemon.changes import configured, described, differences, shown
from adaptd.daemon.freezer import Freezer
from adaptd.daemon.freezes import note_command
from adaptd.daemon.hosted import HostedSet, Reading
from adaptd.daemon.registry import Registry
from adaptd.daemon.server import Caller, Later, Operation, Reply
from adaptd.daemon.sharing import Sharing
from adaptd.daemon.store.saver import Saver
from adaptd.protocol import requests
from adaptd.protocol.errors import Refused, quoted
from adaptd.protocol.keys import Role
from adaptd.protocol.sets import SetSpec
from adaptd.protocol.uncertainty import placed

log = logging.getLogger("adaptd")


def with_frame(reading: Reading) -> Reply:
    """So that the caller's next read shows what its command did."""
    return {"frame": reading.frame.data}


def whole_or(names: list[str], **flags: bool) -> str:
    """A command's details for the history."""
    return " ".join([", ".join(names) or "all", *(f"({flag})" for flag, given in flags.items() if given)])


class Commands:
    def __init__(self, registry: Registry, sharing: Sharing, saver: Saver, freezer: Freezer) -> None:
        self._registry, self._sharing, self._saver, self._freezer = registry, sharing, saver, freezer

    def operations(self) -> dict[str, Operation]:
        return {
            "freeze": Operation(requests.OfParams, Role.NODE, self._freezer.freeze),
            "resume": Operation(requests.Resume, Role.OPERATOR, self._resume),
            "assign": Operation(requests.Assign, Role.OPERATOR, self._assign),
            "reset": Operation(requests.Reset, Role.OPERATOR, self._reset),
            "configure": Operation(requests.Configure, Role.OPERATOR, self._configure),
            "create": Operation(requests.Create, Role.OPERATOR, self._create),
            "delete": Operation(requests.OfSet, Role.OPERATOR, self._delete),
        }

    def _resume(self, request: requests.Resume, caller: Caller) -> Later:
        self._freezer.note_resume(request.set)
        detail = whole_or(request.params, clear_guard=request.clear_guard)
        return self._do(request, caller, "resume", detail, lambda s: s.resume(request.params, request.clear_guard))

    def _reset(self, request: requests.Reset, caller: Caller) -> Later:
        detail = whole_or(request.params, immediate=request.immediate)
        return self._do(request, caller, "reset", detail, lambda s: s.reset(request.params, request.immediate))

    def _assign(self, request: requests.Assign, caller: Caller) -> Later:
        hosted = self._registry.get(request.set)
        reading = hosted.assign(request.values, request.immediate, placed(request.uncertainty, hosted.spec.layout))
        note_command(self._registry, hosted, "assign", request.values if isinstance(request.values, dict) else ())
        detail = whole_or([shown(request.values)], immediate=request.immediate)
        return self._recorded(hosted.name, caller, "assign", detail, with_frame(reading))

    def _configure(self, request: requests.Configure, caller: Caller) -> Later:
        hosted = self._registry.get(request.set)
        new = configured(hosted.spec, request.changes)
        changes = described(hosted.spec, new)
        reply = {**with_frame(self._registry.reconfigure(hosted, new)), "changes": changes}
        return self._recorded(hosted.name, caller, "configure", "; ".join(changes) or "no change", reply)

    def _create(self, request: requests.Create, caller: Caller) -> Reply | Later:
        name, spec = request.set, SetSpec.check(request.spec, f"sets.{request.set}")
        if hosted := self._registry.find(name):
            return self._create_again(hosted, spec, caller)
        self._registry.add(name, self._registry.build(name, spec), spec, "create")
        self._saver.ledger.dormant.discard(name)
        for note in advice(name, spec):
            log.warning("%s", note)
        return self._recorded(name, caller, "create", f"{spec.layout.size:,} elements, {spec.optimizer.name}", {})

    def _create_again(self, hosted: HostedSet, spec: SetSpec, caller: Caller) -> Reply | Later:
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

    def _delete(self, request: requests.OfSet, caller: Caller) -> Later:
        if request.set in self._saver.ledger.dormant:
            self._saver.ledger.dormant.remove(request.set)
        else:
            hosted = self._registry.get(request.set)
            self._registry.remove(hosted)
            self._sharing.drop(hosted)
        return self._recorded(request.set, caller, "delete", "", {})

    def _do(self, request: Any, caller: Caller, op: str, detail: str, act: Callable[[HostedSet], Reading]) -> Later:
        hosted = self._registry.get(request.set)
        reading = act(hosted)
        note_command(self._registry, hosted, op, request.params)
        return self._recorded(hosted.name, caller, op, detail, with_frame(reading))

    def _recorded(self, name: str, caller: Caller, op: str, detail: str, reply: Reply) -> Later:
        self._saver.record(name, caller.name, op, detail)
        hosted = self._registry.find(name)
        if hosted and (frozen := self._freezer.repeat_overtaking(hosted)) and "frame" in reply:
            reply = {**reply, **with_frame(frozen)}
        return self._saver.once_saved(name, reply)
