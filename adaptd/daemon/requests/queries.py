"""The requests that change no setting: describing, reading and feeding sets."""

import math
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from importlib.metadata import version
from typing import Annotated, Any

import numpy as np

from adaptd.daemon.control.handlers import Caller, handles
from adaptd.daemon.control.replies import Answer, Reply
from adaptd.daemon.hosting.freezes import freezes_of
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.jobs import Capture, Reading, capture_sets
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.hosting.sharing import Sharing
from adaptd.daemon.hosting.status import overview, refusal_counts, seconds_since, set_status
from adaptd.daemon.hosting.trials import seconds_left
from adaptd.daemon.store.saver import Saver
from adaptd.daemon.telemetry.thread import TelemetryThread
from adaptd.protocol.errors import Refused, quoted
from adaptd.protocol.frames import INPUT_HEADER, MAGIC, MODE_NAMES, PROTOCOL, Kind, Mode
from adaptd.protocol.keys import Role
from adaptd.protocol.layout import converted, numbers
from adaptd.protocol.limits import MAX_LIST_LENGTH
from adaptd.schema import requests
from adaptd.schema.changes import unlike_config
from adaptd.schema.checked import Checked, Name


class Status(Checked):
    set: Name | None = None
    full: bool = False  # whole arrays for large parameters too


class Get(requests.OfSet):
    binary: bool = False  # arrays as the extension type rather than as lists


class Basis(Checked):
    version: requests.Int64
    stamp: requests.Int64


class TakeStep(Get):
    gradient: Annotated[Any, requests.AsArrays]
    loss: float | None = None
    at: Basis | None = None


class Share(requests.OfSet):
    set_id: requests.Int64


class Queries:
    def __init__(
        self,
        registry: Registry,
        sharing: Sharing,
        saver: Saver,
        telemetry: TelemetryThread,
        worker: Executor,
        facts: Reply,
    ) -> None:
        """`worker` does the slow work on large sets. `facts` is the fixed part of the daemon's status."""
        self._registry, self._sharing, self._worker, self._facts = registry, sharing, worker, facts
        self._saver, self._telemetry = saver, telemetry
        self._started, self._version = time.monotonic(), version("adaptd")

    @handles(Role.MONITOR)
    def hello(self, request: requests.Nothing, caller: Caller) -> Reply:
        generation, stamp = self._registry.generation, time.monotonic_ns()
        about = {"protocol": PROTOCOL, "machine": self._saver.machine}
        return {**about, "generation": generation, "role": str(caller.role), "stamp": stamp}

    @handles(Role.MONITOR)
    def sets(self, request: requests.Nothing, caller: Caller) -> Reply:
        return {"sets": [hosted.name for hosted in self._registry.all()]}

    @handles(Role.MONITOR)
    def open(self, request: requests.OfSet, caller: Caller) -> Reply:
        hosted = self._registry.get(request.set)
        # The counters are read first, so that a change while the reply is made has the client ask again.
        freezes = freezes_of(hosted)
        generation, revision, freeze_revision = self._registry.generation, hosted.revision, freezes.revision
        spec = hosted.spec
        params = [
            {
                "name": name,
                "shape": list(param.dimensions),
                "unit": param.unit,
                # A client needs these only to move its own values within max_rate.
                **{key: param.flat(key) if name in spec.rate_limited else None for key in ("max_rate", "min", "max")},
                "frozen_at": freezes.stamps.get(name) if name in spec.rate_limited else None,
            }
            for name, param in spec.params.items()
        ]
        return {
            "set": hosted.name,
            "set_id": hosted.set_id,
            "revision": revision,
            "freeze_revision": freeze_revision,
            "generation": generation,
            "dtype": spec.dtype,
            "size": spec.layout.size,
            **({"outputs": spec.targets} if spec.is_layer else {}),
            "max_frame_bytes": hosted.max_frame_bytes,
            "large": spec.is_large,
            "clock": spec.clock,
            "rate_hz": spec.rate_hz,
            "params": params,
            "may_send": caller.role >= Role.NODE,
            "stamp": time.monotonic_ns(),
        }

    @handles(Role.MONITOR)
    def spec(self, request: requests.OfSet, caller: Caller) -> Reply:
        return {"spec": self._registry.get(request.set).spec.table()}

    @handles(Role.MONITOR)
    def status(self, request: Status, caller: Caller) -> Answer:
        if request.set is None:
            return self._worker.submit(self._daemon_status)
        hosted = self._registry.get(request.set)
        return self._by_size(hosted, lambda: self._set_status(hosted, request.full))

    def _set_status(self, hosted: HostedSet, full: bool) -> Reply:
        with hosted.lock:
            is_copied = full or not hosted.spec.is_large or hosted.learner.estimator.has_knowledge
            capture = hosted.capture(arrays=is_copied)
        return {**set_status(capture, full), **self._findings(hosted, capture), "store": self._saver.status()}

    def _findings(self, hosted: HostedSet, capture: Capture) -> Reply:
        unlike = unlike_config(hosted.declared, capture.learner.spec) if hosted.origin == "config" else []
        watched = {**self._telemetry.verdict(hosted, capture), **self._telemetry.recent_means(hosted)}
        return {**watched, "differs_from_config": unlike}

    def _daemon_status(self) -> Reply:
        registry, sets = self._registry, self._registry.all()
        found = {
            capture.name: capture
            for engine in registry.engines
            for capture in capture_sets([hosted for hosted in sets if hosted.engine is engine], arrays=False)
        }
        by_name = {
            hosted.name: {**overview(capture), **self._findings(hosted, capture)}
            for hosted in sets
            if (capture := found.get(hosted.name))
        }
        status = self.about_daemon()
        status["diagnosis"] += [finding for entry in by_name.values() for finding in entry["diagnosis"]]
        return {**status, "sets": by_name}

    def about_daemon(self) -> Reply:
        """Any thread may call it."""
        registry = self._registry
        return {
            "version": self._version,
            "machine": self._saver.machine,
            "pid": os.getpid(),
            "uptime": time.monotonic() - self._started,
            "memory": {"used": registry.memory_used, "budget": registry.memory_budget},
            "shared_memory_channels": len(self._sharing),
            "refused": refusal_counts(registry.engines.small.strays + registry.engines.large.strays),
            "store": self._saver.status(),
            **self._facts,
            "diagnosis": self._telemetry.health.findings(),
        }

    @handles(Role.MONITOR)
    def get(self, request: Get, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        return self._by_size(hosted, lambda: _values_reply(hosted, hosted.read(), request.binary))

    @handles(Role.MONITOR)
    def own_values(self, request: requests.OfSet, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        return self._by_size(hosted, lambda: {**_own_values_reply(hosted), "machine": self._saver.machine})

    @handles(Role.MONITOR)
    def trial(self, request: requests.OfTrial, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        return self._by_size(hosted, lambda: _trial_reply(hosted, request.trial or hosted.trials.newest(), caller))

    @handles(Role.NODE)
    def step(self, request: TakeStep, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        layout, dtype = hosted.spec.layout, hosted.learner.dtype
        if isinstance(request.gradient, Mapping):
            gradient = layout.gather(request.gradient, dtype, layout.fields)
        else:
            gradient = converted(numbers(request.gradient, "the gradient"), dtype).ravel()
        at_version, stamp = (request.at.version, request.at.stamp) if request.at else (-1, time.monotonic_ns())
        loss = math.nan if request.loss is None else request.loss
        header = INPUT_HEADER.pack(MAGIC, PROTOCOL, Kind.GRADIENT, 0, hosted.set_id, 0, 0, at_version, stamp, loss)
        frame = b"".join((header, gradient.data))
        return self._by_size(hosted, lambda: _values_reply(hosted, hosted.submit(frame), request.binary))

    @handles(Role.NODE)
    def share(self, request: Share, caller: Caller) -> Reply:
        hosted = self._registry.get(request.set)
        if hosted.set_id != request.set_id:
            raise Refused(f"set {quoted(hosted.name)} was made anew; open it again", "outdated")
        return self._sharing.offer(hosted, caller)

    def _by_size(self, hosted: HostedSet, work: Callable[[], Reply]) -> Answer:
        """Does `work` at once for a small set, and in the worker for a large one."""
        return self._worker.submit(work) if hosted.spec.is_large else work()


def _own_values_reply(hosted: HostedSet) -> Reply:
    (values, capture), layout = hosted.own_values(), hosted.spec.layout
    uncertainty = capture.uncertainty_of(values)
    return {"values": layout.split(values), "uncertainty": uncertainty and uncertainty.table(layout)}


def _trial_reply(hosted: HostedSet, trial_id: int, caller: Caller) -> Reply:
    """The frame in it is published too, since that is how a client over shared memory gets it."""
    with hosted.lock:
        state = hosted.learner.state
        # A reading brings the ramp up to date, but copies all the values too.
        is_settling = state.record("ramp")["settling"] and hosted.read().header["mode"] == Mode.SETTLING
        left = seconds_left(state.record("trial"))
        ended, losses = hosted.trials.ending(trial_id), hosted.trials.losses(trial_id)
        arrived = not ended and not is_settling
        reply: Reply = {"ended": ended, "arrived": arrived, "seconds_left": 0.0 if ended else left, **losses}
        if (ended or arrived) and caller.wants_frame:
            reply["frame"] = hosted.publish().frame_for(caller.takes_sections)
        return reply


def _values_reply(hosted: HostedSet, reading: Reading, binary: bool) -> Reply:
    header = reading.header

    def sendable(part: Any) -> Any:
        return part if binary or np.size(part) > MAX_LIST_LENGTH else part.tolist()

    return {
        "values": {name: sendable(part) for name, part in hosted.spec.layout.split(reading.values).items()},
        "version": int(header["version"]),
        "stamp": int(header["stamp"]),
        "mode": MODE_NAMES[header["mode"]],
        "since_step": seconds_since(header["stepped_at"]),
    }
