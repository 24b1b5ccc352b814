"""Rival explanations of the rows: that the values have stepped, or have gone back to what they were before.

Each level has one rival, which says that the values stepped a few of its spans ago. With a score of PROOF it becomes
the fit. The fit that an abrupt change has ousted is kept, and comes back if it fits again.
"""

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Record, call, copy_bytes, location
from adaptd.optim.estimators.least_squares import drift, hindsight, noise
from adaptd.optim.estimators.least_squares.model import BRANCHES, LEVELS, PROOF
from adaptd.optim.estimators.least_squares.posterior import take_random_step, widen_priors
from adaptd.optim.estimators.least_squares.state import (
    fit_at,
    level_of,
    ousted_at,
    rival_at,
    span_at,
    state_at,
    step_variances_of,
)
from adaptd.optim.estimators.least_squares.systems import clear_system, copy_system, fade, merge
from adaptd.optim.state.records import progress_at

RETURN_PROOF = 0.6 * PROOF  # values that have held before need less
# How many blocks a fit must have lasted: for its end to be reported as a change, and to replace the ousted fit.
_REPORTED, _ESTABLISHED = 8, 16
_HELD_BEFORE_SUDDEN = 2  # the same before a sudden step, which only sets with long blocks take
_UNMISTAKABLE = 30.0  # times an abrupt jump of the errors: it counts even while the noise is not yet known well


@inlined
def refit(learner: Record, level: int) -> None:
    call(fit_at(learner.estimator).refit, (location(learner), level))


@inlined
def drop(rival: Record) -> None:
    rival.blocks, rival.votes, rival.score, rival.is_due, rival.jump, rival.is_glitch = 0, 0, 0.0, False, 0.0, False


@inlined
def is_losing(rival: Record, maturity: float) -> bool:
    """Whether it should make room for a newer rival. The score that it needs grows as `maturity` nears 1."""
    return rival.score < PROOF / 4 * min(1.0, maturity)


@compiled
def start(learner: Record, level: int) -> None:
    """Lets the level's rival say that the values step now."""
    fit = fit_at(learner.estimator)
    drop(rival_at(fit.rivals, level))
    copy_system(learner, level_of(learner, fit.befores, level), fit.past)
    clear_system(learner, level_of(learner, fit.sinces, level))


@compiled
def add_span(learner: Record, level: int, weight: float) -> None:
    """Gives a rival its level's span, which has just closed."""
    fit = fit_at(learner.estimator)
    rival, since = rival_at(fit.rivals, level), level_of(learner, fit.sinces, level)
    if level == 0 and rival.blocks == 1:  # the step fell somewhere in the first block, which holds the old values too
        fade(learner, since, min(rival.first_weight, 0.01))
    merge(learner, since, level_of(learner, fit.span_rows, level), weight)
    rival.blocks, rival.is_due = rival.blocks + BRANCHES**level, True


@compiled
def end_span(learner: Record, level: int) -> None:
    rival = rival_at(fit_at(learner.estimator).rivals, level)
    if rival.blocks < 0 or (rival.blocks and is_losing(rival, rival.blocks / BRANCHES**level / 3)):
        start(learner, level)
    else:
        add_span(learner, level, 1.0)


@compiled
def let_winner_take_over(learner: Record, block_weight: float) -> None:
    """Makes a rival the fit, if one has proved itself with the open block."""
    fit, level = fit_at(learner.estimator), 0
    for other in range(1, LEVELS):
        level = other if rival_at(fit.rivals, other).score > rival_at(fit.rivals, level).score else level
    if rival_at(fit.rivals, level).score <= PROOF:
        return
    state, newest, ousted = state_at(fit.fit_state), rival_at(fit.rivals, 0), ousted_at(fit.ousted)
    if level == 0 and ousted.score > RETURN_PROOF / 2:  # the rival has found the values that the ousted fit has
        bring_back(learner)
        return
    for below in range(level + 1 if level else 0):  # the rows of its level's open span
        rows = level_of(learner, fit.span_rows, below)
        merge(learner, level_of(learner, fit.sinces, level), rows, 1.0 if below else block_weight)
    is_abrupt = newest.score > 0 and newest.jump > (1.0 if state.is_settled else _UNMISTAKABLE)
    # A short-lived fit must not replace an ousted one that lasted.
    has_held = state.age - newest.blocks >= (_ESTABLISHED if ousted.is_kept else BRANCHES)
    if level == 0 and newest.jump > 1.0 and has_held:
        _keep_as_ousted(learner, fit.befores, newest.earlier_power)
    progress_at(learner.progress).changes += is_abrupt and state.age >= _REPORTED
    _take_over(learner, level, is_abrupt)


@compiled
def take_sudden_step(learner: Record) -> None:
    """The open block is the first row after a step that is beyond doubt: see sudden.py."""
    fit = fit_at(learner.estimator)
    state = state_at(fit.fit_state)
    if state.age >= _HELD_BEFORE_SUDDEN:
        _keep_as_ousted(learner, fit.past, state.error_power)
        progress_at(learner.progress).changes += 1
    start(learner, 0)
    add_span(learner, 0, 1.0)
    _take_over(learner, 0, True)


@compiled
def _keep_as_ousted(learner: Record, rows: Address, error_power: float) -> None:
    fit = fit_at(learner.estimator)
    ousted = ousted_at(fit.ousted)
    copy_system(learner, fit.ousted_past, rows)
    copy_bytes(fit.ousted_mean, fit.mean, 8 * learner.size)
    ousted.is_kept, ousted.score, ousted.returns, ousted.error_power = True, 0.0, 0, error_power


@compiled
def _take_over(learner: Record, level: int, is_abrupt: bool) -> None:
    """The rows from before the rival's step stay, loosened by the step's variance."""
    fit, variances = fit_at(learner.estimator), step_variances_of(learner, level)
    state = state_at(fit.fit_state)
    refit(learner, level)
    copy_system(learner, fit.past, level_of(learner, fit.befores, level))
    take_random_step(learner, fit.past, variances)
    widen_priors(learner, variances)
    merge(learner, fit.past, level_of(learner, fit.sinces, level), 1.0)
    # A step soon after an abrupt one only corrects it.
    drift.note_step(learner, variances, is_abrupt or (state.was_abrupt and state.age < _REPORTED))
    if is_abrupt:
        noise.discount_samples(fit, rival_at(fit.rivals, 0).blocks)
    state.age, state.was_abrupt = 0, is_abrupt
    _start_all(learner, is_abrupt)


@compiled
def bring_back(learner: Record) -> None:
    """Exchanges the fit and the one that it ousted."""
    fit = fit_at(learner.estimator)
    ousted = ousted_at(fit.ousted)
    for target, source in ((fit.workspace, fit.past), (fit.past, fit.ousted_past), (fit.ousted_past, fit.workspace)):
        copy_system(learner, target, source)
    copy_bytes(fit.ousted_mean, fit.mean, 8 * learner.size)
    ousted.score, ousted.returns, state_at(fit.fit_state).age = 0.0, ousted.returns + 1, 0
    progress_at(learner.progress).changes += 1
    _start_all(learner, True)


@compiled
def drop_all(learner: Record) -> None:
    """Drops the rivals and the ousted fit, as after a command that has changed the values."""
    fit = fit_at(learner.estimator)
    _start_all(learner, True)
    if fit.rivals:
        ousted_at(fit.ousted).is_kept, ousted_at(fit.ousted).score = False, 0.0


@compiled
def _start_all(learner: Record, is_abrupt: bool) -> None:
    """Starts new rivals. After an abrupt change the open spans go too, or the change would be measured as noise."""
    fit = fit_at(learner.estimator)
    if is_abrupt and fit.side_fits:
        hindsight.restart(learner)
    for level in range(LEVELS):
        if is_abrupt:
            clear_span(learner, level)
        if fit.rivals:
            start(learner, level)
            rival_at(fit.rivals, level).blocks = 0 if is_abrupt or level == 0 else -1


@compiled
def clear_span(learner: Record, level: int) -> None:
    span = span_at(fit_at(learner.estimator).spans, level)
    span.parts, span.weight, span.moving = 0, 0.0, False
    clear_system(learner, level_of(learner, fit_at(learner.estimator).span_rows, level))
