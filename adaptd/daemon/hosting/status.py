"""Turns a set's capture into the reply to `status`."""

import time
from typing import Any

import numpy as np

from adaptd.daemon.hosting.jobs import Capture
from adaptd.daemon.hosting.trials import losses, seconds_left
from adaptd.optim.guard.trips import Trip
from adaptd.optim.state.parts import Arrays
from adaptd.optim.state.records import Screened
from adaptd.protocol.frames import MODE_NAMES, Mode, Reason
from adaptd.protocol.layout import Field
from adaptd.protocol.summary import SAMPLE_SIZE, sample_of, summary
from adaptd.schema.sets import GuardSpec

LISTED_ELEMENTS = 256  # a larger parameter is summarised
_REFUSALS = [(reason.name.lower(), int(reason)) for reason in Reason if reason]


def refusal_counts(answers: np.ndarray) -> dict[str, int]:
    counts = answers.tolist()
    return {word: counts[code] for word, code in _REFUSALS if counts[code]}


def seconds_since(stamp: int) -> float | None:
    return (time.monotonic_ns() - int(stamp)) * 1e-9 if stamp else None


def mode_of(state: Arrays) -> str:
    settling = state.record("ramp")["settling"]
    return MODE_NAMES[Mode.FROZEN if state.progress["frozen"] else Mode.SETTLING if settling else Mode.LEARNING]


def guard_reason(state: Arrays) -> str | None:
    trip = state.record("trip")
    if trip["cause"] == Trip.NONE:
        return None
    if trip["cause"] == Trip.NOT_FINITE:
        return "for longer than for_s, its inputs were not finite, were too large or had no loss"
    reached = f"the smoothed loss reached {trip['loss']:.4g}, above"
    if trip["cause"] == Trip.MAX_LOSS:
        return f"{reached} max_loss {trip['limit']:.4g}"
    level = f" of {trip['good_level']:.4g}" if trip["good_level"] else ""
    return f"{reached} {trip['limit']:.4g}, which is ratio times its recent good level{level}"


def _limit(guard: GuardSpec | None, levels: Any) -> float | None:
    """The limit that the smoothed loss must stay under, or the guard trips after `for_s`."""
    limits = [] if guard is None or guard.max_loss is None else [guard.max_loss]
    if guard and guard.ratio and levels is not None:
        limits.append(float(levels["good_level"] + (guard.ratio - 1) * abs(levels["good_level"])))
    return min(limits, default=None)


def _trial_status(record: Any) -> dict[str, Any]:
    return {"id": int(record["id"]), "seconds_left": seconds_left(record), **losses(record)}


def overview(capture: Capture) -> dict[str, Any]:
    """The part of the status for which a capture of the counters is enough."""
    spec, progress, traffic = capture.learner.spec, capture.state.progress, capture.traffic
    state, trial, guard = capture.state, capture.state.record("trial"), None
    # After a restart the loss and the norms are the last run's, so they are shown only once there is new input.
    accepted, since_loss = int(traffic["answers"][Reason.ACCEPTED]), seconds_since(state.record("stamps")["loss_at"])
    if spec.guard or state.is_tripped:
        levels = state.record("trial_levels" if trial["running"] else "levels") if spec.guard else None
        levels = levels if levels is not None and levels["watched_s"] > 0 else None
        guard = {
            "tripped": state.is_tripped,
            "reason": guard_reason(state),
            "smoothed_loss": None if levels is None else float(levels["smoothed_loss"]),
            "good_level": None if levels is None else float(levels["good_level"]),
            "limit": float(state.record("trip")["limit"]) or None if state.is_tripped else _limit(spec.guard, levels),
        }
    has_candidate_loss = spec.shadow and since_loss is not None and progress["candidate_loss_count"]
    return {
        "name": capture.name,
        "mode": mode_of(state),
        "shadow": spec.shadow,
        "trial": _trial_status(trial) if trial["running"] else None,
        "clock": spec.clock,
        "rate_hz": spec.rate_hz,
        "optimizer": spec.optimizer.name,
        "dtype": spec.dtype,
        "size": spec.layout.size,
        "steps": int(progress["steps"]),
        "version": int(state.record("ramp")["version"]),
        "since_step": seconds_since(state.record("stamps")["stepped_at"]),
        "lr": spec.optimizer.lr,
        "scheduled_lr": float(progress["lr"]),
        "loss": None if since_loss is None else float(progress["loss"]),
        "candidate_loss": float(progress["candidate_loss"]) if has_candidate_loss else None,
        "since_loss": since_loss,
        **{key: float(progress[key]) if accepted else None for key in ("gradient_norm", "step_norm")},
        "accepted": accepted,
        "refused": refusal_counts(traffic["answers"]),
        "screened": {reason.name.lower(): count for reason in Screened if (count := int(progress["screened"][reason]))},
        "resting": bool(progress["resting"]),
        "changes": int(progress["changes"]),
        "published": int(traffic["published"]),
        "missed": int(traffic["missed"]),
        "guard": guard,
    }


def set_status(capture: Capture, full: bool) -> dict[str, Any]:
    learner, state = capture.learner, capture.whole_state
    arrays = {"value": state.output}
    if learner.spec.has_separate_output:
        arrays["estimate"] = state.goal
    if learner.spec.shadow:
        arrays["candidate"] = state.candidate
    layout = learner.spec.layout
    known: dict[str, Any] = {}
    if knowledge := learner.estimator.knowledge(learner, state):
        arrays["std"] = knowledge.uncertainty.std
        known["unidentified"] = layout.element_names(knowledge.unidentified)
        known |= {"uncertainty": knowledge.uncertainty.table(layout)} if full else {}
    moments, counts = learner.estimator.moments(state), learner.estimator.step_counts(capture.state)["t"]

    def reported(part: Any) -> Any:
        if isinstance(part, float):
            return float(part)
        if np.size(part) <= LISTED_ELEMENTS:
            return np.asarray(part).tolist()
        return part if full else summary(part.ravel())

    # The learning rates of millions of elements would take longer than all the rest, so they are sampled.
    is_sampled = not full and layout.size > SAMPLE_SIZE
    if not is_sampled:
        arrays["effective_lr"] = learner.estimator.effective_lr(learner, state)
    rates = _sampled_rates(capture) if is_sampled else []
    params = {}
    for index, (name, field) in enumerate(layout.fields.items()):
        param = learner.spec.params[name]
        params[name] = {
            **{key: reported(field.of(array)) for key, array in arrays.items()},
            **{key: reported(getattr(param, key)) for key in ("min", "max", "scale")},
            "max_rate": reported(param.max_rate) if name in learner.spec.rate_limited else None,
            "moments": {key: reported(field.of(array)) for key, array in moments.items()},
            "shape": list(field.shape),
            "unit": field.unit,
            "frozen": bool(capture.state.tallies["frozen"][index]),
            "frozen_elements": _frozen_elements(state, index, field),
            "t": int(counts[index]),
        }
        if is_sampled:
            params[name]["effective_lr"] = reported(rates[index])
        params[name].setdefault("estimate", params[name]["value"])
    return {**overview(capture), **known, "params": params}


def _sampled_rates(capture: Capture) -> list[np.ndarray]:
    """By parameter, the effective learning rates: all of a small one in its shape, and a sample of a large one."""
    learner, fields = capture.learner, capture.learner.spec.layout.fields.values()
    picks = [field.start + sample_of(field.stop - field.start) for field in fields]
    rates = learner.estimator.effective_lr(learner, capture.whole_state, np.concatenate(picks))
    parts = np.split(rates, np.cumsum([pick.size for pick in picks])[:-1])
    return [
        part.reshape(field.shape) if part.size <= LISTED_ELEMENTS else part
        for part, field in zip(parts, fields, strict=True)
    ]


def _frozen_elements(state: Arrays, index: int, field: Field) -> list[int]:
    """The flat indices of the frozen elements, if the parameter is frozen only in part."""
    tally = state.tallies[index]
    in_part = tally["frozen_count"] and not tally["frozen"]
    return np.flatnonzero(state.arrays["frozen"][field.start : field.stop]).tolist() if in_part else []
