"""The least estimator that the interface allows gets limits, commands and `configure` from the pipeline."""

import numba
import numpy as np
import pytest
from numba import types

from adaptd.native.memory import call, record_view
from adaptd.optim import learner
from adaptd.optim.commands.apply import CommandKind
from adaptd.optim.estimators.interface import Estimator
from adaptd.optim.state.parts import Scratch, Stage
from adaptd.optim.state.records import ADDRESS, COMMON_FIELDS, doubles, element, flags, learner_at, record, step_at
from tests.optim.support import pair

SIGN = record(**COMMON_FIELDS, goals=ADDRESS)
sign_at = record_view(SIGN)


def take_step(address, step_address):
    own, step, changed = learner_at(address), step_at(step_address), 0
    goals = sign_at(own.estimator).goals
    for i in range(own.size):
        doubles(goals)[i] = element(own, own.estimate, i) - step.lr * np.sign(element(own, step.gradient, i))
    for index in range(own.param_count):
        if flags(step.active)[index]:
            changed |= call(own.place, (address, step_address, index, goals, 1.0))
    return changed


class SignDescent(Estimator):
    def __init__(self):
        self.kernel = numba.cfunc(types.int64(types.int64, types.int64))(take_step)

    def stage(self, spec):
        return Stage(SIGN, {"take_step": self.kernel.address}, {}, {"goals": Scratch(spec.layout.size)})

    def effective_lr(self, learner, state, where=slice(None)):
        raise NotImplementedError


def test_an_estimator_needs_only_a_step(monkeypatch):
    estimator = SignDescent()
    monkeypatch.setattr(learner, "estimator_for", lambda optimizer: estimator)
    driven = pair(a={"max_rate": 10.0}, b={"max": 1.5})
    for _ in range(2):
        driven.step([3.0, -7.0], after=0.01)
    assert driven.wait(1.0) == pytest.approx([-0.2, 1.5])
    driven.command(CommandKind.FREEZE, "a")
    driven.adopt(driven.learner.spec)
    driven.step([3.0, 7.0], after=0.01)
    assert driven.wait(1.0) == pytest.approx([-0.2, 0.5])
