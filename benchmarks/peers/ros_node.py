"""A parameter server as an rclpy node, and its client: gradients on one topic, values on another.

The client reads a count from each line of its input, and prints the nanoseconds of that many round trips.
"""

import sys
from array import array
from itertools import cycle
from time import perf_counter_ns

import numpy as np
import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from std_msgs.msg import Float64MultiArray

from benchmarks.peers.numpy_adam import NumpyAdam


def message(values: np.ndarray) -> Float64MultiArray:
    made = Float64MultiArray()
    made.data = array("d", values.tobytes())  # rclpy checks a list element by element, but not an array
    return made


def serve(node: Node, executor: SingleThreadedExecutor, size: int) -> None:
    adam, values = NumpyAdam(size), node.create_publisher(Float64MultiArray, "values", 1)

    def step(gradient: Float64MultiArray) -> None:
        adam.step(np.frombuffer(gradient.data))
        values.publish(message(adam.values))

    node.create_subscription(Float64MultiArray, "gradients", step, 1)
    print("serving", flush=True)
    executor.spin()


def ask(node: Node, executor: SingleThreadedExecutor, size: int) -> None:
    gradients, replies = node.create_publisher(Float64MultiArray, "gradients", 1), []
    node.create_subscription(Float64MultiArray, "values", lambda reply: replies.append(np.frombuffer(reply.data)), 1)
    stream = cycle([np.ones(size), -np.ones(size)])
    while not replies:  # until the two have found each other
        gradients.publish(message(next(stream)))
        executor.spin_once(0.5)

    def step() -> int:
        start = perf_counter_ns()
        replies.clear()
        gradients.publish(message(next(stream)))
        while not replies:
            executor.spin_once()
        return perf_counter_ns() - start

    print("asking", flush=True)
    for line in sys.stdin:
        print(*[step() for _ in range(int(line))], flush=True)


def main(role: str, size: str) -> None:
    rclpy.init(args=[])
    node, executor = Node(role, start_parameter_services=False, enable_rosout=False), SingleThreadedExecutor()
    executor.add_node(node)
    {"serve": serve, "ask": ask}[role](node, executor, int(size))


if __name__ == "__main__":
    main(*sys.argv[1:])
