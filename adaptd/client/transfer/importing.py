"""From a file into a set, all of it or nothing."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from adaptd.client.client import Client
from adaptd.client.transfer.entries import Entries, Entry
from adaptd.client.transfer.value_files import read_values
from adaptd.protocol.errors import Invalid, listing, quoted
from adaptd.protocol.layout import canonical, mismatch
from adaptd.schema.changes import same
from adaptd.schema.params import ParamSpec, require
from adaptd.schema.sets import SetSpec

_SAME_BOUND = 1e-6  # relative: a bound may have been through float32


def import_values(
    client: Client,
    name: str,
    file: str | os.PathLike,
    params: Sequence[str] = (),
    *,
    as_prior: bool = False,
    other_bounds: bool = False,
    immediate: bool = False,
    for_s: float | None = None,
) -> dict[str, Any]:
    """Assigns the values in a .json or .npz file to set `name`, or raises `Invalid` and changes nothing.

    params: names; by default all in the file
    as_prior: take the values without their certainty, as is always done with another machine's
    other_bounds: accept values that were learned within other bounds, provided that they lie within the set's
    for_s: only try them, for that many seconds

    Returns the receipt of `assign`, with the "params" imported, those of the set that were "left", the "machine" that
    the file names, and whether they came "as_prior". A pool always does, with the fleet's spread.
    """
    path, managed = Path(file), client.manage(name)
    try:
        values = read_values(path)
        entries = _chosen(values.params, params)
        spec = SetSpec.check(managed.spec())
        for param, entry in entries.items():
            _check_fits(param, entry, spec, other_bounds)
        named = {param: entry.value for param, entry in entries.items()}
        as_prior |= bool(values.pooled) or values.machine not in (None, client.request("hello").get("machine"))
        uncertainty = values.uncertainty(list(entries)) if values.pooled or not as_prior else None
        done = managed.assign(named, immediate, uncertainty, for_s=for_s)
    except Invalid as error:
        raise Invalid(f"{path}: {error}; nothing was imported", error.reason) from None
    left = [param for param in spec.params if param not in entries]
    return {**done, "params": list(entries), "left": left, "machine": values.machine, "as_prior": as_prior}


def _chosen(entries: Entries, params: Sequence[str]) -> Entries:
    names = [canonical(param) for param in params] or list(entries)
    if not names:
        raise Invalid("it holds no values")
    for name in names:
        if name not in entries:
            raise Invalid(f"no parameter {quoted(name)}; the file has {listing(entries)}", "unknown_param")
    return {name: entries[name] for name in names}


def _check_fits(name: str, entry: Entry, spec: SetSpec, other_bounds: bool) -> None:
    if name not in spec.params:
        message = f"the set has no parameter {quoted(name)}, but {listing(spec.params)}; name the ones to import"
        raise Invalid(message, "unknown_param")
    if problem := mismatch(name, entry.field, spec.layout.fields[name]):
        raise Invalid(f"{problem} as in the set")
    if not other_bounds:
        for key in ("min", "max"):
            _check_bound(name, key, getattr(entry, key), spec.params[name])


def _check_bound(name: str, key: str, stated: Any, param: ParamSpec) -> None:
    if stated is None or same(stated, getattr(param, key)):
        return
    if np.shape(stated) not in ((), param.dimensions, (param.size,)):
        raise Invalid(f"the {key} of {quoted(name)} has shape {np.shape(stated)}, not {param.dimensions}")
    theirs, ours = np.ravel(stated) if np.ndim(stated) else stated, param.flat(key)
    try:
        require(np.isclose(theirs, ours, rtol=_SAME_BOUND, atol=0), f"{key} {{}}, not {{}}", theirs, ours)
    except ValueError as error:
        raise Invalid(f"{quoted(name)} has {error} as in the set (--other-bounds accepts that)") from None
