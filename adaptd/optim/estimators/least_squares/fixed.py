"""`rls` with `forgetting`: the weighted least-squares fit to all rows so far, beside what was known before them.

The rows keep the weights that they were sent with, so they are gathered apart, in `data`. Their noise decides only
how much they weigh against the prior, and `factor` is made anew whenever that has changed.
"""

import math

import numpy as np

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Record, copy_bytes, record_view
from adaptd.optim.estimators.least_squares import fit, restarts
from adaptd.optim.estimators.least_squares.covariance import LeastSquares
from adaptd.optim.estimators.least_squares.noise import noise_at, row_variance
from adaptd.optim.estimators.least_squares.triangular import clear, fade, system_bytes
from adaptd.optim.records import ADDRESS, FLOAT, HELD_AS_NOISE, INTEGER, Hindsight, doubles, learner_at, record, step_at
from adaptd.optim.rows import Verdict, any_passed, row_at
from adaptd.optim.state.parts import Part, Per
from adaptd.optim.state.stage import Stage
from adaptd.schema.sets import SetSpec

_ROWS_AN_ELEMENT, _MISFIT = 50.0, 100.0  # see `_pooled_variance`
_OUTDATED, _FAR_OUTDATED = 1.25, 16.0  # factors by which the weight of the prior may be off: for a while, and at all

FIXED = record(**fit.FIT_FIELDS, forgetting=FLOAT, weighting=ADDRESS)
WEIGHTING = record(
    variance=FLOAT,  # that `factor` has divided the rows by; 0 before the first
    known_variance=FLOAT,  # the same when `known` was taken
    rows=FLOAT,  # in `data`, and the squared error that no fit of them explains; both with forgetting
    residual=FLOAT,
    # Since `factor` was made.
    kept=FLOAT,
    groups=INTEGER,
)
own_at, weighting_at = record_view(FIXED), record_view(WEIGHTING)


class FixedMemory(LeastSquares):
    def __init__(self, forgetting: float) -> None:
        self.forgetting = forgetting

    def stage(self, spec: SetSpec) -> Stage:
        n = spec.layout.size
        parts = {"data": Part(np.float64, Per.LAYOUT, n * (n + 1)), "weighting": Part(WEIGHTING, Per.SET, resets=True)}
        settings = {"absorb": _ABSORB, "notify": _NOTIFY, "forgetting": self.forgetting}
        return fit.fit_stage(spec, Stage(FIXED, settings, parts, {}), "fixed")


def _absorb(address: Address, step_address: Address, rows: Address, count: int, first: int) -> int:
    learner, step = learner_at(address), step_at(step_address)
    if not any_passed(rows, count):
        return 1 if fit.is_behind(learner) else 0
    own, n = own_at(learner.estimator), learner.size
    weighting, state = weighting_at(own.weighting), fit.fit_state_at(own.fit_state)
    if step.hindsight == Hindsight.RETRACT.value:
        restarts.retract(learner)
        _drop_data(learner)
        weighting.variance = 0.0
        return 1
    fit.load_unknowns(learner)
    if first == 0 and own.forgetting < 1.0:
        for system in (own.factor, own.data):
            fade(system, n, math.sqrt(own.forgetting))
        weighting.rows, weighting.residual = weighting.rows * own.forgetting, weighting.residual * own.forgetting
        weighting.kept *= own.forgetting
        state.known_share *= own.forgetting if state.known_share > 1e-30 else 0.0
    for channel in range(count):
        if row_at(rows, channel).verdict == Verdict.PASSED.value:
            fit.linearise(learner, step, row_at(rows, channel), HELD_AS_NOISE)
    fit.learn_noises(learner, step, rows, count)
    variance = fit.rows_per_error(own) * _pooled_variance(own, n, rows, count)

    weighting.groups += 1
    off = max(variance / weighting.variance, weighting.variance / variance, weighting.kept**-0.5)
    remake = not off <= (_OUTDATED if 8 * weighting.groups >= n else _FAR_OUTDATED)
    for channel in range(count):
        row = row_at(rows, channel)
        if row.verdict == Verdict.PASSED.value:
            fit.add_row(learner, own.data, row, step.clip * row.error, 1.0)
            weighting.rows, weighting.residual = (
                weighting.rows + 1.0,
                weighting.residual + doubles(own.equation)[n] ** 2,
            )
            if not remake:
                fit.add_row(learner, own.factor, row, step.clip * row.error, weighting.variance)
    if remake:
        _remake_factor(learner, variance)
    state.rate_factor = step.rows / 2 / weighting.variance
    fit.solve(learner, step)
    return 1


@compiled
def _pooled_variance(own: Record, n: int, rows: Address, count: int) -> float:
    """The mean noise of the channels. Once there are enough rows, it is at most _MISFIT times their own fit's residual.

    Otherwise the errors that a wrong prior causes would pass for noise, and keep that prior in place.
    """
    total = plain = passed = least = 0.0
    for channel in range(count):
        if row_at(rows, channel).verdict == Verdict.PASSED.value:
            noise, least = noise_at(own.noises, channel), max(least, fit.least_variance(row_at(rows, channel)))
            total, plain, passed = total + row_variance(noise), plain + noise.variance, passed + 1.0
    weighting, most = weighting_at(own.weighting), math.inf
    if weighting.rows > _ROWS_AN_ELEMENT * n:
        most = max(_MISFIT * weighting.residual / weighting.rows, least)
    return total / plain * min(plain / passed, most)


@compiled
def _remake_factor(learner: Record, variance: float) -> None:
    """Builds `factor` anew. The prior, about the present solution, replaces what is forgotten, which caps variances."""
    own, n = own_at(learner.estimator), learner.size
    weighting, share = weighting_at(own.weighting), fit.fit_state_at(own.fit_state).known_share
    if 0.0 < weighting.known_variance < variance:  # it came from rows like these, which have turned out noisier
        share *= weighting.known_variance / variance
    copy_bytes(own.factor, own.data, system_bytes(n))
    fade(own.factor, n, 1.0 / math.sqrt(variance))
    fit.merge(learner, own.known, share, own.unknowns, 1.0 - share)
    weighting.variance, weighting.kept, weighting.groups = variance, 1.0, 0


@compiled
def _drop_data(learner: Record) -> None:
    own = own_at(learner.estimator)
    clear(doubles(own.data), learner.size * (learner.size + 1))
    weighting_at(own.weighting).rows = weighting_at(own.weighting).residual = 0.0


def _notify(address: Address, notice: int, chosen: Address, knowledge: Address) -> int:
    learner = learner_at(address)
    own = own_at(learner.estimator)
    if restarts.follow_command(learner, notice, chosen, knowledge):
        _drop_data(learner)
        weighting_at(own.weighting).known_variance = weighting_at(own.weighting).variance
    return 0


_ABSORB = Kernel("fixed_absorb", fit.ABSORB_SIGNATURE, _absorb)
_NOTIFY = Kernel("fixed_notify", fit.NOTIFY_SIGNATURE, _notify)
