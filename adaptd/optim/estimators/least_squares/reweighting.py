"""Takes weight back from rows that have turned out to deserve less than they were given."""

import math

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, record_view
from adaptd.optim.estimators.least_squares import fit
from adaptd.optim.estimators.least_squares.memory import USUAL_S
from adaptd.optim.estimators.least_squares.noise import noise_at, row_variance
from adaptd.optim.estimators.least_squares.triangular import fade
from adaptd.optim.records import ADDRESS, FLOAT, Hindsight, doubles, prior_at, record
from adaptd.optim.rows import CHANNELS, Verdict, row_at
from adaptd.optim.state.parts import Part, Per

_OVERTRUSTED = 8.0  # rows that were weighted this much above today's are weighted again
_AGE_STEP = 1.5

REWEIGHTING_FIELDS = dict.fromkeys(("least_variances", "youth"), ADDRESS)
YOUTH = record(seconds=FLOAT, faded_at=FLOAT)
youth_at = record_view(YOUTH)

PARTS = {
    "least_variances": Part(np.float64, Per.SET, CHANNELS, resets=True),  # the least noise that each channel assumed
    "youth": Part(YOUTH, Per.SET, resets=True),
}


@compiled
def weigh_again(learner: Record, own: Record, step: Record, rows: Address, count: int) -> None:
    """Fades the rows so far, before new ones are added. The prior, and what a command imported, keep their weight."""
    kept = _after_more_noise(own, step, rows, count) * _with_age(learner, own, step)
    if step.hindsight == Hindsight.WOKE.value:  # the rows so far were a rest, and its stiction looked like exact data
        kept, fit.fit_state_at(own.fit_state).groups = 0.0, 1
    if kept < 1.0:
        known = fit.fit_state_at(own.fit_state).known_share
        fade(own.factor, learner.size, math.sqrt(kept))
        fit.merge(learner, own.known, (1.0 - kept) * known, own.anchor, (1.0 - kept) * (1.0 - known))


@compiled
def _after_more_noise(own: Record, step: Record, rows: Address, count: int) -> float:
    """The share of their weight that earlier rows keep, now that the noise has turned out larger than it seemed.

    A robot that starts slowly shows only later how far its model is off. A fade acts on every channel, so each channel
    asks for only its part of one. Otherwise one joint's fade would raise the others' errors, and set off their fades.
    """
    kept, least = 1.0, doubles(own.least_variances)
    for channel in range(count):
        if row_at(rows, channel).verdict == Verdict.PASSED.value:
            variance = row_variance(noise_at(own.noises, channel)) * fit.rows_per_error(own)
            faded = least[channel] * (1.0 + step.sample_seconds / USUAL_S)
            least[channel] = min(faded, variance) if faded else variance
            if variance > _OVERTRUSTED * least[channel]:
                share = (2.0 * least[channel] / variance) ** (1.0 / count)
                kept, least[channel] = kept * share, variance / 2.0 * share
    for channel in range(CHANNELS if kept < 1.0 else 0):
        least[channel] = min(least[channel] / kept, 1e250)
    return kept


@compiled
def _with_age(learner: Record, own: Record, step: Record) -> float:
    """The share of their weight that earlier rows keep for their age, in a set with `log`.

    A row is linear in a logarithm only near the values that it was taken at, and the first values are far off. So the
    memory is a share of the time since the last change, until that reaches the usual length.
    """
    has_log, youth = False, youth_at(own.youth)
    for i in range(learner.size):
        has_log |= prior_at(learner.priors, i).log
    youth.seconds += step.sample_seconds
    if not has_log or youth.seconds < _AGE_STEP * youth.faded_at or youth.seconds * math.log(_AGE_STEP) > USUAL_S:
        return 1.0
    youth.faded_at = youth.seconds
    return 1.0 / math.e


@compiled
def restart_youth(own: Record) -> None:
    youth_at(own.youth).seconds = youth_at(own.youth).faded_at = 0.0
