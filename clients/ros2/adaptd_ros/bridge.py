"""The bridge's node: it reads its parameters, and starts its parts."""

from contextlib import ExitStack

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

import adaptd
from adaptd_ros.diagnostics import Diagnostics
from adaptd_ros.inputs import Inputs
from adaptd_ros.node import daemon_parameters, number_parameter, run_node, text_parameter
from adaptd_ros.services import Services
from adaptd_ros.values import ValuesRelay
from adaptd_ros.worker import Worker


def _start(node: Node, executor: SingleThreadedExecutor, stack: ExitStack) -> None:
    name = text_parameter(node, "set", "The parameter set to bridge")
    endpoint, key = daemon_parameters(node)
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
    run_node("adaptd", _start)
