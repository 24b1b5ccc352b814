"""What `client.track` returns."""

import contextlib
import logging
import struct
import weakref
from collections.abc import Iterator, Mapping
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np
from typing_extensions import Self

from adaptd.client.opened import OpenedSet
from adaptd.client.tracking.background import Background
from adaptd.client.tracking.feeder import Feeder, Report
from adaptd.client.tracking.model import Finding, Model
from adaptd.client.values import Values
from adaptd.protocol.errors import Invalid, Refused, Unavailable, listing, quoted
from adaptd.protocol.layout import canonical

if TYPE_CHECKING:
    from adaptd.client.client import Client

log = logging.getLogger("adaptd")
_RATE_HZ = 100.0
_pack_stamp = struct.Struct("d").pack


class Tracker:
    """`add`, `expect_change`, `latest` and `flush` are for one thread at a time.

    opened: the set, for `freeze`, `promote` and the like
    """

    def __init__(self, client: "Client", name: str, model: Model, settings: Mapping[str, Any]) -> None:
        if not isinstance(model, Model):
            raise Invalid(f"track needs a model from adaptd.models, such as Dynamics, not {quoted(model)}")
        if "params" in settings:
            raise Invalid("track takes the parameters from the model; give them to it instead")
        self.opened, self._model = _created_or_opened(client, name, model, settings), model
        self._sizes: tuple[int, int] | None = None  # the bytes of a sample's inputs and outputs, while running
        self._reports = _Reports(name)
        self._work: Feeder | Background
        if (spec := self.opened.spec())["clock"] == "steps":
            self._work = Feeder(model, self.opened, step_s=1 / spec["rate_hz"])
            self._reports.take(self._work.report())
            self._close = weakref.finalize(self, lambda: None)
        else:
            self._work = Background(model, name, client.dialer, client.timeout, self._reports.take)
            self._close = weakref.finalize(self, self._work.close)

    def add(self, t: float, inputs: Any, outputs: Any) -> None:
        """Takes the sample at `t` seconds. Its inputs hold until the next one, and an output of NaN was not measured.

        It never blocks, except on the steps clock, where it does the work itself so that every run is the same.
        """
        inputs, outputs = self._model.sample(inputs, outputs)
        if (len(inputs), len(outputs)) != self._sizes:
            self._start(inputs, outputs)
        try:
            is_time = isfinite(t)
        except TypeError:
            is_time = False
        if not is_time:
            raise Invalid(f"t must be the sample's time, as a finite number of seconds, not {quoted(t)}")
        if self._work.add(_pack_stamp(t) + inputs + outputs):
            self._take_report()

    def expect_change(self, *names: str) -> None:
        """Says that these parameters, or all, may have changed since the last sample, to have them followed at once.

        It keeps its place among the samples, and blocks only where `add` does.
        """
        self._require_open()
        for name in names:
            if not isinstance(name, str):
                raise Invalid(f"give each parameter's name as an argument of its own, not {quoted(name)}")
            if layout := self.opened.opened_layout:
                layout.known(name)
        self._work.expect_change(*names)
        self._take_report()

    def latest(self) -> Values:
        """The set's newest values. Never blocks."""
        return self.opened.latest()

    def flush(self) -> Values:
        """Waits until all that was added has been learned, and returns the values."""
        self._require_open()
        self._work.flush()
        self._take_report()
        return self.latest() if isinstance(self._work, Feeder) else self._values_from_now_on()

    @property
    def findings(self) -> list[Finding]:
        """What is wrong at present. Each is also logged as a warning when it appears."""
        return self._reports.newest.findings

    def status(self) -> dict[str, Any]:
        """Counts of samples and windows, and the CPU time that the work has taken."""
        return dict(self._reports.newest.counters)

    def close(self) -> None:
        """Stops the work, without a `flush`. The set stays, and so does `opened`."""
        self._sizes = None
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if not self._close.alive:
            raise Refused(f"the tracker of set {quoted(self.opened.name)} is closed", "closed")

    def _start(self, inputs: bytes, outputs: bytes) -> None:
        self._require_open()
        if self._sizes:
            raise Invalid(
                f"this sample has {len(inputs) // 8} inputs and {len(outputs) // 8} outputs, but the first had "
                f"{self._sizes[0] // 8} and {self._sizes[1] // 8}; give NaN for an output that was not measured"
            )
        if not outputs:
            raise Invalid("a sample needs at least one output")
        self._model.check(np.frombuffer(inputs).copy(), np.frombuffer(outputs).copy())
        self._work.start(inputs, outputs)
        self._sizes = len(inputs), len(outputs)

    def _take_report(self) -> None:
        if isinstance(self._work, Feeder):
            self._reports.take(self._work.report())

    def _values_from_now_on(self) -> Values:
        with contextlib.suppress(Unavailable):  # the values are then marked stale
            self.opened.wait()  # this one may have been published before the last rows arrived
            self.opened.wait()
        return self.latest()


class _Reports:
    def __init__(self, name: str) -> None:
        self._name, self.newest = name, Report({}, [])

    def take(self, report: Report) -> None:
        known, self.newest = {finding.kind for finding in self.newest.findings}, report
        for finding in report.findings:
            if finding.kind not in known:
                log.warning("tracking set %s: %s", quoted(self._name), finding.message)


def _created_or_opened(client: "Client", name: str, model: Model, settings: Mapping[str, Any]) -> OpenedSet:
    try:
        return client.create(name, {"rate_hz": _RATE_HZ, "optimizer": "rls", **settings, "params": model.params})
    except Refused as error:
        # A set from a config file keeps its own settings, and a node's key may feed a set but not create one.
        if settings or error.reason not in ("exists", "forbidden") or name not in client.sets():
            raise
    opened = client.open(name)
    theirs = [(key, np.size(value)) for key, value in opened.latest().items()]
    ours = [
        (canonical(key), np.size(param["init"]) if param.get("shape") is None else np.prod(param["shape"]))
        for key, param in model.params.items()
    ]
    if theirs != ours:
        raise Invalid(
            f"set {quoted(name)} exists with the parameters {listing(dict(theirs))}, but the model needs "
            f"{listing(model.params)}, in that order and in its sizes; delete the set, or choose another name"
        )
    if ignored := list(_differences(model.params, opened.spec()["params"])):
        advice = "to change that, configure the set or delete it"
        log.warning("set %s keeps its own %s, and not the model's; %s", quoted(name), listing(ignored), advice)
    return opened


def _differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Iterator[str]:
    """The limits that the model gives, and that the set has otherwise."""
    for name, param in ours.items():
        for key in ("min", "max", "max_rate"):
            if (
                param.get(key) is not None
                and (np.ravel(param[key]) != np.ravel(theirs[canonical(name)].get(key))).any()
            ):
                yield f"{name}.{key}"
