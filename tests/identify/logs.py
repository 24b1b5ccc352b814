"""Writes the gantry's recordings as files."""

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from tests.models.gantry import JOINTS

TYPES = get_typestore(Stores.ROS2_HUMBLE)
JOINT_STATE = "sensor_msgs/msg/JointState"


def csv_text(recording, pattern="{joint}.{word}", words=("position", "velocity", "effort"), time="time"):
    names = [pattern.format(joint=joint, word=word, n=n) for word in words for n, joint in enumerate(JOINTS)]
    lines = [",".join([time, *names]), *(",".join(map(repr, row)) for row in np.column_stack(recording).tolist())]
    return "\n".join(lines) + "\n"


def write_bag(path, recording, storage=StoragePlugin.MCAP, topics=("/joint_states",)):
    """The arm's joints come in reverse, and between its messages are the gripper's."""

    def message(t, names, *state):
        stamp = TYPES.types["builtin_interfaces/msg/Time"](int(t), round(t % 1 * 1e9))
        header = TYPES.types["std_msgs/msg/Header"](stamp, "")
        return TYPES.serialize_cdr(TYPES.types[JOINT_STATE](header, names, *map(np.array, state)), JOINT_STATE)

    with Writer(path, version=8, storage_plugin=storage) as writer:
        for topic in topics:
            connection = writer.add_connection(topic, JOINT_STATE, typestore=TYPES)
            for k, (t, *state) in enumerate(zip(*recording, strict=True)):
                writer.write(connection, 20 * k + 1, message(t, JOINTS[::-1], *(part[::-1] for part in state)))
                writer.write(connection, 20 * k + 2, message(t, ["grip"], [0.002], [], [1.0]))
    return path
