"""Finds glitches in one channel: rows whose error is far larger than usual, and than the fit's uncertainty explains.

Two kinds of large error must still pass. A lasting one may be a real change. And a coarse sensor, such as an encoder
that ticks once in many samples, sends its whole signal as regular spikes.
"""

import math
from enum import IntEnum

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Record, call, from_bits, location, record_view
from adaptd.optim.state.records import FLOAT, INTEGER, estimator_at, record

_FAR = 10.0  # times the mean absolute error, which for normal noise is 8 stds
_UNEXPLAINED = 5.0**2  # times the prediction's variance
_HARMLESS = 1e-4  # of the target: a floor on the usual error, for signals without noise
_MEMORY = 128  # rows
_LONE = 2.0  # up to this many spikes in a row count as lone
_BURST = 20.0  # a faulty sensor may send this many in a row, so only a longer run sets a new usual error
_BALANCED = 5.0  # times the usual error: the most that the spikes of a coarse sensor add to the mean
_COMMON, _COMMON_MEMORY = 0.03, 300  # spikes in this share of the last so many rows may be a coarse sensor's

GATE = record(
    rows=INTEGER,
    usual=FLOAT,  # the mean absolute error
    run=FLOAT,  # spikes in a row; a good row between them takes off only half of one
    run_s=FLOAT,  # recent time in runs; it fades slowly, so runs that keep coming add up
    share=FLOAT,  # of the recent rows, that were lone spikes
    last_target=FLOAT,  # of the last row that was not a spike
    repeats=FLOAT,  # the recent share of such rows that repeated the target before them
)
gate_at = record_view(GATE)


class Spike(IntEnum):
    NONE = 0
    LONE = 1
    RUN = 2  # one of several in a row, which may be a push or the start of a rest


@compiled
def prediction_variance(learner: Record, row: Record) -> float:
    """The variance that the estimator's uncertainty gives this row's prediction; 0 if it reports none."""
    kernel = estimator_at(learner.estimator).prediction_variance
    return from_bits(call(kernel, (location(learner), row.regressor))) if kernel else 0.0


@inlined
def is_lasting(gate: Record) -> bool:
    return gate.run > _LONE


@compiled
def judge_spike(learner: Record, gate: Record, row: Record, patience_s: float, seconds: float) -> Spike:
    """Returns NONE for a row that may pass. A run of large errors is held back for `patience_s`, and then passes."""
    root = math.sqrt(row.weight)
    error = root * abs(row.error)
    if not gate.rows:
        gate.usual = root * math.sqrt(row.prior_variance)
    gate.rows += 1
    usual = max(gate.usual, _HARMLESS * root * abs(row.target), 1e-100)
    is_far = error > _FAR * usual and row.error**2 > _UNEXPLAINED * prediction_variance(learner, row)
    gate.run = gate.run + 1.0 if is_far else max(0.0, min(gate.run, _LONE + 1.0) - 0.5)
    gate.run_s = gate.run_s + seconds if gate.run else max(0.0, gate.run_s - seconds / 10)
    is_lone = is_far and gate.run <= _LONE
    gate.share += (is_lone - gate.share) / min(gate.rows + 2 / _COMMON, _COMMON_MEMORY)
    gate.share *= gate.share > 1e-30
    if not is_far:
        gate.repeats += ((abs(row.target - gate.last_target) <= 1e-6 * abs(row.error)) - gate.repeats) / 16
        gate.repeats, gate.last_target = gate.repeats * (gate.repeats > 1e-30), row.target
    # Between its spikes, a coarse sensor repeats one reading, or has a small error that the spikes balance. A faulty
    # sensor is right between its spikes. The mean of a coarse sensor's spikes must also be a plausible signal.
    is_coarse = gate.repeats > 0.5 or gate.share * error < _BALANCED * usual
    could_be_signal = (gate.share * row.error) ** 2 < _UNEXPLAINED * row.prior_variance
    is_brief, is_common = is_far and gate.run <= _BURST, gate.share >= _COMMON
    row.is_impulse = is_lone and is_common and is_coarse and could_be_signal
    # Where spikes are common, a short run of them is chance, and not the start of a change.
    is_dropped = not row.is_impulse if is_lone else (is_brief and is_common) or (is_far and gate.run_s < patience_s)
    if not is_dropped or (is_lone and not is_common):
        counted = min(error, 3.0 * usual) if is_brief else error
        gate.usual += (counted - gate.usual) * max(4.0 / (gate.rows + 7), 1.0 / _MEMORY)
    return Spike.NONE if not is_dropped else Spike.LONE if is_lone else Spike.RUN
