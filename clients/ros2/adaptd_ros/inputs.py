"""Passes ~/gradient, ~/observation and ~/expect_change to the daemon, each gradient with the basis of its values."""

import re
import time
from collections import Counter
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.subscription import Subscription
from std_msgs.msg import Float64MultiArray, String

import adaptd
from adaptd.client.basis import Basis
from adaptd_ros.values import ValuesRelay

_LABEL = re.compile(r"adaptd:([0-9]{1,19}):([0-9]{1,19}):([0-9]{1,19})")


class Inputs:
    """For the executor's thread only."""

    def __init__(self, node: Node, values: ValuesRelay) -> None:
        self._values = values
        self.received = 0
        self.dropped: Counter[str] = Counter()  # by reason; these never reached the daemon
        self.last_drop = ""
        on_gradient = self._on_gradient if hasattr(Subscription, "CallbackType") else self._on_unstamped_gradient
        for topic, callback in (("~/gradient", on_gradient), ("~/observation", self._on_observation)):
            node.create_subscription(
                Float64MultiArray,
                topic,
                callback,
                QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT),  # which matches every publisher
                qos_overriding_options=QoSOverridingOptions.with_default_policies(),
            )
        node.create_subscription(String, "~/expect_change", self._on_expect_change, 10)

    def _on_expect_change(self, message: String) -> None:
        """The text is one parameter's name, or empty for all of them."""
        self._relay(lambda sender: sender.expect_change(*filter(None, [message.data])))

    def _on_observation(self, message: Float64MultiArray) -> None:
        self._relay(lambda sender: _observe(sender, message))

    def _on_gradient(self, message: Float64MultiArray, info: dict[str, Any]) -> None:
        self._relay(lambda sender: self._push(sender, message, info))

    def _on_unstamped_gradient(self, message: Float64MultiArray) -> None:
        """Humble's rclpy does not say when a message was sent."""
        self._on_gradient(message, dict.fromkeys(("source_timestamp", "received_timestamp"), time.time_ns()))

    def _relay(self, send: Callable[[adaptd.OpenedSet], bool]) -> None:
        self.received += 1
        try:
            if (sender := self._values.sender) is None:
                raise adaptd.Refused("the daemon has not been reached yet", "no_daemon")
            if not send(sender):
                raise adaptd.Refused("the daemon is gone or behind", "no_daemon")
        except adaptd.Refused as error:
            self.dropped[error.reason] += 1
            self.last_drop = str(error)

    def _push(self, sender: adaptd.OpenedSet, message: Float64MultiArray, info: dict[str, Any]) -> bool:
        data, offset = np.frombuffer(message.data), message.layout.data_offset
        if offset > min(1, data.size):
            raise adaptd.Refused("layout.data_offset must be 0, or 1 where data starts with the loss", "malformed")
        at: Any = SimpleNamespace(basis=self._basis(message, info))
        return sender.push(data[offset:], float(data[0]) if offset else None, at)

    def _basis(self, message: Float64MultiArray, info: dict[str, Any]) -> Basis:
        label = message.layout.dim[0].label if message.layout.dim else ""
        if label.startswith("adaptd:"):
            if not (match := _LABEL.fullmatch(label)) or max(map(int, match.groups())) >= 2**63:
                raise adaptd.Refused("the label must be a copy of one from the values topic", "malformed")
            return int(match[1]), int(match[2]), int(match[3])
        # Take the earlier time, so that neither a queue nor a sender's fast clock makes the gradient look fresh.
        sent = min(filter(None, (info["source_timestamp"], info["received_timestamp"])), default=2**63)
        if basis := self._values.newest_at(sent):
            return basis
        raise adaptd.Refused("it is older than all values that the bridge remembers; do the clocks agree?", "stale")


def _observe(sender: adaptd.OpenedSet, message: Float64MultiArray) -> bool:
    """Each row is a regressor, its targets and perhaps a weight. Only `layout.dim` can say that there are weights."""
    assert sender.opened_layout
    data, shape = np.frombuffer(message.data), [dim.size for dim in message.layout.dim]
    features = sender.opened_layout.size // sender.targets
    plain = features + sender.targets  # the width of a row without a weight
    if message.layout.data_offset:
        raise adaptd.Refused("layout.data_offset must be 0 for an observation", "malformed")
    rows, width = shape if len(shape) == 2 else (data.size // plain, plain)
    if width not in (plain, plain + 1) or not rows or rows * width != data.size:
        expected = f"rows of {plain} numbers, or of {plain + 1} with weights and layout.dim as [rows, {plain + 1}]"
        raise adaptd.Refused(f"an observation is {expected}, not {data.size} numbers with dim {shape}", "wrong_size")
    table = data.reshape(rows, width)
    return sender.observe(table[:, :features], table[:, features:plain], table[:, plain] if width > plain else None)
