"""A wheeled robot at ten times real speed, under ROS's own Python. It prints the multipliers that it hears as JSON."""

import cmath
import itertools
import json
import math
from collections import deque

import rclpy
import yaml
from nav_msgs.msg import Odometry
from sensor_msgs.msg import JointState
from std_msgs.msg import String

LEFT, RIGHT, TRACK = 0.051, 0.049, 0.33


def stamped(message, t):
    message.header.stamp.sec, message.header.stamp.nanosec = int(1000 + t), int(t % 1 * 1e9)
    return message


def motion():
    """Every 25 ms: the time, the wheels' angles, the place and the heading."""
    place, travel, heading = 0j, 0.0, 0.0
    for t in itertools.count(0, 0.025):
        left, right = 6 * t + 9 * math.sin(t / 2), 8 * t + 5 * math.sin(t / 1.3)
        further, turned = (LEFT * left + RIGHT * right) / 2, (RIGHT * right - LEFT * left) / TRACK
        place, travel, heading = place + cmath.rect(further - travel, (heading + turned) / 2), further, turned
        yield t, [left, right], place, heading


def main():
    rclpy.init()
    node, samples, late = rclpy.create_node("robot"), motion(), deque()
    wheels, poses = node.create_publisher(JointState, "joint_states", 100), node.create_publisher(Odometry, "pose", 100)

    def publish():
        (t, angles, _, _), between = next(samples), next(samples)
        wheels.publish(stamped(JointState(name=["right_wheel_joint", "left_wheel_joint"], position=angles[::-1]), t))
        late.append(between)
        if len(late) == 4:  # a pose arrives well after the wheels of its time
            t, _, place, heading = late.popleft()
            late.pop()
            pose = (message := Odometry()).pose.pose
            pose.position.x, pose.position.y = place.real, place.imag
            pose.orientation.z, pose.orientation.w = math.sin(heading / 2), math.cos(heading / 2)
            poses.publish(stamped(message, t))

    def show(message):
        print(json.dumps(yaml.safe_load(message.data)), flush=True)

    node.create_timer(0.005, publish)
    node.create_subscription(String, "/adaptd_diff_drive/multipliers", show, 10)
    rclpy.spin(node)


if __name__ == "__main__":
    main()
