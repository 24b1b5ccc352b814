"""The requests on snapshots, automatic saves and the history. They run in the store's thread."""

import time
from functools import partial
from typing import Annotated, Any

import numpy as np
import pydantic

from adaptd.daemon.control.handlers import Caller, RequestType, handles, request_types
from adaptd.daemon.control.replies import Answer, Reply, TimeLimit, unless_late
from adaptd.daemon.hosting.freezes import note_command
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.hosting.status import LISTED_ELEMENTS
from adaptd.daemon.hosting.validation import checked_values
from adaptd.daemon.requests.receipts import history_detail, receipt, record
from adaptd.daemon.store.machines import is_foreign
from adaptd.daemon.store.saver import DISK_PATIENCE, Saver
from adaptd.daemon.store.snapshots import Snapshot
from adaptd.protocol.errors import Invalid, Refused, quoted
from adaptd.protocol.keys import Role
from adaptd.protocol.layout import Field, mismatch
from adaptd.protocol.summary import summary
from adaptd.schema import requests
from adaptd.schema.checked import Checked, Name, NotNegative, PositiveCount
from adaptd.schema.uncertainty import UncertaintyTable, placed


class ListSnapshots(requests.OfSet):
    saves_of: list[str] | None = None  # also give these parameters' automatic saves; an empty list means all


class TakeSnapshot(requests.OfSnapshot):
    values: Annotated[requests.Table, requests.AsArrays] | None = None  # to store instead of the present ones
    uncertainty: UncertaintyTable | None = None  # of `values`


class Restore(requests.MoveParams):
    name: Name


class Rollback(requests.MoveParams):
    ago: NotNegative


class Diff(requests.OfSnapshot):
    other: Name | None = None  # the present values where there is none


class ListHistory(Checked):
    set: Name | None = None
    limit: Annotated[PositiveCount, pydantic.Field(le=10_000)] = 50


class SnapshotRequests:
    def __init__(self, registry: Registry, saver: Saver) -> None:
        self._registry, self._saver, self._snapshots = registry, saver, saver.snapshots

    def in_store_thread(self) -> dict[str, RequestType]:
        return {op: kind._replace(handler=partial(self._submit, kind)) for op, kind in request_types(self).items()}

    def _submit(self, kind: RequestType, request: Any, caller: Caller) -> TimeLimit:
        # A request that a stuck disk holds up is refused, so that it cannot move a robot at some later time.
        return unless_late(self._saver.submit(lambda: kind.handler(request, caller)), DISK_PATIENCE)

    @handles(Role.OPERATOR)
    def snapshot(self, request: TakeSnapshot, caller: Caller) -> Reply:
        hosted = self._registry.get(request.set)
        snapshot = _present(hosted)
        if request.values is not None:
            names, given = checked_values(hosted, request.values)
            snapshot.layout.scatter({name: snapshot.layout.fields[name].of(given) for name in names}, snapshot.values)
            others = [name for name in snapshot.layout.fields if name not in names]
            # The set's uncertainty holds only for the parameters that keep their present values.
            kept = snapshot.uncertainty and snapshot.uncertainty.moved(snapshot.layout, snapshot.layout, others)
            snapshot = snapshot._replace(uncertainty=placed(request.uncertainty, snapshot.layout) or kept)
        self._snapshots.keep(hosted.name, request.name, snapshot)
        return self._noted(hosted.name, caller, request.name)

    @handles(Role.OPERATOR)
    def delete_snapshot(self, request: requests.OfSnapshot, caller: Caller) -> Reply:
        self._snapshots.delete(request.set, request.name)
        return self._noted(request.set, caller, request.name)

    @handles(Role.OPERATOR)
    def restore(self, request: Restore, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        snapshot = self._snapshots.named(hosted.name, request.name)
        if as_prior := is_foreign(snapshot.machine, self._saver.machine):
            snapshot = snapshot._replace(uncertainty=None)
        reply = _go_back(self._registry, hosted, snapshot, request.params, request)
        record(self._saver, hosted, caller, f"{request.name}: {_chosen(reply, request)}{' (as a prior)' * as_prior}")
        return receipt(self._saver, hosted, caller, **reply, as_prior=as_prior)

    @handles(Role.OPERATOR)
    def rollback(self, request: Rollback, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        # A parameter with persist = false, such as a payload, is rolled back only if it is named.
        names = request.params or [name for name, param in hosted.spec.params.items() if param.persist]
        if not hosted.spec.persist or not names:
            raise Refused(f"set {quoted(hosted.name)} has persist = false, so it has no automatic saves", "no_save")
        snapshot = self._snapshots.before(hosted.name, time.time() - request.ago)
        names = request.params or [name for name in names if name in snapshot.layout.fields] or names
        reply, ago = _go_back(self._registry, hosted, snapshot, names, request), time.time() - snapshot.time
        record(self._saver, hosted, caller, f"to {ago:.1f} s ago: {_chosen(reply, request)}")
        return receipt(self._saver, hosted, caller, **reply, ago=ago)

    @handles(Role.MONITOR)
    def snapshots(self, request: ListSnapshots, caller: Caller) -> Reply:
        if not (snapshots := self._snapshots.listing(request.set)):
            self._registry.get(request.set)  # raises for a mistyped name; a deleted set may have snapshots
        if request.saves_of is None:
            return {"snapshots": snapshots}
        layout, saves = self._registry.get(request.set).spec.layout, self._snapshots.automatic(request.set)
        names = [layout.known(name) for name in request.saves_of] or layout.fields
        courses = {name: _course(saves, name, layout.fields[name]) for name in names}
        return {"snapshots": snapshots, "saves": courses, "time": time.time()}

    @handles(Role.MONITOR)
    def snapshot_values(self, request: requests.OfSnapshot, caller: Caller) -> Reply:
        snapshot = self._snapshots.named(request.set, request.name)
        units = {name: field.unit for name, field in snapshot.layout.fields.items()}
        uncertainty = snapshot.uncertainty and snapshot.uncertainty.table(snapshot.layout)
        values, machine = snapshot.layout.split(snapshot.values), snapshot.machine or self._saver.machine
        return {"values": values, "units": units, "uncertainty": uncertainty, "machine": machine}

    @handles(Role.MONITOR)
    def diff(self, request: Diff, caller: Caller) -> Reply:
        first = self._snapshots.named(request.set, request.name)
        if request.other is None:
            second = _present(self._registry.get(request.set))
        else:
            second = self._snapshots.named(request.set, request.other)
        before, after = first.layout.split(first.values), second.layout.split(second.values)
        return {"params": {name: _difference(before.get(name), after.get(name)) for name in {**after, **before}}}

    @handles(Role.MONITOR)
    def history(self, request: ListHistory, caller: Caller) -> Reply:
        if not (history := self._saver.history.newest(request.set, request.limit)) and request.set:
            self._registry.get(request.set)
        return {"history": history}

    def _noted(self, name: str, caller: Caller, detail: str) -> Reply:
        """Records a request that changed only the store, and gives its reply."""
        self._saver.record(name, caller.name, caller.op, detail)
        self._saver.save_history()
        return {"saved": self._saver.on_disk}


def _chosen(reply: Reply, request: requests.Move) -> str:
    return history_detail(reply["params"] if reply["left"] else [], request)


def _present(hosted: HostedSet) -> Snapshot:
    values, capture = hosted.own_values()
    steps = int(capture.state.progress["steps"])
    return Snapshot(hosted.spec.layout, values, time.time(), steps, capture.uncertainty_of(values))


def _go_back(registry: Registry, hosted: HostedSet, snapshot: Snapshot, names: list[str], how: requests.Move) -> Reply:
    """Without `names`, restores each parameter that both the set and the snapshot have."""
    layout, kept = hosted.spec.layout, snapshot.layout.fields
    chosen = [layout.known(name) for name in names] or [name for name in layout.fields if name in kept]
    for name in chosen or layout.fields:
        if problem := mismatch(name, kept.get(name), layout.fields[name]):
            raise Invalid(f"the saved values do not fit: {problem}; name the parameters to restore")
    values = {name: kept[name].of(snapshot.values) for name in chosen}
    uncertainty = snapshot.uncertainty and snapshot.uncertainty.moved(snapshot.layout, layout, chosen)
    try:
        trial_id = hosted.assign(values, how.immediate, uncertainty, how.for_s)
    except Invalid as error:
        way_out = "widen its bounds, or name the parameters to restore"
        raise Invalid(f"the saved values do not fit: {error}; {way_out}", error.reason) from None
    note_command(registry, hosted, "assign", values)
    left = [name for name in layout.fields if name not in values]
    return {"trial_id": trial_id, "params": list(values), "left": left}


def _reported(part: Any) -> Any:
    return None if part is None else part.tolist() if part.size <= LISTED_ELEMENTS else summary(part.ravel())


def _course(saves: list[Snapshot], name: str, field: Field) -> list[dict[str, Any]]:
    """A parameter in each save that has it with its present shape and unit."""
    return [
        {
            "time": save.time,
            "value": _reported(np.ravel(kept.of(save.values))),
            "std": _reported(save.uncertainty and np.ravel(kept.of(save.uncertainty.std))),
        }
        for save in saves
        if (kept := save.layout.fields.get(name)) and not mismatch(name, kept, field)
    ]


def _difference(before: Any, after: Any) -> dict[str, Any]:
    comparable = before is not None and after is not None and before.shape == after.shape
    change = np.asarray(after, float) - before if comparable else None
    largest = None if change is None else float(np.abs(change).max())
    return {"before": _reported(before), "after": _reported(after), "change": _reported(change), "largest": largest}
