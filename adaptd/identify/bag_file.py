"""Reads `sensor_msgs/JointState` from a ROS 2 bag, without ROS."""

from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from adaptd.identify.log import JointLog
from adaptd.protocol.errors import Invalid, listing, quoted

_TYPE, _USUAL_TOPIC = "sensor_msgs/msg/JointState", "/joint_states"


def is_bag(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".mcap", ".db3") or path.name == "metadata.yaml"


def read_bag(path: Path, joints: Sequence[str], topic: str | None) -> JointLog:
    bag = path.parent if path.name == "metadata.yaml" else path
    try:
        with AnyReader([bag], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
            return _read(reader, path, tuple(joints), _connections(reader, topic))
    except Invalid as error:
        raise Invalid(f"{path}: {error}") from None
    except Exception as error:  # a damaged file raises whatever its storage's library does
        raise Invalid(
            f'{path}: not a whole ROS 2 bag ({error}); "ros2 bag reindex" mends one that was cut off'
        ) from None


def _connections(reader: AnyReader, topic: str | None) -> list[Any]:
    offered = [connection for connection in reader.connections if connection.msgtype == _TYPE]
    topics = sorted({connection.topic for connection in offered})
    wanted = "/" + topic.lstrip("/") if topic else topics[0] if len(topics) == 1 else _USUAL_TOPIC
    if wanted not in topics:
        raise Invalid(f"no JointState on {quoted(wanted)}; the topics for --topic are {listing(topics)}")
    return [connection for connection in offered if connection.topic == wanted]


def _read(reader: AnyReader, path: Path, joints: tuple[str, ...], connections: list[Any]) -> JointLog:
    times, states, seen = array("d"), array("d"), dict[str, None]()
    for connection, received_ns, content in reader.messages(connections):
        message: Any = reader.deserialize(content, connection.msgtype)
        seen.update(dict.fromkeys(message.name))
        theirs = [index for index, name in enumerate(message.name) if name in joints]
        ours, state = [joints.index(message.name[index]) for index in theirs], np.full((3, len(joints)), np.nan)
        for row, given in zip(state, (message.position, message.velocity, message.effort), strict=True):
            if len(given) == len(message.name):
                row[ours] = given[theirs]
        times.append(message.header.stamp.sec + message.header.stamp.nanosec * 1e-9 or received_ns * 1e-9)
        states.frombytes(state.tobytes())
    if not seen.keys() & joints:
        raise Invalid(f"its joints are {listing(seen)}, but the URDF's are {listing(joints)}")
    return JointLog(path, joints, np.frombuffer(times), np.frombuffer(states).reshape(-1, 3, len(joints)))
