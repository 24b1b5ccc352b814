"""A set that an engine is serving, as the control plane handles it."""

import secrets
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from adaptd.daemon.hosting.trials import Losses, TrialLog, explained, seconds_left
from adaptd.daemon.hosting.uncertainty import uncertainty_of
from adaptd.engine.contents import Content, packed_command, packed_settings
from adaptd.engine.engine import Engine, Job
from adaptd.engine.records import GONE, SET, JobKind
from adaptd.engine.ring import Ring
from adaptd.native.memory import address_of
from adaptd.optim.commands import Command, CommandKind, CommandResult
from adaptd.optim.learner import Learner
from adaptd.optim.state.parts import State
from adaptd.optim.trial import Ending
from adaptd.protocol.errors import Invalid, Refused, quoted
from adaptd.protocol.frames import OUTPUT_BYTES, OUTPUT_RECORD, refusal
from adaptd.protocol.layout import numbers
from adaptd.protocol.sections import max_frame_bytes
from adaptd.schema.params import largest_value, require
from adaptd.schema.sets import SetSpec
from adaptd.schema.uncertainty import Uncertainty

_WAYS_INSIDE_BOUNDS = {
    CommandResult.OUTSIDE_BOUNDS: "assign one inside them first",
    CommandResult.TRIAL_OUTSIDE_BOUNDS: "it is a trial's, so end that, and wait until the values are back",
}


class Capture(NamedTuple):
    """A copy of a set between two steps. `learner` is the live one, so use it only for its settings."""

    name: str
    learner: Learner
    state: State
    traffic: Any  # a copy of the engine's SET record: counts of inputs and publications

    def uncertainty_of(self, values: np.ndarray) -> Uncertainty | None:
        return uncertainty_of(values, self.learner, self.state)


class Reading(NamedTuple):
    frame: np.ndarray  # a values frame with its sections, as bytes
    header: Any
    values: np.ndarray
    trial_id: int = 0  # of the trial that the command began

    def frame_for(self, takes_sections: bool) -> memoryview:
        return self.frame[: None if takes_sections else OUTPUT_BYTES + self.values.nbytes].data


class HostedSet:
    """Turns calls into jobs for the set's engine. Any thread may call it."""

    def __init__(
        self, name: str, set_id: int, engine: Engine, learner: Learner, declared: SetSpec, origin: str
    ) -> None:
        self.name, self.set_id, self.engine, self.learner = name, set_id, engine, learner
        self.declared = declared  # as the config or `create` gave it, without live changes
        self.origin = origin  # "config" or "create"
        self.revision = 0  # counts changes of settings
        self.lock = threading.RLock()
        self.ring: Ring | None = None  # its flight recorder
        self._trials = TrialLog()
        self._keep_command: Command | None = None  # what `keep` applies to make the running trial last
        self._successor: Learner | None = None  # during `reconfigure`, when the engine may have either learner
        engine.run([Job(JobKind.INSTALL, set_id, learner=learner.address)])

    @property
    def spec(self) -> SetSpec:
        return self.learner.spec

    @property
    def max_frame_bytes(self) -> int:
        return max_frame_bytes(self.spec.layout.size, self.learner.dtype.itemsize)

    def tripped_learner(self) -> Learner | None:
        """The engine's learner, if its guard has tripped. It takes no lock, whose holder may be awaiting the engine."""
        return next((one for one in (self._successor, self.learner) if one and one.state.is_tripped), None)

    def read(self) -> Reading:
        return self._run(JobKind.READ)[1]

    def publish(self) -> Reading:
        return self._run(JobKind.PUBLISH)[1]

    def own_values(self) -> tuple[np.ndarray, Capture]:
        """The values that it publishes, or would without a trial, and a capture with its counters and uncertainty."""
        with self.lock:
            capture = self.capture(arrays=self.learner.estimator.has_knowledge)
            if capture.state.shows_trial and not capture.state.is_whole:
                capture = self.capture()
            if capture.state.shows_trial:
                capture.state.undo_trial()
                return capture.state.output, capture
            return self.read().values, capture

    def frozen_elements(self) -> np.ndarray:
        """One flag for each element. It takes no lock, since `freeze` must not wait for one."""
        return self.learner.state.arrays["frozen"].astype(bool)

    def submit(self, frame: bytes) -> Reading:
        buffer = np.frombuffer(frame, np.uint8)
        reason, reading = self._run(JobKind.SUBMIT, buffer=address_of(buffer), buffer_bytes=buffer.size)
        if reason:
            raise refusal(self.name, reason)
        return reading

    def freeze(self, names: Collection[str]) -> Reading:
        return self._apply(self.learner.hold_command(CommandKind.FREEZE, names))

    def resume(self, names: Collection[str], clear_guard: bool) -> Reading:
        return self._apply(self.learner.hold_command(CommandKind.RESUME, names, clear_guard=clear_guard))

    def restore_trip(self, trip: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
        """Repeats a trip, a TRIP record, which left the named parameters at `values`. For start-up."""
        learner, fields = self.learner, self.spec.layout.fields
        goal = learner.state.goal.astype(float)
        self.spec.layout.scatter(values, goal)
        goal = learner.inside(goal).astype(learner.dtype)
        moved = [name for name in values if np.any(fields[name].of(goal) != fields[name].of(learner.state.goal))]
        self._apply(learner.restore_trip_command(trip, moved, goal))

    def reset(self, names: Collection[str], immediate: bool, for_s: float | None = None) -> Reading:
        with self.lock:
            return self._move(self.learner.reset_command(names, immediate), for_s)

    def promote(self, names: Collection[str], immediate: bool, for_s: float | None = None) -> Reading:
        with self.lock:
            if not self.spec.shadow:
                message = f"set {quoted(self.name)} is not in shadow, so it already publishes what it learns"
                raise Refused(message, "not_shadow")
            return self._move(self.learner.promote_command(names, immediate), for_s)

    def assign(
        self, values: Any, immediate: bool, uncertainty: Uncertainty | None = None, for_s: float | None = None
    ) -> Reading:
        """Without `uncertainty`, the values count as having their declared `std`."""
        with self.lock:
            names, flat = self.checked(values)
            return self._move(self.learner.assign_command(names, flat, immediate, uncertainty), for_s)

    def keep(self, trial_id: int | None) -> Reading:
        """Without an id, keeps the newest trial."""
        with self.lock:
            trial_id = self.trial_meant(trial_id)
            if self._keep_command and not self.trial_ending(trial_id):
                reading = self._apply(self._keep_command)
                if self.trial_ending(trial_id) == "kept":
                    return reading
            why = explained(self.trial_ending(trial_id) or "time")
            raise Refused(f"the trial on set {quoted(self.name)} is over: {why}", "trial_over")

    def end_trial(self, trial_id: int) -> Reading | None:
        """None if it had ended already."""
        with self.lock:
            if self.trial_ending(trial_id):
                return None
            reading = self._apply(Command(CommandKind.END_TRIAL, ending=Ending.CLIENT.value))
            return reading if self.trial_ending(trial_id) == "client" else None

    def trial_meant(self, trial_id: int | None) -> int:
        """`trial_id`, or without one the id of the newest trial."""
        if meant := trial_id or int(self.learner.state.record("trial")["id"]):
            return meant
        raise Refused(f"set {quoted(self.name)} has had no trial since the daemon started", "trial_over")

    def trial_ending(self, trial_id: int) -> str | None:
        """How the trial ended, or None while it runs."""
        with self.lock:
            self._update_trials()
            return self._trials.ending(trial_id)

    def trial_losses(self, trial_id: int) -> Losses:
        with self.lock:
            self._update_trials()
            return self._trials.losses(trial_id)

    def take_trial_endings(self) -> list[str]:
        """The endings that are not in the history yet. Each is returned once."""
        if not (self._trials.running or self._trials.unreported):
            return []
        with self.lock:
            self._update_trials()
            endings, self._trials.unreported = self._trials.unreported, []
            return endings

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
        """Hands the engine a learner with the new settings, which carries on from the present one.

        That ends a trial, unless it is refused.
        """
        successor = Learner(spec)
        settings = packed_settings(successor) if self.ring else None
        with self.lock:
            command = successor.adopt_command(self.learner)
            self._successor = successor
            result, reading = self._run(JobKind.INSTALL, settings, learner=successor.address, command=command.address)
            if way_out := _WAYS_INSIDE_BOUNDS.get(CommandResult(result)):
                self._successor = None
                message = f"set {quoted(self.name)} has a value outside the new bounds; {way_out}"
                raise Invalid(message, "out_of_bounds")
            if self.ring and settings is not None:
                self.ring.settings = settings
            self.learner, self._successor = successor, None
            self.revision += 1
        return reading

    def capture(self, arrays: bool = True) -> Capture:
        for captured in capture_sets([self], arrays):
            return captured
        raise self._gone()

    def remove(self) -> None:
        self.engine.run([Job(JobKind.REMOVE, self.set_id)])

    def _move(self, command: Command, for_s: float | None) -> Reading:
        if for_s is None:
            return self._apply(command)
        trial_id = secrets.randbits(52) + 1  # unlike any from before a restart, and exact as a float
        reading = self._apply(command.but(trial_id=trial_id, trial_ns=max(1, round(for_s * 1e9))))
        self._keep_command = command.but(trial_id=trial_id, immediate=False)
        self._update_trials()
        return reading._replace(trial_id=trial_id)

    def _update_trials(self) -> None:
        record = self.learner.state.record("trial")
        if record["running"] and not seconds_left(record):  # the engine would notice only at its next publication
            self._apply(Command(CommandKind.END_TRIAL, ending=Ending.TIME.value))
        self._trials.update(record)
        if not self._trials.running:
            self._keep_command = None

    def _apply(self, command: Command) -> Reading:
        content = packed_command(command, self.learner) if self.ring else None
        result, reading = self._run(JobKind.APPLY, content, command=command.address)
        if result == CommandResult.GUARD_TRIPPED:
            way_out = "find the cause, then resume with --clear-guard, or clear_guard=True"
            message = f"the guard of set {quoted(self.name)} has tripped; {way_out}"
            raise Refused(message, "guard")
        if result == CommandResult.FROZEN:
            raise Refused(f"a trial would move frozen values of set {quoted(self.name)}; resume it first", "frozen")
        return reading

    def _run(self, kind: JobKind, content: Content | None = None, **fields: int) -> tuple[int, Reading]:
        reply = np.empty(1 + self.max_frame_bytes // 8, np.int64)
        if content is not None:
            fields.update(content=address_of(content), content_bytes=content.size)
        (result,) = self.engine.run([Job(kind, self.set_id, reply=address_of(reply), **fields)])
        if result == GONE:
            raise self._gone()
        frame = reply[1:].view(np.uint8)[: reply[0]]
        values = np.frombuffer(frame.data, self.learner.dtype, self.spec.layout.size, OUTPUT_BYTES)
        return result, Reading(frame, frame[:OUTPUT_BYTES].view(OUTPUT_RECORD)[0], values)

    def _gone(self) -> Refused:
        return Refused(f"set {quoted(self.name)} has just been deleted", "unknown_set")


def capture_sets(sets: Sequence[HostedSet], arrays: bool = True, drain: bool = False) -> list[Capture]:
    """Copies of sets on one engine, in one exchange with it. Without `arrays`, of their counters only.

    `drain` also zeroes the sums of losses and squares that telemetry reads, so only telemetry may pass it.
    """
    kind = JobKind.DRAIN if drain else JobKind.CAPTURE
    traffic, jobs, copies = np.zeros(len(sets), SET), [], []
    first = address_of(traffic)
    with ExitStack() as locks:
        for hosted in sorted(sets, key=id):
            locks.enter_context(hosted.lock)
        for index, hosted in enumerate(sets):
            layout = hosted.learner.state_layout
            block = np.empty(layout.total_bytes if arrays else layout.counters_bytes, np.uint8)
            block[::4096] = 0  # touches each page, so that the engine meets no page fault
            copies.append((hosted.name, hosted.learner, block))
            reply = first + index * SET.itemsize
            jobs.append(Job(kind, hosted.set_id, buffer=address_of(block), buffer_bytes=block.size, reply=reply))
        results = sets[0].engine.run(jobs) if sets else []
    return [
        Capture(name, learner, State(learner.state_layout, block), traffic[index])
        for index, (name, learner, block) in enumerate(copies)
        if results[index] != GONE
    ]
