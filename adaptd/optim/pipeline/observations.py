"""Takes an observation's rows through the screen and to the estimator, a group at a time."""

from adaptd.native.jit import compiled
from adaptd.native.memory import Real, Record, call, location, pointer
from adaptd.optim import screen
from adaptd.optim.check.inputs import Observation, measure, sample_of
from adaptd.optim.check.rows import Verdict, load_rows, row_at, samples_in_group
from adaptd.optim.pipeline.step import pipeline_at, prepare_step
from adaptd.optim.state.records import Screened, doubles, estimator_at, pause, progress_at, step_at

_REST, _EMPTY = 1 << Screened.REST, 1 << Screened.EMPTY


@compiled
def learn_rows(learner: Record, observation: Observation, real: Real) -> int:
    """Screens the rows, forms the gradient of those that pass, and lets the estimator see each group.

    Returns whether there is a step to take in bit 0, and above it the reasons for which something was held back.
    """
    pipeline, estimator = pipeline_at(learner.pipeline), estimator_at(learner.estimator)
    step, gradient = step_at(pipeline.step), pointer(pipeline.own_gradient, real)
    for i in range(learner.size):
        gradient[i] = 0.0
    step.power, passed, stepping, held_back = 0.0, False, 0, 0
    moving = False
    for first in range(0, observation.rows, samples_in_group(learner)):
        count = load_rows(learner, pipeline, observation, first, estimator.solution, real)
        if learner.row_screen:
            screen.judge_rows(learner, pipeline.rows, count, step.sample_seconds)
        for index in range(count):
            row = row_at(pipeline.rows, index)
            moving |= row.moving and row.verdict != Verdict.EMPTY.value
            if row.verdict == Verdict.PASSED.value:
                sample, target = (first, index) if learner.is_layer else (first + index, 0)
                regressor = sample_of(learner, observation, sample, real)[0]
                slope = real(-2.0 * row.weight * row.error / (observation.rows * learner.targets))
                own = pointer(pipeline.own_gradient + target * learner.features * learner.itemsize, real)
                screened = row.regressor if learner.row_screen else 0  # the screen may have taken noise out of its copy
                for i in range(learner.features):
                    own[i] += slope * (real(doubles(screened)[i]) if screened else regressor[i])
                step.power += row.weight * measure(learner, regressor, 0, real)[1] if estimator.needs_power else 0.0
                passed, stepping = True, 1
            elif row.verdict != Verdict.EMPTY.value:
                held_back |= 1 << row.verdict
        is_last = first + samples_in_group(learner) >= observation.rows
        if estimator.absorb or is_last:
            step.squares = measure(learner, gradient, pipeline.square_norms, real)[1]
        if estimator.absorb:
            prepare_step(learner, step.squares)
            stepping |= call(estimator.absorb, (location(learner), pipeline.step, pipeline.rows, count, first))
        if not is_last:
            pause(learner)
    progress_at(learner.progress).resting = held_back == _REST and not passed
    progress_at(learner.progress).still = not moving
    return stepping | (held_back if stepping or held_back else _EMPTY) << 1
