"""Screens a gradient, element by element, for spikes and for the collapse that comes when a robot parks.

An exact zero means that the sender has nothing to say about that element, so it is ignored.

A large set is judged only for spikes, by each parameter's norm, since a history for each element would take several
times the memory and the time of its rule.
"""

import math

import numpy as np

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Floats, Real, Record, larger, pointer, record_view
from adaptd.optim.state.parts import Part, Per, Scratch, Stage
from adaptd.optim.state.records import (
    ADDRESS,
    FLAG,
    FLOAT,
    INTEGER,
    Screened,
    doubles,
    element,
    flags,
    param_at,
    record,
    set_element,
)
from adaptd.schema.sets import SetSpec

SOME_HELD = 1 << len(Screened)
ALL_HELD = SOME_HELD << 1
_SPIKED, _UNEXCITED = 1 << Screened.SPIKE, 1 << Screened.UNEXCITED

_BLOCK = 32  # inputs; limits and histories are updated once a block
_SPIKE = 10.0  # times the recent peak
_LIMIT_GROWTH = 95.0  # e-foldings a second while spikes last: tenfold in 24 ms
_LARGEST_GROWTH = 4.0  # the most that one spike multiplies the limit by
_LIMIT_DECAY = 0.99  # for each block, so spikes that recur within a few hundred inputs keep the limit up and pass
_FIRST_BLOCKS = 8  # a glitch may pass unnoticed in these, so each sets the limit afresh
_COLLAPSE = 1 / 8  # a gradient has collapsed below this share of its earlier peaks
_MEMORY, _MOVE_MEMORY = 64, 16  # blocks
_SETTLED_BLOCKS = 16  # no collapse is looked for in the first so many
_HEADWAY = 0.5  # an element is going somewhere if its net move is more than this share of its path
_CONVERGING = 0.6  # above this `products / magnitudes`, a falling gradient means convergence and not parking
_LARGEST = 1e140  # so that products in float64 stay finite

GRADIENT_SCREEN = record(
    judge=ADDRESS,
    by_element=FLAG,
    gradient_block=ADDRESS,
    gradient_histories=ADDRESS,
    unexcited=ADDRESS,
    # For each element, or else each parameter.
    spike_limits=ADDRESS,  # 0 until the first block has ended
    block_peaks=ADDRESS,
    held=ADDRESS,
    norms=ADDRESS,
)
BLOCK = record(
    inputs=INTEGER,
    unexcited_count=INTEGER,
    # Fading sums of (change of gradient) * (move of value) from block to block, and of those products' magnitudes.
    # On a fixed convex loss the products add up to a positive number. If the machine's motion drives the gradient,
    # they cancel.
    products=FLOAT,
    magnitudes=FLOAT,
)
HISTORY = record(
    blocks=INTEGER,
    level=FLOAT,  # the usual peak of a block at work
    last_peak=FLOAT,
    earlier_peak=FLOAT,
    value=FLOAT,  # these two as the last block ended
    gradient=FLOAT,
    net_move=FLOAT,  # fading totals
    path=FLOAT,
)
gradient_screen_at, block_at, history_at = record_view(GRADIENT_SCREEN), record_view(BLOCK), record_view(HISTORY)


def stage(spec: SetSpec, judge: Kernel) -> Stage:
    per = Per.PARAM if spec.is_large else Per.ELEMENT
    numbers = Part(spec.numpy_dtype, per, resets=True)
    parts = {
        "gradient_block": Part(BLOCK, Per.SET, resets=True),
        "gradient_histories": Part(HISTORY, per, basis=per, resets=True),
        "unexcited": Part(np.uint8, per, basis=per, resets=True),
        **dict.fromkeys(("spike_limits", "block_peaks"), numbers._replace(basis=per)),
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
        _end_block(learner, pointer(gradient, real), count, real)
    if block.unexcited_count:
        for i in range(count):
            flags(own.held)[i] = flags(own.unexcited)[i] | (flags(own.held)[i] if outcome else 0)
        outcome |= _UNEXCITED | (ALL_HELD if block.unexcited_count == count else SOME_HELD)
    return outcome


@compiled
def _take_in(own: Record, values: Floats, count: int, seconds: float, real: Real) -> int:
    """Updates the block's peaks. If there are spikes, it flags them in `held` and raises their limits instead."""
    limits, peaks, excess = pointer(own.spike_limits, real), pointer(own.block_peaks, real), real(0.0)
    for i in range(count):
        excess = larger(excess, min(limits[i], abs(values[i]) - limits[i]))  # above 0 only past a limit that is set
    if excess:
        growth, spikes, nonzero = min(math.exp(_LIMIT_GROWTH * seconds), _LARGEST_GROWTH), 0, 0
        for i in range(count):
            flags(own.held)[i] = is_spike = 0.0 < limits[i] < abs(values[i])
            limits[i] = min(limits[i] * growth, np.finfo(real).max) if is_spike else limits[i]
            spikes, nonzero = spikes + is_spike, nonzero + (values[i] != 0.0)
        # A glitch that shows in most elements has probably spoiled the others too.
        return _SPIKED | (ALL_HELD if 2 * spikes > nonzero else SOME_HELD)
    for i in range(count):
        peaks[i] = larger(peaks[i], abs(values[i]))
    return 0


@compiled
def _end_block(learner: Record, gradient: Floats, count: int, real: Real) -> None:
    own = gradient_screen_at(learner.gradient_screen)
    block, limits, peaks = block_at(own.gradient_block), pointer(own.spike_limits, real), pointer(own.block_peaks, real)
    block.products, block.magnitudes = _faded(block.products, _MEMORY), _faded(block.magnitudes, _MEMORY)
    for i in range(count if own.by_element else 0):
        if not flags(own.unexcited)[i]:
            value = element(learner, learner.estimate, i)
            _note_move(block, history_at(own.gradient_histories, i), value, np.float64(gradient[i]))
    is_converging = block.products > _CONVERGING * block.magnitudes
    block.inputs = block.unexcited_count = 0
    for i in range(count):
        peak, history = min(np.float64(peaks[i]), _LARGEST), history_at(own.gradient_histories, i)
        if peak:
            history.blocks += 1
            has_parked = own.by_element and not is_converging and _has_parked(history, peak)
            flags(own.unexcited)[i] = (flags(own.unexcited)[i] or has_parked) and peak < _COLLAPSE * history.level
            if not flags(own.unexcited)[i]:
                # A disturbance must not make ordinary work look like a collapse, so it counts only in part.
                counted = min(peak, history.level / _COLLAPSE) if history.level else peak
                history.level += (counted - history.level) / min((history.blocks + 1) // 2, _MEMORY // 2)
            decay = _LIMIT_DECAY if history.blocks > _FIRST_BLOCKS else 0.0
            limits[i] = min(max(_SPIKE * max(peak, history.level), decay * limits[i]), np.finfo(real).max)
            history.earlier_peak, history.last_peak, peaks[i] = history.last_peak, peak, 0.0
        block.unexcited_count += flags(own.unexcited)[i]


@inlined
def _faded(total: float, memory: int) -> float:
    return total * (1.0 - 1.0 / memory) if abs(total) > 1e-250 else 0.0


@inlined
def _note_move(block: Record, history: Record, value: float, gradient: float) -> None:
    value, gradient = max(-_LARGEST, min(value, _LARGEST)), max(-_LARGEST, min(gradient, _LARGEST))
    if history.blocks:
        move = value - history.value
        product = move * (gradient - history.gradient)
        block.products, block.magnitudes = block.products + product, block.magnitudes + abs(product)
        history.net_move = _faded(history.net_move, _MOVE_MEMORY) + move
        history.path = _faded(history.path, _MOVE_MEMORY) + abs(move)
    history.value, history.gradient = value, gradient


@inlined
def _has_parked(history: Record, peak: float) -> bool:
    """Whether the gradient has collapsed within two blocks, while its element was going nowhere.

    Adam scales any gradient up to a full step, so it would follow what is left, which is noise, to a bound.
    """
    is_abrupt = peak < _COLLAPSE * max(history.last_peak, history.earlier_peak)
    return is_abrupt and history.blocks > _SETTLED_BLOCKS and abs(history.net_move) <= _HEADWAY * history.path


@compiled
def after_move(learner: Record) -> None:
    """Forgets the usual size of the gradients, which changes when a command moves the values."""
    own = gradient_screen_at(learner.gradient_screen)
    block_at(own.gradient_block).unexcited_count = 0
    for i in range(learner.size if own.by_element else learner.param_count):
        set_element(learner, own.spike_limits, i, 0.0)
        history = history_at(own.gradient_histories, i)
        history.blocks, history.level, history.net_move, history.path = 0, 0.0, 0.0, 0.0
        flags(own.unexcited)[i] = 0
