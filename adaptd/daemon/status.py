"""A captured set in words and numbers."""

import time
from typing import Any

import numpy as np

from adaptd.daemon.hosted import Capture
from adaptd.optim import readings
from adaptd.optim.records import Trip
from adaptd.protocol.frames import MODE_NAMES, Mode, Reason

LISTED_ELEMENTS = 256  # a larger parameter is summarised
_REFUSALS = [(reason.name.lower(), int(reason)) for reason in Reason if reason]


def refusal_counts(answers: np.ndarray) -> dict[str, int]:
    counts = answers.tolist()
    return {word: counts[code] for word, code in _REFUSALS if counts[code]}


def seconds_since(stamp: int) -> float | None:
    return (time.monotonic_ns() - int(stamp)) * 1e-9 if stamp else None


def mode_of(progress: Any) -> str:
    return MODE_NAMES[Mode.FROZEN if progress["frozen"] else Mode.SETTLING if progress["settling"] else Mode.LEARNING]


def guard_reason(progress: Any) -> str | None:
    if not progress["tripped"]:
        return None
    limit = "max_loss" if progress["tripped"] == Trip.MAX_LOSS else "ratio times its recent good level,"
    return f"the smoothed loss reached {progress['trip_loss']:.4g}, above {limit} {progress['trip_limit']:.4g}"


def overview(capture: Capture) -> dict[str, Any]:
    """What needs only the counters."""
    spec, progress, traffic = capture.learner.spec, capture.state.progress, capture.traffic
    guard = None
    if spec.guard or progress["tripped"]:
        watching = progress["watched_s"] > 0
        guard = {
            "tripped": bool(progress["tripped"]),
            "reason": guard_reason(progress),
            "smoothed_loss": float(progress["smoothed_loss"]) if watching else None,
            "good_level": float(progress["good_level"]) if watching else None,
        }
    return {
        "name": capture.name,
        "mode": mode_of(progress),
        "clock": spec.clock,
        "rate_hz": spec.rate_hz,
        "optimizer": spec.optimizer.name,
        "dtype": spec.dtype,
        "size": spec.layout.size,
        "steps": int(progress["steps"]),
        "version": int(progress["version"]),
        "since_step": seconds_since(progress["stepped_at"]),
        "lr": spec.optimizer.lr,
        "scheduled_lr": float(progress["lr"]),
        "loss": float(progress["loss"]) if progress["loss_count"] else None,
        "gradient_norm": float(progress["gradient_norm"]),
        "step_norm": float(progress["step_norm"]),
        "accepted": int(traffic["answers"][Reason.ACCEPTED]),
        "refused": refusal_counts(traffic["answers"]),
        "published": int(traffic["published"]),
        "missed": int(traffic["missed"]),
        "guard": guard,
    }


def summary(part: np.ndarray) -> dict[str, float]:
    """The lower of two middle elements serves as the median, since their mean could be NaN for bounds."""
    middle = (part.size - 1) // 2
    return {"min": float(part.min()), "median": float(np.partition(part, middle)[middle]), "max": float(part.max())}


def set_status(capture: Capture, full: bool) -> dict[str, Any]:
    learner, state = capture.learner, capture.state
    arrays = {"value": state.output, "effective_lr": readings.effective_lr(learner, state)}
    if learner.spec.rate_limited:
        arrays["estimate"] = state.arrays["estimate"]
    if (deviation := readings.standard_deviation(learner, state)) is not None:
        arrays["std"] = deviation
    moments = readings.moments(learner, state)

    def reported(part: Any) -> Any:
        if isinstance(part, float):
            return float(part)
        if np.size(part) <= LISTED_ELEMENTS:
            return np.asarray(part).tolist()
        return part if full else summary(part.ravel())

    params = {}
    for index, (name, field) in enumerate(learner.spec.layout.fields.items()):
        param = learner.spec.params[name]
        params[name] = {
            **{key: reported(field.of(array)) for key, array in arrays.items()},
            **{key: reported(getattr(param, key)) for key in ("min", "max", "scale")},
            "max_rate": reported(param.max_rate) if name in learner.spec.rate_limited else None,
            "moments": {key: reported(field.of(array)) for key, array in moments.items()},
            "shape": list(field.shape),
            "unit": field.unit,
            "frozen": bool(state.params["frozen"][index]),
            "t": int(state.params["t"][index]),
        }
        params[name].setdefault("estimate", params[name]["value"])
    return {**overview(capture), "params": params}
