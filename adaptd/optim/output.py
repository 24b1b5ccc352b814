"""The output, which follows its goal within `max_rate`.

It is a function of where its ramp started, the goal and the time. Only an input, a command or a trial's deadline
starts a new ramp, so reading the output, at whatever times, changes no later value.
"""

import math

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Real, Record, bits_of, call, copy_bytes, from_bits, location, pointer, record_view
from adaptd.optim.envelope import approach, clamped, envelope_at
from adaptd.optim.records import ADDRESS, FLAG, FLOAT, INTEGER, record, stamps_at
from adaptd.optim.stage import Stage
from adaptd.optim.state import Part, Per
from adaptd.schema.params import resolution
from adaptd.schema.sets import SetSpec

FOLLOWER = record(tick=INTEGER, origin=ADDRESS)  # nanoseconds in which the slowest element reaches its next float
RAMP = record(
    # As of the last reading.
    version=INTEGER,  # it counts a ramp's ticks, so that it too does not depend on the readings
    trailing=FLAG,  # the output has not reached its goal
    settling=FLAG,  # and is on a straight line to commanded values
    returning=FLAG,  # and has come from a trial's values
    ticks=INTEGER,
    # As of the ramp's start.
    first_version=INTEGER,
    seconds=FLOAT,  # that it takes
    shadow=FLAG,  # the setting, by which a state with other settings knows that it has changed
)
follower_at, ramp_at = record_view(FOLLOWER), record_view(RAMP)


def stage(spec: SetSpec) -> Stage:
    parts = {"ramp": Part(RAMP, Per.SET, is_counter=True)}
    values = Part(spec.numpy_dtype, Per.ELEMENT, is_values=True)
    if spec.has_separate_output:
        parts |= {"output": values, "origin": values}
    if spec.shadow:
        parts["goal"] = values
    ticks = [np.max(resolution(p, spec.numpy_dtype) / p.flat("max_rate")) for p in spec.rate_limited.values()]
    return Stage(FOLLOWER, {"tick": math.ceil(1e9 * min(max([1e-9, *ticks]), 1 / spec.rate_hz))}, parts, {})


@compiled
def follow(learner: Record, now: int, real: Real) -> None:
    """Brings the output up to `now`."""
    ramp, tick = ramp_at(learner.ramp), follower_at(learner.follower).tick
    if not ramp.trailing:
        return
    if learner.steps_clock:
        ticks, last, seconds = 1, 1, learner.period
    else:
        last = math.ceil(min(ramp.seconds, 1e9) * 1e9 / tick)
        ticks = min((now - stamps_at(learner.stamps).ramp_started) // tick, last)
        seconds = math.inf if ticks == last else ticks * tick * 1e-9
    if ticks == ramp.ticks:
        return
    goals, output = pointer(learner.goal, real), pointer(learner.output, real)
    origin = pointer(follower_at(learner.follower).origin, real)
    max_rate, time = pointer(envelope_at(learner.envelope).max_rate, real), real(seconds)
    moved = behind = False
    if ramp.settling and seconds < ramp.seconds:
        # Elements that arrived one by one would pass through combinations that nobody has tested.
        for i in range(learner.size):
            start, goal = np.float64(origin[i]), np.float64(goals[i])
            output[i] = clamped(start + (goal - start) * (seconds / ramp.seconds), min(start, goal), max(start, goal))
            moved |= output[i] != origin[i]
            behind |= output[i] != goals[i]
    else:
        for i in range(learner.size):
            value = approach(origin[i], goals[i], max_rate[i] * time if max_rate[i] < math.inf else max_rate[i])
            moved |= value != origin[i]
            behind |= value != goals[i]
            output[i] = value
    ramp.version = ramp.first_version + (1 + (ticks if behind else last) if moved else 0)
    ramp.ticks, ramp.trailing = ticks, behind
    ramp.settling &= behind
    ramp.returning &= behind


@compiled
def commit(learner: Record, now: int) -> None:
    """Makes the output at `now` the start of the next ramp. It comes before any change of the goal."""
    ramp, stamps, follower = ramp_at(learner.ramp), stamps_at(learner.stamps), follower_at(learner.follower)
    call(learner.follow, (location(learner), now))
    # Time too short for a tick is kept, or a flood of inputs would stall the output.
    unspent = (now - stamps.ramp_started) % follower.tick if ramp.trailing else 0
    stamps.ramp_started, ramp.first_version, ramp.ticks = now - unspent, ramp.version, 0


@compiled
def plan(learner: Record, real: Real) -> None:
    """Starts a ramp from the output to the goal. On the steps clock, the next `follow` takes one period of it."""
    ramp, follower = ramp_at(learner.ramp), follower_at(learner.follower)
    goals, output = pointer(learner.goal, real), pointer(learner.output, real)
    max_rate = pointer(envelope_at(learner.envelope).max_rate, real)
    copy_bytes(follower.origin, learner.output, learner.size * learner.itemsize)
    longest, behind = 0, False
    for i in range(learner.size):
        behind |= goals[i] != output[i]
        # Floats from 0 up are ordered as their bits are, and only a maximum of integers vectorises.
        longest = max(longest, bits_of(abs(goals[i] - output[i]) / max_rate[i]))
    ramp.seconds = min(from_bits(longest), 1e300)
    ramp.first_version, ramp.ticks, ramp.trailing = ramp.version, -1, behind
    ramp.settling &= behind
    ramp.returning &= behind
