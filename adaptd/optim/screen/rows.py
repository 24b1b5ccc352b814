"""Screens the rows of an observation: each error against its channel's noise, and each regressor for motion."""

import numpy as np

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Record, call, from_bits, location, record_view
from adaptd.optim.estimators.interface import estimator_at
from adaptd.optim.records import ADDRESS, FLAG, FLOAT, INTEGER, doubles, record
from adaptd.optim.rows import CHANNELS, Verdict, is_glitch, row_at
from adaptd.optim.screen.stays import CENTRES, STAY, judge_stay, stay_at
from adaptd.optim.state.parts import Part, Per
from adaptd.optim.state.stage import Stage
from adaptd.schema.sets import SetSpec

_GATE = 8.0**2  # times the variance; real errors have heavy tails
_PUSH, _PUSH_S = 3.0**2, 0.02  # a lower gate for errors that last, and how long they must
_HARMLESS = 1e-3**2  # a squared error below this share of the target's mean square is never a spike
_FIRST_ROWS = 8  # until then the noise is unknown, and only what no value could explain is a spike
_SETTLED_ROWS = 64

ROW_SCREEN = record(
    judge=ADDRESS,
    # An estimator that notices changes itself looks at the spikes too, and the gate can stay shut for longer.
    patient=FLAG,
    gates=ADDRESS,
    stays=ADDRESS,
    stay_centres=ADDRESS,
    stay_powers=ADDRESS,
)
GATE = record(
    rows=INTEGER,
    variance=FLOAT,
    target_squares=FLOAT,
    recent=FLOAT,  # the mean squared error of the last moment, over the variance
    spike_run=INTEGER,
    spike_s=FLOAT,  # recent time with spikes
)
row_screen_at, gate_at = record_view(ROW_SCREEN), record_view(GATE)


def stage(spec: SetSpec, judge: Kernel, patient: bool) -> Stage:
    parts = {
        "gates": Part(GATE, Per.SET, CHANNELS, resets=True),
        "stays": Part(STAY, Per.SET, CHANNELS, resets=True),
        "stay_centres": Part(np.float64, Per.LAYOUT, CHANNELS * CENTRES * spec.layout.size, resets=True),
        "stay_powers": Part(np.float64, Per.LAYOUT, CHANNELS * spec.layout.size, resets=True),
    }
    return Stage(ROW_SCREEN, {"judge": judge, "patient": patient}, parts, {})


@compiled
def judge(learner: Record, rows: Address, count: int, seconds: float) -> None:
    own = row_screen_at(learner.row_screen)
    for channel in range(count):
        row, gate = row_at(rows, channel), gate_at(own.gates, channel)
        if row.verdict == Verdict.EMPTY.value:
            continue
        squared = row.weight * row.error**2
        surprise = _surprise(learner, gate, row, squared)
        gate.recent += min(seconds / _PUSH_S, 0.25) * (min(surprise, 2.0 * _PUSH) - gate.recent)
        spike = surprise > _GATE or (own.patient and gate.rows > _SETTLED_ROWS and min(surprise, gate.recent) > _PUSH)
        row.spike_run = gate.spike_run = gate.spike_run + 1 if spike else 0
        row.noise_variance = gate.variance if gate.rows else squared
        if not is_glitch(row):
            centres = doubles(own.stay_centres + 8 * CENTRES * learner.size * channel)
            powers = doubles(own.stay_powers + 8 * learner.size * channel)
            row.verdict = judge_stay(learner, stay_at(own.stays, channel), centres, powers, row, count, seconds)
        if not row.prior_variance:
            row.verdict, gate.spike_run = Verdict.EMPTY.value, 0
        if row.verdict == Verdict.PASSED.value:
            _learn_noise(gate, row, squared, own.patient, seconds)
            row.verdict = Verdict.SPIKE.value if spike else Verdict.PASSED.value


@compiled
def _surprise(learner: Record, gate: Record, row: Record, squared: float) -> float:
    """The squared error over what was to be expected."""
    variance = max(gate.variance, _HARMLESS / _GATE * gate.target_squares, 1e-300)
    if not row.prior_variance or squared <= _PUSH * variance:
        return squared / variance if row.prior_variance else 0.0
    # An error is no surprise in a direction that the estimator knows little of.
    unknown, kernel = 0.0, estimator_at(learner.estimator).prediction_variance
    if gate.rows < _FIRST_ROWS:
        unknown = row.prior_variance
    elif kernel:
        unknown = from_bits(call(kernel, (location(learner), row.regressor)))
    return squared / (variance + row.weight * unknown)


@compiled
def _learn_noise(gate: Record, row: Record, squared: float, patient: bool, seconds: float) -> None:
    """Updates the gate's variance. A spike raises it a little, and spikes that last become the new normal."""
    memory_s, patience_s, spike_weight = (5.0, 1.6, 4.0) if patient else (1.0, 0.15, _GATE)
    gate.rows += 1
    share = min(1.0, max(4.0 / gate.rows, seconds / memory_s))
    gate.spike_s = max(0.0, gate.spike_s + (seconds if row.spike_run else -0.1 * seconds))
    if gate.spike_s > patience_s:
        gate.variance, gate.spike_s = squared, 0.0
    elif not row.spike_run:
        gate.variance += share * (squared - gate.variance)
        gate.target_squares += share * (row.weight * row.target**2 - gate.target_squares)
    elif gate.rows <= _FIRST_ROWS:
        gate.variance = min(squared, _GATE * (gate.variance + row.weight * row.prior_variance))
    else:
        gate.variance += (
            (share if gate.rows < _SETTLED_ROWS else seconds / memory_s) * (spike_weight - 1.0) * gate.variance
        )


@compiled
def restart_gates(learner: Record) -> None:
    """Makes each gate learn its channel's noise afresh."""
    for channel in range(CHANNELS):
        gate_at(row_screen_at(learner.row_screen).gates, channel).rows = 0


@compiled
def after_move(learner: Record, learned_in_motion: bool) -> None:
    for channel in range(CHANNELS):
        stay_at(row_screen_at(learner.row_screen).stays, channel).learned_in_motion |= learned_in_motion
    if not estimator_at(learner.estimator).prediction_variance:
        restart_gates(learner)
