"""A node that learns a differential drive's wheel radii and track, as multipliers for `diff_drive_controller`."""

import math
from contextlib import ExitStack

from geometry_msgs.msg import Pose, PoseStamped, PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import JointState
from std_msgs.msg import Header, String

import adaptd
from adaptd.client.tracking.tracker import Tracker
from adaptd.models import DiffDrive
from adaptd.protocol.errors import listing, quoted
from adaptd_ros.node import daemon_parameters, number_parameter, run_node, text_parameter
from adaptd_ros.wheel_samples import WheelSamples
from adaptd_ros.worker import Worker

_REPORT_S, _TIMEOUT_S = 1.0, 5.0
_SILENT_S = 5.0  # without a pose that is of use, after which the log says why
# A calibration wants the best fit of all driving. By default the values would follow each patch of floor.
_SETTINGS = {"optimizer": {"name": "rls", "forgetting": 1.0}}
_POSE_TYPES = {kind.__name__: kind for kind in (Odometry, PoseStamped, PoseWithCovarianceStamped)}


class DiffDriveLearner:
    def __init__(self, node: Node, executor: SingleThreadedExecutor, stack: ExitStack) -> None:
        self._node = node
        self._radius = number_parameter(node, "wheel_radius", 0.0, 1e-4, "The controller's, in metres")
        self._track = number_parameter(node, "wheel_separation", 0.0, 1e-4, "The controller's, in metres")
        self._wheels = [
            text_parameter(node, f"{side}_wheel", "Its joint") or f"{side}_wheel_joint" for side in ("left", "right")
        ]
        self._name = text_parameter(node, "set", 'The set to make and feed; by default "wheels"') or "wheels"
        pose_type = text_parameter(node, "pose_type", "The type of the topic pose; by default Odometry") or "Odometry"
        if pose_type not in _POSE_TYPES:
            raise adaptd.Invalid(
                f'parameter "pose_type" must be one of {listing(_POSE_TYPES)}, not {quoted(pose_type)}'
            )
        self._client = stack.enter_context(adaptd.connect(*daemon_parameters(node), timeout=_TIMEOUT_S))
        self._trackers = stack.enter_context(ExitStack())
        self._worker = stack.enter_context(Worker(executor, _TIMEOUT_S))
        self._tracker: Tracker | None = None
        self._samples = WheelSamples()
        self._lacking, self._quiet_s = "nothing has come on joint_states", 0.0

        best_effort = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)  # which matches every publisher
        node.create_subscription(JointState, "joint_states", self._take_wheels, best_effort)
        node.create_subscription(_POSE_TYPES[pose_type], "pose", self._take_pose, best_effort)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._publisher = node.create_publisher(String, "~/multipliers", latched)
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        node.create_timer(_REPORT_S, self._report, MutuallyExclusiveCallbackGroup(), steady)

    def _take_wheels(self, message: JointState) -> None:
        angles = dict(zip(message.name, message.position, strict=False))
        if missing := [name for name in self._wheels if name not in angles]:
            self._lacking = f'joint_states has no position of {listing(missing)}; set "left_wheel" and "right_wheel"'
            return
        self._lacking = 'no pose has come whose stamp lies among the wheels\'; see the topic pose and "pose_type"'
        self._samples.add_wheels(self._seconds(message.header), [angles[name] for name in self._wheels])
        for sample in self._samples.ready():
            if not math.isnan(sample.pose[0]):
                self._quiet_s = 0.0
            if self._tracker:
                self._tracker.add(*sample)

    def _take_pose(self, message: Odometry | PoseStamped | PoseWithCovarianceStamped) -> None:
        pose = message.pose if isinstance(message.pose, Pose) else message.pose.pose
        q = pose.orientation
        heading = math.atan2(2 * (q.w * q.z + q.x * q.y), q.w**2 + q.x**2 - q.y**2 - q.z**2)
        self._samples.add_pose(self._seconds(message.header), [pose.position.x, pose.position.y, heading])

    def _seconds(self, header: Header) -> float:
        return header.stamp.sec + header.stamp.nanosec * 1e-9 or self._node.get_clock().now().nanoseconds * 1e-9

    async def _report(self) -> None:
        try:
            tracker = await self._worker.run(self._tracking)
        except adaptd.Unavailable as error:
            self._warn(str(error))
            return
        self._tracker, self._quiet_s = tracker, self._quiet_s + _REPORT_S
        if self._quiet_s > _SILENT_S:
            self._warn(f"not learning: {self._lacking}")
        elif tracker.findings:
            self._warn("; ".join(finding.message for finding in tracker.findings))
        if not (p := tracker.latest()).stale:
            self._publisher.publish(String(data=self._multipliers(p.candidate)))

    def _tracking(self) -> Tracker:
        """On the worker's thread. It makes the set where the daemon has none, also after a restart."""
        if (exists := self._name in self._client.sets()) and self._tracker:
            return self._tracker
        self._tracker = None
        self._trackers.close()
        model, settings = DiffDrive(self._radius, self._track), {} if exists else _SETTINGS
        return self._trackers.enter_context(self._client.track(self._name, model, **settings))

    def _multipliers(self, p: adaptd.Values) -> str:
        """As lines for the controller's file of parameters."""
        return (
            f"left_wheel_radius_multiplier: {p['left_radius'] / self._radius:.6f}\n"
            f"right_wheel_radius_multiplier: {p['right_radius'] / self._radius:.6f}\n"
            f"wheel_separation_multiplier: {p['track'] / self._track:.6f}\n"
        )

    def _warn(self, problem: str) -> None:
        self._node.get_logger().warning(problem, throttle_duration_sec=_SILENT_S)


def main() -> None:
    run_node("adaptd_diff_drive", DiffDriveLearner)
