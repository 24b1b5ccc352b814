"""Weighs the rows of a call against each other, such as a gyro's against a wheel's.

Only the ratios of the channels' errors matter here. The level that they share is measured in `noise`.
"""

import math

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Record
from adaptd.optim.estimators.least_squares.state import channel_at, fit_at, state_at, sums_at

_MEMORY = 32  # blocks
_FIRST_BLOCKS = 8
_LARGEST_RISE = 2.0  # of the logarithm in one block, so that a push hardly counts
_LARGEST_LOG_WEIGHT = 30.0


@inlined
def root_weight(state: Record, channel: Record, sums: Record) -> float:
    """A channel whose noise is not known yet is weighted by its errors in the open block, but at most by 1."""
    if channel.root_weight or not state.blocks:
        return channel.root_weight or 1.0
    return math.sqrt(min(1.0, math.exp(state.loudest) * sums.rows / (sums.squares + 1e-300)))


@compiled
def update_weights(learner: Record) -> None:
    fit = fit_at(learner.estimator)
    state, loudest, count = state_at(fit.fit_state), -math.inf, 0
    least_rise, most_rise = math.inf, -math.inf
    for index in range(learner.channels):
        channel, sums = channel_at(fit.channels, index), sums_at(fit.channel_sums, index)
        if sums.rows and (2 * sums.moving >= sums.rows or not channel.blocks):
            # The square of the sum is the larger where errors are slow, and so count as fewer rows.
            power = max(sums.squares, sums.errors**2) / sums.rows
            rise = math.log(max(power, state.least_noise / (channel.root_weight or 1.0) ** 2)) - channel.log_noise
            channel.blocks += 1
            share = max(3.0 / (channel.blocks + 2), 1.0 / _MEMORY)
            if channel.blocks > 2 and abs(rise) > _LARGEST_RISE:
                # A channel's first errors come from a wrong `init`, so they are forgotten quickly.
                is_early_fall = rise < 0 and channel.blocks < _MEMORY
                rise, share = min(rise, _LARGEST_RISE), max(share, 0.5) if is_early_fall else share
            channel.log_noise += share * rise
            least_rise, most_rise = min(least_rise, share * rise), max(most_rise, share * rise)
        if channel.blocks:
            loudest, count = max(loudest, channel.log_noise), count + 1
    # The first rows were stored with weight 1, so at first the loudest channel keeps that weight. A layer's rows are
    # stored without weights, so there it always can.
    if state.blocks <= _FIRST_BLOCKS or count == 1 or learner.is_layer:
        state.loudest = loudest
    elif state.blocks <= 4 * _MEMORY and least_rise <= most_rise:  # a rise or fall in all channels is left to `noise`
        state.loudest += max(least_rise, 0.0) + min(most_rise, 0.0)
    state.largest_weight = 0.0
    for index in range(learner.channels):
        channel = channel_at(fit.channels, index)
        if channel.blocks:
            wanted = max(-_LARGEST_LOG_WEIGHT, min(state.loudest - channel.log_noise, _LARGEST_LOG_WEIGHT))
            # Channels that are alike keep equal weights, as they would have if sent one at a time.
            slack = 4.0 / math.sqrt(min(channel.blocks, _MEMORY))
            channel.log_weight = max(wanted - slack, min(channel.log_weight, wanted + slack))
            channel.root_weight = math.exp(channel.log_weight / 2)
            if learner.is_layer:
                state.largest_weight = max(state.largest_weight, channel.root_weight**2)
