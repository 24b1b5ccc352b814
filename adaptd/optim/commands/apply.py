"""The kinds of command, and what each does between two steps."""

from enum import IntEnum

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, call, location
from adaptd.native.system import SECOND
from adaptd.optim.commands import run_copies
from adaptd.optim.commands.adoption import adopt, is_outside
from adaptd.optim.estimators.batch import drop_batch, drop_from_batch
from adaptd.optim.estimators.interface import Notice, notify
from adaptd.optim.estimators.schedules import show_lr
from adaptd.optim.guard.trips import (
    Trip,
    forget_bad_time,
    relearn_from,
    restart_levels,
    restore_trip,
    take_as_good,
    trip_at,
    watch_trial,
)
from adaptd.optim.output import trial
from adaptd.optim.output.moves import count_frozen, overwrite, restart_ramp, set_goal
from adaptd.optim.output.trial import Ending, forget_own_losses, trial_at
from adaptd.optim.state.clock import read_clock
from adaptd.optim.state.records import flags, learner_at, param_at, progress_at, stamps_at
from adaptd.protocol.frames import LAST_JUMP_BIT


class CommandKind(IntEnum):
    FREEZE = 0
    RESUME = 1
    ASSIGN = 2
    RESET = 3
    ADOPT = 4  # makes a new or copied state consistent with the settings
    PROMOTE = 5
    END_TRIAL = 6
    RESTORE_TRIP = 7  # repeats a trip of the guard that the saved state is too old to have


class CommandResult(IntEnum):
    DONE = 0
    GUARD_TRIPPED = 1
    OUTSIDE_BOUNDS = 2
    FROZEN = 3
    TRIAL_OVER = 4
    TRIAL_OUTSIDE_BOUNDS = 5


@compiled
def apply_command(learner: Record, command: Record, now: int) -> CommandResult:
    if command.kind == CommandKind.ADOPT.value:
        return _adopt_if_inside(learner, command, now)
    call(learner.follow, (location(learner), now))
    trip, latest = trip_at(learner.trip), trial_at(learner.trial)
    values = learner.estimate if command.kind == CommandKind.PROMOTE.value else command.values
    if command.trial_ns:
        if progress_at(learner.progress).frozen or trial.moves_frozen(learner, values, command.chosen):
            return CommandResult.GUARD_TRIPPED if trip.cause else CommandResult.FROZEN
    elif command.trial_id and not (latest.running and latest.id == command.trial_id):
        return CommandResult.TRIAL_OVER
    if command.kind == CommandKind.RESUME.value and trip.cause:
        if not command.clear_guard:
            return CommandResult.GUARD_TRIPPED
        trip.cause = Trip.NONE.value
        if learner.guard:
            restart_levels(learner, now)
    read_clock(learner, now)
    if command.kind != CommandKind.RESUME.value:
        _end_trial(learner, command, now)
    call(learner.end_ramp, (location(learner), now))
    if command.kind == CommandKind.FREEZE.value:
        _freeze(learner, command.chosen, now)
    elif command.kind == CommandKind.RESUME.value:
        _resume(learner, command.chosen, now)
    elif command.kind == CommandKind.RESTORE_TRIP.value:
        restore_trip(learner, command.trip, values, command.chosen, now)
    elif command.kind != CommandKind.END_TRIAL.value:
        _move(learner, command, values, now)
    else:
        restart_ramp(learner, now)
    return CommandResult.DONE


@compiled
def _adopt_if_inside(learner: Record, command: Record, now: int) -> CommandResult:
    """Refuses new bounds that exclude the running set's values, or a trial's values that it is still to publish."""
    if command.predecessor:
        old = learner_at(command.predecessor)
        call(old.follow, (command.predecessor, now))
        if is_outside(learner, trial.own_values(old), command.chosen):
            return CommandResult.OUTSIDE_BOUNDS
        jumps_back = command.ending and trial.goes_back_at_once(old)
        if not jumps_back and is_outside(learner, old.output, command.chosen):
            return CommandResult.TRIAL_OUTSIDE_BOUNDS
        if command.ending:
            trial.go_back(old, command.ending, now)
    adopt(learner, command, now)
    return CommandResult.DONE


@compiled
def _end_trial(learner: Record, command: Record, now: int) -> None:
    if command.kind == CommandKind.END_TRIAL.value:
        ending = command.ending
    elif command.kind == CommandKind.FREEZE.value:
        ending = Ending.FREEZE.value
    elif command.trial_id and not command.trial_ns:
        trial.keep(learner)
        return
    else:
        ending = Ending.REPLACED.value if command.trial_ns else Ending.COMMAND.value
    trial.go_back(learner, ending, now)


@compiled
def _freeze(learner: Record, chosen: Address, now: int) -> None:
    """Stops the output where it is, even in mid-ramp. On the way back from a trial it goes on to the end."""
    overwrite(learner, learner.goal, trial.own_values(learner), chosen)
    for i in range(learner.size):
        flags(learner.frozen)[i] |= flags(chosen)[i]
    count_frozen(learner)
    if progress_at(learner.progress).frozen:
        drop_batch(learner)
    notify(learner, Notice.FROZEN, chosen, 0)
    restart_ramp(learner, now)


@compiled
def _resume(learner: Record, chosen: Address, now: int) -> None:
    resumed = False
    for i in range(learner.size):
        flags(chosen)[i] &= flags(learner.frozen)[i]
        if flags(chosen)[i]:
            flags(learner.frozen)[i], resumed = 0, True
            drop_from_batch(learner, i)
    if resumed:
        progress_at(learner.progress).since_step = 0.0  # or the next step would leak for the time spent frozen
        count_frozen(learner)
        notify(learner, Notice.RESUMED, chosen, 0)
    restart_ramp(learner, now)


@compiled
def _move(learner: Record, command: Record, values: Address, now: int) -> None:
    stamps = stamps_at(learner.stamps)
    if command.trial_ns:
        trial.begin(learner, command.trial_id, now + command.trial_ns)
    if command.immediate:
        # A client may miss the frame between two commands that follow each other.
        recent = stamps.jumped if now - stamps.jumped_at < SECOND else 0
        stamps.jumped_at, stamps.jumped = now, recent | _jump_bits(learner, command)
    set_goal(learner, values, command.chosen, command.immediate, now)
    if command.trial_ns:
        if learner.guard:
            watch_trial(learner)
        return
    forget_own_losses(trial_at(learner.trial), command.trial_id != 0)
    if command.kind == CommandKind.PROMOTE.value:
        if learner.guard:
            forget_bad_time(learner)  # its good values stay, so that it can undo a promotion
    else:
        run_copies(command)
        show_lr(learner)
        if learner.guard:
            take_as_good(learner, values, command.chosen, now)
        relearn_from(learner, values, command.chosen, command.knowledge)


@compiled
def _jump_bits(learner: Record, command: Record) -> int:
    chosen = spared = 0
    for index in range(learner.param_count):
        if flags(command.chosen)[param_at(learner.params, index).start]:
            chosen |= 1 << min(index, LAST_JUMP_BIT)
        else:
            spared |= 1 << min(index, LAST_JUMP_BIT)
    return chosen & ~spared
