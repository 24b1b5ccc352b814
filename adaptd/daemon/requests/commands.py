"""The requests that change a set. Each takes effect first, and is answered once it is on disk."""

import logging
from typing import Annotated, Any

from adaptd.daemon.control.handlers import Caller, handles
from adaptd.daemon.control.replies import Answer
from adaptd.daemon.hosting.freezes import note_command
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.hosting.sharing import Sharing
from adaptd.daemon.requests.freezer import Freezer
from adaptd.daemon.requests.receipts import history_detail, receipt, record
from adaptd.daemon.store.saver import Saver
from adaptd.optim.commands import Command
from adaptd.optim.commands.apply import CommandKind
from adaptd.protocol.errors import Refused, quoted
from adaptd.protocol.keys import Role
from adaptd.schema import requests
from adaptd.schema.advice import advice
from adaptd.schema.changes import configured, described, differences, shown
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
        trial_id = hosted.assign(request.values, request.immediate, uncertainty, request.for_s)
        note_command(self._registry, hosted, "assign", request.values if isinstance(request.values, dict) else ())
        self._record(hosted, caller, history_detail([shown(request.values)], request))
        return receipt(self._saver, hosted, caller, trial_id)

    @handles(Role.OPERATOR)
    def keep(self, request: requests.OfTrial, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        hosted.trials.keep(request.trial or hosted.trials.newest())
        self._record(hosted, caller, "")
        return receipt(self._saver, hosted, caller)

    @handles(Role.NODE)
    def end_trial(self, request: requests.OfTrial, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        trial_id = request.trial or hosted.trials.newest()
        if hosted.trials.end(trial_id):
            self._record(hosted, caller, "")
        return receipt(self._saver, hosted, caller, trial_id, ended=hosted.trials.ending(trial_id))

    @handles(Role.OPERATOR)
    def configure(self, request: Configure, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        new = configured(hosted.spec, request.changes)
        changes, goes_live = described(hosted.spec, new), hosted.spec.shadow and not new.shadow
        self._registry.reconfigure(hosted, new)
        if goes_live:
            note_command(self._registry, hosted, "promote", ())
        self._record(hosted, caller, "; ".join(changes) or "no change")
        return receipt(self._saver, hosted, caller, changes=changes)

    @handles(Role.OPERATOR)
    def create(self, request: Create, caller: Caller) -> Answer:
        name, spec = request.set, SetSpec.check(request.spec, f"sets.{request.set}")
        if hosted := self._registry.find(name):
            return self._create_again(hosted, spec, caller)
        hosted = self._registry.add(name, self._registry.build(name, spec), spec, "create")
        for note in advice(name, spec):
            log.warning("%s", note)
        self._record(hosted, caller, f"{spec.layout.size:,} elements, {spec.optimizer.name}")
        return self._saver.once_saved(name, {})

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
        self._record(hosted, caller, "again, with a new init; what was learned is kept")
        return self._saver.once_saved(hosted.name, {})

    @handles(Role.OPERATOR)
    def delete(self, request: requests.OfSet, caller: Caller) -> Answer:
        if request.set in self._registry.dormant:
            self._registry.dormant.remove(request.set)
        else:
            hosted = self._registry.get(request.set)
            self._registry.remove(hosted)
            self._sharing.drop(hosted)
        self._saver.record(request.set, caller.name, caller.op, "")
        return self._saver.once_saved(request.set, {})

    def _apply(self, hosted: HostedSet, command: Command, request: requests.OfParams, caller: Caller) -> Answer:
        """Runs a command on named parameters, as a trial if it has `for_s`, and records, saves and answers it."""
        trial_id = hosted.apply_or_try(command, getattr(request, "for_s", None))
        note_command(self._registry, hosted, caller.op, request.params)
        self._record(hosted, caller, history_detail(request.params, request))
        return receipt(self._saver, hosted, caller, trial_id)

    def _record(self, hosted: HostedSet, caller: Caller, detail: str) -> None:
        record(self._saver, hosted, caller, detail)
        self._freezer.repeat_overtaking(hosted)
