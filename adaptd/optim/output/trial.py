"""Values on trial. They replace the output's goal for a while, and nothing is learned meanwhile.

While a trial runs, the set's own goal waits in `before_trial`. Once it has ended, the goal is the set's own again, and
commands treat it as at any other time. Only the output still carries some of the trial's values, until it next reaches
its goal. `ramp.returning` marks that, so that nothing takes such an output for the set's own: see `own_values`.

A trial that runs out ends exactly at its deadline, even if the engine notices that later.
"""

import math
from enum import IntEnum

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Record, call, copy_bytes, location, record_view
from adaptd.optim.envelope.limits import max_rate_of
from adaptd.optim.output.moves import set_goal
from adaptd.optim.output.ramp import ramp_at
from adaptd.optim.state.parts import Part, Per
from adaptd.optim.state.records import FLAG, FLOAT, INTEGER, element, flags, param_at, progress_at, record, tally_at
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


_SPAN_S = 5.0  # a trial is compared with the mean loss over the last whole span and the present one

# Of the TRIAL record. Each `loss` is a mean over its `count` of inputs.
_MEANS = ("span", "last_span", "before", "during", "previous_before", "previous_during")
_LOSS_FIELDS = {"span_s": FLOAT} | {f"{m}_loss": FLOAT for m in _MEANS} | {f"{m}_count": INTEGER for m in _MEANS}
TRIAL = record(id=INTEGER, running=FLAG, deadline=INTEGER, ending=INTEGER, previous_ending=INTEGER, **_LOSS_FIELDS)
trial_at = record_view(TRIAL)


def parts(spec: SetSpec) -> dict[str, Part]:
    return {
        "trial": Part(TRIAL, Per.SET, is_counter=True, lasts_restart=False),
        "before_trial": Part(spec.numpy_dtype, Per.ELEMENT, lasts_restart=False),
    }


@compiled
def own_values(learner: Record) -> Address:
    """The output; or, during a trial and on the way back from one, the values that it will return to."""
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
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        for i in range(param.start, param.stop if tally_at(learner.tallies, index).frozen_count else 0):
            if flags(chosen)[i] and flags(learner.frozen)[i]:
                moves |= element(learner, values, i) != element(learner, learner.goal, i)
    return moves


@compiled
def begin(learner: Record, trial_id: int, deadline: int) -> None:
    """Starts a trial, where none is running. The caller then makes its values the goal."""
    trial = trial_at(learner.trial)
    trial.id, trial.running, trial.deadline = trial_id, True, deadline
    trial.previous_ending, trial.ending = trial.ending, Ending.NONE.value
    _begin_losses(trial)
    copy_bytes(learner.before_trial, learner.goal, learner.size * learner.itemsize)
    progress = progress_at(learner.progress)
    progress.resting = progress.still = False  # the screen does not run in a trial, so it could not clear these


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


@inlined
def note_loss(trial: Record, loss: float, seconds: float) -> None:
    """Adds to the trial's mean loss, or to the one before it. Not for inputs that come while the output settles."""
    if trial.running:
        trial.during_count += 1
        trial.during_loss += (loss - trial.during_loss) / trial.during_count
        return
    if trial.span_s >= _SPAN_S:
        _start_span(trial, trial.span_loss, trial.span_count)
    trial.span_count, trial.span_s = trial.span_count + 1, trial.span_s + seconds
    trial.span_loss += (loss - trial.span_loss) / trial.span_count


@inlined
def _begin_losses(trial: Record) -> None:
    trial.previous_before_loss, trial.previous_before_count = trial.before_loss, trial.before_count
    trial.previous_during_loss, trial.previous_during_count = trial.during_loss, trial.during_count
    trial.before_count, trial.during_loss, trial.during_count = trial.last_span_count + trial.span_count, 0.0, 0
    total = trial.last_span_loss * trial.last_span_count + trial.span_loss * trial.span_count
    trial.before_loss = total / max(trial.before_count, 1)


@inlined
def forget_own_losses(trial: Record, keeps_trial: bool) -> None:
    """The set has been given other values. If they are a trial's, their loss is known already."""
    _start_span(trial, trial.during_loss, trial.during_count if keeps_trial else 0)


@inlined
def _start_span(trial: Record, last_loss: float, last_count: int) -> None:
    trial.last_span_loss, trial.last_span_count = last_loss, last_count
    trial.span_loss, trial.span_count, trial.span_s = 0.0, 0, 0.0
