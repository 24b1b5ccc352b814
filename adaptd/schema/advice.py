"""Settings that are valid, but probably not what was meant."""

import numpy as np

from adaptd.protocol.errors import quoted
from adaptd.schema.sets import SetSpec

_UNEVEN = 10.0
_LARGE_STEP = 0.01
_FEWEST_GAPS = 3.0  # lr * scale must be this many times the gap between floats, since most steps are smaller


def advice(name: str, spec: SetSpec) -> list[str]:
    if "optimizer" not in spec.model_fields_set:  # a set that is only tuned or assigned to has no step size to choose
        return []
    return [f"set {quoted(name)}: {note}" for note in (*_on_ranges(spec), *_on_rounding(spec))]


def _on_rounding(spec: SetSpec) -> list[str]:
    for name, param in spec.params.items() if spec.optimizer.normalises and spec.optimizer.lr else ():
        values, scales = np.broadcast_arrays(np.atleast_1d(np.abs(param.flat("init"))), param.flat("scale"))
        steps = spec.optimizer.lr * scales * (values if param.log else 1.0)
        gaps = np.spacing(values.astype(spec.dtype))
        if (lost := np.flatnonzero(steps < _FEWEST_GAPS * gaps)).size:
            step, value, gap = steps[lost[0]], values[lost[0]], gaps[lost[0]]
            wider = ', or set dtype to "float64"' if spec.dtype == "float32" else ""
            return [
                f"{spec.optimizer.name} moves {quoted(name)} by about {step:.2g} a step, and {spec.dtype} numbers near "
                f"{value:.3g} are {gap:.2g} apart, so steps will be lost in rounding; raise lr{wider}"
            ]
    return []


def _on_ranges(spec: SetSpec) -> list[str]:
    ranges = {}
    for param_name, param in spec.params.items():
        with np.errstate(over="ignore"):
            spans = np.atleast_1d(
                (param.span if param.log else param.flat("max") - param.flat("min")) / param.flat("scale")
            )
        if (spans := spans[np.isfinite(spans) & (spans > 0)]).size:
            ranges[param_name] = (float(spans.min()), float(spans.max()))
    if not ranges or not spec.optimizer.has_rate_to_tune:
        return []
    narrow, wide = min(ranges, key=lambda key: ranges[key][0]), max(ranges, key=lambda key: ranges[key][1])
    least, most = ranges[narrow][0], ranges[wide][1]
    notes = []
    if most >= _UNEVEN * least:
        pair = f"elements of {quoted(wide)}" if wide == narrow else f"{quoted(wide)} and {quoted(narrow)}"
        notes.append(
            f"the ranges of {pair} differ {most / least:.0f}-fold after scale, so one lr cannot suit both; "
            "set each scale to its range"
        )
    if spec.optimizer.normalises and spec.optimizer.lr > _LARGE_STEP * least:
        notes.append(
            f"one {spec.optimizer.name} step can move {quoted(narrow)} by {spec.optimizer.lr / least:.1%} of its "
            f"range; an lr below {_LARGE_STEP * least:.3g} keeps that under 1%"
        )
    return notes
