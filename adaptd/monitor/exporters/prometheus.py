"""The newest telemetry as Prometheus metrics. docs/monitoring.md lists them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from adaptd.client.telemetry import Message
from adaptd.monitor.wording import ACTIVITIES, SCREEN_REASONS
from adaptd.protocol.frames import MODE_NAMES, Reason

# The metric's name, telemetry's key, and the help text.
_OF_SET = [
    ("steps_total", "steps", "Steps taken."),
    ("accepted_total", "accepted", "Gradients and observations accepted."),
    ("published_total", "published", "Publications of the values."),
    ("missed_deadlines_total", "missed", "Publishing deadlines missed."),
    ("since_step_seconds", "since_step", "Time since the last step."),
    ("changes_total", "changes", "Lasting changes of the plant that were noticed."),
    ("loss", "loss", "The loss that senders report, while they do."),
    ("mean_loss", "mean_loss", "The mean of the loss over the last ten seconds."),
    ("shadow", "shadow", "Whether the set learns without publishing what it learns."),
    ("candidate_loss", "candidate_loss", "The loss of what a shadow set has learned."),
    ("gradient_norm", "gradient_norm", "Norm of the last scaled gradient, before clipping."),
    ("step_norm", "step_norm", "Norm of the last step."),
    ("learning_rate", "lr", "The base learning rate."),
    ("scheduled_learning_rate", "scheduled_lr", "The learning rate after the schedule."),
]
_OF_PARAM = [
    ("param_frozen", "frozen", "Whether the parameter is frozen."),
    ("param_alarm", "alarm", "Whether the parameter is outside its alarm, if it has one."),
    ("param_at_bound_ratio", "at_bound", "Share of recent steps that a bound cut short."),
    ("param_at_rate_limit_ratio", "at_rate", "Share of recent steps that max_rate cut short."),
]
_OF_ELEMENT = [
    ("param_value", "value", "The value that clients read."),
    ("param_lower_bound", "min", "The lower bound."),
    ("param_upper_bound", "max", "The upper bound."),
    ("param_effective_learning_rate", "effective_lr", "What multiplied the gradient in the last step."),
    ("param_candidate", "candidate", "What a shadow set has learned."),
    ("param_std", "std", "The estimate's standard deviation."),
    ("param_unidentified", "unidentified", "Whether the data have yet to determine the element."),
]
# Every reason is exported from the start, at zero, so that increase() sees the first refusal.
_REASONS = [reason.name.lower() for reason in Reason if reason]


def _family(name: str, text: str, labels: list[str], rows: Iterable[tuple[Any, ...]]) -> Metric:
    """A row is the labels' values, then the number."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"adaptd_{name}", text, labels=labels)
    for *values, number in rows:
        if number is not None:
            family.add_metric(values, float(number))
    return family


def _elements(numbers: Any) -> Iterable[tuple[str, float]]:
    if isinstance(numbers, dict):
        return numbers.items()
    return [(str(index), number) for index, number in enumerate(numbers if isinstance(numbers, list) else [numbers])]


class Metrics(Collector):
    """While the daemon is gone there is only `adaptd_up`: old numbers would pass for new ones."""

    def __init__(self, live: bool, daemon: Message, sets: dict[str, Message]) -> None:
        self._live, self._daemon, self._sets = live, daemon, sets

    def collect(self) -> Iterator[Metric]:
        yield _family("up", "Whether the daemon's telemetry is arriving.", [], [(self._live,)])
        if self._live:
            yield from self._of_daemon()
            yield from self._of_sets()
            yield from self._of_params()
            yield self._lateness()

    def _of_daemon(self) -> Iterator[Metric]:
        daemon = self._daemon
        about = (daemon["machine"] or "", daemon["version"], 1)
        yield _family("info", "The machine that the daemon serves, and its release.", ["machine", "version"], [about])
        yield _family("uptime_seconds", "Time since the daemon started.", [], [(daemon["uptime"],)])
        yield _family("store_ok", "Whether the last save worked.", [], [(daemon["store"]["ok"],)])
        yield _family("memory_used_bytes", "Memory that the sets take.", [], [(daemon["memory"]["used"],)])
        yield _family("stray_frames_total", "Frames that named no set.", [], [(sum(daemon["refused"].values()),)])
        findings = [finding for holder in (daemon, *self._sets.values()) for finding in holder["diagnosis"]]
        found = Counter((finding["set"] or "", finding["param"] or "", finding["code"]) for finding in findings)
        rows = ((*labels, 1) for labels in found)
        yield _family("diagnosis", "A diagnosis that holds now.", ["set", "param", "code"], rows)

    def _of_sets(self) -> Iterator[Metric]:
        sets = self._sets.items()
        for metric, key, text in _OF_SET:
            yield _family(metric, text, ["set"], ((name, entry[key]) for name, entry in sets))
        healthy = ((name, not entry["diagnosis"]) for name, entry in sets)
        yield _family("healthy", "Whether the set has no diagnosis.", ["set"], healthy)
        tripped = ((name, entry["guard"]["tripped"]) for name, entry in sets if entry["guard"])
        yield _family("guard_tripped", "Whether the guard has tripped.", ["set"], tripped)
        trials = ((name, entry["trial"]["seconds_left"]) for name, entry in sets if entry["trial"])
        yield _family("trial_remaining_seconds", "Time until the values on trial go back.", ["set"], trials)
        modes = ((name, mode, entry["mode"] == mode) for name, entry in sets for mode in MODE_NAMES)
        yield _family("mode", "1 for the mode that the set is in.", ["set", "mode"], modes)
        activities = ((name, word, entry["activity"] == word) for name, entry in sets for word in ACTIVITIES)
        yield _family("activity", "1 for what the set is doing.", ["set", "activity"], activities)
        screened = (
            (name, reason, entry["screened"].get(reason, 0)) for name, entry in sets for reason in SCREEN_REASONS
        )
        yield _family("screened_total", "Inputs that the screen held back.", ["set", "reason"], screened)
        refused = ((name, reason, entry["refused"].get(reason, 0)) for name, entry in sets for reason in _REASONS)
        yield _family("refused_total", "Gradients and observations refused.", ["set", "reason"], refused)

    def _of_params(self) -> Iterator[Metric]:
        params = [
            (name, param, state) for name, entry in self._sets.items() for param, state in entry["params"].items()
        ]
        units = ((name, param, state["unit"] or "", 1) for name, param, state in params)
        yield _family("param_info", "The unit that the parameter's values are in.", ["set", "param", "unit"], units)
        for metric, key, text in _OF_PARAM:
            yield _family(metric, text, ["set", "param"], ((name, param, state[key]) for name, param, state in params))
        for metric, key, text in _OF_ELEMENT:
            rows = ((name, param, *element) for name, param, state in params for element in _elements(state.get(key)))
            yield _family(metric, text, ["set", "param", "element"], rows)

    def _lateness(self) -> Metric:
        family = HistogramMetricFamily("adaptd_publish_lateness_seconds", "How late values went out.", labels=["set"])
        for name, entry in self._sets.items():
            counts = entry["lateness"]["buckets"]
            edges = [*(2**bucket / 1e6 for bucket in range(len(counts) - 1)), math.inf]
            buckets = list(zip(map(floatToGoString, edges), accumulate(counts), strict=True))
            family.add_metric([name], buckets, entry["lateness"]["sum"])
        return family
