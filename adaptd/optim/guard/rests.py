"""Guesses from the loss alone that the machine has stopped.

A parked machine has a low loss whatever its values are. If the guard took that for its good level, `ratio` would trip
as soon as work resumed. Where there are rows, the screen sees the stop and the guard skips those losses. This file is
for inputs that do not show it: gradients, layers and `screen = false`.

Learning lowers the loss too. So a low loss counts as a rest only if it fell suddenly or from a steady level, and the
values have hardly moved.
"""

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Record
from adaptd.optim.envelope.limits import bounds_of, scale_of
from adaptd.optim.guard.trips import WARM_UP, guard_at
from adaptd.optim.state.records import element, param_at

_STEADY = 0.85  # the good level is steady if this share of it is left after `smooth_s`
_REST = 2.0  # in a rest, the smoothed loss is this many times below the level at work
_QUIET = 5.0  # after a sudden drop by twice this factor, each loss must stay this many times lower
_FAR_MOVE = 0.05  # of an element's range


@inlined
def note_sudden_drop(levels: Record, loss: float) -> None:
    """Call it before `loss` goes into the smoothed loss."""
    if not levels.quiet_from or _QUIET * loss > levels.quiet_from:
        levels.quiet_from = levels.smoothed_loss if 2.0 * _QUIET * loss < levels.smoothed_loss else 0.0


@compiled
def is_resting(learner: Record, levels: Record, seconds: float) -> bool:
    """During a rest, it also holds the good level at what it was at work."""
    guard = guard_at(learner.guard)
    fall = min(_REST, guard.ratio) if guard.ratio else _REST
    if not levels.working_level and levels.smoothed_loss * fall < levels.quiet_from:  # it stopped while still learning
        levels.working_level, levels.quiet_from = levels.quiet_from, 0.0
    if levels.working_level > 0.0 and levels.smoothed_loss * fall <= levels.working_level:
        if levels.rest_s <= 0.0 and _has_moved_far(learner):
            levels.working_level = 0.0
            return False
        levels.good_level = levels.working_level
        levels.calm_level = max(levels.calm_level, levels.working_level)
        levels.rest_s, levels.probation_s = WARM_UP * guard.smooth_s + seconds, -1.0
        return True
    levels.rest_s = max(0.0, levels.rest_s - seconds)
    if levels.rest_s <= 0.0 and levels.watched_s - levels.checked_s >= guard.smooth_s:
        _check_steadiness(levels)
    return levels.rest_s > 0.0


@inlined
def _check_steadiness(levels: Record) -> None:
    steady = levels.checked_level > 0.0 and levels.good_level >= _STEADY * levels.checked_level
    levels.falling_checks = 0 if steady else levels.falling_checks + 1
    # One fall may be the start of a rest that has not yet halved the smoothed loss. Two in a row are learning.
    if steady or levels.falling_checks > 1:
        levels.working_level = levels.good_level if steady else 0.0
    levels.checked_level, levels.checked_s = levels.good_level, levels.watched_s


@compiled
def _has_moved_far(learner: Record) -> bool:
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        for i in range(param.start, param.stop):
            low, high = bounds_of(learner, param, i)
            good = element(learner, guard_at(learner.guard).good, i)
            yardstick = high - low if high - low < 1e30 else max(abs(good), scale_of(learner, param, i))
            if abs(element(learner, learner.goal, i) - good) > _FAR_MOVE * yardstick:
                return True
    return False
