"""Brings up the sets of the config and of the store."""

import logging
import sqlite3
import time

from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.hosting.uncertainty import uncertainty_of
from adaptd.daemon.store import saved_sets
from adaptd.daemon.store.carry_over import carry_over
from adaptd.daemon.store.database import Database
from adaptd.daemon.store.live_changes import merged_spec
from adaptd.daemon.store.machines import is_foreign
from adaptd.daemon.store.save_tracker import rescue_name
from adaptd.daemon.store.saved_sets import SavedSet
from adaptd.daemon.store.saver import Saver
from adaptd.daemon.store.snapshots import Snapshot
from adaptd.optim.estimators.choice import estimator_for
from adaptd.optim.learner import Learner
from adaptd.optim.state.parts import State
from adaptd.protocol.errors import AdaptdError, quoted
from adaptd.schema.advice import advice
from adaptd.schema.changes import same, unlike_config
from adaptd.schema.config import Config
from adaptd.schema.sets import SetSpec
from adaptd.schema.uncertainty import Uncertainty

log = logging.getLogger("adaptd")


def bring_up(config: Config, database: Database, registry: Registry, saver: Saver) -> None:
    try:
        stored = dict.fromkeys(saved_sets.names(database) if database.check() else ())
        for name, spec in config.sets.items():
            for note in advice(name, spec):
                log.warning("%s", note)
            if name in stored:
                _resume(_read(database, name, saver), spec, "config", registry, saver)
            else:
                registry.add(name, registry.build(name, spec), spec, "config")
        for saved in (_read(database, name, saver) for name in stored if name not in config.sets):
            if saved.origin == "create":
                _resume(saved, saved.declared, "create", registry, saver)
            else:
                _leave_dormant(saved, registry, saver)
    except sqlite3.Error as error:
        raise database.unreadable(error) from None


def _read(database: Database, name: str, saver: Saver) -> SavedSet:
    saved = saved_sets.read(database, name)
    if not saved.machine:
        saver.tracker.note_unnamed()
    elif not saver.machine:
        raise AdaptdError(
            f"{database.name} was saved on machine {quoted(saved.machine)}, and was left as it is. Say which machine "
            "this is, with --machine or ADAPTD_MACHINE, or choose another --state"
        )
    return saved


def _start_afresh(saved: SavedSet, declared: SetSpec, origin: str, registry: Registry, saver: Saver) -> None:
    """Starts a set from its config, since its saved values and live changes are another machine's."""
    why = (
        f"its state was saved on machine {quoted(saved.machine)}, and this is {quoted(saver.machine)}, so it starts "
        f"from its config; the other values are kept as snapshot {quoted(_rescue(saved, 'other-machine', saver))}"
    )
    saver.record(saved.name, "daemon", "new_machine", why, level=logging.WARNING)
    if declared.persist:  # otherwise its first save erases the old state in any case
        saver.tracker.note_unserved(saved.name)
    registry.add(saved.name, registry.build(saved.name, declared), declared, origin)


def _resume(saved: SavedSet, declared: SetSpec, origin: str, registry: Registry, saver: Saver) -> None:
    if is_foreign(saved.machine, saver.machine):
        _start_afresh(saved, declared, origin, registry, saver)
        return
    spec, notes = merged_spec(saved, declared) if origin == "config" else (saved.spec, [])
    learner = registry.build(saved.name, spec)
    lost = not spec.persist
    if spec.persist:
        carried = carry_over(saved, learner)
        notes, lost = notes + carried.notes, carried.lost
    if lost:
        notes.append(f"the earlier values are kept as snapshot {quoted(_rescue(saved, 'before-edit', saver))}")
    for note in notes:
        saver.record(saved.name, "config", "edit", note)
    if origin == "config" and (unlike := unlike_config(declared, spec)):
        log.warning("set %s differs from its config, by live changes: %s", quoted(saved.name), "; ".join(unlike))
    counters = State(learner.state_layout, learner.state.block[: learner.state_layout.counters_bytes].copy())
    hosted = registry.add(saved.name, learner, declared, origin)
    # A partial batch on disk must not outlast this start, since a crash would bring it back a second time.
    if not (notes or saved.state.count("batched")) and origin == saved.origin and _same_spec(declared, saved.declared):
        saver.tracker.note_unchanged(hosted, counters)


def _same_spec(first: SetSpec, second: SetSpec) -> bool:
    return same(first.table(), second.table())


def _leave_dormant(saved: SavedSet, registry: Registry, saver: Saver) -> None:
    """Starting with the wrong config must lose nothing: the set resumes when a config has it again."""
    name = _rescue(saved, "left-config", saver)
    registry.dormant.add(saved.name)
    saver.tracker.note_unserved(saved.name)
    log.warning(
        "set %s is saved but not in the config, so it is not served; its values are also kept as snapshot %s",
        *(quoted(saved.name), quoted(name)),
    )


def _rescue(saved: SavedSet, why: str, saver: Saver) -> str:
    steps = int(saved.state.progress["steps"])
    values = saved.state.output.copy()
    snapshot = Snapshot(saved.spec.layout, values, time.time(), steps, _uncertainty(saved), saved.machine)
    name = rescue_name(why, snapshot)
    saver.tracker.rescue(saved.name, name, snapshot)
    return name


def _uncertainty(saved: SavedSet) -> Uncertainty | None:
    if not estimator_for(saved.spec.optimizer).has_knowledge:
        return None
    return uncertainty_of(saved.state.output, Learner(saved.spec), saved.state)
