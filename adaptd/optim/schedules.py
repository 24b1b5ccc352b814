"""How the learning rate changes with the step count."""

import math

from adaptd.native.jit import compiled
from adaptd.native.memory import Record
from adaptd.protocol.optimizers import SCHEDULES

CODES = {name: code for code, name in enumerate(SCHEDULES)}
_INVERSE_SQRT, _EXPONENTIAL, _COSINE = CODES["inverse_sqrt"], CODES["exponential"], CODES["cosine"]


@compiled
def scheduled_lr(learner: Record, steps_taken: int) -> float:
    if steps_taken < learner["warmup"]:
        return learner["lr"] * (steps_taken + 1) / learner["warmup"]
    along = (steps_taken - learner["warmup"]) / learner["schedule_span"]
    factor = 1.0
    if learner["schedule"] == _INVERSE_SQRT:
        factor = 1.0 / math.sqrt(1.0 + along)
    elif learner["schedule"] == _EXPONENTIAL:
        factor = 0.5**along
    elif learner["schedule"] == _COSINE:
        factor = 0.5 * (1.0 + math.cos(math.pi * min(along, 1.0)))
    return learner["lr"] * max(factor, learner["floor"])
