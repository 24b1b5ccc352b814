"""The compiled learner on a NumPy array of your own, with no daemon."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from adaptd.native.memory import address_of
from adaptd.optim.learner import Learner
from adaptd.optim.pipeline.kernels import KERNELS_BY_DTYPE, NOT_FLAT
from adaptd.protocol.errors import Invalid
from adaptd.protocol.frames import Reason, refusal
from adaptd.protocol.layout import converted, numbers
from adaptd.protocol.observations import observation_payload
from adaptd.schema.optimizers import OPTIMIZER_KEYS
from adaptd.schema.params import PER_ELEMENT
from adaptd.schema.sets import SetSpec

_PARAM_KEYS = {*PER_ELEMENT, "log"} - {"init"}


class Optimizer:
    """Updates `x`, a contiguous float32 or float64 array, in place.

        optimizer = Optimizer(x, "adam", lr=1e-2, min=0.0, max=5.0, clip_norm=1.0)
        optimizer.step(gradient)

    `settings` are those of an optimizer, a parameter and a set. Each gradient counts as `1 / rate_hz`
    seconds, and `rate_hz` is 1 unless given. It is the textbook rule: `screen` is off unless given.
    """

    def __init__(self, x: np.ndarray, name: str = "adam", **settings: Any) -> None:
        usable = isinstance(x, np.ndarray) and x.dtype in (np.float32, np.float64)
        if not (usable and x.flags.c_contiguous and x.flags.writeable):
            raise Invalid("x is updated in place, so it must be a writable, contiguous float32 or float64 array")
        optimizer = {key: settings.pop(key) for key in OPTIMIZER_KEYS & settings.keys()}
        limits = {key: settings.pop(key) for key in _PARAM_KEYS if key in settings}
        table = {
            "rate_hz": 1,
            "screen": False,
            **settings,
            "optimizer": {"name": name, **optimizer},
            "params": {"x": {"init": x.copy(), "min": -math.inf, "max": math.inf, **limits}},
            "dtype": x.dtype.name,
            "clock": "steps",
        }
        self.x = x
        self._learner = learner = Learner(SetSpec.check(table))
        x.ravel()[:] = learner.state.output
        for key in ("output",) if learner.spec.has_separate_output else ("output", "goal", "estimate"):
            learner.record[key] = address_of(x)
        self._memory = x.data  # keeps the array from being resized under the compiled code
        self._dtype, self._shape, self._address = x.dtype, x.shape, learner.address
        kernels = KERNELS_BY_DTYPE[x.dtype.name]
        self._submit, self._step = kernels.submit_array.function, kernels.step_array.function
        self._observe_row, self._observe_sample = kernels.observe_row.function, kernels.observe_sample.function
        self._row = np.empty(learner.spec.features + learner.spec.targets, x.dtype)
        self._row_address = address_of(self._row)

    def step(self, gradient: Any, loss: float = math.nan) -> np.ndarray:
        """Takes one step and returns `x`, or raises `Refused` and changes nothing."""
        reason = NOT_FLAT
        if type(gradient) is ndarray and gradient.dtype is self._dtype and gradient.ndim == 1:
            reason = self._step(self._address, gradient, loss)
            if not reason:
                return self.x
        if reason == NOT_FLAT:
            gradient = converted(numbers(gradient, "the gradient"), self._dtype)
            fits = gradient.shape in (self._shape, (self.x.size,))
            reason = self._submit(self._address, gradient.ravel(), 0, 0, loss) if fits else Reason.WRONG_SIZE
        if reason:
            raise refusal("x", reason)
        return self.x

    def observe(self, regressor: Any, target: Any, weights: Any = None) -> np.ndarray:
        """Takes one step on rows of `target ≈ regressor @ x`."""
        reason = NOT_FLAT
        if type(regressor) is ndarray and regressor.dtype is self._dtype and regressor.ndim == 1 and weights is None:
            if isinstance(target, float):
                reason = self._observe_row(self._address, regressor, target, self._row_address)
            elif type(target) is ndarray and target.dtype is self._dtype and target.ndim == 1:
                reason = self._observe_sample(self._address, regressor, target, self._row_address)
        if reason == NOT_FLAT:
            spec = self._learner.spec
            payload, rows = observation_payload(regressor, target, weights, spec.features, self._dtype, spec.targets)
            reason = self._submit(self._address, payload, rows, weights is not None, math.nan)
        if reason:
            raise refusal("x", reason)
        return self.x

    @property
    def steps(self) -> int:
        return int(self._learner.state.progress["steps"])

    @property
    def effective_lr(self) -> np.ndarray:
        """What multiplied each element's gradient (or its running mean) in the last step."""
        return self._learner.estimator.effective_lr(self._learner, self._learner.state).reshape(self._shape)
