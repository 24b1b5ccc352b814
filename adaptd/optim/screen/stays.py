"""Tells, for one channel, a robot at rest from one in motion.

A stay is a stretch in which the regressor hardly changes, compared with how much it changes while the robot works. A
long stay is a rest: its errors are stiction and its regressor is noise, and neither is in the model. Once most columns
have vanished in a rest, any row in which they do so again is a rest at once. Three kinds of stay are no rest:

- any stay of a channel that has never moved;
- one in which the regressor keeps a course or the target follows it, however small or slow the motion;
- the first part of each stay, for a plant that only ever jumps from one setpoint to the next.
"""

from adaptd.native.jit import compiled
from adaptd.native.memory import Floats, Record, record_view, summed
from adaptd.optim.records import FLAG, FLOAT, INTEGER, doubles, element, record
from adaptd.optim.rows import Verdict, deviation
from adaptd.optim.screen.levels import WORKING

_STILL, _NEARLY_STILL = 1 / 16, 1 / 2  # a stay's most variation, over that at work: if the target moves, and if not
_STAYS_AT_WORK = 8  # a channel that has ended so many stays counts as one that moves
_WORK_S = 10.0  # the memory of the working variation
_SMOOTHING_S = 0.5
_BLOCK_S, _AGREEMENT_BLOCKS, _AGREEMENT = 0.1, 24, 0.7
_SETTLED_S, _MOVING_S, _LONG_S = 0.05, 0.25, 2.0
_JUMP = 1 / 4  # of the working variation
_JUMPING, _JUMP_STAYS = 0.4, 8  # the `jumps` above which a plant works by setpoints, and its memory
_STIRS, _STIRRING = 3.0**2, 0.3  # a target's change over the noise's variance, and the share of a block that has one
_UNUSUAL = 4.0  # times the noise's variance
_TREND_S = 0.1
_STAYS_VANISHED = 3 * WORKING  # of a column's size at work; an encoder's flicker must not end a stop
_OVER_SCATTER, _FAINTEST_TREND = 4.0, 1e-5  # a trend must pass these shares of the scatter and the working variation

# Means of the regressor: in the stay, at work, over the last _TREND_S, and of that mean over as long again.
CENTRES = 4

STAY = record(
    stays=INTEGER,
    jumps=FLOAT,  # the share of recent stays that lasted, and then ended in a jump
    learned_in_motion=FLAG,  # the values came with what a moving robot had learned
    # Variations are mean squares about a mean. The regressor's is weighted by each element's std.
    work_rows=INTEGER,
    work_variation=FLOAT,
    work_target=FLOAT,
    work_target_variation=FLOAT,
    # Mean squares of how far the regressor travels in _TREND_S, and of its scatter about that course.
    trend=FLOAT,
    scatter=FLOAT,
    vanished_s=FLOAT,  # for which most columns have been near zero
    dense_s=FLOAT,  # or have not
    stops_show=FLAG,  # they have been throughout a rest, so a stay in which they are not is a cruise
    is_sparse=FLAG,  # they are at work too, as with one column for each cell of a table
    # The present stay.
    rows=INTEGER,
    seconds=FLOAT,
    variation=FLOAT,
    target=FLOAT,
    target_variation=FLOAT,
    noise_variance=FLOAT,  # at the start of the stay, since the stay's own errors may raise it
    surprise=FLOAT,  # the mean squared error, over that
    # How often the target and the prediction have changed alike, from one block of the stay to the next.
    blocks=INTEGER,
    agreement=FLOAT,
    block_rows=INTEGER,
    block_stirring=FLOAT,
    block_target=FLOAT,
    block_prediction=FLOAT,
    last_target=FLOAT,
    last_prediction=FLOAT,
)
stay_at = record_view(STAY)


@compiled
def judge_stay(
    learner: Record, stay: Record, centres: Floats, powers: Floats, row: Record, count: int, seconds: float
) -> int:
    """Returns PASSED, STILL or REST. `centres` holds the channel's CENTRES, `powers` its mean squares at work."""
    n = learner.size
    expects_motion = stay.learned_in_motion and n > count and stay.work_variation * row.weight < row.noise_variance
    scale = _STILL**-1 * row.noise_variance / row.weight if expects_motion else stay.work_variation
    moves = expects_motion or stay.stays >= _STAYS_AT_WORK

    _time_vanishing(stay, row, centres, powers, n, seconds)

    # The distance is capped, so that a glitch does not end a long stay.
    whole_distance = _distance(learner, row, centres, 0)
    distance = min(whole_distance, 4.0 * scale) if scale else whole_distance
    share = max(2.0 / (stay.rows + 7), seconds / _SMOOTHING_S)
    stay.variation += share * (distance * stay.rows / (stay.rows + 1) - stay.variation)
    stay.target_variation += share * ((row.target - stay.target) ** 2 - stay.target_variation)
    target_moves = stay.target_variation > _STILL * stay.work_target_variation
    if not stay.rows or stay.variation > (_STILL if target_moves else _NEARLY_STILL) * scale:
        stay.stays += 1
        jumped = stay.seconds > _MOVING_S and whole_distance > _JUMP * scale
        stay.is_sparse |= whole_distance > _JUMP * scale and stay.vanished_s > stay.seconds + seconds
        stay.jumps += (jumped - stay.jumps) / _JUMP_STAYS
        stay.rows = stay.blocks = stay.block_rows = 0
        stay.seconds = stay.variation = stay.target_variation = stay.agreement = 0.0
        stay.noise_variance = row.noise_variance
    stay.rows += 1
    stay.seconds += seconds
    stay.target += (row.target - stay.target) / stay.rows
    _move_centre(row, centres, 0, n, 1.0 / stay.rows)
    surprise = min(row.weight * row.error**2 / stay.noise_variance, 100.0) if stay.noise_variance else 0.0
    stay.surprise += max(1.0 / stay.rows, seconds / _SETTLED_S) * (surprise - stay.surprise)
    _compare_blocks(stay, row, whole_distance, seconds)
    travels = _travels(learner, stay, centres, row, seconds)
    stay.jumps *= not travels  # a friction term jumps too, but a plant that also glides has no setpoints

    # The first block may hold the end of a motion, so one agreement with it does not excuse large errors.
    followed = not moves or (stay.agreement > _AGREEMENT and (stay.blocks > 2 or stay.surprise <= _UNUSUAL))
    if _has_stopped(stay, followed, travels):
        row.moving = False
        return Verdict.REST.value
    followed |= stay.jumps > _JUMPING and stay.seconds <= _LONG_S
    cruises = stay.stops_show and not stay.vanished_s
    row.moving = followed or cruises or stay.seconds < _MOVING_S
    if row.moving and not row.spike_run:
        _note_work(learner, stay, centres, powers, row, seconds)
    if followed or travels or stay.seconds < _SETTLED_S:
        return Verdict.PASSED.value
    if stay.seconds > _LONG_S:
        return Verdict.REST.value
    return Verdict.STILL.value if stay.surprise > _UNUSUAL and not cruises else Verdict.PASSED.value


@compiled
def _has_stopped(stay: Record, followed: bool, travels: bool) -> bool:
    """Whether the stay is a rest already, since speeds and friction have vanished from the regressor."""
    vanished = stay.vanished_s > 0.0 and not stay.is_sparse
    stay.stops_show |= vanished and min(stay.seconds, stay.vanished_s) > _LONG_S and not (followed or travels)
    creeps = (followed or travels) and stay.vanished_s >= _SMOOTHING_S  # until then, both reflect the last move
    return vanished and stay.stops_show and not creeps


@compiled
def _time_vanishing(stay: Record, row: Record, centres: Floats, powers: Floats, n: int, seconds: float) -> None:
    """Notes whether most columns that vary at work are near zero. In a cruise, only the accelerations are."""
    near_zero, varying, vanished = _STAYS_VANISHED if stay.vanished_s else WORKING, 0, 0
    for i in range(n):
        varies = powers[i] - centres[n + i] ** 2 > WORKING**2 * powers[i]
        varying += varies
        vanished += varies and doubles(row.regressor)[i] ** 2 < near_zero**2 * powers[i]
    if 2 * vanished > varying:
        stay.vanished_s, stay.dense_s = stay.vanished_s + seconds, 0.0
    else:
        stay.vanished_s, stay.dense_s = 0.0, stay.dense_s + seconds
        stay.is_sparse &= stay.dense_s < _MOVING_S


@compiled
def _travels(learner: Record, stay: Record, centres: Floats, row: Record, seconds: float) -> bool:
    """Whether the regressor keeps a course, as in a slow move. At rest it only scatters."""
    n, regressor, share = learner.size, doubles(row.regressor), min(seconds / _TREND_S, 0.25)
    trend = scatter = 0.0
    for i in range(n):
        weight = deviation(learner, i, element(learner, learner.estimate, i))
        recent, earlier = centres[2 * n + i], centres[3 * n + i]
        recent = regressor[i] - (1.0 - share) * (regressor[i] - recent)
        earlier = recent - (1.0 - share) * (recent - earlier)
        centres[2 * n + i], centres[3 * n + i] = recent, earlier
        trend = summed(trend, ((recent - earlier) * weight) ** 2)
        scatter = summed(scatter, ((regressor[i] - 2.0 * recent + earlier) * weight) ** 2)
    trend, scatter = min(trend, 1e200), min(scatter, 1e200)
    stay.trend = trend - (1.0 - share) * (trend - stay.trend)
    stay.scatter = scatter - (1.0 - share) * (scatter - stay.scatter)
    if stay.seconds < _SMOOTHING_S:  # the means still hold the motion before the stay
        return False
    return min(trend, stay.trend) > max(_OVER_SCATTER * stay.scatter, _FAINTEST_TREND * stay.work_variation)


@compiled
def _distance(learner: Record, row: Record, centres: Floats, start: int) -> float:
    regressor, total = doubles(row.regressor), 0.0
    for i in range(learner.size):
        weight = deviation(learner, i, element(learner, learner.estimate, i))
        total = summed(total, ((regressor[i] - centres[start + i]) * weight) ** 2)
    return min(total, 1e200)


@compiled
def _move_centre(row: Record, centres: Floats, start: int, n: int, share: float) -> None:
    regressor = doubles(row.regressor)
    for i in range(n):
        centres[start + i] = regressor[i] - (1.0 - share) * (regressor[i] - centres[start + i])


@compiled
def _note_work(learner: Record, stay: Record, centres: Floats, powers: Floats, row: Record, seconds: float) -> None:
    stay.work_rows += 1
    share = max(1.0 / stay.work_rows, seconds / _WORK_S)
    _move_centre(row, centres, learner.size, learner.size, share)
    for i in range(learner.size):
        powers[i] += share * (doubles(row.regressor)[i] ** 2 - powers[i])
    stay.work_target += share * (row.target - stay.work_target)
    stay.work_variation += share * (_distance(learner, row, centres, learner.size) - stay.work_variation)
    stay.work_target_variation += share * ((row.target - stay.work_target) ** 2 - stay.work_target_variation)


@compiled
def _compare_blocks(stay: Record, row: Record, distance: float, seconds: float) -> None:
    """Updates `agreement`: whether the target changed as predicted from one block to the next.

    A model that is far off predicts no change rightly, so any change that the regressor could explain counts as well.
    """
    change = (row.target - stay.last_target) ** 2
    stirs = row.weight * change > _STIRS * stay.noise_variance and distance > _STILL * change
    stay.block_rows += 1
    stay.block_stirring += (stirs - stay.block_stirring) / stay.block_rows
    stay.block_target += (row.target - stay.block_target) / stay.block_rows
    stay.block_prediction += (row.target - row.error - stay.block_prediction) / stay.block_rows
    if stay.block_rows * seconds < _BLOCK_S:
        return
    if stay.blocks:
        shift = stay.block_target - stay.last_target
        agrees = 1 / 3 < (stay.block_prediction - stay.last_prediction) / shift < 3.0
        if stay.surprise > _UNUSUAL:  # the shift must then pass the noise, or chance would let stiction in
            agrees &= row.weight * shift**2 * stay.block_rows > _STIRS * stay.noise_variance
        agrees |= stay.blocks > 1 and stay.block_stirring > _STIRRING
        stay.agreement += (agrees - stay.agreement) / min(stay.blocks, _AGREEMENT_BLOCKS)
    stay.blocks += 1
    stay.block_rows, stay.last_target, stay.last_prediction = 0, stay.block_target, stay.block_prediction
