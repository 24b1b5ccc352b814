"""An arm's dynamics as a parameter set."""

import copy
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pinocchio

from adaptd.client.tracking import model as tracking
from adaptd.client.values import BY_NAME
from adaptd.models.filters import Differentiator, LowPass, Motion
from adaptd.models.priors import BODY_SIZE, LEVER_M, Params, arm_params, payload_params
from adaptd.models.regressor import Regressor
from adaptd.models.sliding import Sliding
from adaptd.models.urdf import Urdf
from adaptd.protocol.errors import Invalid, listing, quoted
from adaptd.protocol.layout import numbers

_CUTOFF_HZ = 5.0  # above an arm's motion, and below its vibration
_FILLS_S, _FORGETS_S = 0.15, 0.4  # how long that filter takes to settle, and to forget a wrong input
_BATCH_SAMPLES = 128  # at the longest steps that a batch takes, `LowPass.steps` would overflow past 200
_KNOWN, _MEASURED = -2, -1  # the columns after a regressor's: the torque that is not being learned, and the measured


class Rows(NamedTuple):
    """One row for each joint. Its weight is 0 while the joint stands still or its torque is missing."""

    regressor: np.ndarray
    target: np.ndarray
    weights: np.ndarray


class Batch(NamedTuple):
    """The rows of several samples of a log."""

    samples: np.ndarray  # (kept,): their indices in the log
    regressor: np.ndarray  # (kept, joints, elements)
    target: np.ndarray  # (kept, joints)
    weights: np.ndarray  # (kept, joints)
    known: np.ndarray  # (kept, joints): the torque that is not being learned, and so is not in the target


class Arm(tracking.Model):
    """Link inertias, rotor inertias, friction and offsets; or with `payload_of`, only what the last link carries.

        arm = Arm("robot.urdf")
        with client.track("arm", arm) as tracker:
            tracker.add(t, inputs=torque, outputs=(q, dq))
            feedforward = arm.torque(tracker.latest(), q, dq, ddq)

    urdf: a file, or the XML itself
    payload_of: the values of the arm with nothing in its hand, or a file of them
    joints: those to model, in the order of your arrays; by default all but <mimic> joints and a gripper, base first
    locked: positions of joints that do not move; any other joint that is left out is taken to be at 0
    gravity: in the frame of the URDF's root link, m/s²

    A number for each joint is an array in the order of `arm.joints`, or a dict by name. `dq` may be None, and NaN
    stands for a missing number. Use it from one thread.
    """

    def __init__(
        self,
        urdf: str | os.PathLike | Urdf,
        payload_of: Any = None,
        *,
        joints: Sequence[str] | None = None,
        locked: Mapping[str, float] | None = None,
        gravity: Sequence[float] = (0.0, 0.0, -9.81),
    ) -> None:
        self.urdf = urdf if isinstance(urdf, Urdf) else Urdf(urdf)
        self._options: dict[str, Any] = {"joints": joints, "locked": locked, "gravity": gravity}
        self.model = model = self.urdf.model(joints, locked or {})
        self.joints: tuple[str, ...] = tuple(model.names[1:] if joints is None else joints)
        if np.shape(gravity) != (3,) or not np.isfinite(gravity).all():
            raise Invalid(f"gravity needs three finite numbers, not {quoted(gravity)}")
        model.gravity = pinocchio.Motion(np.array(gravity, float), np.zeros(3))

        self.params = arm_params(self.urdf, model, self.joints)
        self._regressor_for = cache(partial(Regressor, model, self.joints, self.flat(self.nominal)))
        self._known: np.ndarray | None = None
        self.payload_link: str | None = None  # in whose frame the payload's moment and inertia are
        if payload_of is not None:
            self._known, last = _flat(_loaded(payload_of), self.params, "payload_of"), self._last_joint()
            self._payload = slice(BODY_SIZE * last, BODY_SIZE * (last + 1))
            self.params = payload_params(self.urdf, model, model.getJointId(self.joints[last]))
            self.payload_link = self.urdf.child(self.joints[last])
        self.torque_units = tuple("N" if self.urdf.is_prismatic(name) else "N·m" for name in self.joints)

    def __reduce__(self) -> tuple:
        """Pickles the arguments, and not Pinocchio's model."""
        return partial(Arm, **self._options), (self.urdf, self._known)

    @property
    def nominal(self) -> dict[str, Any]:
        """The values that the set starts from: the URDF's, or no payload."""
        return {name: copy.copy(param["init"]) for name, param in self.params.items()}

    def spec(self, rate_hz: float) -> dict[str, Any]:
        """A table for `create`."""
        return {"rate_hz": rate_hz, "optimizer": "rls", "params": copy.deepcopy(self.params)}

    def observer(self) -> "ArmObserver":
        return ArmObserver(self)

    def sample(self, inputs: Any, outputs: Any) -> tuple[bytes, bytes]:
        """The inputs are the torques, and the outputs are `(q, dq)`."""
        if not isinstance(outputs, tuple | list | np.ndarray) or len(outputs) != 2 or np.isscalar(outputs[0]):
            raise Invalid("an arm's outputs are the pair (q, dq), where dq may be None")
        state = self._state(outputs[0], outputs[1], inputs)
        return state[2].tobytes(), state[:2].tobytes()

    def rows(self, t: float, q: Any, dq: Any, torque: Any) -> Rows | None:
        """For a loop that calls `observe` or `fit` itself: takes in the sample at `t` seconds, and returns their
        arguments. Returns None for a sample that is of no use, and for 0.3 s after the start or a gap."""
        return self._own_observer.step(float(t), self._state(q, dq, torque))

    def torque(self, p: Any, q: Any, dq: Any, ddq: Any) -> np.ndarray:
        """The whole arm's inverse dynamics with friction, for the set's values `p`: N·m, or N for a prismatic joint."""
        sides = self._sides_at(q, dq, ddq)
        if not np.isfinite(torque := sides[:, :_KNOWN] @ self.flat(p) + sides[:, _KNOWN]).all():
            raise Invalid(f"q, dq and ddq need a finite number for each of {listing(self.joints)}")
        return torque

    def regressor(self, q: Any, dq: Any, ddq: Any) -> np.ndarray:
        """What each of the set's elements adds to each joint's torque, unfiltered."""
        return self._sides_at(q, dq, ddq)[:, :_KNOWN].copy()

    def flat(self, p: Any) -> np.ndarray:
        """Values by name, in the order of the rows' columns."""
        return _flat(p, self.params, "p")

    @cached_property
    def _own_observer(self) -> "ArmObserver":
        return ArmObserver(self)

    def _state(self, q: Any, dq: Any, torque: Any) -> np.ndarray:
        velocity = np.full(len(self.joints), math.nan) if dq is None else self._by_joint(dq, "dq")
        return np.array((self._by_joint(q, "q"), velocity, self._by_joint(torque, "torque")))

    def _sides_at(self, q: Any, dq: Any, ddq: Any) -> np.ndarray:
        return self._sides(self._by_joint(q, "q"), self._by_joint(dq, "dq"), self._by_joint(ddq, "ddq"))

    def _sides(self, q: np.ndarray, dq: np.ndarray, ddq: np.ndarray) -> np.ndarray:
        """The set's regressor, and then the columns `_KNOWN` and `_MEASURED`. It is valid until the next call.

        The arguments may have a first axis of samples.
        """
        whole = self._regressor_for(q.shape[:-1])
        whole.update(q, dq, ddq)
        if self._known is None:
            return whole.sides
        # A payload adds to the load on each gear, and so to its friction.
        geared = 1.0 + self._known[whole.load_frictions] * np.sign(dq * whole.load)
        sides = np.zeros((*q.shape, BODY_SIZE + 2))
        sides[..., :_KNOWN] = whole.sides[..., self._payload] * geared[..., None]
        sides[..., _KNOWN] = whole.sides[..., :_KNOWN] @ self._known
        return sides

    def _by_joint(self, given: Any, what: str) -> np.ndarray:
        if type(given) is not np.ndarray and isinstance(given, Mapping):
            given = [given.get(name, math.nan) for name in self.joints]
        array = np.asarray(given if type(given) is np.ndarray else numbers(given, what), float)
        if array.shape != (len(self.joints),):
            raise Invalid(f"{what} needs one number for each of {listing(self.joints)}, not shape {array.shape}")
        return array

    def _last_joint(self) -> int:
        ends = [name for name in self.joints if len(self.model.subtrees[self.model.getJointId(name)]) == 1]
        if len(ends) > 1:
            raise self.urdf.invalid(
                f"a payload needs one last link, but the arm ends in {listing(ends)}; name its joints"
            )
        return self.joints.index(ends[0])


class ArmObserver(tracking.Observer):
    """Filters one stream of an arm's samples into rows."""

    def __init__(self, arm: Arm) -> None:
        prismatic = np.array([arm.urdf.is_prismatic(name) for name in arm.joints])
        self._arm, self._levers = arm, np.where(prismatic, LEVER_M, 1.0)
        self._differentiator = Differentiator(~prismatic)
        self.known_torque = np.zeros(prismatic.size)  # the empty arm's, which the last step subtracted from its targets

    def rows(self, samples: tracking.Samples, values: np.ndarray) -> tracking.Rows:
        states = np.hstack([samples.outputs, samples.inputs]).reshape(samples.t.size, 3, -1)
        found = list(filter(None, map(self.step, samples.t.tolist(), states)))
        if not found:
            return tracking.Rows(np.empty((0, self._levers.size, values.size)), *np.empty((2, 0, self._levers.size)))
        return tracking.Rows(*map(np.array, zip(*found, strict=True)))

    def restart(self) -> None:
        """Nothing to do: the filters find gaps by themselves, and bridge the short ones."""

    def step(self, t: float, state: np.ndarray) -> Rows | None:
        """`state` has a row each of positions, velocities and torques. It is changed and kept."""
        if (motion := self._differentiator.step(t, state)) is None:
            return None
        sides = self._arm._sides(motion.position, motion.velocity, motion.acceleration)
        sides[:, _MEASURED] = motion.torque
        if not motion.age:
            self._filter = LowPass(_CUTOFF_HZ, np.zeros(sides.size))
            self._sliding, self._lost_at = Sliding(self._levers, motion.position), dict[int, float]()
        # The same filter on both sides keeps the equation true, whatever it does to the signals.
        sides = self._filter.step(motion.seconds, sides.ravel()).reshape(sides.shape)
        weights = self._sliding.step(motion)
        for joint in motion.torque_lost:
            self._lost_at[joint] = motion.age
        for joint, age in self._lost_at.items():
            weights[joint] *= motion.age > age + _FORGETS_S
        if motion.age < _FILLS_S:
            return None
        self.known_torque = sides[:, _KNOWN]
        return Rows(sides[:, :_KNOWN], sides[:, _MEASURED] - self.known_torque, np.array(weights))

    def batches(self, times: np.ndarray, states: np.ndarray, every: int) -> Iterator[Batch]:
        """What `step` would give for one in `every` samples of a whole log, in less time."""
        for start in range(0, times.size, _BATCH_SAMPLES):
            samples = np.arange(start, min(start + _BATCH_SAMPLES, times.size))
            if motion := self._differentiator.steps(times[samples], states[samples]):
                yield self._batch(samples, motion, np.flatnonzero((samples % every == 0) & (motion.age >= _FILLS_S)))
                continue
            stepped = zip(samples, map(self.step, times[samples].tolist(), states[samples]), strict=True)
            if found := [(k, *rows, self.known_torque) for k, rows in stepped if rows and k % every == 0]:
                yield Batch(*map(np.array, zip(*found, strict=True)))

    def _batch(self, samples: np.ndarray, motion: Motion, kept: np.ndarray) -> Batch:
        sides = self._arm._sides(motion.position, motion.velocity, motion.acceleration)
        sides[..., _MEASURED] = motion.torque
        sides = self._filter.steps(motion.seconds, sides.reshape(samples.size, -1), kept).reshape(-1, *sides.shape[1:])
        weights, known = self._sliding.steps(motion), sides[..., _KNOWN]
        for joint, age in self._lost_at.items():
            weights[:, joint] *= motion.age > age + _FORGETS_S
        return Batch(samples[kept], sides[..., :_KNOWN], sides[..., _MEASURED] - known, weights[kept], known)


def _loaded(values: Any) -> Any:
    if not isinstance(values, str | os.PathLike):
        return values
    from adaptd.client.transfer.value_files import read_json, read_npz  # pydantic is slow to import

    read = read_npz if Path(values).suffix.lower() == ".npz" else read_json
    try:
        return {name: entry.value for name, entry in read(Path(values)).params.items()}
    except (Invalid, OSError) as error:
        raise Invalid(f"{values}: {getattr(error, 'strerror', error)}") from None


def _flat(values: Any, params: Params, what: str) -> np.ndarray:
    sizes = [len(param["init"]) if isinstance(param["init"], list) else 1 for param in params.values()]
    if isinstance(values, BY_NAME):
        try:
            values = np.concatenate([values[name] for name in params], axis=None)
        except KeyError:
            missing = listing(name for name in params if name not in values)
            raise Invalid(f"{what} lacks {missing}; is it of this arm, with the same joints?") from None
    flat = np.array(numbers(values, what), float)
    if flat.shape != (sum(sizes),) or not np.isfinite(flat).all():
        raise Invalid(f"{what} needs {sum(sizes)} finite numbers for this arm, and has shape {flat.shape}")
    return flat
