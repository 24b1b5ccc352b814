"""Measures the noise from the rows themselves, so that neither a bad `init` nor a change can pass for noise.

Two stretches of rows fit slightly different values. That difference is a sample of the noise at their length, as in an
Allan variance. White noise gives the same variance at each length. With coloured noise or misfit it rises to a plateau,
and rows are weighted by that plateau. A variance that goes on rising steeply is drift.
"""

import math

from adaptd.native.jit import compiled
from adaptd.native.memory import Record
from adaptd.optim.estimators.least_squares.model import BRANCHES, LEVELS, SAMPLES, SMOOTH, STEEPEST_NOISE, STILL_SMOOTH
from adaptd.optim.estimators.least_squares.state import samples_at, state_at

_ENOUGH_FREEDOM = 100.0  # a level's variance is averaged over about so many degrees of freedom
_LONGEST_MEMORY = 8.0  # times SAMPLES
_ALIKE = 2.0  # the largest ratio of two levels' variances on a plateau
_REPAIRED = 100.0  # a fall of the noise by this factor outdates all samples
_PEAK_GROWTH = 1.2  # in a block


@compiled
def note_sample(fit: Record, moving: bool, level: int, squares: float, freedom: float) -> None:
    """Takes in a squared error with so many degrees of freedom."""
    if freedom <= 0:
        return
    own = samples_at(fit.noise_samples, level + (0 if moving else LEVELS))
    own.variances[own.count % SAMPLES], own.freedoms[own.count % SAMPLES] = min(squares / freedom, 1e200), freedom
    own.count += 1
    # A push or a step spoils a few samples in a row, so the largest third count only as far as chance could take them.
    count, recent, own.freedom = min(own.count, SAMPLES), 0.0, 0.0
    most = 1.5 * _two_thirds_quantile(own) * (1.0 + math.sqrt(2.0 / freedom))
    for index in range(count):
        recent += min(own.variances[index], most) / count
        own.freedom += own.freedoms[index]
    memory = max(1.0, min(_ENOUGH_FREEDOM / own.freedom, own.count / SAMPLES - 1.0, _LONGEST_MEMORY))
    share = 1.0 / (SAMPLES * (memory - 1.0) + 1.0)
    if recent > 4.0 * own.variance or 8.0 * recent < own.variance:  # more than chance, so the noise has changed
        share = 1.0 if recent > own.variance else max(share, 0.25)
    own.variance += share * (recent - own.variance)
    own.freedom *= memory


@compiled
def _two_thirds_quantile(own: Record) -> float:
    count, found = min(own.count, SAMPLES), math.inf
    for index in range(count):
        below = 0
        for other in range(count):
            below += own.variances[other] <= own.variances[index]
        if 3 * below >= 2 * count:
            found = min(found, own.variances[index])
    return found


@compiled
def _read_curve(fit: Record, first: int, is_smooth: bool) -> tuple[float, float, bool]:
    """The variance at the shortest length measured, that at the plateau, and whether the plateau has been seen.

    Filtered errors rise steeply over their first levels, as drift does. Until they have been seen to level off, all of
    their rise is noise, and one more level of it is to be expected.
    """
    state, white, last, largest, noise = state_at(fit.fit_state), -1.0, -1.0, -1.0, -1.0
    is_settled, rise = not is_smooth, float(BRANCHES)
    for level in range(LEVELS):
        own = samples_at(fit.noise_samples, first + level)
        if own.freedom < 3 or (white >= 0 and (own.count < 3 or own.freedom < 5)):
            continue
        variance = max(own.variance, state.least_noise)
        white = variance if white < 0 else white
        largest = max(largest, white, variance / (1.0 + math.sqrt(2.0 / own.freedom)))  # less its own error
        is_noise = last < 0 or level <= 1 or variance <= STEEPEST_NOISE * last
        noise = largest if is_noise or not is_settled or fit.is_drift_declared else min(largest, BRANCHES * noise)
        if last >= 0:
            rise = min(variance / last, BRANCHES)
            is_top = level == LEVELS - 1 or samples_at(fit.noise_samples, first + level + 1).count < 3
            own.is_plateau |= is_top and level >= 2 and state.slow_power / _ALIKE <= variance <= _ALIKE * last
        last, is_settled = variance, is_settled or own.is_plateau
    return white, noise if is_settled else max(noise, largest * rise), is_settled


@compiled
def _is_smooth(fit: Record, has_spare_rows: bool) -> bool:
    """Whether the rows have been low-pass filtered.

    Wrong values give smooth errors too, but then the noise is the same at the first levels. That test needs blocks
    with many more rows than unknowns.
    """
    state, within = state_at(fit.fit_state), samples_at(fit.noise_samples, 0)
    between = max(samples_at(fit.noise_samples, 1).variance, samples_at(fit.noise_samples, 2).variance)
    is_measured = has_spare_rows and within.count > 0 and samples_at(fit.noise_samples, 1).count > 0
    is_white = is_measured and between <= _ALIKE * max(within.variance, state.least_noise)
    least = STILL_SMOOTH if state.is_smooth else SMOOTH
    return max(state.runs_by_row, state.runs_by_channel) > least and not is_white


@compiled
def update_noise(fit: Record, has_spare_rows: bool) -> bool:
    """Returns whether the noise has fallen so far that its samples were dropped, as when a sensor is repaired."""
    state, is_smooth = state_at(fit.fit_state), _is_smooth(fit, has_spare_rows)
    state.is_smooth = is_smooth
    white, noise, is_settled = _read_curve(fit, 0, is_smooth)
    still_white, still_noise, still_is_settled = _read_curve(fit, LEVELS, is_smooth)
    if max(white, still_white) < 0:
        return False
    # A machine is quieter while it stands still, which must not make its earlier motion count for more.
    state.white = max(white, still_white, state.least_noise, state.impulse_power)
    # A short stretch of filtered rows fits nearly any values, so their noise is at least what the fit's errors show.
    state.noise = max(noise, still_noise, state.white, state.slow_power if is_smooth else 0.0)
    state.is_settled = not is_smooth or (is_settled if noise > still_noise else still_is_settled)

    # The peak rises slowly. Otherwise the end of a burst of glitches would be a repair, and outdate the rows before it.
    most = _PEAK_GROWTH * state.white_peak if state.white_peak and state.blocks > SAMPLES else math.inf
    state.white_peak = max(min(state.white, most), 0.95 * state.white_peak)
    has_fallen = _REPAIRED * state.least_noise < state.white < state.white_peak / _REPAIRED
    has_fallen &= not is_smooth or state.error_power < state.white_peak
    if has_fallen:
        state.white_peak = state.noise = state.white
        drop_samples(fit, state.white)
    return has_fallen


@compiled
def discount_samples(fit: Record, blocks: int) -> None:
    """The last `blocks` held a step, which spoiled their noise samples. Earlier samples take their place."""
    for level in range(1, LEVELS):
        own, spoiled = samples_at(fit.noise_samples, level), min(1 + blocks // BRANCHES ** (level - 1), SAMPLES // 2)
        for index in range(own.count - spoiled, own.count if own.count >= 2 * spoiled else 0):
            earlier = own.variances[(index - spoiled) % SAMPLES]
            own.variances[index % SAMPLES] = min(own.variances[index % SAMPLES], earlier)


@compiled
def drop_samples(fit: Record, above: float) -> None:
    for index in range(2 * LEVELS):
        own = samples_at(fit.noise_samples, index)
        if own.variance > above:
            own.count, own.freedom, own.variance, own.is_plateau = 0, 0.0, 0.0, False
