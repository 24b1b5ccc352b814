"""From the daemon to ~/values, ~/std, ~/trusted and ~/layout."""

import json
import threading
import time
from array import array
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions
from std_msgs.msg import Float64MultiArray, MultiArrayDimension, MultiArrayLayout, String, UInt8MultiArray
from typing_extensions import Self

import adaptd
from adaptd.client.basis import Basis

_READ_AT_LEAST_EVERY = 0.01  # seconds; after an outage the client ramps at max_rate, in one step for each read
_RETRY = 0.2
_REMEMBERED = 10_000  # publications


class Publication(NamedTuple):
    time: int  # nanoseconds on the system clock, as DDS stamps its messages
    basis: Basis


def label_of(basis: Basis) -> str:
    return ":".join(["adaptd", *map(str, basis)])


class ValuesRelay:
    """Publishes from a thread of its own, while the daemon does, and on the way back from a trial without it."""

    def __init__(self, node: Node, client: adaptd.Client, name: str, publish_hz: float) -> None:
        self._node, self._client, self._name = node, client, name
        self._pause = 1 / publish_hz if publish_hz else 0.0
        overridable = QoSOverridingOptions.with_default_policies()
        self._values = node.create_publisher(Float64MultiArray, "~/values", 1, qos_overriding_options=overridable)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._layout = node.create_publisher(String, "~/layout", latched)
        self._std = node.create_publisher(Float64MultiArray, "~/std", latched)
        self._trusted = node.create_publisher(UInt8MultiArray, "~/trusted", latched)
        self._last_std: bytes | None = None
        self._last_trusted: list[bool] | None = None
        self.sender: adaptd.OpenedSet | None = None  # a handle for the executor's thread
        self.problem: str | None = "not connected yet"
        self._published: deque[Publication] = deque(maxlen=_REMEMBERED)
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="adaptd-values")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def newest_at(self, moment: int) -> Basis | None:
        """The basis of the last values published before `moment`, or None if those are no longer remembered."""
        with self._lock:
            return next((sent.basis for sent in reversed(self._published) if sent.time <= moment), None)

    def _run(self) -> None:
        try:
            if opened := self._open():
                self._relay(opened)
        except Exception as error:
            if self._node.context.ok():
                self._failure = error
                self._node.context.try_shutdown()

    def _open(self) -> adaptd.OpenedSet | None:
        while not self._stopping.is_set():
            try:
                opened, self.sender = self._client.open(self._name), self._client.open(self._name)
            except adaptd.AdaptdError as error:
                self.problem = str(error)
                self._stopping.wait(_RETRY)
            else:
                self._layout.publish(String(data=_layout_json(opened)))
                return opened
        return None

    def _relay(self, opened: adaptd.OpenedSet) -> None:
        due, seen, live_version = 0.0, None, opened.latest().version
        while not self._stopping.is_set():
            with suppress(adaptd.Unavailable):
                opened.wait(_READ_AT_LEAST_EVERY)
            values, now = opened.latest(), time.monotonic()
            if values.stale:
                self._publish_trust(opened, values)
                self.problem = str(opened.last_refusal or "the daemon has stopped publishing")
                if values.version == live_version:  # stale values change only on the way back from a trial
                    continue
            else:
                self.problem, live_version = None, values.version
            # While the client ramps to new values after an outage, the version changes and the basis does not.
            if now >= due and (values.basis, values.version) != seen:
                due, seen = max(due + self._pause, now + self._pause / 2), (values.basis, values.version)
                self._publish(values)
                self._publish_trust(opened, values)

    def _publish_trust(self, opened: adaptd.OpenedSet, values: adaptd.Values) -> None:
        """Both topics are latched, and have a message only when they change."""
        assert opened.opened_layout
        names = opened.opened_layout.fields
        if self._last_std == b"" and values.std[next(iter(names))] is None:  # the rule knows no uncertainty
            return
        if (trusted := [values.trusted[name] for name in names]) != self._last_trusted:
            self._last_trusted = trusted
            self._trusted.publish(UInt8MultiArray(data=array("B", trusted)))
        stds = [std for name in names if (std := values.std[name]) is not None]
        if (flat := b"".join(np.asarray(std, float).tobytes() for std in stds)) != self._last_std:
            self._last_std = flat
            self._std.publish(Float64MultiArray(data=array("d", flat)))

    def _publish(self, values: adaptd.Values) -> None:
        size = values.values.size
        dimension = MultiArrayDimension(label=label_of(values.basis), size=size, stride=size)
        data = array("d", np.asarray(values.values, float).tobytes())
        with self._lock:
            self._published.append(Publication(time.time_ns(), values.basis))
        self._values.publish(Float64MultiArray(layout=MultiArrayLayout(dim=[dimension]), data=data))


def _layout_json(opened: adaptd.OpenedSet) -> str:
    assert opened.opened_layout
    params = [
        {"name": name, "start": field.start, "shape": field.shape, "unit": field.unit}
        for name, field in opened.opened_layout.fields.items()
    ]
    return json.dumps({"set": opened.name, "size": opened.opened_layout.size, "params": params}, ensure_ascii=False)
