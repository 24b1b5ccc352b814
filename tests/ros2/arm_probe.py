"""A robot's driver, run under ROS's own Python. It replays a recording for ever, and prints each payload as JSON."""

import itertools
import json
import sys

import numpy as np
import rclpy
from geometry_msgs.msg import InertiaStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import JointState
from std_msgs.msg import String


def show(message):
    centre = message.inertia.com
    print(json.dumps([message.header.frame_id, message.inertia.m, [centre.x, centre.y, centre.z]]), flush=True)


def main():
    recording = np.load(sys.argv[1])
    names, table = recording["joints"].tolist(), recording["table"]
    rclpy.init()
    node, samples = rclpy.create_node("driver"), itertools.cycle(table)
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    description = node.create_publisher(String, "robot_description", latched)
    description.publish(String(data=str(recording["urdf"])))
    states = node.create_publisher(JointState, "joint_states", 100)

    def publish():
        row = next(samples)
        position, velocity, effort = row[1:].reshape(3, -1)[:, ::-1].tolist()
        for part in (slice(1), slice(1, None)):  # as from a rail's driver and an arm's
            message = JointState(
                name=names[::-1][part], position=position[part], velocity=velocity[part], effort=effort[part]
            )
            message.header.stamp.sec, message.header.stamp.nanosec = int(row[0]), int(row[0] % 1 * 1e9)
            states.publish(message)
        states.publish(JointState(header=message.header, name=["grip"], position=[0.0]))

    node.create_timer(0.005, publish)
    node.create_subscription(InertiaStamped, "/adaptd_arm/payload", show, 10)
    rclpy.spin(node)


if __name__ == "__main__":
    main()
