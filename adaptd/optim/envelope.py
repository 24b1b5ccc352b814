"""The limits on a step: bounds, and how far the estimate may lead the output within `max_rate`."""

from typing import Any

import numpy as np

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Real, Record, neighbour, pointer, record_view
from adaptd.optim.records import (
    ADDRESS,
    FLAG,
    FLOAT,
    doubles,
    element,
    flags,
    param_at,
    progress_at,
    record,
    tally_at,
)
from adaptd.optim.stage import Scratch, Stage
from adaptd.optim.state import Part, Per
from adaptd.schema.params import ParamSpec, largest_value
from adaptd.schema.sets import SetSpec

SETTING_ARRAYS = ("low", "high", "scale", "max_rate", "init")

ENVELOPE = record(
    plain=FLAG,  # no setting varies within a parameter, and there is no max_rate or leak
    leak=FLOAT,
    **dict.fromkeys(SETTING_ARRAYS, ADDRESS),  # only where not plain
    idle=ADDRESS,  # seconds for which each element's gradient has been exactly zero
    any_idle=ADDRESS,
    idle_rate=ADDRESS,
    unlimited_rate=ADDRESS,  # for a shadow set's candidate, which moves no machine
)
envelope_at = record_view(ENVELOPE)


def is_plain(spec: SetSpec) -> bool:
    settings = (getattr(param, key) for param in spec.params.values() for key in ("min", "max", "scale"))
    return not spec.has_separate_output and not spec.leak and all(isinstance(value, float) for value in settings)


def stage(spec: SetSpec) -> Stage:
    plain, array = is_plain(spec), Scratch(spec.layout.size, spec.numpy_dtype)
    parts, scratch = {}, {} if plain else dict.fromkeys(SETTING_ARRAYS, array)
    if spec.has_separate_output:
        parts["idle"] = Part(spec.numpy_dtype, Per.ELEMENT, lasts_restart=spec.clock == "steps")
        parts["any_idle"] = Part(np.uint8, Per.SET)
        scratch["unlimited_rate" if spec.shadow else "idle_rate"] = array
    return Stage(ENVELOPE, {"plain": plain, "leak": spec.leak}, parts, scratch)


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
def approach(start: float, goal: float, reach: float) -> float:
    """As near to `goal` as `reach` allows. It rounds towards `start`, so rounding never adds speed."""
    moved = clamped(goal, start - reach, start + reach)
    return neighbour(moved, (start > moved) == (moved > 0)) if abs(moved - start) > reach else moved


@inlined
def within_lead(goal: float, before: float, output: float, lead: float) -> float:
    """A lead that an earlier step earned stays, or a second sender would cancel the first."""
    return approach(output, goal, max(lead, abs(before - output)))


@inlined
def bounds_of(learner: Record, param: Record, i: int) -> tuple[float, float]:
    envelope = envelope_at(learner.envelope)
    if envelope.plain:
        return param.low, param.high
    return element(learner, envelope.low, i), element(learner, envelope.high, i)


@inlined
def scale_of(learner: Record, param: Record, i: int) -> float:
    envelope = envelope_at(learner.envelope)
    return param.scale if envelope.plain else element(learner, envelope.scale, i)


@inlined
def credited(learner: Record, seconds: float) -> float:
    """How much of a pause counts: a long one must not buy a leap."""
    return min(seconds, max(1.0, learner.period))


@compiled
def rates_for(learner: Record, address: Address, elapsed: float, lead_seconds: float, real: Real) -> Address:
    """`max_rate`, raised for each element by the time that it spent on gradients of exactly zero.

    A slow sender then moves its elements as far as it would alone, beside a fast one that sends zeros for them.
    """
    envelope, gradient = envelope_at(learner.envelope), pointer(address, real)
    has_zeros = False
    for i in range(learner.size):
        has_zeros |= gradient[i] == 0.0
    if not (has_zeros or flags(envelope.any_idle)[0]):
        return envelope.max_rate
    flags(envelope.any_idle)[0] = has_zeros
    idle, max_rate, rate = pointer(envelope.idle, real), pointer(envelope.max_rate, real), envelope.idle_rate
    for i in range(learner.size):
        waited, is_zero = credited(learner, idle[i] + elapsed), gradient[i] == 0.0
        pointer(rate, real)[i] = max_rate[i] * (1.0 if is_zero else max(1.0, waited / lead_seconds))
        idle[i] = waited if is_zero else 0.0
    return rate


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
    param, estimate = param_at(learner.params, index), pointer(learner.estimate, real)
    at_bound = at_rate = changed = 0
    move = squares = 0.0
    for i in range(param.start, param.stop):
        if step.skipped and flags(step.skipped)[i]:
            continue
        low, high = bounds_of(learner, param, i)
        before, goal = estimate[i], clamped(doubles(goals)[i], low, high)
        x = wanted = real(goal if share == 1.0 else before + share * (goal - before))
        if learner.rate_limited:
            lead = pointer(step.max_rate, real)[i] * real(step.lead_seconds)
            x = within_lead(x, before, pointer(learner.output, real)[i], lead)
        estimate[i] = x = real(clamped(x, low, high))
        at_rate += x != wanted
        at_bound += not low < goal < high
        changed |= x != before
        move += x - before
        squares += (np.float64(x) - before) ** 2
    count_step(learner, index, at_bound, at_rate, move, squares)
    return changed
