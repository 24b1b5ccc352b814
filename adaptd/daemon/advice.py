"""Settings that are valid, but probably not what was meant."""

import numpy as np

from adaptd.protocol.errors import quoted
from adaptd.protocol.sets import SetSpec

_STEPS_BY_LR = ("adagrad", "rmsprop", "adam", "adamw", "amsgrad")  # whatever the gradient's size
_UNEVEN = 10.0
_LARGE_STEP = 0.01


def advice(name: str, spec: SetSpec) -> list[str]:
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
    if spec.optimizer.name in _STEPS_BY_LR and spec.optimizer.lr > _LARGE_STEP * least:
        notes.append(
            f"one {spec.optimizer.name} step can move {quoted(narrow)} by {spec.optimizer.lr / least:.1%} of its "
            f"range; an lr below {_LARGE_STEP * least:.3g} keeps that under 1%"
        )
    return [f"set {quoted(name)}: {note}" for note in notes]
