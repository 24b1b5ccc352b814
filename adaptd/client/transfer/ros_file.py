"""A ROS 2 parameter file."""

import re
import sys
from typing import Any, BinaryIO

import numpy as np
import yaml

from adaptd.client.transfer.entries import ValuesFile
from adaptd.protocol.errors import Invalid, quoted

EVERY_NODE = "/**"
_PART = r"([A-Za-z_][A-Za-z0-9_]*|\*\*?)"


def write_ros(file: BinaryIO, node: str, values: ValuesFile) -> None:
    entries = values.params
    if not re.fullmatch(rf"/?{_PART}(/{_PART})*", node):
        raise Invalid(f"{quoted(node)} is not a ROS node's name, such as /arm/controller")
    if "ros__parameters" in entries:
        raise Invalid("ROS keeps the name ros__parameters for itself; name the other parameters to export")
    parameters = {name: _doubles(entry.value) for name, entry in entries.items()}
    content = {node: {"ros__parameters": parameters}}
    file.write(values.comment())
    yaml.safe_dump(content, file, encoding="utf-8", allow_unicode=True, sort_keys=False, default_flow_style=None)


def _doubles(value: Any) -> float | list[float]:
    """ROS has no nested arrays, and its parser takes a subnormal number for text."""
    doubles = np.asarray(value, float)
    doubles = np.where(np.abs(doubles) < sys.float_info.min, 0.0, doubles)
    return doubles.ravel().tolist() if doubles.ndim else float(doubles)
