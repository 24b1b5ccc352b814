"""What all models that are learned by simulating them share."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from adaptd.client.tracking.model import Model, ModelFailed, Observer, Samples
from adaptd.client.values import BY_NAME
from adaptd.models.angles import Angles
from adaptd.protocol.errors import Invalid, listing, quoted
from adaptd.protocol.layout import numbers
from adaptd.schema.sets import SetSpec

_STEP = 1e-6  # of a number's size, for a slope by a forward difference
_DELAY_STEP = 1e-2  # of the time between samples


class Simulation(NamedTuple):
    """What `simulate` returns, with a row for each stamp. Rows are NaN from where it diverged."""

    states: np.ndarray  # (samples, states)
    outputs: np.ndarray  # (samples, outputs)
    by_values: np.ndarray | None = None  # (samples, outputs, elements): d outputs / d values
    by_state: np.ndarray | None = None  # (samples, outputs, states): d outputs / d first state


class Members(NamedTuple):
    """Copies of a model for slopes by differences. The first is the model itself, and each other has one number moved:
    each state, then each element, and last the time at which inputs act."""

    offsets: np.ndarray  # (members, states), to add to the state
    values: np.ndarray  # (members, elements)
    delays: np.ndarray  # (members,)
    steps: np.ndarray  # (members - 1,): how far that number was moved

    def slopes(self, results: np.ndarray) -> np.ndarray:
        """From (samples, members, size) to (samples, size, members - 1)."""
        return (results[:, 1:] - results[:, :1]).transpose(0, 2, 1) / self.steps


class Simulated(Model):
    """A subclass says how its state advances, and what is measured of it."""

    needs_every_input = True

    def __init__(self, params: Mapping[str, Any], state: np.ndarray, delay: str | None) -> None:
        spec = SetSpec.check({"rate_hz": 1.0, "optimizer": "rls", "params": params})
        self.params, self.layout, self.state = copy.deepcopy(dict(params)), spec.layout, state
        self.init, self.low, self.high, scale = (
            np.concatenate(
                [np.broadcast_to(param.flat(key), param.size) for param in spec.params.values()], dtype=float
            )
            for key in ("init", "min", "max", "scale")
        )
        self.spans = np.where(np.isfinite(self.high - self.low) & (self.high > self.low), self.high - self.low, scale)
        self.delay_element: int | None = None
        if delay is not None:
            if not isinstance(delay, str) or delay not in self.layout.fields:
                raise Invalid(f"delay must name one of the parameters {listing(self.params)}, not {quoted(delay)}")
            self.delay_element, stop, _, _ = self.layout.fields[delay]
            if stop != self.delay_element + 1 or not np.isfinite(self.delay(self.high) - self.delay(self.low)):
                raise Invalid(f"the delay {quoted(delay)} must be one number, with a finite min and max")

    @abstractmethod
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
        """Simulates groups of members, each group from the stamp `t[starts[group]]` over `count` more stamps.

        Takes states (groups, members, states), values (members, elements) and delays (members,).
        Returns (groups, members, count, states), which is NaN from where a simulation diverged.
        """

    @abstractmethod
    def measure(self, inputs: np.ndarray, states: np.ndarray, values: np.ndarray) -> np.ndarray:
        """From inputs and states (groups, members, ·) and values (members, elements) to (groups, members, outputs)."""

    def observer(self) -> Observer:
        from adaptd.models.warm_up import WarmUp  # which imports this module

        return WarmUp(self)

    def flat(self, values: Any = None) -> np.ndarray:
        """Values by name, in the order of the rows' columns. Those that are left out are at `init`."""
        flat = self.init.copy()
        if isinstance(values, BY_NAME):
            self.layout.scatter(dict(values), flat)
        elif values is not None:
            flat = np.array(numbers(values, "values"), float)
        if flat.shape != self.init.shape or not np.isfinite(flat).all():
            raise Invalid(f"values needs {self.init.size} finite numbers for {listing(self.params)}")
        return flat

    def sizes(self, values: np.ndarray) -> np.ndarray:
        """Each element's magnitude, to compare its moves with. If it may be 0, a tenth of its range at least."""
        return np.maximum(np.abs(values), np.where((self.low > 0) | (self.high < 0), 0.0, self.spans / 10))

    def delay(self, values: np.ndarray) -> float:
        return 0.0 if self.delay_element is None else float(values[self.delay_element])

    def simulate(self, t: Any, inputs: Any, values: Any = None, state: Any = None, slopes: bool = False) -> Simulation:
        """Runs the model open loop from `state` at `t[0]`. Each row of `inputs` holds until the next stamp."""
        t, inputs = _checked_log(t, inputs)
        values = self.flat(values)
        state = self.state if state is None else np.array(numbers(state, "state"), float).ravel()
        if state.shape != self.state.shape:
            raise Invalid(f"state needs {self.state.size} numbers, not {state.size}")
        self.check_inputs(inputs[0])
        members = self.members(values, np.abs(state), t)
        members = Members(*(part[: -1 if slopes else 1] for part in members))
        first = (state + members.offsets)[None]
        later = self.advance(t, inputs, np.zeros(1, np.int64), len(t) - 1, first, members.values, members.delays)
        states = np.concatenate([first, later[0].transpose(1, 0, 2)])
        outputs = self.measure(delayed(t, inputs, t, members.delays), states, members.values)
        if not slopes:
            return Simulation(states[:, 0], outputs[:, 0])
        both = members.slopes(outputs)
        return Simulation(states[:, 0], outputs[:, 0], both[..., state.size :], both[..., : state.size])

    def check_inputs(self, inputs: np.ndarray) -> None:
        """Raises `Invalid` if the model cannot take a sample's inputs."""

    def first_state(self, samples: Samples, values: Any = None, guess: np.ndarray | None = None) -> np.ndarray:
        """The guess, moved as little as will make it agree with the first measured value of each output."""
        values, state = self.flat(values), np.array(self.state if guess is None else guess)
        measured = samples.outputs[np.argmax(np.isfinite(samples.outputs), axis=0), np.arange(samples.outputs.shape[1])]
        known, count = np.isfinite(measured), state.size + 1
        inputs = np.tile(np.asarray(samples.inputs[0], float), (1, count, 1))
        best, least, move = state, np.inf, np.zeros(state.size)
        for _ in range(20 if state.size and known.any() else 0):  # Gauss-Newton, halving a move that does not help
            steps = _STEP * np.maximum(np.abs(state), 1.0)
            states = (state + np.vstack([np.zeros(state.size), np.diag(steps)]))[None]
            outputs = self.measure(inputs, states, np.tile(values, (count, 1)))[0][:, known]
            error = measured[known] - outputs[0]
            if np.isfinite(outputs).all() and error @ error < least:
                best, least = state, error @ error
                move = np.linalg.lstsq((outputs[1:] - outputs[0]).T / steps, error, rcond=1e-6)[0]
            else:
                move = move / 2
            if (np.abs(move) <= 1e-3 * steps).all():
                break
            state = best + move
        return best

    def residuals(self, measured: np.ndarray, simulated: np.ndarray, angles: Angles | None = None) -> np.ndarray:
        """Measured minus simulated, (samples, outputs). An angle that wraps is compared the short way round."""
        if angles is None:
            angles = Angles(measured.shape[1])
            angles.watch(measured)
        return angles.wrapped(measured - simulated)

    def members(self, values: np.ndarray, state_sizes: np.ndarray, t: np.ndarray) -> Members:
        states, elements = state_sizes.size, values.size
        delay_step = _DELAY_STEP * (t[-1] - t[0]) / (len(t) - 1) if len(t) > 1 else _STEP
        value_steps = _STEP * self.sizes(values)
        if self.delay_element is not None:
            value_steps[self.delay_element] = delay_step
        value_steps[values + value_steps > self.high] *= -1  # the model need not hold outside its bounds
        steps = np.concatenate([_STEP * np.maximum(state_sizes, 1e-2), value_steps, [delay_step]])
        moves = np.eye(len(steps) + 1, len(steps), -1) * steps
        moved = values + moves[:, states : states + elements]
        delays = moves[:, -1] + (0.0 if self.delay_element is None else moved[:, self.delay_element])
        return Members(moves[:, :states], moved, delays, steps)


def delayed(t: np.ndarray, inputs: np.ndarray, at: np.ndarray, delays: np.ndarray) -> np.ndarray:
    """The inputs that act at the times `at`, as (times, delays, inputs).

    They are interpolated between stamps, or an output that depends on them would have no slope by the delay.
    """
    result = np.empty((len(at), len(delays), inputs.shape[1]))
    for i in range(inputs.shape[1]):
        result[..., i] = np.interp(at[:, None] - delays, t, inputs[:, i])
    return result


def require_finite(*results: np.ndarray) -> None:
    if not all(np.isfinite(result).all() for result in results):
        raise ModelFailed("the simulation diverged, or the model gave no finite numbers")


def _checked_log(t: Any, inputs: Any) -> tuple[np.ndarray, np.ndarray]:
    t, inputs = np.array(numbers(t, "t"), float), np.array(numbers(inputs, "inputs"), float, order="C")
    if t.ndim != 1 or not t.size or not np.isfinite(t).all() or (np.diff(t) <= 0).any():
        raise Invalid("t must be a list of stamps that rise")
    if inputs.ndim not in (1, 2) or len(inputs) != len(t):
        raise Invalid(f"inputs needs a row for each of {len(t):,} stamps, not shape {inputs.shape}")
    return t - t[0], inputs[:, None] if inputs.ndim == 1 else inputs
