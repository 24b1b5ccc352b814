"""How long each element remembers, and the forgetting itself.

An element forgets only while it is excited. Its memory shortens while its value drifts steadily one way, and grows
while the value only wavers about a trend. That balances the lag behind a drift against the noise of a short memory.
"""

import math

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, record_view
from adaptd.optim.estimators.least_squares.bounded import HELD, limit_at
from adaptd.optim.estimators.least_squares.fit import add_prior, fit_at
from adaptd.optim.estimators.least_squares.triangular import clear, information_of, loosen, variance_along
from adaptd.optim.records import FLOAT, doubles, prior_at, record

USUAL_S = 20.0
_SHORTEST_S, _LONGEST_S = 0.5, 300.0
_LOG_SHORTEST, _LOG_LONGEST = math.log(_SHORTEST_S / USUAL_S), math.log(_LONGEST_S / USUAL_S)
_TREND_S = 4.0  # over which a trend is told from wavering
_BALANCE = 0.5  # the square of the steadiness at which the memory stays as it is
_SIGNIFICANT = 2.0  # standard deviations
_GROWTH = 0.5  # seconds of memory for each second without a trend
_FORGET_AT = 0.02  # forgetting costs n², so it waits until this share is due

MEMORY = record(
    log_length=FLOAT,  # the logarithm of the memory's length over USUAL_S
    variance=FLOAT,
    least_variance=FLOAT,  # the lowest so far, within a factor of two
    due=FLOAT,  # the share that it has yet to forget
    excited_s=FLOAT,
    mean=FLOAT,
    mean_of_mean=FLOAT,
    turned_at=FLOAT,  # the value at which the trend last changed its sign
    steadiness=FLOAT,  # the mean of the trend over the wavering
    wavering=FLOAT,  # the mean square about the trend
)
memory_at = record_view(MEMORY)


@compiled
def forget(learner: Record, memories: Address, step: Record) -> None:
    """Follows the solution for one group of rows. Only the element with the most forgetting due forgets now."""
    fit, most, chosen = fit_at(learner.estimator), _FORGET_AT, -1
    for i in range(learner.size):
        memory = memory_at(memories, i)
        seconds = step.sample_seconds * (doubles(step.excitation)[i] if step.excitation else 1.0)
        seconds *= limit_at(fit.limits, i).place != HELD
        length = USUAL_S * math.exp(memory.log_length)
        _track_trend(memory, doubles(fit.unknowns)[i], length, seconds)
        memory.due += seconds / length
        if memory.due > most:
            most, chosen = memory.due, i
    if chosen >= 0:
        memory_at(memories, chosen).due = 0.0
        kept = math.exp(-min(most, 30.0))
        prior_share = _prior_share(learner, chosen)
        loosen(fit.factor, learner.size, chosen, kept, doubles(fit.equation))
        add_prior(learner, fit.factor, chosen, doubles(fit.anchor)[chosen], (1.0 - kept) * prior_share)
        _note_variance(learner, memory_at(memories, chosen), chosen)


@compiled
def _prior_share(learner: Record, i: int) -> float:
    """How much of what is known of an element, given the others, is its prior.

    Forgetting takes about that share of the prior. To put back more would make combinations certain that no data show.
    """
    information = information_of(fit_at(learner.estimator).factor, learner.size, i)
    return min(1.0 / (prior_at(learner.priors, i).std ** 2 * max(information, 1e-300)), 1.0)


@compiled
def _note_variance(learner: Record, memory: Record, i: int) -> None:
    """Restarts the trend while the variance keeps halving: a value that is converging must not pass for a drift."""
    fit = fit_at(learner.estimator)
    clear(doubles(fit.equation), learner.size)
    doubles(fit.equation)[i] = 1.0
    variance = memory.variance = variance_along(fit.factor, learner.size, doubles(fit.equation))
    if not 0.0 < 0.5 * memory.least_variance <= variance:
        restart_trend(memory)
        memory.least_variance = variance


@compiled
def _track_trend(memory: Record, value: float, length: float, seconds: float) -> None:
    memory.excited_s += seconds
    share = seconds / min(length, _TREND_S)
    if memory.excited_s < _TREND_S:  # its first approach is no drift
        memory.mean = memory.mean_of_mean = value
        return
    memory.mean += share * (value - memory.mean)
    memory.mean_of_mean += share * (memory.mean - memory.mean_of_mean)
    trend = memory.mean - memory.mean_of_mean
    memory.wavering += share * ((value - memory.mean - trend) ** 2 - memory.wavering)
    if memory.wavering > 1e-280:
        standard_trend = max(-3.0, min(trend / math.sqrt(memory.wavering), 3.0))
        before = memory.steadiness
        memory.steadiness += share * (standard_trend - before)
        if before * memory.steadiness <= 0.0:
            memory.turned_at = memory.mean_of_mean
        # New kinds of motion move a value too, for a while, but only within its std.
        drifts = (value - memory.turned_at) ** 2 > _SIGNIFICANT**2 * memory.variance
        excess = min(memory.steadiness**2 / _BALANCE - 1.0, 1.0 if drifts else 0.0)
        pace = share if excess > 0.0 else _GROWTH * seconds / length
        memory.log_length = max(_LOG_SHORTEST, min(memory.log_length - excess * pace, _LOG_LONGEST))


@compiled
def restart_trend(memory: Record) -> None:
    """Discards the evidence of a drift so far."""
    memory.excited_s = memory.wavering = memory.steadiness = 0.0


@compiled
def follow_jump(memory: Record, jump: float) -> None:
    """Shifts the trend by a sudden change, and keeps it, since the change may be a drift that has added up."""
    memory.mean += jump
    memory.mean_of_mean += jump
    memory.turned_at += jump


@compiled
def expect_change_every(memory: Record, seconds: float) -> None:
    """Shortens the memory of an element that has changed after only `seconds`."""
    memory.log_length = min(memory.log_length, math.log(max(seconds * _GROWTH / 2, _SHORTEST_S) / USUAL_S))
