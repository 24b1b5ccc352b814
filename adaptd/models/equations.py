"""Models that are written as Python functions."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from adaptd.client.tracking.model import ModelFailed, Observer
from adaptd.models.functions import Function
from adaptd.models.integrator import evaluate_all, integrate
from adaptd.models.simulated import Simulated
from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.layout import numbers


class _Functions(Simulated):
    def __init__(
        self,
        change: Callable[..., Any] | None,
        output: Callable[..., Any] | None,
        params: Mapping[str, Any],
        state: np.ndarray,
        delay: str | None,
    ) -> None:
        super().__init__(params, state, delay)
        self._change = Function(change, "change", self.layout, state.size) if state.size else None
        self._output = None if output is None and state.size else Function(output, "output", self.layout, state.size)
        self._outputs: int | None = None if self._output else state.size

    @property
    def why_not_compiled(self) -> str | None:
        """Why Numba cannot compile the model, which then runs as Python. None if it can."""
        reasons = [function.why_not_compiled for function in (self._change, self._output) if function]
        return next(filter(None, reasons), None)

    def observer(self) -> Observer:
        _ = self.why_not_compiled, integrate.loaded, evaluate_all.loaded  # compiles now, and not while samples wait
        return super().observer()

    def check_inputs(self, inputs: np.ndarray) -> None:
        size = self._change.result_size(self.state, inputs, self.init) if self._change else None
        if size not in (None, self.state.size):
            raise Invalid(f"change(x, u, p) must return a rate for each of {self.state.size} states, not {size}")
        if self._output and (size := self._output.result_size(self.state, inputs, self.init)) is not None:
            self._outputs = size

    def check(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        self.check_inputs(inputs)
        if self._outputs not in (None, outputs.size):
            advice = "give NaN for what is not measured" + ("" if self._output else ", or give the model an output")
            raise Invalid(f"the model has {self._outputs} outputs, but the sample has {outputs.size}; {advice}")
        self._outputs = outputs.size

    def advance(
        self,
        t: np.ndarray,
        inputs: np.ndarray,
        starts: np.ndarray,
        count: int,
        states: np.ndarray,
        values: np.ndarray,
        delays: np.ndarray,
    ) -> np.ndarray:
        out = np.full((*states.shape[:2], count, self.state.size), math.nan)
        if self._change:
            with self._change.address() as change:
                integrate(change, t, inputs, starts, states, values, delays, out)
        return out

    def measure(self, inputs: np.ndarray, states: np.ndarray, values: np.ndarray) -> np.ndarray:
        if not self._output:
            return states
        if self._outputs is None:
            self._outputs = self._output.result_size(states[0, 0], inputs[0, 0], values[0])
        if self._outputs is None:
            raise ModelFailed("the model's output raised an exception at the first sample")
        out = np.empty((*states.shape[:2], self._outputs))
        with self._output.address() as output:
            evaluate_all(output, inputs, np.ascontiguousarray(states), values, out)
        return out


class Dynamics(_Functions):
    """A machine with a state: dx/dt = change(x, u, p), of which output(x, u, p) is measured.

    change, output: take the state and the inputs as arrays, and the values by name. Without `output`, x is measured
    params: a config's table, with `init`, `min` and `max` for each parameter
    state: a first guess
    delay: names the parameter that holds the seconds by which inputs act late
    """

    def __init__(
        self,
        change: Callable[..., Any],
        params: Mapping[str, Any],
        state: Any,
        output: Callable[..., Any] | None = None,
        delay: str | None = None,
    ) -> None:
        guess = np.array(numbers(state, "state"), float, ndmin=1)
        if guess.ndim != 1 or not guess.size or not np.isfinite(guess).all():
            raise Invalid(f"state must be a list of finite numbers, not {quoted(state)}; without one, use Equation")
        super().__init__(change, output, params, guess, delay)


class Equation(_Functions):
    """A machine without a state, of which output(u, p) is measured. The arguments are as for `Dynamics`."""

    has_state = False

    def __init__(self, output: Callable[..., Any], params: Mapping[str, Any]) -> None:
        super().__init__(None, output, params, np.zeros(0), None)
