"""Finds when one channel's machine stands still, and whether its rows are then worth learning from.

A *stay* is a stretch in which the regressor hardly varies, and the target does not follow what little it does. That
variation is sensor noise, which would bias a fit. So each row gets the stay's mean regressor, called its *place*.

Most stays are worth learning from: a hovering drone shows its weight. But a joint that stops is held by stiction, which
adds a constant error that no averaging removes. So if an error appears just as the stay begins, the stay is a *rest*,
and its rows are held back. If the target later moves away, as when a load is dropped, the rest ends.
"""

import math

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Floats, Record, copy_bytes, location, record_view, summed
from adaptd.optim.check.rows import Verdict
from adaptd.optim.screen import windows
from adaptd.optim.screen.spikes import prediction_variance
from adaptd.optim.screen.windows import Vector, vector
from adaptd.optim.state.records import FLAG, FLOAT, INTEGER, doubles, record

_STILL = 0.02  # a window is still if its regressor's variance is below this share of that at work
_NEAR = 4.0  # a single row may be this many times further from the place than a window, in squares
_FAINT = 1e-3  # a column is next to zero if its square is below this share of its mean square at work
_FOLLOWS = 0.6  # small motion is real if the target correlates with the prediction by more than this
_FOLLOWING_WINDOWS = 8  # that correlation is averaged over this many
_SIGNIFICANT = 3.0  # stds
_ARRIVAL_WINDOWS = 6  # an error that appears within this many windows of a stay's start may be stiction
_CRUISE_WINDOWS = 12  # an error no larger than those in motion starts a rest only after this many
_DEPARTURE_WINDOWS = 4  # `departure` is averaged over this many

STAY = record(
    windows=INTEGER,  # since the stay began; 0 while the machine moves
    reach=FLOAT,  # the squared distance up to which a row is at a place
    following=FLOAT,  # the recent correlation of the target with the prediction, in windows of little motion
    scatter=FLOAT,  # the usual variance of the errors within a still window
    # Means since the stay began.
    error=FLOAT,
    level=FLOAT,  # of the target
    level_variance=FLOAT,  # of the windows' mean targets
    resting=FLAG,
    stiction=FLOAT,  # the error that appeared as the stay began; 0 where none did
    departure=FLOAT,  # of the target from `level`
    return_weight=FLOAT,  # multiplies the weight of rows that return to the last rest's place; 0 before any rest
)
stay_at = record_view(STAY)


@inlined
def _distance(learner: Record, first: Floats, second: Floats, stds: Floats) -> float:
    total = 0.0
    for i in range(learner.size):
        total = summed(total, ((first[i] - second[i]) * stds[i]) ** 2)
    return total


@inlined
def _is_faint(learner: Record, work: Record, vectors: Address, regressor: Floats, weight: float) -> bool:
    powers, least, loud = vector(learner, vectors, Vector.WORK_POWER), _FAINT * min(1.0, work.weight / weight), 0
    for i in range(learner.size):
        loud += regressor[i] ** 2 > least * powers[i]
    return not loud


@compiled
def judge_row(learner: Record, stay: Record, work: Record, vectors: Address, stds: Floats, row: Record) -> int:
    """Returns the row's verdict, and takes the sensor noise out of its regressor where that can be told."""
    regressor, place = doubles(row.regressor), vector(learner, vectors, Vector.PLACE)
    weight, rest_place = row.weight, vector(learner, vectors, Vector.REST_PLACE)
    # A machine that parks in one place meets the same stiction each time. That must not add up over many visits.
    if stay.return_weight and stay.windows <= 1 and _distance(learner, regressor, rest_place, stds) <= stay.reach:
        row.weight, row.moving = weight * stay.return_weight, False
    if stay.windows and work.variance and _distance(learner, regressor, place, stds) <= stay.reach:
        row.moving, row.error = False, row.error - stay.stiction
        copy_bytes(row.regressor, location(place), 8 * learner.size)
        rests = stay.resting or _is_faint(learner, work, vectors, regressor, weight)
        return Verdict.REST.value if rests else Verdict.PASSED.value
    if stay.following > _FOLLOWS or not work.windows:
        return Verdict.PASSED.value
    kept, powers = vector(learner, vectors, Vector.KEPT), vector(learner, vectors, Vector.WORK_POWER)
    for i in range(learner.size):  # noise in a column would pull its element to zero
        regressor[i] = regressor[i] if kept[i] or regressor[i] ** 2 > _FAINT * powers[i] else 0.0
    return Verdict.FAINT.value if _is_faint(learner, work, vectors, regressor, weight) else Verdict.PASSED.value


@inlined
def arrive_again(stay: Record) -> None:
    """Another channel has just come to rest. One that had stopped earlier may have met its stiction only now."""
    if stay.windows and not stay.resting:
        stay.windows, stay.stiction = 1, 0.0


@compiled
def judge_window(
    learner: Record, stay: Record, work: Record, window: Record, vectors: Address, stds: Floats, row: Record
) -> None:
    """Finds out whether a closed window starts, continues or ends a stay."""
    means, place = vector(learner, vectors, Vector.MEAN), vector(learner, vectors, Vector.PLACE)
    rest_place, tolerance = vector(learner, vectors, Vector.REST_PLACE), _STILL * work.variance
    is_quiet = window.target_variance < _STILL * work.target_variance
    flickers = window.spread > tolerance and is_quiet and _flickers(learner, vectors, stay.resting)
    if flickers:
        tolerance = 2.0 * window.spread
    is_still, correlation = window.spread <= tolerance and work.windows > 0, windows.correlation(window)
    stay.following = stay.following + (correlation - stay.following) / _FOLLOWING_WINDOWS if is_still else 0.0
    is_still &= not (correlation > _FOLLOWS and (stay.following > _FOLLOWS or not stay.windows))

    if not (is_still and stay.windows and _distance(learner, means, place, stds) <= tolerance):
        stay.windows, stay.resting, stay.stiction = 0, False, 0.0
        windows.note_work(learner, work, window, vectors, stds)
    if not is_still:
        return
    stay.windows, stay.reach = stay.windows + 1, _NEAR * tolerance
    variances, powers = vector(learner, vectors, Vector.VARIANCE), vector(learner, vectors, Vector.WORK_POWER)
    for i in range(learner.size):
        mean = place[i] + (means[i] - place[i]) / stay.windows if stay.windows > 1 else means[i]
        place[i] = 0.0 if mean**2 < min(variances[i], _FAINT * powers[i]) else mean
    scatter = max(0.0, window.target_variance - 2.0 * window.covariance + window.prediction_variance)
    stay.scatter += (min(scatter, 4.0 * stay.scatter or math.inf) - stay.scatter) / 8
    variance = max(scatter, stay.scatter if window.rows < 16 else 0.0) / (window.rows - 1)  # of the window's mean
    if stay.resting:
        _watch_rest(stay, window.target, variance)
    elif (flickers or stay.windows > 1) and stay.windows <= _CRUISE_WINDOWS and work.variance and not stay.stiction:
        is_back = stay.return_weight > 0.0 and _distance(learner, place, rest_place, stds) <= tolerance
        stay.resting = flickers or is_back
        usual = 0.0 if _has_stopped(learner, vectors) else 2.0 * work.error_power
        _judge_arrival(stay, window, variance, variance + prediction_variance(learner, row), usual)
    if stay.resting and stay.windows > _ARRIVAL_WINDOWS:  # a shorter one may have been a cruise
        copy_bytes(location(rest_place), location(place), 8 * learner.size)
        stay.return_weight = max(1e-12, min(variance / (stay.stiction**2 + 1e-300), 1.0))


@compiled
def _flickers(learner: Record, vectors: Address, has_so_far: bool) -> bool:
    """Whether most columns are still, and the others only jump about zero, as sign(speed) does on a parked joint."""
    varying, still, most = 0, 0, 4.0 if has_so_far else 0.5  # lenient in a rest, which noise must not end
    for i in range(learner.size):
        mean, variance = vector(learner, vectors, Vector.MEAN)[i], vector(learner, vectors, Vector.VARIANCE)[i]
        at_work = _variance_at_work(learner, vectors, i)
        if at_work > 0.0:
            if variance > _STILL * at_work and mean**2 > most * variance:
                return False
            varying, still = varying + 1, still + (variance <= _STILL * at_work)
    return 2 * still > varying


@compiled
def _has_stopped(learner: Record, vectors: Address) -> bool:
    """Whether every column that varies at work is next to zero at the place. At a steady speed, some are not."""
    varying = vanished = 0
    for i in range(learner.size):
        at_work = _variance_at_work(learner, vectors, i)
        if at_work > 0.0:
            varying, vanished = (
                varying + 1,
                vanished + (vector(learner, vectors, Vector.PLACE)[i] ** 2 < _STILL * at_work),
            )
    return vanished == varying > 0


@inlined
def _variance_at_work(learner: Record, vectors: Address, i: int) -> float:
    """0 for a column that is nearly constant."""
    power = vector(learner, vectors, Vector.WORK_POWER)[i]
    variance = power - vector(learner, vectors, Vector.WORK_MEAN)[i] ** 2
    return variance if variance > _FAINT * power else 0.0


@compiled
def _judge_arrival(stay: Record, window: Record, variance: float, expected: float, usual: float) -> None:
    """Decides whether a new stay is a rest.

    All three are squares of a window's mean error: `variance` is what noise explains, `expected` adds the estimator's
    uncertainty, and `usual` is what the machine shows in motion.
    """
    error = window.target - window.prediction
    if stay.windows <= _ARRIVAL_WINDOWS or stay.resting:
        stay.resting |= error**2 > _SIGNIFICANT**2 * max(expected, usual)
        share = 1.0 if stay.resting else 1.0 / (stay.windows - 1)
        stay.error += share * (error - stay.error)
        stay.level += share * (window.target - stay.level)
    elif stay.windows == _CRUISE_WINDOWS:
        stay.resting = stay.error**2 > _SIGNIFICANT**2 * expected
    stay.stiction, stay.departure, stay.level_variance = stay.error if stay.resting else 0.0, 0.0, max(variance, usual)


@compiled
def _watch_rest(stay: Record, target: float, variance: float) -> None:
    """The rest ends when the target leaves its level by more than the stiction could creep."""
    departure, share = target - stay.level, 1.0 / stay.windows
    stay.departure += (departure - stay.departure) / _DEPARTURE_WINDOWS
    band = 1.5 * abs(stay.stiction) + _SIGNIFICANT * math.sqrt(max(stay.level_variance, variance))
    stay.resting = abs(stay.departure) <= band
    if stay.resting:
        counted = min(departure**2, _SIGNIFICANT**2 * stay.level_variance)
        stay.level_variance += max(share, 0.01) * (counted - stay.level_variance)
        stay.stiction, stay.level = stay.stiction + share * departure, stay.level + share * departure
