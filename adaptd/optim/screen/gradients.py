"""Screens a gradient, element by element, for spikes and for elements that nothing excites.

An exact zero says nothing of its element, and counts nowhere. A large set is judged only for spikes, by each
parameter's norm, since its elements' histories would take several times the memory and the time of its rule.
"""

import math

import numpy as np

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Floats, Real, Record, larger, pointer, record_view
from adaptd.optim.envelope import clamped
from adaptd.optim.records import (
    ADDRESS,
    FLAG,
    FLOAT,
    INTEGER,
    Screened,
    doubles,
    element,
    flags,
    param_at,
    prior_at,
    record,
    set_element,
)
from adaptd.optim.screen.levels import WORKING, next_level
from adaptd.optim.state.parts import Part, Per
from adaptd.optim.state.stage import Scratch, Stage
from adaptd.schema.sets import SetSpec

SOME_HELD = 1 << len(Screened)
ALL_HELD = SOME_HELD << 1
_SPIKED, _UNEXCITED = 1 << Screened.SPIKE, 1 << Screened.UNEXCITED

_BLOCK = 32  # inputs between two judgements of excitation
_SPIKE = 10.0  # times the recent peak
_LIMIT_GROWTH = 95.0  # e-foldings a second while spikes last: tenfold in 24 ms
_LARGEST_GROWTH = 4.0  # at one spike
_LIMIT_DECAY = 0.99  # for each block, so spikes that recur within a few hundred inputs keep the limit up and pass
_ONE_SIDED = 0.5  # |mean| over mean magnitude, at which a gradient is plainly no noise
_SMOOTH = 0.7  # that ratio within each block, on average, at which it is no noise either
_SIGNIFICANT, _FEWEST_BLOCKS, _HISTORY_BLOCKS = 5.0, 8, 2**15
_TRUSTED_BLOCKS = 3  # before so many, nothing is taken for noise
_CLEAN = 0.95  # that ratio in one block, at which even a slight fall of the gradient is taken as real
_RECENT_BLOCKS = 8
_LARGEST_SUM, _HEADROOM = 1e140, 64.0  # so that the sums of a block, and their squares in float64, stay finite

GRADIENT_SCREEN = record(
    judge=ADDRESS,
    by_element=FLAG,
    gradient_block=ADDRESS,
    gradient_histories=ADDRESS,
    unexcited=ADDRESS,
    # For each element, or else each parameter.
    spike_limits=ADDRESS,  # 0 until the first block has ended
    block_sums=ADDRESS,
    block_magnitudes=ADDRESS,
    block_peaks=ADDRESS,
    held=ADDRESS,
    norms=ADDRESS,
)
BLOCK = record(inputs=INTEGER, unexcited_count=INTEGER)
HISTORY = record(
    blocks=INTEGER,
    level=FLOAT,
    recent_peak=FLOAT,  # the mean of the last few blocks'
    # Until the gradient has once stood out from noise: fading totals of the blocks' sums.
    excited=FLAG,
    total=FLOAT,
    squares=FLOAT,
    magnitude=FLOAT,
    recent_total=FLOAT,  # over the last _BLOCK blocks, since a long history of noise would hide a new push
    rectified=FLOAT,  # of their absolute values
    # Where the element stood, and how large its gradient was, when it last worked or made headway.
    anchor=FLOAT,
    anchor_peak=FLOAT,
)
gradient_screen_at, block_at, history_at = record_view(GRADIENT_SCREEN), record_view(BLOCK), record_view(HISTORY)


def stage(spec: SetSpec, judge: Kernel) -> Stage:
    per = Per.PARAM if spec.is_large else Per.ELEMENT
    numbers = Part(spec.numpy_dtype, per, resets=True)
    parts = {
        "gradient_block": Part(BLOCK, Per.SET, resets=True),
        "gradient_histories": Part(HISTORY, per, basis=per, resets=True),
        "unexcited": Part(np.uint8, per, basis=per, resets=True),
        **dict.fromkeys(("spike_limits", "block_sums", "block_magnitudes", "block_peaks"), numbers._replace(basis=per)),
    }
    scratch = {"held": Scratch(spec.layout.size, np.uint8), "norms": Scratch(len(spec.params), spec.numpy_dtype)}
    return Stage(GRADIENT_SCREEN, {"judge": judge, "by_element": not spec.is_large}, parts, scratch)


@compiled
def judge(learner: Record, gradient: Address, square_norms: Address, seconds: float, real: Real) -> int:
    """Returns a bit for each reason to hold something back, and SOME_HELD or ALL_HELD."""
    own = gradient_screen_at(learner.gradient_screen)
    block, count = block_at(own.gradient_block), learner.size if own.by_element else learner.param_count
    for index in range(0 if own.by_element else count):
        pointer(own.norms, real)[index] = min(math.sqrt(min(doubles(square_norms)[index], 1e300)), np.finfo(real).max)
    outcome = _take_in(own, pointer(gradient if own.by_element else own.norms, real), count, seconds, real)
    if outcome & SOME_HELD and not own.by_element:
        for index in range(count - 1, -1, -1):  # backwards, since the parameters' flags lie where the elements' go
            param, spiked = param_at(learner.params, index), flags(own.held)[index]
            for i in range(param.start, param.stop):
                flags(own.held)[i] = spiked
    if outcome & ALL_HELD:
        return outcome
    block.inputs += 1
    if block.inputs >= _BLOCK:
        _end_block(learner, count, real)
    if block.unexcited_count:
        for i in range(count):
            flags(own.held)[i] = flags(own.unexcited)[i] | (flags(own.held)[i] if outcome else 0)
        outcome |= _UNEXCITED | (ALL_HELD if block.unexcited_count == count else SOME_HELD)
    return outcome


@compiled
def _take_in(own: Record, values: Floats, count: int, seconds: float, real: Real) -> int:
    """Adds the values to the block, unless there are spikes among them: it flags those in `held`."""
    limits, sums = pointer(own.spike_limits, real), pointer(own.block_sums, real)
    magnitudes, peaks = pointer(own.block_magnitudes, real), pointer(own.block_peaks, real)
    excess, largest = real(0.0), real(min(_LARGEST_SUM, np.finfo(real).max / _HEADROOM))
    for i in range(count):
        excess = larger(excess, min(limits[i], abs(values[i]) - limits[i]))  # above 0 only past a limit that is set
    if excess:
        growth, spikes, nonzero = min(math.exp(_LIMIT_GROWTH * seconds), _LARGEST_GROWTH), 0, 0
        for i in range(count):
            flags(own.held)[i] = is_spike = 0.0 < limits[i] < abs(values[i])
            limits[i] = min(limits[i] * growth, np.finfo(real).max) if is_spike else limits[i]
            spikes, nonzero = spikes + is_spike, nonzero + (values[i] != 0.0)
        # One bad sample is in every element, though it does not stand out in all of them.
        return _SPIKED | (ALL_HELD if 2 * spikes > nonzero else SOME_HELD)
    for i in range(count):
        value = clamped(values[i], -largest, largest)
        sums[i] += value
        magnitudes[i] += abs(value)
        peaks[i] = larger(peaks[i], abs(value))
    return 0


@compiled
def _end_block(learner: Record, count: int, real: Real) -> None:
    own = gradient_screen_at(learner.gradient_screen)
    block, limits, peaks = block_at(own.gradient_block), pointer(own.spike_limits, real), pointer(own.block_peaks, real)
    sums, magnitudes, unexcited_count = pointer(own.block_sums, real), pointer(own.block_magnitudes, real), 0
    for i in range(count):
        peak, total, magnitude = np.float64(peaks[i]), np.float64(sums[i]), np.float64(magnitudes[i])
        if peak:
            history = history_at(own.gradient_histories, i)
            history.blocks += 1
            working = peak > WORKING * history.level
            if working:
                history.level = next_level(history.level, peak, history.blocks)
            decay = _LIMIT_DECAY if history.blocks > _FEWEST_BLOCKS else 0.0
            limits[i] = max(_SPIKE * max(peak, history.level), decay * limits[i])
            if own.by_element:
                clean = bool(abs(total) > _CLEAN * magnitude)
                strayed = _has_strayed(learner, i, history, peak, working, clean)
                flags(own.unexcited)[i] = _is_only_noise(history, total, magnitude, peak) or strayed
            sums[i] = magnitudes[i] = peaks[i] = 0.0
        unexcited_count += flags(own.unexcited)[i]
    block.inputs, block.unexcited_count = 0, unexcited_count


@inlined
def _is_only_noise(history: Record, total: float, magnitude: float, peak: float) -> bool:
    """Whether an element's gradient has never stood out from noise: by its mean, its smoothness or its size."""
    if history.excited:
        return False
    kept, blocks = 1.0 - 1.0 / _HISTORY_BLOCKS, min(history.blocks, _HISTORY_BLOCKS)
    history.total = kept * history.total + total
    history.squares = kept * history.squares + total * total
    history.magnitude = kept * history.magnitude + magnitude
    history.rectified = kept * history.rectified + abs(total)
    history.recent_total = (1.0 - 1.0 / _BLOCK) * history.recent_total + total
    scatter = history.squares - history.total**2 / blocks
    smooth = history.rectified > _SMOOTH * history.magnitude
    stands_out = smooth or history.total**2 > _SIGNIFICANT**2 * scatter or WORKING * peak > history.level
    stands_out |= blocks > _BLOCK and history.recent_total**2 > _SIGNIFICANT**2 * scatter / blocks * _BLOCK / 2
    history.excited = blocks >= _FEWEST_BLOCKS and stands_out
    return blocks >= _TRUSTED_BLOCKS and not stands_out and abs(history.total) < _ONE_SIDED * history.magnitude


@inlined
def _has_strayed(learner: Record, i: int, history: Record, peak: float, working: bool, clean: bool) -> bool:
    """Whether an element has moved further than its small gradient justifies.

    If the gradient is a tenth of its working level because the element is converging, the optimum is at most a tenth of
    the range away, and the gradient shrinks further on the way there. If it is small because the robot is parked, it
    does not shrink, and Adam would follow it to a bound.
    """
    value = element(learner, learner.estimate, i)
    recent = history.recent_peak = (
        history.recent_peak + (min(peak, history.level) - history.recent_peak) / _RECENT_BLOCKS
    )
    recent = peak if clean else recent
    if working or not history.anchor_peak or recent < history.anchor_peak * (1.0 if clean else 0.5):
        history.anchor, history.anchor_peak = value, recent
        return False
    prior = prior_at(learner.priors, i)
    span = prior.span * value if prior.log else prior.span
    return abs(value - history.anchor) > span * recent / history.level


@compiled
def after_move(learner: Record) -> None:
    own = gradient_screen_at(learner.gradient_screen)
    block_at(own.gradient_block).unexcited_count = 0
    for i in range(learner.size if own.by_element else learner.param_count):
        set_element(learner, own.spike_limits, i, 0.0)
        history_at(own.gradient_histories, i).anchor_peak = 0.0
        flags(own.unexcited)[i] = 0
