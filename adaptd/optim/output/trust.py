"""Whether a controller can rely on each parameter: is its value surely within its `tolerance` of the truth?

Trust is lost at once, but regained only after the error has stayed well within the tolerance for a while, so that it
does not flicker. It is judged only at inputs and commands: between them the output can only get closer to the fit.
"""

import time

import numpy as np
from numba import types

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Record, call, larger, location, record_view
from adaptd.optim.output.ramp import ramp_at
from adaptd.optim.output.trial import own_values, trial_at
from adaptd.optim.state.parts import Part, Per, Stage
from adaptd.optim.state.records import (
    ADDRESS,
    FLAG,
    FLOAT,
    INTEGER,
    doubles,
    element,
    estimator_at,
    flags,
    learner_at,
    param_at,
    prior_at,
    progress_at,
    record,
)
from adaptd.protocol.sections import CANDIDATE_TRUSTED, TRUSTED

_ROOM_TO_SPARE = 0.9  # of the tolerance
_PROBATION_S, _PROBATION_INPUTS = 0.5, 8  # both must pass
_UNFIT = 2.0  # as a share of the tolerance

# For each element. They change only when the estimator appraises it, so that judging an input is one quick loop.
_APPRAISALS = (
    "stds",
    "fit_errors",  # how far off the fit may be, as a share of the tolerance
    "per_tolerance",  # one over the tolerance
)
VERDICT = record(is_trusted=FLAG, sound_s=FLOAT)  # a parameter's; `sound_s` is its time within tolerance
TRUST = record(
    **dict.fromkeys(("judge", *_APPRAISALS, "verdicts", "candidate_verdicts"), ADDRESS),
    revision=INTEGER,  # of `stds`. It counts from the clock, so that it repeats none from before a `configure`
)
_verdict_at, trust_at = map(record_view, (VERDICT, TRUST))


def stage() -> Stage:
    verdicts = Part(VERDICT, Per.PARAM, resets=True, lasts_restart=False)  # a machine can change while it is off
    appraisals = dict.fromkeys(_APPRAISALS, Part(np.float64, Per.ELEMENT))
    settings = {"judge": JUDGE, "revision": time.monotonic_ns()}
    return Stage(TRUST, settings, {**appraisals, "verdicts": verdicts, "candidate_verdicts": verdicts}, {})


@inlined
def set_appraisal(learner: Record, i: int, std: float, dispute: float, is_vouched_for: bool) -> None:
    """Takes the estimator's word on an element. `dispute` is how far from the fit the newest rows put it."""
    trust, prior = trust_at(learner.trust), prior_at(learner.priors, i)
    tolerance = prior.tolerance * (doubles(estimator_at(learner.estimator).solution)[i] if prior.log else 1.0)
    trust.revision += std != doubles(trust.stds)[i]
    doubles(trust.stds)[i], doubles(trust.per_tolerance)[i] = std, min(1.0 / tolerance, 1e300)
    share = max(2 * std, dispute) / tolerance
    # A frozen element is not learned, so nothing would show that its value has become wrong.
    is_fit = is_vouched_for and share < _UNFIT and not flags(learner.frozen)[i]
    doubles(trust.fit_errors)[i] = share if is_fit else _UNFIT


@inlined
def judge_after_input(learner: Record, seconds: float, now: int) -> None:
    if learner.trust:
        if ramp_at(learner.ramp).trailing and not learner.steps_clock:  # the verdict needs the output as of now
            call(learner.follow, (location(learner), now))
        call(trust_at(learner.trust).judge, (location(learner), seconds))


@inlined
def judge_after_command(learner: Record) -> None:
    if learner.trust:
        call(estimator_at(learner.estimator).appraise, (location(learner),))
        call(trust_at(learner.trust).judge, (location(learner), 0.0))


@compiled
def trust_flags(learner: Record, index: int) -> int:
    """One parameter's trust bits, for a values frame."""
    trust, found = trust_at(learner.trust), 0
    if progress_at(learner.progress).frozen:  # checked here, since a guard's trip does not update the verdicts
        return 0
    if not (trial_at(learner.trial).running or ramp_at(learner.ramp).returning):
        found = TRUSTED * _verdict_at(trust.verdicts, index).is_trusted
    return found | CANDIDATE_TRUSTED * _verdict_at(trust.candidate_verdicts, index).is_trusted


def _judge(address: Address, seconds: float) -> int:
    learner = learner_at(address)
    trust, values = trust_at(learner.trust), own_values(learner)
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        _update(_verdict_at(trust.verdicts, index), _share_of_tolerance(learner, param, values), seconds)
        share = _share_of_tolerance(learner, param, learner.estimate) if learner.shadow else _UNFIT
        _update(_verdict_at(trust.candidate_verdicts, index), share, seconds)
    return 0


@inlined
def _update(verdict: Record, share: float, seconds: float) -> None:
    if share <= (1.0 if verdict.is_trusted else _ROOM_TO_SPARE):
        verdict.sound_s = min(verdict.sound_s + min(seconds, _PROBATION_S / _PROBATION_INPUTS), _PROBATION_S)
    else:
        verdict.sound_s = 0.0
    verdict.is_trusted = verdict.sound_s >= _PROBATION_S


@compiled
def _share_of_tolerance(learner: Record, param: Record, values: Address) -> float:
    """The likely error of `values` over the tolerance, in the parameter's worst element."""
    trust, solution, worst = trust_at(learner.trust), doubles(estimator_at(learner.estimator).solution), 0.0
    for i in range(param.start, param.stop):
        lag = abs(element(learner, values, i) - solution[i])
        worst = larger(worst, doubles(trust.fit_errors)[i] + lag * doubles(trust.per_tolerance)[i])
    return worst


JUDGE = Kernel("judge_trust", types.int64(types.int64, types.float64), _judge)
