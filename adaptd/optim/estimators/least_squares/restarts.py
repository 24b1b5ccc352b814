"""Starts a least-squares fit again, in whole or in part: after a command, or when the screen takes rows back."""

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Floats, Record, copy_bytes
from adaptd.optim.estimators.interface import Notice
from adaptd.optim.estimators.least_squares.bounded import (
    pause_if_slow,
)
from adaptd.optim.estimators.least_squares.fit import (
    add_prior,
    fit_at,
    fit_state_at,
    load_unknowns,
    merge,
    set_solution,
    shift_systems,
)
from adaptd.optim.estimators.least_squares.noise import noise_at
from adaptd.optim.estimators.least_squares.triangular import (
    back_substitute,
    clear,
    information_of,
    loosen,
    row_of,
    system_bytes,
)
from adaptd.optim.records import (
    doubles,
    element,
    flags,
    prior_at,
)
from adaptd.optim.rows import CHANNELS


@compiled
def follow_command(learner: Record, notice: int, chosen: Address, knowledge: Address) -> bool:
    """Brings the fit into line with what a command did. Returns whether any element started afresh."""
    fit, n = fit_at(learner.estimator), learner.size
    state, reopened = fit_state_at(fit.fit_state), 0
    for i in range(n):
        flags(fit.anchored)[i] &= not (notice == Notice.MOVED.value and flags(chosen)[i])
        prior, solution = prior_at(learner.priors, i), doubles(fit.solution)
        if flags(chosen)[i] or not flags(fit.anchored)[i] or not prior.low <= solution[i] <= prior.high:
            solution[i] = element(learner, learner.estimate, i)
        reopened += not flags(fit.anchored)[i]
    unknowns = load_unknowns(learner)
    if notice == Notice.RESUMED.value:
        # Drops the move that was still pending when the elements froze, as a gradient rule drops its momentum.
        back_substitute(fit.factor, n, doubles(fit.spare_row))
        for i in range(n):
            doubles(fit.spare_row)[i] = unknowns[i] - doubles(fit.spare_row)[i]
        shift_systems(learner, doubles(fit.spare_row))
        _cover(learner, doubles(fit.spare_row))
    if state.begun and not reopened:
        return False
    _reopen(learner, reopened == n, knowledge)
    copy_bytes(fit.known, fit.factor, system_bytes(n))
    restart_lag(learner)
    state.begun, state.imported, state.known_share = True, knowledge != 0, 1.0
    return True


@compiled
def _cover(learner: Record, move: Floats) -> None:
    """Adds each element's squared move to its variance, since the data vouch only for where the fit was."""
    fit, n = fit_at(learner.estimator), learner.size
    # `data` is not divided by the noise, so it is loosened as much as `factor`, which is made of it.
    for system, measured in ((fit.data, fit.factor), (fit.factor, fit.factor), (fit.known, fit.known)):
        for i in range(n if system else 0):
            surprise = information_of(measured, n, i) * move[i] ** 2
            if surprise > 1.0:
                loosen(system, n, i, 1.0 / (1.0 + surprise), doubles(fit.equation))
                pause_if_slow(learner)


@compiled
def _reopen(learner: Record, everything: bool, knowledge: Address) -> None:
    """Replaces what is known of each element that is not anchored: by `knowledge`, or else by its prior."""
    fit, n = fit_at(learner.estimator), learner.size
    if everything:
        clear(doubles(fit.factor), n * (n + 1))
    for i in range(0 if everything else n):
        if not flags(fit.anchored)[i]:
            loosen(fit.factor, n, i, 0.0, doubles(fit.equation))
            pause_if_slow(learner)
    if knowledge:
        merge(learner, knowledge, 1.0, 0, 0.0)
    for i in range(n):
        if not flags(fit.anchored)[i]:
            flags(fit.anchored)[i], doubles(fit.anchor)[i] = 1, doubles(fit.unknowns)[i]
            if not (knowledge and row_of(knowledge, n, i)[i]):
                add_prior(learner, fit.factor, i, doubles(fit.anchor)[i], 1.0)


@compiled
def restart_noise_estimates(fit: Record) -> None:
    for channel in range(CHANNELS):
        noise_at(fit.noises, channel).rows = 0


@compiled
def retract(learner: Record) -> None:
    """Goes back to what was known after the last command."""
    fit = fit_at(learner.estimator)
    copy_bytes(fit.factor, fit.known, system_bytes(learner.size))
    for i in range(learner.size):
        if not flags(learner.frozen)[i]:
            set_solution(learner, i, doubles(fit.anchor)[i])
    restart_noise_estimates(fit)
    fit_state_at(fit.fit_state).known_share = 1.0
    load_unknowns(learner)
    restart_lag(learner)


@compiled
def restart_lag(learner: Record) -> None:
    fit = fit_at(learner.estimator)
    for earlier in (fit.lagged, fit.next_lagged):
        copy_bytes(earlier, fit.unknowns, 8 * learner.size)
