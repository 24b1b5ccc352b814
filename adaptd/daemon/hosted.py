"""A set that an engine is serving, as the control plane handles it."""

import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from adaptd.engine.contents import Content, packed_order, packed_settings
from adaptd.engine.engine import Command, Engine
from adaptd.engine.records import GONE, SET, Action
from adaptd.engine.ring import Ring
from adaptd.native.memory import address_of
from adaptd.optim.learner import Learner
from adaptd.optim.orders import Order, Outcome, Verb
from adaptd.optim.state import State
from adaptd.protocol.errors import Invalid, Refused, quoted
from adaptd.protocol.frames import OUTPUT_BYTES, OUTPUT_RECORD, refusal
from adaptd.protocol.layout import numbers
from adaptd.protocol.params import largest_value, require
from adaptd.protocol.sets import SetSpec
from adaptd.protocol.uncertainty import Uncertainty


class Capture(NamedTuple):
    """A set at one instant between two steps. Use `learner` for its settings only: its state moves on."""

    name: str
    learner: Learner
    state: State
    traffic: Any  # its SET record

    @property
    def uncertainty(self) -> Uncertainty | None:
        knowledge = self.learner.estimator.knowledge(self.learner, self.state)
        return knowledge.uncertainty if knowledge else None


class Reading(NamedTuple):
    frame: np.ndarray  # a values frame, as bytes
    header: Any
    values: np.ndarray


class HostedSet:
    """Any thread may call it."""

    def __init__(
        self, name: str, set_id: int, engine: Engine, learner: Learner, declared: SetSpec, origin: str
    ) -> None:
        self.name, self.set_id, self.engine, self.learner = name, set_id, engine, learner
        self.declared = declared  # as the config or `create` gave it, without live changes
        self.origin = origin  # "config" or "create"
        self.revision = 0  # counts changes of settings
        self.lock = threading.RLock()
        self.ring: Ring | None = None  # its flight recorder
        engine.run([Command(Action.INSTALL, set_id, learner.address)])

    @property
    def spec(self) -> SetSpec:
        return self.learner.spec

    def read(self) -> Reading:
        return self._run(Action.READ)[1]

    def frozen_elements(self) -> np.ndarray:
        """One flag for each element. It takes no lock, since `freeze` must not wait for one."""
        return self.learner.state.arrays["frozen"].astype(bool)

    def submit(self, frame: bytes) -> Reading:
        reason, reading = self._run(Action.SUBMIT, address_of(np.frombuffer(frame, np.uint8)), len(frame))
        if reason:
            raise refusal(self.name, reason)
        return reading

    def freeze(self, names: Collection[str]) -> Reading:
        return self._obey(self.learner.hold_order(Verb.FREEZE, names))

    def resume(self, names: Collection[str], clear_guard: bool) -> Reading:
        return self._obey(self.learner.hold_order(Verb.RESUME, names, clear_guard=clear_guard))

    def reset(self, names: Collection[str], immediate: bool) -> Reading:
        with self.lock:
            return self._obey(self.learner.reset_order(names, immediate))

    def assign(self, values: Any, immediate: bool, uncertainty: Uncertainty | None = None) -> Reading:
        """Values are as sure as their `std` says, unless `uncertainty` says otherwise."""
        with self.lock:
            names, flat = self.checked(values)
            return self._obey(self.learner.assign_order(names, flat, immediate, uncertainty))

    def checked(self, values: Any) -> tuple[list[str], np.ndarray]:
        """The names that `values` gives, and a flat vector that holds them, provided that they fit."""
        spec, layout = self.spec, self.spec.layout
        if not isinstance(values, Mapping):
            given = numbers(values, "the values").ravel()
            if given.size != layout.size:
                raise Invalid(f"set {quoted(self.name)} has {layout.size} elements, not {given.size}", "wrong_size")
            values = layout.split(given)
        if not values:
            raise Invalid("there are no values to assign")
        flat = np.zeros(layout.size)
        names = layout.scatter(values, flat)
        for name in names:
            part, param = flat[slice(*layout.fields[name][:2])], spec.params[name]
            part = part if param.dimensions else part[0]
            try:
                require(abs(part) <= largest_value(spec.numpy_dtype), f"{{}} is not a finite {spec.dtype}", part)
                for key, word, inside in (("min", "below", np.greater_equal), ("max", "above", np.less_equal)):
                    # A float32 value at its bound may lie just outside the bound as written.
                    with np.errstate(over="ignore"):
                        rounded = inside(part.astype(spec.dtype), np.asarray(param.flat(key), spec.dtype))
                    require(rounded, f"{{}} is {word} {key} {{}}", part, param.flat(key))
            except ValueError as error:
                raise Invalid(f"parameter {quoted(name)}: {error}", "out_of_bounds") from None
        return names, self.learner.inside(flat.astype(spec.dtype))

    def reconfigure(self, spec: SetSpec) -> Reading:
        """Hands the engine a learner with the new settings, which carries on from the present one."""
        successor = Learner(spec)
        settings = packed_settings(successor) if self.ring else None
        with self.lock:
            order = successor.adopt_order(self.learner)
            outcome, reading = self._run(Action.INSTALL, successor.address, order.address, settings)
            if outcome == Outcome.OUTSIDE_BOUNDS:
                message = f"set {quoted(self.name)} has a value outside the new bounds; assign one inside them first"
                raise Invalid(message, "out_of_bounds")
            if self.ring and settings is not None:
                self.ring.settings = settings
            self.learner = successor
            self.revision += 1
        return reading

    def capture(self, arrays: bool = True) -> Capture:
        for captured in capture_sets([self], arrays):
            return captured
        raise self._gone()

    def remove(self) -> None:
        self.engine.run([Command(Action.REMOVE, self.set_id)])

    def _obey(self, order: Order) -> Reading:
        content = packed_order(order, self.learner) if self.ring else None
        outcome, reading = self._run(Action.ORDER, order.address, content=content)
        if outcome == Outcome.GUARD_TRIPPED:
            way_out = "find the cause, then resume with --clear-guard, or clear_guard=True"
            message = f"the guard of set {quoted(self.name)} has tripped; {way_out}"
            raise Refused(message, "guard")
        return reading

    def _run(
        self, action: Action, subject: int = 0, extra: int = 0, content: Content | None = None
    ) -> tuple[int, Reading]:
        dtype = self.learner.dtype
        frame = np.empty(OUTPUT_BYTES + self.spec.layout.size * dtype.itemsize, np.uint8)
        recorded = () if content is None else (address_of(content), content.size)
        (result,) = self.engine.run([Command(action, self.set_id, subject, extra, address_of(frame), *recorded)])
        if result == GONE:
            raise self._gone()
        return result, Reading(frame, frame[:OUTPUT_BYTES].view(OUTPUT_RECORD)[0], frame[OUTPUT_BYTES:].view(dtype))

    def _gone(self) -> Refused:
        return Refused(f"set {quoted(self.name)} has just been deleted", "unknown_set")


def capture_sets(sets: Sequence[HostedSet], arrays: bool = True, drain: bool = False) -> list[Capture]:
    """Copies of sets on one engine, in one exchange with it. Without `arrays`, of their counters only.

    `drain` restarts the sums of floats, so only telemetry may pass it.
    """
    action = Action.DRAIN if drain else Action.CAPTURE
    traffic, commands, copies = np.zeros(len(sets), SET), [], []
    first = address_of(traffic)
    with ExitStack() as locks:
        for hosted in sorted(sets, key=id):
            locks.enter_context(hosted.lock)
        for index, hosted in enumerate(sets):
            layout = hosted.learner.state_layout
            block = np.empty(layout.total_bytes if arrays else layout.counters_bytes, np.uint8)
            block[::4096] = 0  # the page faults are ours to take, not the engine's
            copies.append((hosted.name, hosted.learner, block))
            commands.append(Command(action, hosted.set_id, address_of(block), block.size, first + index * SET.itemsize))
        results = sets[0].engine.run(commands) if sets else []
    return [
        Capture(name, learner, State(learner.state_layout, block), traffic[index])
        for index, (name, learner, block) in enumerate(copies)
        if results[index] != GONE
    ]
