"""Says how sure the fit is of each element, for the values frames. It runs whenever the fit is made anew.

The stds are those of `LeastSquares.knowledge` at that moment.
"""

import math

from numba import types

from adaptd.native.jit import Kernel
from adaptd.native.memory import Address
from adaptd.optim.estimators.least_squares.bounded import pause_if_slow
from adaptd.optim.estimators.least_squares.state import feature_at, fit_at, rival_at, state_at, target_weight
from adaptd.optim.estimators.least_squares.systems import solve, variance_of
from adaptd.optim.output.trust import set_appraisal
from adaptd.optim.state.records import doubles, learner_at, prior_at

_MOSTLY_UNEXPLAINED = 0.5  # of the recent blocks
_DISAGREES = 0.5  # a block that the fit gave less weight than this
_PINNED = 3.0**2  # variances by which the rows pull an element past its bound


def _appraise(address: Address) -> int:
    learner = learner_at(address)
    fit, n = fit_at(learner.estimator), learner.features
    state, free = state_at(fit.fit_state), doubles(fit.other_vector)
    is_explained = state.white > 0.0 and state.misfit < _MOSTLY_UNEXPLAINED
    is_disputed = False
    if fit.rivals:
        is_disputed = rival_at(fit.rivals, 0).blocks > 0 and rival_at(fit.rivals, 0).first_weight < _DISAGREES
    solve(learner, fit.information, fit.other_vector)
    for i in range(learner.size):
        variance = feature_at(fit.features, i % n).variance / target_weight(learner, i // n)
        if state.holds:  # then `information` has less than the posterior, whose variance that is
            variance = variance_of(learner, fit.information, i)
            pause_if_slow(learner)
        prior, value = prior_at(learner.priors, i), doubles(fit.base)[i] + free[i]
        beyond, variance = max(prior.low - value, value - prior.high, 0.0), variance + doubles(fit.doubts)[i]
        total, is_pinned = variance + beyond * beyond, not beyond * beyond <= _PINNED * variance
        std, dispute = (
            math.sqrt(total if total < 1e250 else 1e250),
            abs(doubles(fit.offsets)[i]) if is_disputed else 0.0,
        )
        set_appraisal(learner, i, std, dispute, is_explained and not is_pinned)
    return 0


APPRAISE = Kernel("rls_appraise", types.int64(types.int64), _appraise)
