"""The settings to compare, from settings whose values may be lists."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from adaptd.protocol.errors import Invalid, quoted
from adaptd.schema.changes import shown
from adaptd.schema.sets import SetSpec

MOST_VARIANTS = 64

Keys = tuple[str, ...]


class Variant(NamedTuple):
    label: str
    changes: dict[str, Any]  # as `configure` takes them


def variants(settings: Mapping[str, Any], spec: SetSpec) -> list[Variant]:
    """Every combination. A list or tuple gives alternatives, except for a list with a number for each element."""
    if "max_age" in settings:
        raise Invalid("max_age cannot be tried on a recording: an input that was stale then stays refused")
    choices = {keys: _alternatives(keys, value, spec) for keys, value in _leaves(settings, ())}
    if (count := math.prod(map(len, choices.values()))) > MOST_VARIANTS:
        raise Invalid(f"those lists make {count:,} combinations, past the limit of {MOST_VARIANTS}")
    return [_variant(dict(zip(choices, values, strict=True))) for values in product(*choices.values()) if choices]


def _leaves(table: Mapping[str, Any], keys: Keys) -> Iterator[tuple[Keys, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, (*keys, key))
        else:
            yield (*keys, key), value


def _alternatives(keys: Keys, value: Any, spec: SetSpec) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [value]
    if not value:
        raise Invalid(f"{quoted('.'.join(keys))} has an empty list")
    param = spec.params.get(keys[1]) if len(keys) == 3 and keys[0] == "params" else None
    shape: list[int] = []
    first = value
    while isinstance(first, list) and first:
        shape, first = [*shape, len(first)], first[0]
    return [value] if param and shape and tuple(shape) == tuple(param.dimensions) else list(value)


def _variant(values: Mapping[Keys, Any]) -> Variant:
    changes: dict[str, Any] = {}
    for (*path, last), value in values.items():
        table = changes
        for key in path:
            table = table.setdefault(key, {})
        table[last] = value
    words = {keys: str(value).lower() if isinstance(value, bool) else shown(value) for keys, value in values.items()}
    return Variant(" ".join(f"{'.'.join(keys)}={word}" for keys, word in words.items()), changes)
