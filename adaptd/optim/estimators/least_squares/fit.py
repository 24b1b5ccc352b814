"""What both least-squares estimators share: the system of all that is known, and its solution.

The unknown `u` is an element's value, or with `log` its logarithm. Rows are divided by their noise before they enter
the system, so its covariance is in the parameters' own units, and a prior has the weight that its std says.
"""

import math
from typing import Any

import numpy as np
from numba import types

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Floats, Record, bits_of, call, copy_bytes, location, record_view
from adaptd.optim.check import dot
from adaptd.optim.estimators.interface import COMMON_FIELDS
from adaptd.optim.estimators.least_squares.bounded import (
    AT_HIGH,
    AT_LOW,
    FREE,
    HELD,
    LIMIT,
    SEARCH,
    limit_at,
    pause_if_slow,
    workspace_floats,
)
from adaptd.optim.estimators.least_squares.noise import NOISE, learn_noise, noise_at
from adaptd.optim.estimators.least_squares.triangular import (
    add_equation,
    clear,
    row_of,
    shift,
    variance_along,
)
from adaptd.optim.records import (
    ADDRESS,
    FLAG,
    FLOAT,
    INTEGER,
    doubles,
    element,
    flags,
    learner_at,
    param_at,
    prior_at,
    record,
    step_at,
)
from adaptd.optim.rows import CHANNELS, Verdict, row_at
from adaptd.optim.state.parts import Part, Per
from adaptd.optim.state.stage import Scratch, Stage
from adaptd.schema.params import ParamSpec
from adaptd.schema.sets import SetSpec

_LARGEST_VALUE = 1e60  # products of values and weights must stay finite
_LARGEST_LOG_MOVE = 0.5  # in one step, since a row is linear in a logarithm only nearby
_PRECISION = 1e-9  # no noise is taken as less than this share of the numbers in its row
_LAG_S = 1.0  # how old `lagged` is
_IMPORTED_ROWS = 100  # how many rows imported knowledge is taken to have come from

FIT_FIELDS: dict[str, Any] = {
    **COMMON_FIELDS,
    **dict.fromkeys(("search", "merge", "fit_state", "noises"), ADDRESS),
    # Systems.
    "factor": ADDRESS,  # all that is known
    "known": ADDRESS,  # all that was known after the last command
    "data": ADDRESS,  # the rows since then, not divided by their noise; 0 where that is not kept
    # For each element, as `u`.
    "anchor": ADDRESS,  # the centre of its prior
    "anchored": ADDRESS,  # a flag: `factor` holds its prior
    "lagged": ADDRESS,  # an earlier solution, by whose errors the noise is judged
    "next_lagged": ADDRESS,
    **dict.fromkeys(("unknowns", "equation", "spare_row", "limits", "workspace"), ADDRESS),
}
FIT_STATE = record(
    begun=FLAG,  # `factor` holds the priors
    imported=FLAG,  # a command has brought what was learned elsewhere
    known_share=FLOAT,  # of `known` that is not yet forgotten
    groups=INTEGER,
    lag_groups=INTEGER,
    # Rows of one group can share an error too. Mean squares of their standard errors: summed, and one by one.
    summed_power=FLOAT,
    separate_power=FLOAT,
    rate_factor=FLOAT,  # an element's effective learning rate, over its variance
)
fit_at, fit_state_at = record_view(record(**FIT_FIELDS)), record_view(FIT_STATE)


def _prior_settings(param: ParamSpec) -> tuple:
    return param.log, param.std


def fit_stage(spec: SetSpec, own: Stage, kind: str) -> Stage:
    """Adds the shared declarations to an estimator's own. The other `kind` takes over only what has no basis here."""
    n = spec.layout.size
    vector = Part(np.float64, Per.ELEMENT)
    parts = {
        "factor": Part(np.float64, Per.PAIR),
        "known": Part(np.float64, Per.LAYOUT, n * (n + 1), kind),
        "fit_state": Part(FIT_STATE, Per.LAYOUT, basis=kind, resets=True),
        "noises": Part(NOISE, Per.SET, CHANNELS, resets=True),
        "anchored": Part(np.uint8, Per.ELEMENT, param_basis=_prior_settings),
        **dict.fromkeys(("solution", "anchor", "lagged", "next_lagged"), vector),
    }
    scratch = {
        **dict.fromkeys(("unknowns", "equation", "spare_row"), Scratch(n + 1)),
        "limits": Scratch(n, LIMIT),
        "workspace": Scratch(workspace_floats(n)),
    }
    kernels = {"take_step": _STEP, "prediction_variance": _VARIANCE, "search": SEARCH, "merge": _MERGE}
    settings = {**kernels, "needs_rows": True, **own.settings}
    return Stage(own.record, settings, {**parts, **own.parts}, {**scratch, **own.scratch})


@inlined
def as_unknown(prior: Record, value: float) -> float:
    return math.log(value) if prior.log else max(-_LARGEST_VALUE, min(value, _LARGEST_VALUE))


@compiled
def load_unknowns(learner: Record) -> Floats:
    fit = fit_at(learner.estimator)
    for i in range(learner.size):
        doubles(fit.unknowns)[i] = as_unknown(prior_at(learner.priors, i), doubles(fit.solution)[i])
    return doubles(fit.unknowns)


@compiled
def linearise(learner: Record, step: Record, row: Record, left_out: int) -> Floats:
    """Turns the row's own copy of its regressor into the weighted slopes by `u`, and returns it.

    A frozen or inactive element gets a slope of zero, so that these rows cannot make it leap once it learns again.
    So does one that the screen holds, if its flag has a bit of `left_out`.
    """
    slopes, solution, root_weight = doubles(row.regressor), doubles(fit_at(learner.estimator).solution), row.weight**0.5
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        for i in range(param.start, param.stop):
            held = step.skipped != 0 and flags(step.skipped)[i] & left_out != 0
            takes_part = flags(step.active)[index] and not (held or flags(learner.frozen)[i])
            slopes[i] *= root_weight * (solution[i] if param.log else 1.0) if takes_part else 0.0
    row.error *= root_weight
    return slopes


@compiled
def error_at(learner: Record, row: Record, unknowns: Address) -> float:
    """The error that a linearised row would have if the solution were `unknowns`."""
    slopes, present, error = doubles(row.regressor), doubles(fit_at(learner.estimator).unknowns), row.error
    for i in range(learner.size):
        error += slopes[i] * (present[i] - doubles(unknowns)[i])
    return max(-1e100, min(error, 1e100))


@inlined
def least_variance(row: Record) -> float:
    return max(_PRECISION**2 * row.weight * (row.target**2 + row.prior_variance), 1e-200)


@compiled
def learn_noises(learner: Record, step: Record, rows: Address, count: int) -> None:
    """Updates each channel's noise from the linearised rows that passed the screen."""
    fit, n = fit_at(learner.estimator), learner.size
    state, total, squares = fit_state_at(fit.fit_state), 0.0, 0.0
    for channel in range(count):
        row = row_at(rows, channel)
        if row.verdict == Verdict.PASSED.value:
            if state.imported and not noise_at(fit.noises, channel).rows:
                _expect_noise(learner, row, noise_at(fit.noises, channel))
            lagged = error_at(learner, row, fit.lagged)
            standard = learn_noise(
                noise_at(fit.noises, channel), row.error, lagged, least_variance(row), step.sample_seconds
            )
            total, squares = total + standard, squares + standard * standard
    state.groups += 1
    state.lag_groups += 1
    share = min(1.0, max(2.0 / state.groups, step.sample_seconds / 60.0))
    state.summed_power += share * (total * total - state.summed_power)
    state.separate_power += share * (squares - state.separate_power)
    if state.lag_groups >= min(state.groups / 4, _LAG_S / step.sample_seconds):
        copy_bytes(fit.lagged, fit.next_lagged, 8 * n)
        copy_bytes(fit.next_lagged, fit.unknowns, 8 * n)
        state.lag_groups = 0


@compiled
def _expect_noise(learner: Record, row: Record, noise: Record) -> None:
    """Guesses the noise from imported knowledge, or a few first rows with luckily small errors would outweigh it."""
    fit = fit_at(learner.estimator)
    copy_bytes(fit.equation, row.regressor, 8 * learner.size)
    noise.variance = _IMPORTED_ROWS * variance_along(fit.factor, learner.size, doubles(fit.equation))
    noise.recent_variance, noise.rows = noise.variance, _IMPORTED_ROWS


@compiled
def rows_per_error(fit: Record) -> float:
    """How many rows of a group share one error."""
    state = fit_state_at(fit.fit_state)
    return state.summed_power / state.separate_power if state.summed_power > state.separate_power else 1.0


@compiled
def add_row(learner: Record, system: Address, row: Record, error: float, variance: float) -> None:
    """Adds a linearised row, as if its error were `error`."""
    fit, n, slopes = fit_at(learner.estimator), learner.size, doubles(row.regressor)
    equation, gain = doubles(fit.equation), 1.0 / math.sqrt(variance)
    for i in range(n):
        equation[i] = gain * slopes[i]
    equation[n] = gain * (error + dot(slopes, doubles(fit.unknowns), n))
    add_equation(system, n, equation)
    pause_if_slow(learner)


@compiled
def add_prior(learner: Record, system: Address, i: int, centre: float, share: float) -> None:
    equation, n = doubles(fit_at(learner.estimator).equation), learner.size
    clear(equation, n)
    equation[i] = math.sqrt(share) / prior_at(learner.priors, i).std
    equation[n] = equation[i] * centre
    add_equation(system, n, equation)
    pause_if_slow(learner)


def _merge(address: Address, other: Address, share: float, centres: Address, prior_share: float) -> int:
    learner = learner_at(address)
    fit, n = fit_at(learner.estimator), learner.size
    for index in range(n if share > 1e-30 else 0):
        for j in range(n + 1):
            doubles(fit.equation)[j] = math.sqrt(share) * row_of(other, n, index)[j]
        add_equation(fit.factor, n, doubles(fit.equation))
        pause_if_slow(learner)
    for i in range(n if prior_share > 0.0 else 0):
        add_prior(learner, fit.factor, i, doubles(centres)[i], prior_share)
    return 0


@compiled
def merge(learner: Record, other: Address, share: float, centres: Address, prior_share: float) -> None:
    """Adds to `factor` a share of another system, and a share of each element's prior about `centres`."""
    call(fit_at(learner.estimator).merge, (location(learner), other, share, centres, prior_share))


@compiled
def search(learner: Record, step: Record, system: Address, position: Address) -> None:
    """Leaves in `position` the best fit of `system` that the step may reach from the present solution."""
    fit = fit_at(learner.estimator)
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        for i in range(param.start, param.stop):
            prior, limit, u = prior_at(learner.priors, i), limit_at(fit.limits, i), doubles(fit.unknowns)[i]
            limit.low, limit.high = as_unknown(prior, prior.low), as_unknown(prior, prior.high)
            if prior.log:
                limit.low, limit.high = max(limit.low, u - _LARGEST_LOG_MOVE), min(limit.high, u + _LARGEST_LOG_MOVE)
            held = not flags(step.active)[index] or (step.skipped != 0 and flags(step.skipped)[i] != 0)
            at_bound = AT_LOW if u <= limit.low else AT_HIGH if u >= limit.high else FREE
            limit.place = HELD if held or limit.low == limit.high else at_bound
            doubles(position)[i] = u
    call(fit.search, (location(learner), system, fit.limits, position, fit.workspace))


@compiled
def solve(learner: Record, step: Record) -> None:
    fit = fit_at(learner.estimator)
    search(learner, step, fit.factor, fit.unknowns)
    for i in range(learner.size):
        if limit_at(fit.limits, i).place != HELD:
            set_solution(learner, i, doubles(fit.unknowns)[i])


@compiled
def set_solution(learner: Record, i: int, u: float) -> None:
    prior, value = prior_at(learner.priors, i), u
    if prior.log:
        value = prior.low if u <= math.log(prior.low) else prior.high if u >= math.log(prior.high) else math.exp(u)
    doubles(fit_at(learner.estimator).solution)[i] = max(prior.low, min(value, prior.high))


@compiled
def is_behind(learner: Record) -> bool:
    """Whether `max_rate` has kept the estimate from the solution."""
    solution, behind = doubles(fit_at(learner.estimator).solution), False
    for i in range(learner.size if learner.rate_limited else 0):
        behind |= abs(element(learner, learner.estimate, i) - solution[i]) > 1e-7 * abs(solution[i])
    return behind


@compiled
def shift_systems(learner: Record, move: Floats) -> None:
    fit = fit_at(learner.estimator)
    for system in (fit.factor, fit.known, fit.data):
        if system:
            shift(system, learner.size, move)


def _step(address: Address, step_address: Address) -> int:
    """Takes the estimate towards the solution. What `max_rate` or `lr` holds back comes with later steps."""
    learner, step = learner_at(address), step_at(step_address)
    fit, changed = fit_at(learner.estimator), 0
    if step.leak_fraction:
        unknowns, move = load_unknowns(learner), doubles(fit.spare_row)
        for i in range(learner.size):
            prior, leaks = prior_at(learner.priors, i), limit_at(fit.limits, i).place != HELD
            move[i] = step.leak_fraction * (as_unknown(prior, prior.init) - unknowns[i]) if leaks else 0.0
            if leaks:
                set_solution(learner, i, unknowns[i] + move[i])
        shift_systems(learner, move)
    step.skipped = learner.frozen
    for index in range(learner.param_count):
        if flags(step.active)[index]:
            changed |= call(learner.place, (address, step_address, index, fit.solution, step.lr))
    return changed


def _prediction_variance(address: Address, regressor: Address) -> int:
    learner = learner_at(address)
    fit = fit_at(learner.estimator)
    for i in range(learner.size):
        slope = doubles(fit.solution)[i] if prior_at(learner.priors, i).log else 1.0
        doubles(fit.equation)[i] = 0.0 if flags(learner.frozen)[i] else doubles(regressor)[i] * slope
    return bits_of(variance_along(fit.factor, learner.size, doubles(fit.equation)))


_word, _float = types.int64, types.float64
ABSORB_SIGNATURE, NOTIFY_SIGNATURE = _word(*[_word] * 5), _word(*[_word] * 4)
_STEP = Kernel("fit_step", _word(_word, _word), _step)
_VARIANCE = Kernel("fit_prediction_variance", _word(_word, _word), _prediction_variance)
_MERGE = Kernel("fit_merge", _word(_word, _word, _float, _word, _float), _merge)
