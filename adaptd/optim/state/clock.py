"""The set's clock. It moves only with inputs and commands."""

from adaptd.native.jit import compiled
from adaptd.native.memory import Record
from adaptd.optim.state.records import progress_at, stamps_at

# A recording that is sent at full speed counts as a 1 kHz robot, or as a faster one if `rate_hz` says so.
_SHORTEST_SAMPLE = 1e-3
_LONGEST_BURST = 100_000_000  # nanoseconds: inputs that arrive together are spread over the pause that follows them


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
        stamps.since_step += 1
    elapsed = learner.period if learner.steps_clock else (now - stamps.input_at) * 1e-9
    seconds = max(elapsed / samples, min(learner.period, _SHORTEST_SAMPLE))
    stamps.input_at = now + min(round((seconds * samples - elapsed) * 1e9), _LONGEST_BURST)
    progress.inputs += 1
    return seconds


@compiled
def start_clock(learner: Record, now: int) -> None:
    """For a learner that an engine takes up. Nothing computed before `now` is accepted."""
    stamps = stamps_at(learner.stamps)
    stamps.clock = stamps.input_at = stamps.watched_at = stamps.ramp_started = stamps.moved_at = now
    if not learner.steps_clock:
        progress_at(learner.progress).since_step = 0.0
