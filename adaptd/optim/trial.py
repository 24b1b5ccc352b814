"""Values on trial. They take the place of the output's goal, and neither the screen nor the estimator hears of them.

While a trial runs, the set's own goal waits in `before_trial`. Once it has ended, the goal is the set's own again, and
commands treat it as at any other time. Only the output still carries some of the trial's values, until it next reaches
its goal. `ramp.returning` marks that, so that nothing takes such an output for the set's own: see `own_values`.

A trial that runs out ends as of its deadline, whenever that is noticed.
"""

import math
from enum import IntEnum

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, call, copy_bytes, location, record_view
from adaptd.optim.envelope import max_rate_of
from adaptd.optim.moves import set_goal
from adaptd.optim.output import ramp_at
from adaptd.optim.records import FLAG, INTEGER, element, flags, param_at, progress_at, record
from adaptd.optim.state.parts import Part, Per
from adaptd.optim.trial_losses import LOSS_FIELDS, begin_losses
from adaptd.schema.sets import SetSpec


class Ending(IntEnum):
    NONE = 0
    KEPT = 1
    TIME = 2
    CLIENT = 3
    GUARD = 4
    FREEZE = 5
    COMMAND = 6  # one that moved the values or changed the settings
    REPLACED = 7  # by another trial


TRIAL = record(id=INTEGER, running=FLAG, deadline=INTEGER, ending=INTEGER, previous_ending=INTEGER, **LOSS_FIELDS)
trial_at = record_view(TRIAL)


def parts(spec: SetSpec) -> dict[str, Part]:
    return {
        "trial": Part(TRIAL, Per.SET, is_counter=True, lasts_restart=False),
        "before_trial": Part(spec.numpy_dtype, Per.ELEMENT, lasts_restart=False),
    }


@compiled
def own_values(learner: Record) -> Address:
    """The output, or where that has anything of a trial in it, the values that it will go back to."""
    if trial_at(learner.trial).running:
        return learner.before_trial
    return learner.goal if ramp_at(learner.ramp).returning else learner.output


@compiled
def goes_back_at_once(learner: Record) -> bool:
    """Whether a trial is running, and no `max_rate` would slow its way back."""
    is_slowed = False
    for index in range(0 if learner.steps_clock else learner.param_count):
        param = param_at(learner.params, index)
        for i in range(param.start, param.stop):
            is_away = element(learner, learner.output, i) != element(learner, learner.before_trial, i)
            is_slowed |= is_away and max_rate_of(learner, param, i) < math.inf
    return trial_at(learner.trial).running and not is_slowed


@compiled
def moves_frozen(learner: Record, values: Address, chosen: Address) -> bool:
    moves = False
    for i in range(learner.size):
        if flags(chosen)[i] and flags(learner.frozen)[i]:
            moves |= element(learner, values, i) != element(learner, learner.goal, i)
    return moves


@compiled
def begin(learner: Record, trial_id: int, deadline: int) -> None:
    """Starts a trial, where none is running. The caller then makes its values the goal."""
    trial = trial_at(learner.trial)
    trial.id, trial.running, trial.deadline = trial_id, True, deadline
    trial.previous_ending, trial.ending = trial.ending, Ending.NONE.value
    begin_losses(trial)
    copy_bytes(learner.before_trial, learner.goal, learner.size * learner.itemsize)
    progress = progress_at(learner.progress)
    progress.resting = progress.still = False  # the screen will not say when a rest is over


@compiled
def keep(learner: Record) -> None:
    trial = trial_at(learner.trial)
    trial.running, trial.ending = False, Ending.KEPT.value


@compiled
def go_back(learner: Record, ending: int, now: int) -> None:
    """Ends the trial that is running, if any."""
    trial, ramp = trial_at(learner.trial), ramp_at(learner.ramp)
    if trial.running:
        trial.running, trial.ending = False, ending
        call(learner.end_ramp, (location(learner), now))
        set_goal(learner, learner.before_trial, 0, False, now)
        ramp.returning = ramp.settling


@compiled
def end_if_due(learner: Record, now: int) -> None:
    trial = trial_at(learner.trial)
    if trial.running and now >= trial.deadline:
        go_back(learner, Ending.TIME.value, trial.deadline)
