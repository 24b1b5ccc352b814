"""Gives each row of an observation its verdict."""

import numpy as np

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Record, record_view
from adaptd.optim.check.rows import CHANNELS, Verdict, channel_count, row_at
from adaptd.optim.screen import stays, windows
from adaptd.optim.screen.spikes import GATE, Spike, gate_at, is_lasting, judge_spike
from adaptd.optim.screen.stays import STAY, stay_at
from adaptd.optim.screen.windows import WINDOW, WORK, Vector, vector, window_at, work_at
from adaptd.optim.state.parts import Part, Per, Stage
from adaptd.optim.state.records import ADDRESS, FLOAT, doubles, record
from adaptd.schema.sets import SetSpec

_VECTORS = len(Vector)
_TABLES = {"channel_windows": WINDOW, "channel_work": WORK, "channel_stays": STAY}

ROW_SCREEN = record(
    judge=ADDRESS,
    patience_s=FLOAT,  # how long a run of spikes is held back
    **dict.fromkeys(("spike_gates", *_TABLES, "channel_vectors", "prior_stds"), ADDRESS),
)
row_screen_at = record_view(ROW_SCREEN)


def stage(spec: SetSpec, judge: Kernel, sits_out_pushes: bool) -> Stage:
    """An estimator that `sits_out_pushes` tells them from changes by itself, so it gets runs of spikes at once."""
    parts = {"spike_gates": Part(GATE, Per.SET, channel_count(spec), channel_count(spec), resets=True)}
    if not spec.is_layer:
        parts |= {name: Part(dtype, Per.LAYOUT, CHANNELS, resets=True) for name, dtype in _TABLES.items()}
        parts["channel_vectors"] = Part(np.float64, Per.LAYOUT, CHANNELS * _VECTORS * spec.layout.size, resets=True)
    return Stage(ROW_SCREEN, {"judge": judge, "patience_s": 0.0 if sits_out_pushes else spec.disturbance_s}, parts, {})


@inlined
def _vectors_of(learner: Record, channel: int) -> Address:
    return row_screen_at(learner.row_screen).channel_vectors + 8 * _VECTORS * learner.size * channel


@compiled
def judge(learner: Record, rows: Address, count: int, seconds: float) -> None:
    own = row_screen_at(learner.row_screen)
    if learner.is_layer:
        _judge_layer(learner, rows, seconds)
        return
    for channel in range(count):
        row, window = row_at(rows, channel), window_at(own.channel_windows, channel)
        if row.verdict == Verdict.EMPTY.value or not row.prior_variance:
            row.verdict, window.seconds = Verdict.EMPTY.value, window.seconds + seconds
            continue
        gate = gate_at(own.spike_gates, channel)
        spike = judge_spike(learner, gate, row, own.patience_s, seconds)
        if spike == Spike.LONE:
            row.verdict = Verdict.SPIKE.value
            continue
        stay, work = stay_at(own.channel_stays, channel), work_at(own.channel_work, channel)
        vectors, stds = _vectors_of(learner, channel), doubles(own.prior_stds)
        if windows.add_row(learner, window, vectors, row, seconds):
            was_resting = stay.resting
            windows.close(learner, window, vectors, stds)
            stays.judge_window(learner, stay, work, window, vectors, stds, row)
            window.rows = 0
            for other in range(count if stay.resting and not was_resting else 0):
                stays.arrive_again(stay_at(own.channel_stays, other))
        row.verdict = stays.judge_row(learner, stay, work, vectors, stds, row)
        if spike == Spike.RUN and row.verdict == Verdict.PASSED.value:
            row.verdict = Verdict.SPIKE.value
        row.may_be_rest = gate.run > 0.0 or (stay.windows == 1 and not row.moving)


@compiled
def _judge_layer(learner: Record, rows: Address, seconds: float) -> None:
    """A layer's targets pass or fail together.

    No rests are looked for, since a layer has enough features to fit stiction at one place without spoiling others.
    """
    own, has_spike, has_lasted = row_screen_at(learner.row_screen), False, False
    is_empty = row_at(rows, 0).verdict == Verdict.EMPTY.value or not row_at(rows, 0).prior_variance
    for target in range(0 if is_empty else learner.targets):
        gate = gate_at(own.spike_gates, target)
        spike = judge_spike(learner, gate, row_at(rows, target), own.patience_s, seconds)
        has_spike, has_lasted = (
            has_spike or spike != Spike.NONE,
            has_lasted or (spike == Spike.NONE and is_lasting(gate)),
        )
    # After a change, the targets' errors grow large one by one, and each would cost two more samples as lone spikes.
    # So once one has lasted, the sample passes.
    verdict = Verdict.EMPTY if is_empty else Verdict.SPIKE if has_spike and not has_lasted else Verdict.PASSED
    for target in range(learner.targets):
        row_at(rows, target).verdict = verdict.value


@compiled
def only_scatters(learner: Record, i: int) -> bool:
    """Whether an element's column has so far only scattered quickly about zero, as a parked machine's speed does."""
    one_sided = 0.0
    for channel in range(CHANNELS):
        one_sided += vector(learner, _vectors_of(learner, channel), Vector.ONE_SIDED)[i]
    return one_sided < 0.0


@compiled
def has_moved_slowly(learner: Record) -> bool:
    """Whether most of the regressors' variance so far is motion, and not noise about zero."""
    balance, stds = 0.0, doubles(row_screen_at(learner.row_screen).prior_stds)
    for i in range(learner.size):
        sign = -1.0 if only_scatters(learner, i) else 1.0
        for channel in range(CHANNELS):
            power = vector(learner, _vectors_of(learner, channel), Vector.WORK_POWER)[i]
            mean = vector(learner, _vectors_of(learner, channel), Vector.WORK_MEAN)[i]
            balance += sign * max(0.0, 0.999999 * power - mean * mean) * stds[i] ** 2  # ignores rounding errors
    return balance > 0.0


@compiled
def end_rests(learner: Record) -> None:
    """Lets resting channels be learned from again. Their stiction is still subtracted from their errors."""
    for channel in range(0 if learner.is_layer else CHANNELS):
        stay_at(row_screen_at(learner.row_screen).channel_stays, channel).resting = False


@compiled
def restart_gates(learner: Record) -> None:
    """Makes each gate learn its channel's usual error afresh."""
    for channel in range(learner.channels):
        gate_at(row_screen_at(learner.row_screen).spike_gates, channel).rows = 0
