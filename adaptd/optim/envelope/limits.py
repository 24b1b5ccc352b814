"""The limits on a step: bounds, and how far the estimate may lead the output within `max_rate`."""

import math
from typing import Any

import numpy as np

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Floats, Real, Record, pointer, record_view, summed
from adaptd.optim.state.parts import Part, Per, Scratch, Stage
from adaptd.optim.state.records import (
    ADDRESS,
    FLAG,
    FLOAT,
    doubles,
    element,
    flags,
    param_at,
    progress_at,
    record,
    set_element,
    tally_at,
)
from adaptd.protocol.limits import SMALL_SET_ELEMENTS
from adaptd.schema.params import ParamSpec, largest_value
from adaptd.schema.sets import SetSpec

SETTING_ARRAYS = ("low", "high", "scale", "max_rate", "init")

ENVELOPE = record(
    uniform=FLAG,  # see `is_uniform`
    leak=FLOAT,
    **dict.fromkeys(SETTING_ARRAYS, ADDRESS),  # only where `has_setting_arrays`
    lead_seconds=ADDRESS,
    idle=ADDRESS,  # seconds for which each element's gradient has been exactly zero; in a large set, each parameter's
    any_idle=ADDRESS,
    idle_rate=ADDRESS,  # 0 where `idle` is by parameter
    unlimited_rate=ADDRESS,  # for a shadow set's candidate, which moves no machine
)
envelope_at = record_view(ENVELOPE)


def is_uniform(spec: SetSpec) -> bool:
    """Whether a step can do with one number of each setting for a whole parameter, and read no arrays of them."""
    settings = (getattr(param, key) for param in spec.params.values() for key in ("min", "max", "scale", "max_rate"))
    return not spec.shadow and not spec.leak and all(isinstance(value, float) for value in settings)


def _idles_by_element(spec: SetSpec) -> bool:
    return spec.has_separate_output and spec.layout.size <= SMALL_SET_ELEMENTS


def has_setting_arrays(spec: SetSpec) -> bool:
    return _idles_by_element(spec) or not is_uniform(spec)


def stage(spec: SetSpec) -> Stage:
    array = Scratch(spec.layout.size, spec.numpy_dtype)
    parts, scratch = {}, {"lead_seconds": Scratch(len(spec.params))}
    if has_setting_arrays(spec):
        scratch |= dict.fromkeys(SETTING_ARRAYS, array)
    if spec.has_separate_output:
        per = Per.ELEMENT if _idles_by_element(spec) else Per.PARAM
        parts["idle"] = Part(spec.numpy_dtype, per, basis=per, lasts_restart=spec.clock == "steps")
        parts["any_idle"] = Part(np.uint8, Per.SET)
    if _idles_by_element(spec):
        scratch["idle_rate"] = array
    if spec.shadow:
        scratch["unlimited_rate"] = array
    return Stage(ENVELOPE, {"uniform": is_uniform(spec), "leak": spec.leak}, parts, scratch)


def bounds(param: ParamSpec, dtype: np.dtype) -> tuple[Any, Any]:
    """The bounds in `dtype`, rounded inwards, so that no value lies outside the declared ones."""
    largest = largest_value(dtype)
    if isinstance(param.min, float) and isinstance(param.max, float) and dtype.itemsize == 8:
        return max(param.min, -largest), min(param.max, largest)
    low, high = (np.clip(np.asarray(param.flat(key), float), -largest, largest) for key in ("min", "max"))
    near_low, near_high = low.astype(dtype), high.astype(dtype)
    inner_low = np.where(near_low < low, np.nextafter(near_low, dtype.type(np.inf)), near_low)
    inner_high = np.where(near_high > high, np.nextafter(near_high, dtype.type(-np.inf)), near_high)
    # A range with no float in it keeps its nearest one.
    empty = inner_low > inner_high
    return np.where(empty, near_low, inner_low), np.where(empty, near_low, inner_high)


@inlined
def clamped(value: float, low: float, high: float) -> float:
    raised = value if value > low else low
    return raised if raised < high else high


@inlined
def approach(start: float, goal: float, reach: float, real: Real) -> float:
    """As near to `goal` as `reach` allows. It rounds towards `start`, so rounding never adds speed."""
    moved = clamped(goal, start - reach, start + reach)
    # Just over half the gap between two floats, so that it rounds to the next one. `nextafter` would not vectorise.
    nudge = math.copysign(moved, moved - start) * real(np.finfo(real).eps * (0.5 + np.finfo(real).eps))
    return moved - nudge if abs(moved - start) > reach else moved


@inlined
def within_lead(goal: float, before: float, output: float, lead: float, real: Real) -> float:
    """Keeps `goal` within `lead` of the output. A larger lead that `before` had stays allowed, so no step is undone."""
    return approach(output, goal, max(lead, abs(before - output)), real)


@inlined
def bounds_of(learner: Record, param: Record, i: int) -> tuple[float, float]:
    envelope = envelope_at(learner.envelope)
    if envelope.uniform:
        return param.low, param.high
    return element(learner, envelope.low, i), element(learner, envelope.high, i)


@inlined
def scale_of(learner: Record, param: Record, i: int) -> float:
    envelope = envelope_at(learner.envelope)
    return param.scale if envelope.uniform else element(learner, envelope.scale, i)


@inlined
def max_rate_of(learner: Record, param: Record, i: int) -> float:
    envelope = envelope_at(learner.envelope)
    return param.max_rate if envelope.uniform else element(learner, envelope.max_rate, i)


@inlined
def counted_seconds(learner: Record, seconds: float) -> float:
    """How much of a pause counts towards a step's limits. It is capped, or a long pause would allow a leap."""
    return min(seconds, max(1.0, learner.period))


@compiled
def set_leads(learner: Record, step: Record, square_norms: Address, elapsed: float, real: Real) -> bool:
    """Says in `step` how far the estimate may lead the output. Returns whether that is one period's move everywhere.

    An element saves up the time in which its gradient was exactly zero. Otherwise a fast sender, which sends zeros for
    a slow sender's elements, would leave each of the slow one's steps only its own short interval.
    """
    envelope, usual = envelope_at(learner.envelope), max(elapsed, learner.period)
    leads, longest = doubles(envelope.lead_seconds), usual
    step.lead_seconds, step.max_rate = envelope.lead_seconds, 0 if envelope.uniform else envelope.max_rate
    for index in range(learner.param_count):
        leads[index] = usual
    if learner.shadow:
        step.max_rate = envelope.unlimited_rate
    elif envelope.idle_rate:
        if _raise_idle_rates(learner, step.gradient, elapsed, usual, real):
            step.max_rate = envelope.idle_rate
    elif learner.rate_limited:
        for index in range(learner.param_count):
            waited = _idle_wait(learner, pointer(envelope.idle, real), index, doubles(square_norms)[index], elapsed)
            leads[index] = max(usual, waited)
            longest = max(longest, waited)
    return longest == learner.period


@inlined
def _idle_wait(learner: Record, idle: Floats, i: int, gradient: float, elapsed: float) -> float:
    """Counts the time with a gradient of zero. Returns all of it once the gradient is back, and 0 until then."""
    waited = counted_seconds(learner, idle[i] + elapsed)
    idle[i] = waited if gradient == 0.0 else 0.0
    return 0.0 if gradient == 0.0 else waited


@compiled
def _raise_idle_rates(learner: Record, address: Address, elapsed: float, lead_seconds: float, real: Real) -> bool:
    """Fills in `idle_rate`, unless no element is or was idle."""
    envelope, gradient = envelope_at(learner.envelope), pointer(address, real)
    has_zeros = False
    for i in range(learner.size):
        has_zeros |= gradient[i] == 0.0
    if not (has_zeros or flags(envelope.any_idle)[0]):
        return False
    flags(envelope.any_idle)[0] = has_zeros
    idle, max_rate, rate = pointer(envelope.idle, real), pointer(envelope.max_rate, real), envelope.idle_rate
    for i in range(learner.size):
        waited = _idle_wait(learner, idle, i, gradient[i], elapsed)
        pointer(rate, real)[i] = max_rate[i] * max(1.0, waited / lead_seconds)
    return True


@compiled
def clear_idle_time(learner: Record) -> None:
    envelope = envelope_at(learner.envelope)
    for i in range(learner.size if envelope.idle_rate else learner.param_count):
        set_element(learner, envelope.idle, i, 0.0)


@compiled
def count_step(learner: Record, index: int, at_bound: int, at_rate: int, move: float, squares: float) -> None:
    """Takes what one step did to one parameter. `progress.step_norm` sums the squares until the step ends."""
    tally, squares = tally_at(learner.tallies, index), min(squares, 1e200)
    progress_at(learner.progress).step_norm += squares
    tally.steps += 1
    tally.at_bound += at_bound
    tally.at_rate += at_rate
    tally.step_squares += squares
    if move != 0.0 and abs(move) < np.inf:
        tally.reversals += move * tally.last_move < 0.0
        tally.last_move = move


@compiled
def place(learner: Record, step: Record, index: int, goals: Address, share: float, real: Real) -> int:
    """Moves one parameter's estimate `share` of the way to float64 `goals`. Returns whether it changed."""
    if learner.rate_limited:  # a loop for each case, since a vectorised one would do the work of both
        return _place(learner, step, index, goals, share, True, real)
    return _place(learner, step, index, goals, share, False, real)


@inlined
def _place(learner: Record, step: Record, index: int, goals: Address, share: float, limited: bool, real: Real) -> int:
    param, envelope = param_at(learner.params, index), envelope_at(learner.envelope)
    # The loop vectorises only if it reads no record, which a store might change, and if it may read every array. So
    # `goals` stands in for those that the set lacks.
    uniform, has_rates, has_skips = envelope.uniform, step.max_rate, step.skipped
    lows, highs = pointer(goals if uniform else envelope.low, real), pointer(goals if uniform else envelope.high, real)
    rates, skipped = pointer(step.max_rate or goals, real), flags(step.skipped or goals)
    estimate, output = pointer(learner.estimate, real), pointer(learner.output, real)
    param_low, param_high, param_rate = param.low, param.high, real(param.max_rate)
    lead_seconds = real(doubles(step.lead_seconds)[index])
    at_bound = at_rate = changed = 0
    move = squares = 0.0
    for i in range(param.start, param.stop):
        low, high, rate = np.float64(lows[i]), np.float64(highs[i]), rates[i]
        if skipped[i] and has_skips:
            continue
        low, high = (param_low, param_high) if uniform else (low, high)
        before, goal = estimate[i], clamped(doubles(goals)[i], low, high)
        x = wanted = real(goal if share == 1.0 else before + share * (goal - before))
        if limited:
            x = within_lead(x, before, output[i], (rate if has_rates else param_rate) * lead_seconds, real)
        estimate[i] = x = real(clamped(x, low, high))
        at_rate += x != wanted
        at_bound += not ((low < goal) & (goal < high))
        changed |= x != before
        move, squares = summed(move, np.float64(x - before)), summed(squares, (np.float64(x) - before) ** 2)
    count_step(learner, index, at_bound, at_rate, move, squares)
    return changed
