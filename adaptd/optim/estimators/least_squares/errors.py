"""Keeps running statistics of the fit's errors, to tell an abrupt change, a misfit and filtered rows by."""

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Record
from adaptd.optim.estimators.least_squares.model import USUAL
from adaptd.optim.estimators.least_squares.state import block_at, channel_at, state_at, sums_at
from adaptd.optim.screen.windows import next_usual

_DIRECTION_ROWS, _IMPULSE_ROWS, _MISFIT_BLOCKS = 256, 300, 32  # memories
_MISFIT = 0.05  # of the target's variance: errors below this share are no misfit, however small the noise


@inlined
def least_noise(target: float, error: float, unknown: float) -> float:
    """From the squares of a row's target, its error and its prior std. Below it, rounding would decide the contest."""
    return max(1e-12 * min(target + error, unknown), 1e-22 * (target + unknown), 1e-200)


@inlined
def _note_direction(course: Record, error: float, is_first: bool, runs: float, share: float) -> float:
    """The fit has just moved at the first row of a block, so the rise to that row does not count."""
    rise, course.last_error = error - course.last_error, error
    if rise and not is_first:
        runs += share * (((rise > 0.0) == (course.last_rise > 0.0)) - runs)
        course.last_rise = rise
    return runs if runs > 1e-30 else 0.0


@inlined
def note_error(fit: Record, channel: Record, sums: Record, error: float) -> None:
    """Successive samples may be the rows of one call or of successive calls, so both orders are followed."""
    state = state_at(fit.fit_state)
    share = 1.0 / (state.rows + 1) if state.rows < _DIRECTION_ROWS else 1.0 / _DIRECTION_ROWS
    state.runs_by_row = _note_direction(state, error, not block_at(fit.open_block).rows, state.runs_by_row, share)
    state.runs_by_channel = _note_direction(channel, error, not sums.rows, state.runs_by_channel, share)
    sums.rows, sums.errors, sums.squares = sums.rows + 1, sums.errors + error, sums.squares + error * error


@compiled
def note_block(fit: Record, channels: int) -> None:
    state, block = state_at(fit.fit_state), block_at(fit.open_block)
    together = apart = variation = 0.0
    for index in range(channels):
        sums, gain = sums_at(fit.channel_sums, index), channel_at(fit.channels, index).root_weight or 1.0
        together, apart = together + gain * sums.errors, apart + (gain * sums.errors) ** 2
        variation += gain**2 * (sums.target_squares - sums.targets**2 / max(sums.rows, 1))
    state.slow_power = next_usual(state.slow_power, max(together**2, apart, block.errors) / block.rows, state.blocks)
    state.recent_error_power = min(state.last_error_power, block.errors / block.rows)
    state.last_error_power = block.errors / block.rows
    state.error_power = max(next_usual(state.error_power, state.last_error_power, state.blocks), state.white)
    state.error_power = max(state.error_power, state.least_noise)
    state.unknown_power = next_usual(state.unknown_power, block.unknown / block.rows, state.blocks)
    memory = max(block.rows, min(state.rows, _IMPULSE_ROWS))
    state.impulse_power += (block.impulses - block.rows * state.impulse_power) / memory
    state.impulse_power *= state.impulse_power > 1e-250

    disagrees = block.misses > USUAL * block.rows * state.white > 0.0 and block.misses > _MISFIT * variation
    state.misfit += (disagrees - state.misfit) / _MISFIT_BLOCKS
    state.misfit *= state.misfit > 1e-30
