import ctypes
import math
from functools import cache

import numpy as np

from adaptd.optim import Optimizer
from adaptd.optim.commands.apply import CommandKind, CommandResult
from adaptd.optim.learner import Learner
from adaptd.optim.state.records import Screened
from adaptd.protocol.frames import Reason
from adaptd.protocol.layout import converted
from adaptd.protocol.observations import observation_payload
from adaptd.schema.sets import SetSpec

WORD = ctypes.c_int64
FOLLOW = cache(ctypes.CFUNCTYPE(WORD, WORD, WORD))
SUBMIT = cache(ctypes.CFUNCTYPE(WORD, WORD, ctypes.c_char_p, WORD, WORD, ctypes.c_double, WORD))


class Driven:
    """Drives a learner as the engine does, on a clock that the test moves."""

    def __init__(self, table):
        self.now = 10**9
        self._drive(Learner(SetSpec.check(table)))
        for stamp in ("clock", "input_at", "watched_at", "ramp_started"):
            self.record("stamps")[stamp] = self.now

    def record(self, name):
        return self.learner.state.record(name)

    progress = property(lambda self: self.learner.state.progress)
    tripped = property(lambda self: self.record("trip")["cause"])
    knowledge = property(lambda self: self.learner.estimator.knowledge(self.learner, self.learner.state))
    std = property(lambda self: self.knowledge.uncertainty.std)
    screened = property(lambda self: {r.name.lower(): n for r in Screened if (n := self.progress["screened"][r])})
    output = property(lambda self: self.learner.state.output.copy())
    estimate = property(lambda self: self.learner.state.arrays["estimate"].copy())

    def _drive(self, learner):
        self.learner, self._shape = learner, (learner.spec.features, learner.dtype, learner.spec.targets)
        self._follow, self._submit = FOLLOW(int(learner.record["follow"])), SUBMIT(int(learner.record["submit"]))

    def submit(self, payload, rows, weighted, loss=math.nan):
        return Reason(self._submit(self.learner.address, payload.tobytes(), rows, weighted, loss, self.now))

    def wait(self, seconds):
        """Lets time pass, and publishes."""
        self.now += round(seconds * 1e9)
        self._follow(self.learner.address, self.now)
        return self.output

    def step(self, gradient, loss=math.nan, after=0.0):
        self.now += round(after * 1e9)
        return self.submit(converted(np.asarray(gradient, float), self.learner.dtype), 0, 0, loss)

    def observe(self, regressor, target, weights=None, after=0.0):
        self.now += round(after * 1e9)
        payload, rows = observation_payload(regressor, target, weights, *self._shape)
        return self.submit(payload, rows, weights is not None)

    def command(self, kind, *names, values=None, **flags):
        if kind == CommandKind.RESET:
            command = self.learner.reset_command(names)
        elif kind == CommandKind.ASSIGN:
            command = self.learner.assign_command(
                names, self.learner.inside(np.array(values, self.learner.dtype)), **flags
            )
        else:
            command = self.learner.hold_command(kind, names, **flags)
        return self.learner.apply(command, self.now)

    def adopt(self, spec):
        successor = Learner(spec)
        outcome = successor.apply(successor.adopt_command(self.learner), self.now)
        if outcome == CommandResult.DONE:
            self._drive(successor)
        return outcome


def pair(optimizer=None, a=None, b=None, **settings):
    """A set of two scalars, "a" and "b"."""
    param = {"init": 0.0, "min": -100.0, "max": 100.0}
    params = {"a": {**param, **(a or {})}, "b": {**param, **(b or {})}}
    return Driven({"rate_hz": 100, "optimizer": optimizer or {"name": "sgd", "lr": 1}, "params": params, **settings})


def not_finite(state):
    """The names of the parts and fields that hold a NaN or an infinity."""
    fields = [(name, key) for name, array in state.arrays.items() for key in array.dtype.names or [...]]
    return [(name, key) for name, key in fields if not np.isfinite(state.arrays[name][key]).all()]


class Fit:
    """The default `rls` on the steps clock, with only `init` and the bounds unless the test says more."""

    def __init__(self, init, low, high, rate_hz, rule="rls", **settings):
        x = np.array(init, float)
        limits = {key: np.broadcast_to(np.array(bound, float), x.shape) for key, bound in (("min", low), ("max", high))}
        self.optimizer = Optimizer(x, rule, screen=True, rate_hz=rate_hz, **limits, **settings)
        self.learner = self.optimizer._learner

    changes = property(lambda self: self.learner.state.progress["changes"])
    misfit = property(lambda self: self.learner.state.record("fit_state")["misfit"])
    std = property(lambda self: self.learner.estimator.knowledge(self.learner, self.learner.state).uncertainty.std)

    def path(self, regressors, targets, *weights):
        """The values after each call. A flat `regressors` is one column."""
        regressors = np.reshape(regressors, (-1, 1)) if np.ndim(regressors) == 1 else regressors
        return np.array(
            [self.optimizer.observe(*call).copy() for call in zip(regressors, targets, *weights, strict=True)]
        )

    def end(self, *calls):
        return self.path(*calls)[-1]
