"""Carries the changes that `configure` made into a config that may have been edited since."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from adaptd.daemon.store.saved_sets import SavedSet
from adaptd.protocol.errors import Invalid
from adaptd.protocol.layout import Field
from adaptd.schema.changes import Path, described, same, shown
from adaptd.schema.sets import GuardSpec, SetSpec

_Table = dict[str, Any]
_Changes = dict[Path, Any]


def merged_spec(saved: SavedSet, declared: SetSpec) -> tuple[SetSpec, list[str]]:
    """The config wins where it was edited, and every live change that fits beside it stands. Also says what changed."""
    spec, dropped = (declared, []) if saved.spec is saved.declared else _merged(saved.declared, saved.spec, declared)
    notes = described(saved.spec, spec) + dropped
    if list(spec.params) != list(saved.spec.params) and spec.params.keys() == saved.spec.params.keys():
        notes.append("the parameters have a new order")
    return spec, notes


def _merged(old: SetSpec, live: SetSpec, new: SetSpec) -> tuple[SetSpec, list[str]]:
    old_settings, live_settings, settings = (spec.table() for spec in (old, live, new))
    if old.guard is None and live.guard and new.guard:  # both added a guard, perhaps with different keys
        old_settings["guard"] = dict(GuardSpec.model_construct())
    old_params, live_params, params = (table.pop("params") for table in (old_settings, live_settings, settings))
    conflicts: dict[Path, tuple[Any, str]] = {}

    def check(settings: _Table, params: _Table) -> None:
        fields = SetSpec.check({**settings, "params": params}).layout.fields
        if any(field.shape != new.layout.fields[name].shape for name, field in fields.items()):
            raise Invalid("it would change the parameter's shape")

    changes = dict(_unedited(old_settings, live_settings, settings))
    settings, refused = _applied(settings, changes, lambda table: check(table, params))
    for name in [name for name in params if name in old_params]:
        fields = old.layout.fields[name], new.layout.fields[name]
        own = dict(_unedited(old_params[name], live_params[name], params[name], (name,)))
        own = {path: value for path, value in own.items() if _means_the_same(value, *fields)}
        # One parameter at a time, since checking the whole set for each would take quadratic time.
        fitted, why = _applied({name: params[name]}, own, lambda table: check(settings, table))
        params |= fitted
        conflicts |= {("params", *path): (own[path], cause) for path, cause in why.items()}
    # A setting may have needed a parameter's change, as a higher rate_hz needs a higher max_rate.
    settings, refused = _applied(settings, {path: changes[path] for path in refused}, lambda t: check(t, params))
    conflicts |= {path: (changes[path], cause) for path, cause in refused.items()}
    notes = [
        f"the live change {'.'.join(path)} = {shown(value)} is dropped, since it contradicts the config: {cause}"
        for path, (value, cause) in conflicts.items()
    ]
    return SetSpec.check({**settings, "params": params}), notes


def _unedited(old: Any, live: Any, new: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The live changes of settings that the config has left as they were."""
    are_tables = all(isinstance(table, Mapping) for table in (old, live, new))
    # The settings of one optimizer or schedule mean nothing to another.
    if are_tables and old.get("name") == live.get("name") == new.get("name"):
        for key in new:
            yield from _unedited(old[key], live[key], new[key], (*path, key))
    elif same(old, new) and not same(old, live):
        yield path, live


def _means_the_same(value: Any, old: Field, new: Field) -> bool:
    """Whether a live change still makes sense: a number needs the same unit, and an array the same shape too."""
    other_unit = old.unit and new.unit and old.unit != new.unit
    return isinstance(value, bool) or not (other_unit or (np.ndim(value) and old.shape != new.shape))


def _applied(table: _Table, changes: _Changes, check: Callable[[_Table], None]) -> tuple[_Table, dict[Path, str]]:
    """`table` with all of `changes` that `check` accepts, and the reason against each of the others."""
    refused: dict[Path, str] = {}
    waiting = list(changes)
    while waiting:
        # All at once, all but one, then singly: a bound may fit only together with another.
        groups = [waiting, *([path for path in waiting if path != odd] for odd in waiting), *([p] for p in waiting)]
        for group in filter(None, groups):
            candidate = table
            for path in group:
                candidate = _with(candidate, path, changes[path])
            try:
                check(candidate)
            except Invalid as error:
                refused |= dict.fromkeys(group, str(error))
            else:
                table, waiting = candidate, [path for path in waiting if path not in group]
                break
        else:
            break
    return table, {path: refused[path] for path in waiting}


def _with(table: _Table, path: Path, value: Any) -> _Table:
    return {**table, path[0]: _with(table[path[0]], path[1:], value) if path[1:] else value}
