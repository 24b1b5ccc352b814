"""How the learning rate changes with the step count."""

import math

import numpy as np

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Floats, Record, pointer, record_view
from adaptd.optim.state.parts import Part, Per, Stage
from adaptd.optim.state.records import ADDRESS, FLOAT, INTEGER, progress_at, record
from adaptd.schema.optimizers import SCHEDULES
from adaptd.schema.sets import SetSpec

_CODES = {name: code for code, name in enumerate(SCHEDULES)}
_INVERSE_SQRT, _EXPONENTIAL, _COSINE = _CODES["inverse_sqrt"], _CODES["exponential"], _CODES["cosine"]

SCHEDULE = record(code=INTEGER, lr=FLOAT, warmup=INTEGER, span=FLOAT, floor=FLOAT, schedule_step=ADDRESS)
schedule_at = record_view(SCHEDULE)


def stage(spec: SetSpec) -> Stage:
    schedule = dict(spec.schedule)
    settings = {
        "code": _CODES[schedule["name"]],
        "lr": spec.optimizer.lr,
        "warmup": schedule["warmup"],
        "span": schedule.get("steps") or schedule.get("half_life") or 1,
        "floor": schedule.get("floor", 0),
    }
    position = Part(np.int64, Per.SET, basis=(spec.optimizer.name, spec.dtype, schedule), resets=True, is_counter=True)
    return Stage(SCHEDULE, settings, {"schedule_step": position}, {})


@inlined
def steps_taken(learner: Record) -> Floats:
    """Points to the count of steps in which something was learning."""
    return pointer(schedule_at(learner.schedule).schedule_step, np.int64)


@compiled
def scheduled_lr(learner: Record, steps: int) -> float:
    schedule = schedule_at(learner.schedule)
    if steps < schedule.warmup:
        return schedule.lr * (steps + 1) / schedule.warmup
    along = (steps - schedule.warmup) / schedule.span
    factor = 1.0
    if schedule.code == _INVERSE_SQRT:
        factor = 1.0 / math.sqrt(1.0 + along)
    elif schedule.code == _EXPONENTIAL:
        factor = 0.5**along
    elif schedule.code == _COSINE:
        factor = 0.5 * (1.0 + math.cos(math.pi * min(along, 1.0)))
    return schedule.lr * max(factor, schedule.floor)


@compiled
def show_lr(learner: Record) -> None:
    """Gives monitors the rate of the last step, after the schedule has been reset or replaced."""
    progress_at(learner.progress).lr = scheduled_lr(learner, max(steps_taken(learner)[0] - 1, 0))
