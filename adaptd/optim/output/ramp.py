"""The output, which follows its goal within `max_rate`.

It is a function of where its ramp started, the goal and the time. Only an input, a command or a trial's deadline
starts a new ramp, so reading the output, at whatever times, changes no later value. That makes a replay exact.

A ramp advances in whole *ticks*: the time in which the slowest element reaches its next float.
"""

import math

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Real, Record, call, copy_bytes, larger, location, pointer, record_view
from adaptd.optim.envelope.limits import approach, clamped, envelope_at
from adaptd.optim.state.parts import Part, Per, Stage
from adaptd.optim.state.records import ADDRESS, FLAG, FLOAT, INTEGER, param_at, record, stamps_at
from adaptd.schema.params import resolution
from adaptd.schema.sets import SetSpec

FOLLOWER = record(tick=INTEGER, origin=ADDRESS)  # `tick` is in nanoseconds
RAMP = record(
    # As of the last reading.
    version=INTEGER,  # rises with a ramp's ticks, and not with how often the output is read
    trailing=FLAG,  # the output has not reached its goal
    settling=FLAG,  # and is on a straight line to commanded values
    returning=FLAG,  # and still carries some of the values of a trial that has ended
    ticks=INTEGER,
    output_is_origin=FLAG,  # `origin` is not filled in yet; most ramps are never read midway, and never need it
    # As of the ramp's start.
    first_version=INTEGER,
    seconds=FLOAT,  # its whole duration
    shadow=FLAG,  # a copy of the setting, so that ADOPT can tell when it has been switched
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
def _ramp_time(learner: Record, now: int) -> tuple[int, int, float]:
    """Returns the ticks so far, the ticks in all, and the seconds so far, which are infinite once it has ended."""
    if learner.steps_clock:
        return 1, 1, learner.period
    tick = follower_at(learner.follower).tick
    last = math.ceil(min(ramp_at(learner.ramp).seconds, 1e9) * 1e9 / tick)
    ticks = min((now - stamps_at(learner.stamps).ramp_started) // tick, last)
    return ticks, last, math.inf if ticks == last else ticks * tick * 1e-9


@compiled
def _note_reading(ramp: Record, ticks: int, last: int, moved: bool, behind: bool) -> None:
    ramp.version = ramp.first_version + (1 + (ticks if behind else last) if moved else 0)
    ramp.ticks, ramp.trailing = ticks, behind
    ramp.output_is_origin |= not behind
    ramp.settling &= behind
    ramp.returning &= behind


@compiled
def follow(learner: Record, now: int, real: Real) -> None:
    """Brings the output up to `now`."""
    ramp = ramp_at(learner.ramp)
    if not ramp.trailing:
        return
    ticks, last, seconds = _ramp_time(learner, now)
    if ticks == ramp.ticks:
        return
    if seconds == math.inf:
        copy_bytes(learner.output, learner.goal, learner.size * learner.itemsize)
        _note_reading(ramp, ticks, last, True, False)
        return
    if ticks == 0 and ramp.settling and ramp.output_is_origin:  # a straight line starts where the output is
        _note_reading(ramp, ticks, last, False, True)
        return
    origin = pointer(follower_at(learner.follower).origin, real)
    if ramp.output_is_origin:
        copy_bytes(location(origin), learner.output, learner.size * learner.itemsize)
        ramp.output_is_origin = False
    goals, output, envelope = pointer(learner.goal, real), pointer(learner.output, real), envelope_at(learner.envelope)
    moved = behind = False
    if ramp.settling and seconds < ramp.seconds:
        # Elements that arrived one by one would pass through combinations that nobody has tested.
        share = seconds / ramp.seconds
        for i in range(learner.size):
            start, goal = np.float64(origin[i]), np.float64(goals[i])
            value = real(clamped(start + (goal - start) * share, min(start, goal), max(start, goal)))
            moved |= value != start
            behind |= value != goal
            output[i] = value
    else:
        for index in range(learner.param_count):
            param = param_at(learner.params, index)
            uniform, own_rate, rates = envelope.uniform, real(param.max_rate), pointer(envelope.max_rate, real)
            for i in range(param.start, param.stop):
                rate = own_rate if uniform else rates[i]
                value = approach(origin[i], goals[i], rate * real(seconds) if rate < math.inf else rate, real)
                moved |= value != origin[i]
                behind |= value != goals[i]
                output[i] = value
    _note_reading(ramp, ticks, last, moved, behind)


@compiled
def count_as_arrived(learner: Record, now: int) -> bool:
    """Returns whether the ramp has ended by `now`. If so, the caller must copy the goal into the output."""
    ramp = ramp_at(learner.ramp)
    if ramp.trailing:
        ticks, last, seconds = _ramp_time(learner, now)
        if seconds == math.inf:
            _note_reading(ramp, ticks, last, True, False)
    return not ramp.trailing


@compiled
def end_ramp(learner: Record, now: int) -> None:
    """Makes the output at `now` the start of the next ramp. It comes before any change of the goal."""
    ramp, stamps, follower = ramp_at(learner.ramp), stamps_at(learner.stamps), follower_at(learner.follower)
    call(learner.follow, (location(learner), now))
    # Time too short for a tick is kept, or a flood of inputs would stall the output.
    unspent = (now - stamps.ramp_started) % follower.tick if ramp.trailing else 0
    stamps.ramp_started, ramp.first_version, ramp.ticks = now - unspent, ramp.version, 0


@compiled
def plan(learner: Record, real: Real) -> None:
    """Starts a ramp from the output to the goal. On the steps clock, the next `follow` takes one period of it."""
    goals, output, envelope = pointer(learner.goal, real), pointer(learner.output, real), envelope_at(learner.envelope)
    seconds, behind = 0.0, False
    for index in range(learner.param_count):
        param, farthest = param_at(learner.params, index), real(0.0)
        for i in range(param.start, param.stop):
            farthest = larger(farthest, abs(goals[i] - output[i]))
        behind |= farthest > 0.0
        if envelope.uniform:
            seconds = max(seconds, farthest / param.max_rate)
        else:
            for i in range(param.start, param.stop):
                seconds = larger(seconds, np.float64(abs(goals[i] - output[i])) / pointer(envelope.max_rate, real)[i])
    start_ramp(learner, seconds, behind, False)


@compiled
def start_ramp(learner: Record, seconds: float, behind: bool, has_kept_pace: bool) -> None:
    """As `plan`, for a caller that knows the duration. With `has_kept_pace` the output is at the goal already."""
    ramp = ramp_at(learner.ramp)
    ramp.seconds, ramp.first_version, ramp.output_is_origin = min(seconds, 1e300), ramp.version, True
    _note_reading(ramp, -1, 1, behind and has_kept_pace, behind and not has_kept_pace)
