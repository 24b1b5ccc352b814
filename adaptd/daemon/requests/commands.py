"""The requests that change a set. Each takes effect first, and is answered once it is on disk."""

import logging
from typing import Annotated, Any

from adaptd.daemon.control.handlers import Caller, handles
from adaptd.daemon.control.replies import Answer, Reply
from adaptd.daemon.hosting.engine_log import record_trial_endings
from adaptd.daemon.hosting.freezes import note_command
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.jobs import Reading
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.hosting.sharing import Sharing
from adaptd.daemon.requests.freezer import Freezer
from adaptd.daemon.store.saver import Saver
from adaptd.optim.commands import Command
from adaptd.optim.commands.apply import CommandKind
from adaptd.protocol.errors import Refused, quoted
from adaptd.protocol.keys import Role
from adaptd.schema import requests
from adaptd.schema.advice import advice
from adaptd.schema.changes import configured, described, differences, shown
from adaptd.schema.checked import Checked
from adaptd.schema.sets import SetSpec
from adaptd.schema.uncertainty import UncertaintyTable, placed

log = logging.getLogger("adaptd")


class Create(requests.OfSet):
    spec: requests.Table


class Resume(requests.OfParams):
    clear_guard: bool = False


class Assign(requests.Move):
    values: Annotated[Any, requests.AsArrays]
    uncertainty: UncertaintyTable | None = None


class Configure(requests.OfSet):
    changes: requests.Table


def with_frame(reading: Reading, caller: Caller) -> Reply:
    """A reply with the new values, so that the caller's next read shows what its command did."""
    trial = {"trial": reading.trial_id} if reading.trial_id else {}
    return {"frame": reading.frame_for(caller.takes_sections), **trial}


def history_detail(names: list[str], request: Checked) -> str:
    """The parameters that a command named, or "all", and the options that it had."""
    flags = [f"({key})" for key, value in request if value is True]
    trial = [f"(on trial for {for_s:g} s)"] if (for_s := getattr(request, "for_s", None)) else []
    return " ".join([", ".join(names) or "all", *flags, *trial])


def once_saved(saver: Saver, name: str, reply: Reply) -> Answer:
    """A trial is answered at once: nothing of it is saved, and its time is running."""
    return reply if "trial" in reply else saver.once_saved(name, reply)


class Commands:
    """For the request thread, which is the only one that replaces a set's learner."""

    def __init__(self, registry: Registry, sharing: Sharing, saver: Saver, freezer: Freezer) -> None:
        self._registry, self._sharing, self._saver, self._freezer = registry, sharing, saver, freezer

    @handles(Role.OPERATOR)
    def resume(self, request: Resume, caller: Caller) -> Answer:
        self._freezer.note_resume(request.set)
        hosted = self._registry.get(request.set)
        command = hosted.learner.hold_command(CommandKind.RESUME, request.params, request.clear_guard)
        return self._apply(hosted, command, request, caller)

    @handles(Role.OPERATOR)
    def reset(self, request: requests.MoveParams, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        return self._apply(hosted, hosted.learner.reset_command(request.params, request.immediate), request, caller)

    @handles(Role.OPERATOR)
    def promote(self, request: requests.MoveParams, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        if not hosted.spec.shadow:
            message = f"set {quoted(hosted.name)} is not in shadow, so it already publishes what it learns"
            raise Refused(message, "not_shadow")
        return self._apply(hosted, hosted.learner.promote_command(request.params, request.immediate), request, caller)

    @handles(Role.OPERATOR)
    def assign(self, request: Assign, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        uncertainty = placed(request.uncertainty, hosted.spec.layout)
        reading = hosted.assign(request.values, request.immediate, uncertainty, request.for_s)
        note_command(self._registry, hosted, "assign", request.values if isinstance(request.values, dict) else ())
        detail = history_detail([shown(request.values)], request)
        return self._recorded(hosted.name, caller, detail, with_frame(reading, caller))

    @handles(Role.OPERATOR)
    def keep(self, request: requests.OfTrial, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        reading = hosted.trials.keep(request.trial or hosted.trials.newest())
        return self._recorded(hosted.name, caller, "", with_frame(reading, caller))

    @handles(Role.NODE)
    def end_trial(self, request: requests.OfTrial, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        trial_id = request.trial or hosted.trials.newest()
        reading = hosted.trials.end(trial_id)
        reply = {**with_frame(reading or hosted.read(), caller), "trial": trial_id}
        reply["ended"] = hosted.trials.ending(trial_id)
        return self._recorded(hosted.name, caller, "", reply) if reading else reply

    @handles(Role.OPERATOR)
    def configure(self, request: Configure, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        new = configured(hosted.spec, request.changes)
        changes, goes_live = described(hosted.spec, new), hosted.spec.shadow and not new.shadow
        reply = {**with_frame(self._registry.reconfigure(hosted, new), caller), "changes": changes}
        if goes_live:
            note_command(self._registry, hosted, "promote", ())
        return self._recorded(hosted.name, caller, "; ".join(changes) or "no change", reply)

    @handles(Role.OPERATOR)
    def create(self, request: Create, caller: Caller) -> Answer:
        name, spec = request.set, SetSpec.check(request.spec, f"sets.{request.set}")
        if hosted := self._registry.find(name):
            return self._create_again(hosted, spec, caller)
        self._registry.add(name, self._registry.build(name, spec), spec, "create")
        for note in advice(name, spec):
            log.warning("%s", note)
        return self._recorded(name, caller, f"{spec.layout.size:,} elements, {spec.optimizer.name}", {})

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
        return self._recorded(hosted.name, caller, "again, with a new init; what was learned is kept", {})

    @handles(Role.OPERATOR)
    def delete(self, request: requests.OfSet, caller: Caller) -> Answer:
        if request.set in self._registry.dormant:
            self._registry.dormant.remove(request.set)
        else:
            hosted = self._registry.get(request.set)
            self._registry.remove(hosted)
            self._sharing.drop(hosted)
        return self._recorded(request.set, caller, "", {})

    def _apply(self, hosted: HostedSet, command: Command, request: requests.OfParams, caller: Caller) -> Answer:
        """All that a command on named parameters needs: the engine, a trial with `for_s`, the history and the save."""
        reading = hosted.apply_or_try(command, getattr(request, "for_s", None))
        note_command(self._registry, hosted, caller.op, request.params)
        return self._recorded(hosted.name, caller, history_detail(request.params, request), with_frame(reading, caller))

    def _recorded(self, name: str, caller: Caller, detail: str, reply: Reply) -> Answer:
        hosted = self._registry.find(name)
        record_trial_endings(self._saver, hosted)
        self._saver.record(name, caller.name, caller.op, detail)
        if hosted and (frozen := self._freezer.repeat_overtaking(hosted)) and "frame" in reply:
            reply = {**reply, **with_frame(frozen, caller)}
        return once_saved(self._saver, name, reply)
