"""The set's clock. It moves only with inputs and commands."""

from adaptd.native.jit import compiled
from adaptd.native.memory import Record
from adaptd.optim.records import progress_at, stamps_at

# How much of the robot's time one sample may stand for. The floor makes a recording that is sent at full speed count as
# a 1 kHz robot. The ceiling keeps one input after a pause from counting as something that lasted.
_SHORTEST_SAMPLE, _LONGEST_SAMPLE = 1e-3, 0.05


@compiled
def read_clock(learner: Record, now: int) -> None:
    stamps = stamps_at(learner.stamps)
    if not learner.steps_clock:
        progress_at(learner.progress).since_step += (now - stamps.clock) * 1e-9
    stamps.clock = now


@compiled
def count_input(learner: Record, now: int, samples: int) -> float:
    """Returns the seconds of the robot's time that each of the input's `samples` stands for."""
    stamps, progress = stamps_at(learner.stamps), progress_at(learner.progress)
    read_clock(learner, now)
    if learner.steps_clock:
        progress.since_step += learner.period
    elapsed = learner.period if learner.steps_clock else (now - stamps.input_at) * 1e-9
    seconds = max(elapsed / samples, min(learner.period, _SHORTEST_SAMPLE))
    stamps.input_at = now
    progress.inputs += 1
    return min(seconds, _LONGEST_SAMPLE)


@compiled
def start_clock(learner: Record, now: int) -> None:
    """For a learner that an engine takes up. Nothing computed before `now` is accepted."""
    stamps = stamps_at(learner.stamps)
    stamps.clock = stamps.input_at = stamps.watched_at = stamps.ramp_started = stamps.moved_at = now
    if not learner.steps_clock:
        progress_at(learner.progress).since_step = 0.0
