"""The screen holds back inputs that would teach the wrong values: glitches, and what a parked machine sends.

They are counted, but not reported to the sender as refused. `rows.py` judges an observation's rows, with `spikes.py`
for glitches and `stays.py` for standing still. `gradients.py` judges each element of a gradient.
"""

import numpy as np
from numba import types

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Real, Record, call, location
from adaptd.optim.check.rows import copies_rows
from adaptd.optim.screen import gradients, rows
from adaptd.optim.screen.gradients import ALL_HELD, SOME_HELD, gradient_screen_at
from adaptd.optim.screen.rows import row_screen_at
from adaptd.optim.state.parts import Stage
from adaptd.optim.state.records import estimator_at, learner_at
from adaptd.schema.sets import SetSpec

_word, _float = types.int64, types.float64


def _judge_rows(learner: Address, table: Address, count: int, seconds: float) -> int:
    rows.judge(learner_at(learner), table, count, seconds)
    return 0


def _gradient_kernel(real: Real) -> Kernel:
    def judge(learner: Address, gradient: Address, square_norms: Address, seconds: float) -> int:
        return gradients.judge(learner_at(learner), gradient, square_norms, seconds, real)

    return Kernel(f"screen_gradient_{real.__name__}", _word(_word, _word, _word, _float), judge)


_ROWS = Kernel("screen_rows", _word(_word, _word, _word, _float), _judge_rows)
_GRADIENTS = {real.__name__: _gradient_kernel(real) for real in (np.float32, np.float64)}


def stages(spec: SetSpec, absorbs_rows: bool, notices_changes: bool) -> dict[str, Stage]:
    if not spec.screen:
        return {}
    found = {} if absorbs_rows else {"gradient_screen": gradients.stage(spec, _GRADIENTS[spec.dtype])}
    if copies_rows(spec):
        found["row_screen"] = rows.stage(spec, _ROWS, notices_changes)
    return found


@compiled
def judge_rows(learner: Record, table: Address, count: int, seconds: float) -> None:
    """Gives each row its verdict."""
    call(row_screen_at(learner.row_screen).judge, (location(learner), table, count, seconds))


@compiled
def judge_gradient(learner: Record, gradient: Address, square_norms: Address, seconds: float) -> tuple[int, Address]:
    """Returns a bit for each reason to hold something back, and flags for the elements: 0 for none, -1 for all."""
    own = gradient_screen_at(learner.gradient_screen)
    outcome = call(own.judge, (location(learner), gradient, square_norms, seconds))
    return outcome & (SOME_HELD - 1), -1 if outcome & ALL_HELD else own.held if outcome & SOME_HELD else 0


@compiled
def expect_change(learner: Record) -> None:
    if learner.row_screen:
        rows.end_rests(learner)
    expect_other_errors(learner)


@compiled
def expect_other_errors(learner: Record) -> None:
    """Restarts the screen's levels after a command has moved the values, since the next errors will differ."""
    # An estimator that reports its uncertainty needs no restart: that has just grown, and excuses the larger errors.
    if learner.row_screen and not estimator_at(learner.estimator).prediction_variance:
        rows.restart_gates(learner)
    if learner.gradient_screen:
        gradients.after_move(learner)
