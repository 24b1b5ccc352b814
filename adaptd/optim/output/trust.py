"""Whether a controller can rely on each parameter: is its value surely within its `tolerance` of the truth?

Trust is lost at once, but regained only after the error has stayed well within the tolerance for a while, so that it
does not flicker. It is judged only at inputs and commands: between them the output can only get closer to the fit.
"""

from numba import types

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Record, call, location, record_view
from adaptd.optim.output.ramp import ramp_at
from adaptd.optim.output.trial import own_values, trial_at
from adaptd.optim.state.parts import Part, Per, Stage
from adaptd.optim.state.records import (
    ADDRESS,
    FLAG,
    FLOAT,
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

# What the estimator says of an element, in the element's own units.
APPRAISAL = record(
    std=FLOAT,
    dispute=FLOAT,  # how far from the fit the newest rows put it, if they disagree with the fit
    is_vouched_for=FLAG,  # the model explains the rows, and they do not pull it past a bound
)
VERDICT = record(is_trusted=FLAG, sound_s=FLOAT)  # a parameter's; `sound_s` is its time within tolerance
TRUST = record(judge=ADDRESS, appraisals=ADDRESS, verdicts=ADDRESS, candidate_verdicts=ADDRESS)
appraisal_at, _verdict_at, trust_at = map(record_view, (APPRAISAL, VERDICT, TRUST))


def stage() -> Stage:
    verdicts = Part(VERDICT, Per.PARAM, resets=True, lasts_restart=False)  # a machine can change while it is off
    parts = {"appraisals": Part(APPRAISAL, Per.ELEMENT), "verdicts": verdicts, "candidate_verdicts": verdicts}
    return Stage(TRUST, {"judge": JUDGE}, parts, {})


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
        share = _share_of_tolerance(learner, param, learner.estimate) if learner.shadow else 2.0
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
    """The likely error of `values` over the tolerance, in the parameter's worst element; 2 if one cannot be trusted."""
    appraisals, solution = trust_at(learner.trust).appraisals, doubles(estimator_at(learner.estimator).solution)
    worst = 0.0
    for i in range(param.start, param.stop):
        appraisal, prior = appraisal_at(appraisals, i), prior_at(learner.priors, i)
        error = max(2 * appraisal.std, appraisal.dispute) + abs(element(learner, values, i) - solution[i])
        share = error / (prior.tolerance * (solution[i] if prior.log else 1.0))
        # A frozen element is not learned, so nothing would show that its value has become wrong.
        if flags(learner.frozen)[i] or not (appraisal.is_vouched_for and share <= 1.0):
            return 2.0
        worst = max(worst, share)
    return worst


JUDGE = Kernel("judge_trust", types.int64(types.int64, types.float64), _judge)
