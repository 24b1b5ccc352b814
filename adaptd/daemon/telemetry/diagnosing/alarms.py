"""Findings about a value that is outside the range of a healthy machine."""

import numpy as np

from adaptd.daemon.hosting.jobs import Capture
from adaptd.daemon.telemetry.diagnosing.findings import Finding, for_each
from adaptd.display.values import number, subscript
from adaptd.protocol.errors import quoted
from adaptd.schema.params import ParamSpec

_SURE = 3.0  # stds by which a value must be outside
_LASTING = 3.0  # seconds for which it must stay so; for a set that sits out longer disturbances, times `disturbance_s`
_LEAST_STEPS = 20


class Alarms:
    """An alarm is raised once a value is surely outside, and stays until the value is back inside."""

    def __init__(self) -> None:
        self._sure_for: dict[str, float] = {}  # seconds, by parameter
        # By parameter. Replaced whole, so that any thread may read it.
        self.raised: dict[str, Finding] = {}

    def update(self, capture: Capture, seconds: float) -> list[Finding]:
        if not capture.state.shows_trial:  # values on trial say nothing of the machine
            self._judge(capture, seconds)
        findings = list(self.raised.values())
        return list(for_each(np.ones(len(findings), bool), findings.__getitem__))

    def _judge(self, capture: Capture, seconds: float) -> None:
        learner, state, spec = capture.learner, capture.whole_state, capture.learner.spec
        raised, sure_for, margins = {}, {}, None
        for (name, param), bounds in zip(spec.params.items(), learner.bounds, strict=True):
            if not param.alarm:
                continue
            part, (low, high) = spec.layout.elements(name), param.alarm.flat()
            values = state.arrays["estimate"][part]
            # In the set's dtype, since a float32 value that was given as the limit may lie just outside it.
            with np.errstate(over="ignore"):
                above = values - np.asarray(high, values.dtype)
                excess = np.maximum(np.asarray(low, values.dtype) - values, above)
            if not (is_sure := excess > 0).any():
                continue
            if learner.estimator.has_knowledge:
                margins = _margins(capture) if margins is None else margins
                # On a bound the std also holds how far the data pull past it, which is further outside still.
                on_bound = np.where(above > 0, values >= bounds[1], values <= bounds[0])
                is_sure &= (excess > margins[part]) | (on_bound & np.isfinite(margins[part]))
            if is_sure.any() and capture.state.progress["steps"] >= _LEAST_STEPS:
                sure_for[name] = self._sure_for.get(name, -seconds) + seconds
            if name in self.raised or sure_for.get(name, 0.0) >= _LASTING * max(1.0, spec.disturbance_s):
                raised[name] = _finding(name, param, values, excess * is_sure if is_sure.any() else excess, above > 0)
        self.raised, self._sure_for = raised, sure_for


def _margins(capture: Capture) -> np.ndarray:
    """How far outside each element must be. Infinite for one that the data have not determined."""
    knowledge = capture.learner.estimator.knowledge(capture.learner, capture.state)
    uncertainty = capture.uncertainty_of(capture.state.arrays["estimate"])
    assert knowledge and uncertainty
    return np.where(knowledge.unidentified, np.inf, _SURE * uncertainty.std)


def _finding(name: str, param: ParamSpec, values: np.ndarray, excess: np.ndarray, is_above: np.ndarray) -> Finding:
    assert param.alarm
    worst, unit = int(excess.argmax()), f" {param.unit}" if param.unit else ""
    limit = np.broadcast_to(param.alarm.flat()[int(is_above[worst])], values.size)[worst]
    message = (
        f"{quoted(name + subscript(param.dimensions, worst))} is {number(values[worst], 4)}{unit}, "
        f"{'above' if is_above[worst] else 'below'} the {limit:g} that its alarm allows; inspect the machine"
    )
    return Finding("alarm", message, "alarm", name)
