"""Takes weight back from rows that have turned out to deserve less than they were given."""

import math

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, record_view
from adaptd.optim.estimators.least_squares import fit
from adaptd.optim.estimators.least_squares.memory import USUAL_S
from adaptd.optim.estimators.least_squares.noise import noise_at, row_variance
from adaptd.optim.estimators.least_squares.triangular import fade
from adaptd.optim.records import ADDRESS, FLAG, FLOAT, prior_at, record
from adaptd.optim.rows import CHANNELS, Verdict, row_at
from adaptd.optim.state import Part, Per

_OVERTRUSTED = 8.0  # rows that were weighted this much above today's are weighted again
_WORKING, _WAKING = 3.0, 8.0**2  # a target's variance over the noise's, and one target's square over that variance
_SHORTEST_REST_S = 0.5
_AGE_STEP = 1.5

HINDSIGHT_FIELDS = dict.fromkeys(("pasts", "first_rest", "youth"), ADDRESS)
PAST = record(
    least_variance=FLOAT,  # that a row in the fit has been divided by
    target_mean=FLOAT,
    target_variance=FLOAT,
)
FIRST_REST = record(over=FLAG, seconds=FLOAT, groups=FLOAT)
YOUTH = record(seconds=FLOAT, faded_at=FLOAT)
past_at, first_rest_at, youth_at = record_view(PAST), record_view(FIRST_REST), record_view(YOUTH)

PARTS = {
    "pasts": Part(PAST, Per.SET, CHANNELS, resets=True),
    "first_rest": Part(FIRST_REST, Per.SET, resets=True),
    "youth": Part(YOUTH, Per.SET, resets=True),
}


@compiled
def weigh_again(learner: Record, own: Record, step: Record, rows: Address, count: int) -> None:
    """Before the rows that passed are added. What an order brought, and the prior, keep their weight."""
    kept = _after_more_noise(own, step, rows, count) * _after_first_rest(own, step, rows, count)
    kept *= _with_age(learner, own, step)
    if kept < 1.0:
        known = fit.fit_state_at(own.fit_state).known_share
        fade(own.factor, learner.size, math.sqrt(kept))
        fit.merge(learner, own.known, (1.0 - kept) * known, own.anchor, (1.0 - kept) * (1.0 - known))


@compiled
def _after_more_noise(own: Record, step: Record, rows: Address, count: int) -> float:
    """A robot that starts slowly shows only later how far its model is off."""
    kept = 1.0
    for channel in range(count):
        if row_at(rows, channel).verdict == Verdict.PASSED.value:
            past, variance = past_at(own.pasts, channel), row_variance(noise_at(own.noises, channel)) * fit.sharing(own)
            faded = past.least_variance * (1.0 + step.sample_seconds / USUAL_S)
            past.least_variance = min(faded, variance) if faded else variance
            if variance > _OVERTRUSTED * past.least_variance:
                kept = min(kept, 2.0 * past.least_variance / variance)
    for channel in range(CHANNELS if kept < 1.0 else 0):
        past_at(own.pasts, channel).least_variance = min(past_at(own.pasts, channel).least_variance / kept, 1e250)
    return kept


@compiled
def _after_first_rest(own: Record, step: Record, rows: Address, count: int) -> float:
    """Until a robot has moved, the screen cannot know that it is parked. Its first rest then counts as one row."""
    rest = first_rest_at(own.first_rest)
    if rest.over:
        return 1.0
    rest.seconds, rest.groups = rest.seconds + step.sample_seconds, rest.groups + 1.0
    working = waking = False
    for channel in range(count):
        row, past, noise = row_at(rows, channel), past_at(own.pasts, channel), noise_at(own.noises, channel)
        if row.verdict == Verdict.PASSED.value:
            deviation = math.sqrt(row.weight) * row.target - past.target_mean
            waking |= deviation**2 > _WAKING * max(past.target_variance, fit.least_variance(row))
            past.target_mean += deviation / noise.rows
            past.target_variance += ((noise.rows > 1) * deviation**2 - past.target_variance) / noise.rows
            working |= past.target_variance > _WORKING * noise.variance
    if rest.seconds < _SHORTEST_REST_S:
        return 1.0
    rest.over = working or waking
    return 1.0 / rest.groups if waking else 1.0


@compiled
def _with_age(learner: Record, own: Record, step: Record) -> float:
    """A row is linear in a logarithm only near the values that it was taken at, and the first values are far off.

    So in a set with `log`, the memory is a share of the time since the last change, until that is the usual length.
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
