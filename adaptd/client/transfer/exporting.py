"""From a set or a snapshot to a file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adaptd.client.client import Client
from adaptd.client.transfer.config_file import write_config
from adaptd.client.transfer.entries import Entries, Entry
from adaptd.client.transfer.ros_file import EVERY_NODE, write_ros
from adaptd.client.transfer.value_files import write_json, write_npz
from adaptd.client.transfer.whole_file import already_there, whole_file
from adaptd.protocol.errors import Invalid, Refused
from adaptd.protocol.layout import Layout, mismatch
from adaptd.protocol.sets import SetSpec

_WRITERS = {".json": write_json, ".npz": write_npz, ".yaml": write_ros, ".yml": write_ros}


def export_values(
    client: Client,
    name: str,
    file: str | os.PathLike,
    params: Sequence[str] = (),
    *,
    snapshot: str | None = None,
    node: str | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Writes set `name` in the format that `file` ends in, and returns the "params" and "files" written.

    params: names; by default all
    snapshot: its values rather than the present ones
    node: the node that a ROS 2 parameter file is for; by default every node
    force: replace a file that exists
    """
    path = Path(file)
    suffix = path.suffix.lower()
    writer = _WRITERS.get(suffix)
    if writer is None and suffix != ".toml":
        raise Invalid(f"{path}: the name must end in .json, .npz, .yaml (ROS 2 parameters) or .toml (a config)")
    if node is not None and writer is not write_ros:
        raise Invalid("only a ROS 2 parameter file (.yaml) names a node")
    if os.path.lexists(path) and not force:
        raise already_there(path)
    spec = _spec(client, name, required=snapshot is None or writer is None)
    entries = _chosen(_entries(client, name, snapshot, spec), params)
    beside = []
    if writer:
        with whole_file(path, force) as output:
            writer(output, (node or EVERY_NODE) if writer is write_ros else name, entries)
    elif spec:
        beside = write_config(path, force, name, spec, entries)
    return {"params": list(entries), "files": [str(written) for written in (path, *beside)]}


def _spec(client: Client, name: str, required: bool) -> SetSpec | None:
    try:
        return SetSpec.check(client.manage(name).spec())
    except Refused as error:
        if required or error.reason != "unknown_set":
            raise
        return None  # snapshots outlive their set


def _entries(client: Client, name: str, snapshot: str | None, spec: SetSpec | None) -> Entries:
    declared = spec.params if spec else {}
    if snapshot is None:
        values = client.request("get", set=name, binary=True)["values"]
        units = {param: declared[param].unit for param in declared}
    else:
        reply = client.request("snapshot_values", set=name, name=snapshot)
        values, units = reply["values"], reply["units"]
    entries = {}
    for param, value in values.items():
        entry = Entry(value=value, unit=units.get(param))
        if spec and param in declared and not mismatch(param, entry.field, spec.layout.fields[param]):
            entry = entry.model_copy(update={"min": declared[param].min, "max": declared[param].max})
        entries[param] = entry
    return entries


def _chosen(entries: Entries, params: Sequence[str]) -> Entries:
    layout = Layout((name, entry.field.shape, entry.unit) for name, entry in entries.items())
    return {name: entries[name] for name in map(layout.known, params)} or entries
