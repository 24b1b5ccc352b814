"""The entry points of the compiled learner. Those with a hot loop are compiled for each dtype."""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from adaptd.native.jit import Kernel, PythonKernel
from adaptd.native.memory import Address, Real, call, location, pointer
from adaptd.optim.check import inputs
from adaptd.optim.check.inputs import Observation
from adaptd.optim.commands import command_at
from adaptd.optim.commands.apply import CommandResult, apply_command
from adaptd.optim.envelope import limits
from adaptd.optim.guard import watch
from adaptd.optim.output import ramp, trial, trust
from adaptd.optim.pipeline import observations
from adaptd.optim.pipeline.submit import submit_input
from adaptd.optim.state.records import doubles, learner_at, step_at

_word, _float = types.int64, types.float64
NOT_FLAT = -1


class Kernels(NamedTuple):
    submit: Kernel
    learn_rows: Kernel
    place: Kernel
    follow: Kernel
    plan: Kernel
    sum_squares: Kernel
    submit_array: PythonKernel
    step_array: PythonKernel
    observe_row: PythonKernel
    observe_sample: PythonKernel


def _kernels(real: Real) -> Kernels:
    def submit(learner: Address, payload: Address, rows: int, weighted: int, loss: float, now: int) -> int:
        return submit_input(learner_at(learner), Observation(payload, rows, weighted), loss, now, real).value

    def learn_rows(learner: Address, payload: Address, rows: int, weighted: int) -> int:
        return observations.learn_rows(learner_at(learner), Observation(payload, rows, weighted), real)

    def place(learner: Address, step: Address, index: int, goals: Address, share: float) -> int:
        return limits.place(learner_at(learner), step_at(step), index, goals, share, real)

    def follow(learner: Address, now: int) -> int:
        trial.end_if_due(learner_at(learner), now)
        ramp.follow(learner_at(learner), now, real)
        return 0

    def plan(learner: Address) -> int:
        ramp.plan(learner_at(learner), real)
        return 0

    def sum_squares(vector: Address, result: Address, start: int, stop: int) -> int:
        doubles(result)[0] = inputs.sum_squares(pointer(vector, real), start, stop)
        return 0

    def submit_array(learner: Address, payload: np.ndarray, rows: int, weighted: int, loss: float) -> int:
        return call(learner_at(learner).submit, (learner, location(payload), rows, weighted, loss, 0))

    def step_array(learner: Address, gradient: np.ndarray, loss: float) -> int:
        """Checks the array's size and stride here, since in Python that would take longer than the step."""
        if gradient.size != learner_at(learner).size or gradient.strides[0] != gradient.itemsize:
            return NOT_FLAT
        return call(learner_at(learner).submit, (learner, location(gradient), 0, 0, loss, 0))

    def observe_row(learner: Address, regressor: np.ndarray, target: float, payload: Address) -> int:
        """Checks the size as `step_array` does, and joins the regressor and the target in `payload`."""
        size = learner_at(learner).size
        if regressor.size != size or learner_at(learner).targets > 1:
            return NOT_FLAT
        for i in range(size):
            pointer(payload, real)[i] = regressor[i]
        pointer(payload, real)[size] = target
        return call(learner_at(learner).submit, (learner, payload, 1, 0, math.nan, 0))

    def observe_sample(learner: Address, regressor: np.ndarray, targets: np.ndarray, payload: Address) -> int:
        """As `observe_row`, with an array of targets."""
        if regressor.size != learner_at(learner).features or targets.size != learner_at(learner).targets:
            return NOT_FLAT
        for i in range(regressor.size):
            pointer(payload, real)[i] = regressor[i]
        for i in range(targets.size):
            pointer(payload, real)[regressor.size + i] = targets[i]
        return call(learner_at(learner).submit, (learner, payload, 1, 0, math.nan, 0))

    dtype = real.__name__
    array = types.Array(getattr(types, dtype), 1, "C")
    strided = array.copy(layout="A")
    return Kernels(
        Kernel(f"submit_{dtype}", _word(_word, _word, _word, _word, _float, _word), submit),
        Kernel(f"learn_rows_{dtype}", _word(_word, _word, _word, _word), learn_rows),
        Kernel(f"place_{dtype}", _word(_word, _word, _word, _word, _float), place),
        Kernel(f"follow_{dtype}", _word(_word, _word), follow),
        Kernel(f"plan_{dtype}", _word(_word), plan),
        Kernel(f"sum_squares_{dtype}", _word(_word, _word, _word, _word), sum_squares),
        PythonKernel(f"submit_array_{dtype}", _word(_word, array, _word, _word, _float), submit_array),
        PythonKernel(f"step_array_{dtype}", _word(_word, strided, _float), step_array),
        PythonKernel(f"observe_row_{dtype}", _word(_word, strided, _float, _word), observe_row),
        PythonKernel(f"observe_sample_{dtype}", _word(_word, strided, strided, _word), observe_sample),
    )


def _apply_command(learner: Address, command: Address, now: int) -> int:
    result = apply_command(learner_at(learner), command_at(command), now)
    if result == CommandResult.DONE:
        trust.judge_after_command(learner_at(learner))
    return result.value


def _apply_command_from_python(learner: Address, command: Address, now: int) -> int:
    return call(learner_at(learner).apply_command, (learner, command, now))


def _end_ramp(learner: Address, now: int) -> int:
    ramp.end_ramp(learner_at(learner), now)
    return 0


def _see_loss(learner: Address, loss: float, now: int) -> int:
    return 1 if watch.see_loss(learner_at(learner), loss, now) else 0


KERNELS_BY_DTYPE = {"float32": _kernels(np.float32), "float64": _kernels(np.float64)}
APPLY_COMMAND = Kernel("apply_command", _word(_word, _word, _word), _apply_command)
APPLY_COMMAND_FROM_PYTHON = PythonKernel(
    "apply_command_from_python", _word(_word, _word, _word), _apply_command_from_python, blocks=True
)
END_RAMP = Kernel("end_ramp", _word(_word, _word), _end_ramp)
SEE_LOSS = Kernel("see_loss", _word(_word, _float, _word), _see_loss)
