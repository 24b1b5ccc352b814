"""From a set or a snapshot to a file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adaptd.client.client import Client
from adaptd.client.transfer.config_file import write_config
from adaptd.client.transfer.entries import Entry, ValuesFile
from adaptd.client.transfer.ros_file import EVERY_NODE, write_ros
from adaptd.client.transfer.value_files import WRITERS
from adaptd.client.transfer.whole_file import already_there, whole_file
from adaptd.protocol.errors import Invalid, Refused
from adaptd.protocol.layout import mismatch
from adaptd.schema.sets import SetSpec

_ROS_SUFFIXES = (".yaml", ".yml")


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
    if suffix not in (*WRITERS, *_ROS_SUFFIXES, ".toml"):
        raise Invalid(f"{path}: the name must end in .json, .npz, .yaml (ROS 2 parameters) or .toml (a config)")
    if node is not None and suffix not in _ROS_SUFFIXES:
        raise Invalid("only a ROS 2 parameter file (.yaml) names a node")
    if os.path.lexists(path) and not force:
        raise already_there(path)
    spec = _spec(client, name, required=snapshot is None or suffix == ".toml")
    values = _values(client, name, snapshot, spec)
    values = values.only(list(dict.fromkeys(map(values.layout.known, params)))) if params else values
    beside = []
    if suffix == ".toml" and spec:
        beside = write_config(path, force, name, spec, values)
    else:
        with whole_file(path, force) as output:
            if suffix in WRITERS:
                WRITERS[suffix](output, values)
            else:
                write_ros(output, node or EVERY_NODE, values)
    return {"params": list(values.params), "files": [str(written) for written in (path, *beside)]}


def _spec(client: Client, name: str, required: bool) -> SetSpec | None:
    try:
        return SetSpec.check(client.manage(name).spec())
    except Refused as error:
        if required or error.reason != "unknown_set":
            raise
        return None  # snapshots outlive their set


def _values(client: Client, name: str, snapshot: str | None, spec: SetSpec | None) -> ValuesFile:
    declared = spec.params if spec else {}
    if snapshot is None:
        reply = client.request("own_values", set=name)
        units = {param: declared[param].unit for param in declared}
    else:
        reply = client.request("snapshot_values", set=name, name=snapshot)
        units = reply["units"]
    entries = {}
    for param, value in reply["values"].items():
        entry = Entry(value=value, unit=units.get(param))
        if spec and param in declared and not mismatch(param, entry.field, spec.layout.fields[param]):
            entry = entry.model_copy(update={"min": declared[param].min, "max": declared[param].max})
        entries[param] = entry
    return ValuesFile.of(name, entries, reply.get("uncertainty"), reply.get("machine"))
