"""Runs a gradient rule over the elements that take part in a step."""

import math
from typing import Any

import numpy as np
from numba import types

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Record, call, location, record_view
from adaptd.native.thread_pool import RESULT_BYTES, in_pieces
from adaptd.optim.envelope.declared import Declared, Where
from adaptd.optim.envelope.limits import bounds_of, count_step, envelope_at, scale_of
from adaptd.optim.estimators.gradient.rules import RULES, Rule, coefficients
from adaptd.optim.estimators.gradient.sweep import (
    SWEEP,
    SWEPT,
    add_swept,
    clear_swept,
    rule_kernel,
    sweep_kernel,
    swept_at,
)
from adaptd.optim.estimators.interface import Estimator, Notice
from adaptd.optim.estimators.schedules import schedule_at
from adaptd.optim.state.parts import Arrays, Part, Per, Scratch, Stage
from adaptd.optim.state.records import (
    ADDRESS,
    COMMON_FIELDS,
    FLAG,
    FLOAT,
    INTEGER,
    doubles,
    element,
    flags,
    learner_at,
    param_at,
    record,
    set_element,
    step_at,
)
from adaptd.schema.params import ParamSpec
from adaptd.schema.sets import SetSpec

_LARGEST_LOG_STEP = 50.0

# The record of the sweep is the end of this one, so that the rule's settings and moments are written down once.
GRADIENT = record(
    **COMMON_FIELDS,
    sweep=ADDRESS,  # a kernel
    lr_in_momentum=FLAG,
    weight_decay=FLOAT,
    ages=ADDRESS,
    swept=ADDRESS,
    last_step=ADDRESS,
    log_gradient=ADDRESS,  # these three only in a set with a `log` parameter
    log_move=ADDRESS,
    goals=ADDRESS,
    **{name: SWEEP[name] for name in SWEEP.names or ()},
)
_SWEEP_OFFSET = GRADIENT.itemsize - SWEEP.itemsize
AGE = record(t=INTEGER, beta1_power=FLOAT, beta2_power=FLOAT)  # of one parameter's moments
LAST_STEP = record(normaliser=FLOAT, declared_lr=FLOAT)
own_at, age_at, last_step_at = record_view(GRADIENT), record_view(AGE), record_view(LAST_STEP)


def _step(address: Address, step_address: Address) -> int:
    learner, step = learner_at(address), step_at(step_address)
    own, changed = own_at(learner.estimator), 0
    # NLMS is defined on half the sum of the rows' squared errors, but the gradient is that of their mean.
    normaliser = step.rows / 2 / (own.eps + step.power) if own.needs_power else 1.0
    last_step_at(own.last_step).normaliser = normaliser
    own.lr, own.gain, own.keep = step.lr, step.clip * normaliser, 1.0 - step.lr * own.weight_decay
    own.leak_fraction, own.output_keeps_pace = step.leak_fraction, step.output_keeps_pace
    for index in range(learner.param_count):
        if not flags(step.active)[index]:
            continue
        param, age = param_at(learner.params, index), age_at(own.ages, index)
        own.beta1_power = age.beta1_power = _next_power(age.beta1_power, own.beta1, age.t)
        own.beta2_power = age.beta2_power = _next_power(age.beta2_power, own.beta2, age.t)
        age.t += 1
        if param.log:
            changed |= _step_by_ratios(learner, step, index)
            continue
        own.gradient, own.values, own.max_rates = step.gradient, learner.estimate, step.max_rate
        own.output = learner.output if learner.rate_limited else 0
        own.output_trails = learner.rate_limited and not step.output_arrives
        own.low, own.high, own.scale, own.max_rate = param.low, param.high, param.scale, param.max_rate
        own.lead_seconds = doubles(step.lead_seconds)[index]
        swept = _sweep_runs(learner, param, step.skipped)
        if swept.farthest:
            changed = 1
            step.output_is_behind, step.ramp_seconds = True, max(step.ramp_seconds, swept.farthest / own.max_rate)
        count_step(learner, index, swept.at_bound, swept.at_rate, swept.move, swept.squares)
    return changed


@compiled
def _next_power(power: float, beta: float, t: int) -> float:
    """Below 1e-20 a power no longer shows in 1 - power, and it would go on to become denormal."""
    return beta if t == 0 else power * beta if power > 1e-20 else 0.0


@compiled
def _sweep_runs(learner: Record, param: Record, skipped: Address) -> Record:
    """Sweeps each run of elements that are not skipped, and returns the SWEPT record of them all."""
    own, job, start = own_at(learner.estimator), learner.estimator + _SWEEP_OFFSET, param.start
    total = swept_at(own.swept)
    clear_swept(total)
    while start < param.stop:
        stop = start if skipped else param.stop
        while stop < param.stop and not flags(skipped)[stop]:
            stop += 1
        for index in range(in_pieces(learner.thread_pool, own.sweep, job, learner.piece_results, start, stop)):
            piece = swept_at(learner.piece_results + index * RESULT_BYTES)
            add_swept(total, piece.at_bound, piece.at_rate, piece.move, piece.squares, piece.farthest)
        start = stop + 1
    return total


@compiled
def _step_by_ratios(learner: Record, step: Record, index: int) -> int:
    """Steps a `log` parameter: the rule finds the move of its logarithm, and the limits then apply to the value."""
    own, param = own_at(learner.estimator), param_at(learner.params, index)
    for i in range(param.start, param.stop):
        slope = element(learner, learner.estimate, i) * scale_of(learner, param, i)
        set_element(learner, own.log_gradient, i, element(learner, step.gradient, i) * slope)
        set_element(learner, own.log_move, i, 0.0)
    own.gradient, own.values, own.low, own.high, own.scale = own.log_gradient, own.log_move, -1e30, 1e30, 1.0
    own.max_rates, own.max_rate, own.lead_seconds, own.output, own.output_trails = 0, math.inf, 1.0, 0, False
    _sweep_runs(learner, param, step.skipped)
    for i in range(param.start, param.stop):
        value, move = element(learner, learner.estimate, i), element(learner, own.log_move, i)
        move *= scale_of(learner, param, i)
        if step.leak_fraction:
            move += step.leak_fraction * math.log(element(learner, envelope_at(learner.envelope).init, i) / value)
        goal = doubles(own.goals)[i] = value * math.exp(max(-_LARGEST_LOG_STEP, min(move, _LARGEST_LOG_STEP)))
        low, high = bounds_of(learner, param, i)
        if own.has_momentum and not low <= goal <= high:
            set_element(learner, own.first, i, 0.0)
    return call(learner.place, (location(learner), location(step), index, own.goals, 1.0))


def _notify(address: Address, notice: int, chosen: Address, knowledge: Address) -> int:
    learner = learner_at(address)
    own, kept = own_at(learner.estimator), 1.0
    if notice == Notice.ADOPTED.value:
        # The velocity contains `lr`, so it is scaled down with it. Otherwise the old speed would last for many steps.
        last, lr = last_step_at(own.last_step), schedule_at(learner.schedule).lr
        kept = lr / last.declared_lr if own.lr_in_momentum and lr < last.declared_lr else 1.0
        last.declared_lr = lr
    for i in range(learner.size if own.has_momentum and notice != Notice.FROZEN.value else 0):
        set_element(learner, own.first, i, 0.0 if flags(chosen)[i] else kept * element(learner, own.first, i))
    return 0


_word = types.int64
_STEP = Kernel("gradient_step", _word(_word, _word), _step)
_NOTIFY = Kernel("gradient_notify", _word(_word, _word, _word, _word), _notify)
_REALS = (np.float32, np.float64)
_RULES = {
    (update, real.__name__): rule_kernel(update, real)
    for update in dict.fromkeys(rule.update for rule in RULES.values())
    for real in _REALS
}
_SWEEPS = {real.__name__: sweep_kernel(real) for real in _REALS}


def _units(param: ParamSpec) -> tuple:
    return param.scale, param.log


class GradientEstimator(Estimator):
    def __init__(self, rule: Rule) -> None:
        self.rule = rule

    def stage(self, spec: SetSpec) -> Stage:
        rule, size, basis = self.rule, spec.layout.size, (spec.optimizer.name, spec.dtype)
        moment = Part(spec.numpy_dtype, Per.ELEMENT, basis=basis, param_basis=_units, resets=True)
        parts = {
            "ages": moment._replace(dtype=AGE, per=Per.PARAM, is_counter=True),
            "last_step": Part(LAST_STEP, Per.SET, basis=basis, is_counter=True),
            **{name: moment for name, used in rule.moments._asdict().items() if used},
        }
        array = Scratch(size, spec.numpy_dtype)
        has_log = any(param.log for param in spec.params.values())
        scratch = {"log_gradient": array, "log_move": array, "goals": Scratch(size)} if has_log else {}
        settings = {
            **_hyperparameters(spec),
            "take_step": _STEP,
            "notify": _NOTIFY,
            "sweep": _SWEEPS[spec.dtype],
            "run_rule": _RULES[rule.update, spec.dtype],
            "moves_output": not has_log,
            "needs_rows": rule.needs_power,
            "needs_power": rule.needs_power,
            "has_momentum": rule.has_momentum,
            "lr_in_momentum": rule.lr_in_momentum,
        }
        return Stage(GRADIENT, settings, parts, {"swept": Scratch(1, SWEPT), **scratch})

    def moments(self, state: Arrays) -> dict[str, np.ndarray]:
        return {name: state.arrays[part] for part, name in self.rule.moments._asdict().items() if name}

    def step_counts(self, state: Arrays) -> dict[str, np.ndarray]:
        ages = state.arrays["ages"]
        corrections = {f"bias_correction{n}": np.where(ages["t"], 1 - ages[f"beta{n}_power"], 0.0) for n in (1, 2)}
        return {"t": ages["t"], **(corrections if "v" in self.rule.moments else {})}

    def effective_lr(self, learner: Declared, state: Arrays, where: Where = slice(None)) -> np.ndarray:
        """Before a parameter's first step it is `lr * scale²`."""
        ages = state.arrays["ages"]
        stepped = ages["t"] > 0
        k: Any = coefficients(_hyperparameters(learner.spec), state.progress["lr"], 0.0, 0.0, np.float64)
        k = k._replace(debias2=learner.spread(1 / (1 - np.where(stepped, ages["beta2_power"], 0.0)), where))
        sampled = {name: moment[where] for name, moment in self.moments(state).items()}
        gain: Any = self.rule.gain(sampled, k) * (k.lr * state.record("last_step")["normaliser"])
        if not stepped.all():
            gain = np.where(learner.spread(stepped, where), gain, k.lr)
        return gain * np.square(learner.scales(where) * learner.slopes(state.arrays["estimate"], where))


def _hyperparameters(spec: SetSpec) -> dict[str, Any]:
    aliases = {"momentum": "beta1", "rho": "beta2"}
    given = {aliases.get(key, key): value for key, value in spec.optimizer if key not in ("name", "lr")}
    return {"beta1": 0.0, "beta2": 0.0, "eps": 0.0, "eps_inside_root": False, **given}
