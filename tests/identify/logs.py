"""Writes the gantry's recordings as files."""

import numpy as np
from rosbags.rosbag2 import CompressionFormat, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from tests.models.gantry import JOINTS

TYPES = get_typestore(Stores.ROS2_HUMBLE)
JOINT_STATE = "sensor_msgs/msg/JointState"


def csv_text(recording, pattern="{joint}.{word}", words=("position", "velocity", "effort"), time="time"):
    names = [pattern.format(joint=joint, word=word, n=n) for word in words for n, joint in enumerate(JOINTS)]
    lines = [",".join([time, *names]), *(",".join(map(repr, row)) for row in np.column_stack(recording).tolist())]
    return "\n".join(lines) + "\n"


def messages(recording, groups=((3, 2, 1, 0),), types=TYPES):
    """A message for each group of the arm's joints, and then one of the gripper's."""

    def message(t, names, *state):
        stamp = types.types["builtin_interfaces/msg/Time"](int(t), round(t % 1 * 1e9))
        header = types.types["std_msgs/msg/Header"](*([stamp, ""] if types is TYPES else [0, stamp, ""]))
        return types.types[JOINT_STATE](header, names, *map(np.array, state))

    for t, *state in zip(*recording, strict=True):
        for group in groups:
            yield message(t, [JOINTS[i] for i in group], *(part[list(group)] for part in state))
        yield message(t, ["grip"], [0.002], [], [1.0])


def write_bag(path, sent, storage=StoragePlugin.MCAP, topics=("/joint_states",), compression=None):
    contents = [TYPES.serialize_cdr(message, JOINT_STATE) for message in sent]
    writer = Writer(path, version=8, storage_plugin=storage)
    if compression:
        writer.set_compression(compression, CompressionFormat.ZSTD)
    with writer:
        for topic in topics:
            connection = writer.add_connection(topic, JOINT_STATE, typestore=TYPES)
            for k, content in enumerate(contents, 1):
                writer.write(connection, k, content)
    return path
