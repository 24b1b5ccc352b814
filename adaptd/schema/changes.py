"""Comparing specs, and applying `configure` to one."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from adaptd.protocol.errors import Invalid, listing, quoted
from adaptd.schema.checked import folded
from adaptd.schema.optimizers import OPTIMIZER_KEYS
from adaptd.schema.params import ParamSpec
from adaptd.schema.sets import GuardSpec, SetSpec

Path = tuple[str, ...]
_SETTINGS = {*OPTIMIZER_KEYS, *SetSpec.__pydantic_fields__}
_FIXED = ("dtype", "clock")  # clients rely on them for as long as they have the set open


def same(first: Any, second: Any) -> bool:
    return next(differences(first, second), None) is None


def differences(old: Any, new: Any, path: Path = ()) -> Iterator[tuple[Path, Any, Any]]:
    """Each leaf of two spec tables that differs, with its old and new value."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from differences(old.get(key), new.get(key), (*path, key))
    elif isinstance(old, np.ndarray) or isinstance(new, np.ndarray):
        if not np.array_equal(old, new):
            yield path, old, new
    elif old != new:
        yield path, old, new


def shown(value: Any) -> str:
    """A setting or a value, short enough for a log line."""
    if isinstance(value, list):
        return f"({len(value):,} items)" if len(value) > 8 else f"[{', '.join(map(shown, value))}]"
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 8 else f"({value.size:,} numbers)"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {shown(item)}" for key, item in value.items() if item is not None) + "}"
    return "none" if value is None else str(value)


def described(old: SetSpec, new: SetSpec) -> list[str]:
    changes = differences(old.table(), new.table())
    return [f"{'.'.join(path)}: {shown(before)} -> {shown(after)}" for path, before, after in changes]


def unlike_config(declared: SetSpec, running: SetSpec) -> list[str]:
    """Each setting in which a running set differs from the config file, in words."""
    changes = () if running is declared else differences(declared.table(), running.table())
    return [f"{'.'.join(path)} is {shown(live)}, not {shown(filed)}" for path, filed, live in changes]


def configured(spec: SetSpec, changes: Mapping[str, Any], is_running: bool = True) -> SetSpec:
    """Optimizer settings may be given flat, tables are merged, and None brings back a default."""
    if not changes:
        raise Invalid("configure needs a setting to change, such as lr")
    for key in changes:
        if key not in _SETTINGS:
            raise Invalid(f"unknown key {quoted(key)}; {_where_it_goes(spec, key)}")
    table = _merged(spec.table(), {key: value for key, value in changes.items() if key not in OPTIMIZER_KEYS})
    optimizer = {key: value for key, value in changes.items() if key in OPTIMIZER_KEYS}
    if isinstance(table.get("optimizer"), Mapping):
        table = _merged(table, {"optimizer": optimizer})
    if isinstance(params := changes.get("params"), Mapping):
        for name in params:
            if spec.layout.known(name) != name:
                raise Invalid(f"write {quoted(name)} in its composed Unicode form")
    new = SetSpec.check(table)
    for key in _FIXED:
        if getattr(new, key) != getattr(spec, key):
            raise Invalid(f"{key} cannot change on a running set; edit the config and restart, or create another")
    if new.layout.fields != spec.layout.fields or (is_running and new.is_large != spec.is_large):
        raise Invalid("that changes the set's layout, units or engine; edit the config and restart, or create another")
    return new


def _where_it_goes(spec: SetSpec, key: str) -> str:
    for table, keys in (("guard", GuardSpec.__pydantic_fields__), ("params", spec.params)):
        if key in keys:
            return f"did you mean {quoted(f'{table}.{key}')}?"
    if key in ParamSpec.__pydantic_fields__:
        return f"did you mean {quoted(f'params.{next(iter(spec.params))}.{key}')}?"
    return (
        f"the keys are {listing([*(key for key, _ in spec.optimizer if key != 'name'), *SetSpec.__pydantic_fields__])}"
    )


def _merged(table: Mapping[str, Any], changes: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    result = dict(table)
    for key, change in changes.items():
        old = table.get(key)
        is_kind = depth == 0 and key in ("optimizer", "schedule")
        if is_kind and isinstance(change, str):
            change = {"name": change}
        if change is None and key in table:
            del result[key]
        elif isinstance(change, Mapping) and isinstance(old, Mapping):
            # Another kind starts from its own defaults: Adam's lr would not suit AdaDelta.
            replaces = is_kind and not same(folded(change.get("name", old.get("name"))), folded(old.get("name")))
            result[key] = dict(change) if replaces else _merged(old, change, depth + 1)
        else:
            result[key] = change
    return result
