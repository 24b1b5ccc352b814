"""What the package's nodes share: reading their parameters, and running until ROS shuts down."""

import math
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress

import rclpy
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.node import Node

import adaptd


def declared_parameter(node: Node, name: str, default: object, description: str) -> object:
    # Dynamic, since ROS would otherwise refuse 100 where it expects 100.0.
    descriptor = ParameterDescriptor(description=description, read_only=True, dynamic_typing=True)
    return node.declare_parameter(name, default, descriptor).value


def text_parameter(node: Node, name: str, description: str) -> str:
    value = declared_parameter(node, name, "", description)
    if not isinstance(value, str):  # its spelling is lost by now: 007 has become 7
        raise adaptd.Invalid(f'ROS read parameter "{name}" as {value!r}; quote it, as in: -p "{name}:=\'007\'"')
    return value


def number_parameter(node: Node, name: str, default: float, least: float, description: str) -> float:
    value = declared_parameter(node, name, default, description)
    if not isinstance(value, int | float) or not least <= value < math.inf:
        raise adaptd.Invalid(f'parameter "{name}" must be a number of at least {least}, not {value!r}')
    return float(value)


def daemon_parameters(node: Node) -> tuple[str, str]:
    """The endpoint and the key file, as `adaptd.connect` takes them."""
    endpoint = text_parameter(node, "endpoint", "The daemon; by default ADAPTD_ENDPOINT, or this user's")
    return endpoint, text_parameter(node, "key", "A key file, for a daemon on another machine")


def run_node(name: str, start: Callable[[Node, SingleThreadedExecutor, ExitStack], object]) -> None:
    """`start` sets the node up, and puts on the stack whatever must be closed at the end."""
    rclpy.init()
    try:
        with suppress(KeyboardInterrupt, ExternalShutdownException), ExitStack() as stack:
            node, executor = Node(name), SingleThreadedExecutor()
            executor.add_node(node)
            start(node, executor, stack)
            try:
                executor.spin()
            except Exception:
                if rclpy.ok():  # otherwise a signal has shut ROS down under a call
                    raise
    except adaptd.AdaptdError as error:
        sys.exit(f"adaptd_ros: {error}")
    finally:
        rclpy.try_shutdown()
