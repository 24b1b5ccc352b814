"""A node that learns an arm's payload, or the arm itself, from its description and its joint states."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import pinocchio
from geometry_msgs.msg import InertiaStamped
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import JointState
from std_msgs.msg import String

import adaptd
from adaptd.identify.arm.watch import Watch
from adaptd.models import Arm
from adaptd.models.bodies import about_centre, made_possible
from adaptd.models.urdf import INERTIA_KEYS
from adaptd.protocol.errors import listing, quoted
from adaptd_ros.node import daemon_parameters, declared_parameter, number_parameter, run_node, text_parameter
from adaptd_ros.worker import Worker

_REPORT_S, _TIMEOUT_S = 0.1, 5.0
_SILENT_S = 5.0  # without a row, after which the log says why
_LEAST_KG = 0.01  # a lighter payload has no centre to speak of


class ArmLearner:
    def __init__(self, node: Node, executor: SingleThreadedExecutor, stack: ExitStack) -> None:
        self._node = node
        learn = text_parameter(node, "learn", 'What to learn: "payload", the default, or "arm"') or "payload"
        if learn not in ("payload", "arm"):
            raise adaptd.Invalid(f'parameter "learn" must be "payload" or "arm", not {quoted(learn)}')
        self._learns_payload = learn == "payload"
        self._name = (
            text_parameter(node, "set", "The set to make and feed; by default named as what it learns") or learn
        )
        self._values = text_parameter(node, "values", "A file of the empty arm's values; by default the URDF's")
        self._rate_hz = number_parameter(node, "rate_hz", 100.0, 0.1, "How often the set publishes its values")
        self._joints = _listed(node, "joints", str, [], "The joints to model; by default all but <mimic> joints")
        self._scales = _listed(node, "scale", float, [1.0], "Each joint's torque for a unit of its effort")
        self._trusts_scale = declared_parameter(node, "trust_scale", False, "Learn from efforts far from the URDF's")
        if not isinstance(self._trusts_scale, bool):
            raise adaptd.Invalid(f'parameter "trust_scale" must be true or false, not {self._trusts_scale!r}')
        self._gravity = _listed(node, "gravity", float, [0.0, 0.0, -9.81], "In the frame of the URDF's root")
        endpoint, key = daemon_parameters(node)
        self._client = stack.enter_context(adaptd.connect(endpoint, key, timeout=_TIMEOUT_S))
        self._worker = stack.enter_context(Worker(executor, _TIMEOUT_S))
        self._opened: adaptd.OpenedSet | None = None
        self._arm: Arm | None = None
        self._watch: Watch | None = None
        self._quiet_s = 0.0

        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        if description := text_parameter(
            node, "robot_description", "The URDF itself; by default from the topic of this name"
        ):
            self._describe(description)
        else:
            node.create_subscription(String, "robot_description", lambda sent: self._describe(sent.data), latched)
        best_effort = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)  # which matches every publisher
        node.create_subscription(JointState, "joint_states", self._feed, best_effort)
        self._publisher = node.create_publisher(InertiaStamped, "~/payload", latched) if self._learns_payload else None
        node.create_timer(
            _REPORT_S, self._report, MutuallyExclusiveCallbackGroup(), Clock(clock_type=ClockType.STEADY_TIME)
        )

    def _describe(self, urdf: str) -> None:
        if self._arm:
            return
        options: dict[str, Any] = {"joints": self._joints or None, "gravity": self._gravity}
        arm = Arm(urdf, **options)
        if len(self._scales) not in (1, len(arm.joints)) or not np.all(
            np.isfinite(self._scales) & np.not_equal(self._scales, 0)
        ):
            raise adaptd.Invalid(f'parameter "scale" needs a number other than 0 for each of {listing(arm.joints)}')
        if self._learns_payload and not self._values:
            self._node.get_logger().warning('without "values", whatever the URDF has wrong is taken for payload')
        self._arm = Arm(urdf, (self._values or arm.nominal) if self._learns_payload else None, **options)
        self._watch = Watch(self._arm, None if self._trusts_scale else arm, self._scales)
        for name, position in self._watch.held.items():
            self._node.get_logger().info(f"{quoted(name)} is left out, and taken to stand at {position:g}")

    def _feed(self, message: JointState) -> None:
        stamp = message.header.stamp
        t = stamp.sec + stamp.nanosec * 1e-9 or self._node.get_clock().now().nanoseconds * 1e-9
        if self._watch and (rows := self._watch.rows(t, message)) and self._opened:
            self._quiet_s = 0.0
            try:
                self._opened.observe(*rows)
            except adaptd.Refused as error:
                self._warn(str(error))

    async def _report(self) -> None:
        try:
            learned = await self._worker.run(self._learned) if self._arm else None
        except adaptd.Invalid:
            raise
        except adaptd.AdaptdError as error:
            self._warn(str(error))
            return
        self._quiet_s += _REPORT_S
        if self._quiet_s > _SILENT_S:
            self._warn(
                f"not learning: {self._watch.lacking if self._watch else 'nothing has come on robot_description'}"
            )
        if learned is None:
            return
        self._watch.values = learned
        if self._watch.fault:
            self._warn(f"do not use set {quoted(self._name)}: {self._watch.fault}")
            return
        if self._watch.worse:
            self._warn(f"the fit makes {listing(self._watch.worse)} worse, as a cable or a coupled wrist can")
        if self._publisher:
            self._publisher.publish(self._payload(learned))

    def _learned(self) -> np.ndarray:
        """On the worker's thread. It makes the set where the daemon has none, also after a restart."""
        if self._name not in self._client.sets():
            self._client.request("create", set=self._name, spec={**self._arm.spec(self._rate_hz), "shadow": True})
        params = self._client.manage(self._name).status(full=True)["params"]
        if list(params) != list(self._arm.nominal):
            raise adaptd.Invalid(f'set {quoted(self._name)} is not of this arm; delete it, or name another in "set"')
        self._opened = self._opened or self._client.open(self._name)
        return self._arm.flat({name: param.get("candidate", param["value"]) for name, param in params.items()})

    def _payload(self, body: np.ndarray) -> InertiaStamped:
        message = InertiaStamped()
        message.header.stamp, message.header.frame_id = self._node.get_clock().now().to_msg(), self._arm.payload_link
        inertia = message.inertia
        inertia.m = float(body[0])
        if inertia.m >= _LEAST_KG:
            _, centre, tensor = about_centre(made_possible(pinocchio.Inertia.FromDynamicParameters(body)))
            inertia.com.x, inertia.com.y, inertia.com.z = centre.tolist()
            for key, entry in zip(INERTIA_KEYS, tensor.tolist(), strict=True):
                setattr(inertia, key, entry)
        return message

    def _warn(self, problem: str) -> None:
        self._node.get_logger().warning(problem, throttle_duration_sec=_SILENT_S)


def _listed(node: Node, name: str, kind: type, default: list, description: str) -> list:
    value = declared_parameter(node, name, None, description)
    try:
        return default if value is None else [kind(item) for item in np.atleast_1d(value)]
    except ValueError:
        raise adaptd.Invalid(f'parameter "{name}" must be a list of numbers, not {value!r}') from None


def main() -> None:
    run_node("adaptd_arm", ArmLearner)
