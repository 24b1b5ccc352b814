"""The set's and the bridge's health, on /diagnostics and in the log."""

from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.node import Node

import adaptd
from adaptd.monitor.wording import recent_loss
from adaptd.protocol.layout import canonical
from adaptd_ros.inputs import Inputs
from adaptd_ros.values import ValuesRelay
from adaptd_ros.worker import Worker

_LOSSES = ("loss", "candidate_loss")
_FIGURES = ("mode", "activity", "shadow", "steps", "since_step", *_LOSSES, "lr", "accepted", "missed", "changes")
# Findings that are no warning here: the bridge reports refusals itself, and may be used only to publish values.
_NOT_PASSED_ON = ("refused", "no_gradients", "deadlines_missed")
_LOG_EVERY = 5.0  # seconds, for a warning that keeps coming


class Diagnostics:
    def __init__(
        self,
        node: Node,
        client: adaptd.Client,
        name: str,
        values: ValuesRelay,
        inputs: Inputs,
        worker: Worker,
        period: float,
    ) -> None:
        self._node, self._client, self._name = node, client, name
        self._values, self._inputs, self._worker = values, inputs, worker
        self._status: dict[str, Any] | None = None
        self._refused = self._dropped = 0  # at the previous report
        self._logged = ""
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # under use_sim_time, the node's own may stand still
        # Two timers, so that reports go on while a question to the daemon hangs.
        node.create_timer(period, self._ask, MutuallyExclusiveCallbackGroup(), steady)
        node.create_timer(period, self._report, clock=steady)

    async def _ask(self) -> None:
        try:
            status = await self._worker.run(self._client.status)
        except adaptd.AdaptdError:
            self._status = None
        else:
            found = status["sets"].get(canonical(self._name))
            self._status = found and {
                **found,
                **{key: recent_loss(found, key) for key in _LOSSES},
                "store": status["store"],
            }

    def _report(self) -> None:
        sender, inputs = self._values.sender, self._inputs
        refused, dropped = sender.refused if sender else 0, inputs.dropped.total()
        status = None if self._values.problem else self._status
        level, message = self._verdict(status, refused - self._refused, dropped - self._dropped)
        self._refused, self._dropped = refused, dropped
        figures = {"received": inputs.received, "refused": refused, "dropped": dropped}
        figures |= {f"dropped.{reason}": count for reason, count in inputs.dropped.items()}
        if status:
            figures |= {key: status[key] for key in _FIGURES if status[key] is not None}
            figures |= {f"set_refused.{reason}": count for reason, count in status["refused"].items()}
            figures |= {f"screened.{reason}": count for reason, count in status["screened"].items()}
            figures |= {"trial_seconds_left": status["trial"]["seconds_left"]} if status["trial"] else {}
        report = DiagnosticStatus(
            level=level,
            name=f"{self._node.get_name()}: {self._name}",
            message=message,
            hardware_id=self._client.endpoint,
            values=[KeyValue(key=key, value=str(value)) for key, value in figures.items()],
        )
        array = DiagnosticArray(status=[report])
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(array)
        self._log(level, message)

    def _verdict(self, status: dict[str, Any] | None, refused: int, dropped: int) -> tuple[bytes, str]:
        """`refused` and `dropped` count from the previous report."""
        if problem := self._values.problem:
            return DiagnosticStatus.ERROR, f"no values: {problem}"
        if status and status["guard"] and status["guard"]["tripped"]:
            return DiagnosticStatus.ERROR, f"the guard has tripped: {status['guard']['reason']}"
        if dropped:
            return DiagnosticStatus.WARN, f"{dropped} inputs dropped: {self._inputs.last_drop}"
        # A controller that goes on sending to a frozen or settling set is doing nothing wrong.
        refusal = self._values.sender.last_refusal if refused and self._values.sender else None
        if refusal and refusal.reason not in ("frozen", "settling"):
            return DiagnosticStatus.WARN, f"{refused} inputs refused: {refusal}"
        if status is None:
            return DiagnosticStatus.WARN, "values arrive, but no status yet"
        if not status["store"]["ok"]:
            return DiagnosticStatus.WARN, f"what is learned is not being saved: {status['store']['error']}"
        for finding in status["diagnosis"]:
            if finding["code"] not in _NOT_PASSED_ON:
                return DiagnosticStatus.WARN, finding["message"]
        if status["trial"]:
            return DiagnosticStatus.OK, "on trial"
        return DiagnosticStatus.OK, status["mode"] + (" in shadow" if status["shadow"] else "")

    def _log(self, level: bytes, message: str) -> None:
        logger = self._node.get_logger()
        if level == DiagnosticStatus.WARN:
            if self._status:
                logger.warning(message, throttle_duration_sec=_LOG_EVERY)
        elif message != self._logged:
            self._logged = message
            # rclpy allows one severity for each line that logs.
            if level == DiagnosticStatus.OK:
                logger.info(message)
            else:
                logger.error(message)
