"""The node: its parameters, and its parts started and stopped in order."""

import math
import sys
from contextlib import ExitStack, suppress

import rclpy
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.node import Node

import adaptd
from adaptd_ros.diagnostics import Diagnostics
from adaptd_ros.inputs import Inputs
from adaptd_ros.services import Services
from adaptd_ros.values import ValuesRelay
from adaptd_ros.worker import Worker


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


def _start(node: Node, executor: SingleThreadedExecutor, stack: ExitStack) -> None:
    name = text_parameter(node, "set", "The parameter set to bridge")
    endpoint = text_parameter(node, "endpoint", "The daemon; by default ADAPTD_ENDPOINT, or this user's")
    key = text_parameter(node, "key", "A key file, for a daemon on another machine")
    publish_hz = number_parameter(node, "publish_hz", 0.0, 0, "Publish at most this often; 0 for the set's rate_hz")
    timeout = number_parameter(node, "timeout", 5.0, 0.1, "Seconds that a service waits for the daemon")
    period = number_parameter(node, "diagnostics_period", 1.0, 0.01, "Seconds between two reports on /diagnostics")
    if not name:
        raise adaptd.Invalid("name the set to bridge, as in: --ros-args -p set:=arm")

    def connect() -> adaptd.Client:
        """Each part gets its own connection, so that a freeze never waits behind a status."""
        return stack.enter_context(adaptd.connect(endpoint, key, timeout=timeout))

    def worker() -> Worker:
        return stack.enter_context(Worker(executor, timeout))

    values = stack.enter_context(ValuesRelay(node, connect(), name, publish_hz))
    inputs = Inputs(node, values)
    commands, questions = worker(), worker()
    Services(node, connect().manage(name), commands)
    Diagnostics(node, connect(), name, values, inputs, questions, period)


def main() -> None:
    rclpy.init()
    try:
        with suppress(KeyboardInterrupt, ExternalShutdownException), ExitStack() as stack:
            node, executor = Node("adaptd"), SingleThreadedExecutor()
            executor.add_node(node)
            _start(node, executor, stack)
            try:
                executor.spin()
            except Exception:
                if rclpy.ok():  # otherwise a signal has shut ROS down under a call
                    raise
    except adaptd.AdaptdError as error:
        sys.exit(f"adaptd_ros: {error}")
    finally:
        rclpy.try_shutdown()
