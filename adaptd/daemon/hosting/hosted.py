"""A set that an engine is serving, as the control plane handles it."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from adaptd.daemon.hosting.jobs import Capture, SetOnEngine
from adaptd.daemon.hosting.trials import Trials
from adaptd.daemon.hosting.validation import checked_values
from adaptd.engine.contents import packed_settings
from adaptd.engine.engine import Engine
from adaptd.engine.records import JobKind
from adaptd.optim.commands import Command
from adaptd.optim.commands.apply import CommandKind, CommandResult
from adaptd.optim.learner import Learner
from adaptd.protocol.errors import Invalid, quoted
from adaptd.schema.sets import SetSpec
from adaptd.schema.uncertainty import Uncertainty

_WAYS_INSIDE_BOUNDS = {
    CommandResult.OUTSIDE_BOUNDS: "assign one inside them first",
    CommandResult.TRIAL_OUTSIDE_BOUNDS: "it is a trial's, so end that, and wait until the values are back",
}


class HostedSet(SetOnEngine):
    """Adds what only the control plane knows: where the set came from, its changes of settings, and its trials."""

    def __init__(
        self, name: str, set_id: int, engine: Engine, learner: Learner, declared: SetSpec, origin: str
    ) -> None:
        super().__init__(name, set_id, engine, learner)
        self.declared = declared  # as the config or `create` gave it, without live changes
        self.origin = origin  # "config" or "create"
        self.revision = 0  # counts changes of settings
        self.trials = Trials(self)
        self._successor: Learner | None = None  # during `reconfigure`, when the engine may have either learner

    def tripped_learner(self) -> Learner | None:
        """The engine's learner, if its guard has tripped. It takes no lock, whose holder may be awaiting the engine."""
        return next((one for one in (self._successor, self.learner) if one and one.state.is_tripped), None)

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

    def freeze(self, names: Collection[str]) -> None:
        self.apply(self.learner.hold_command(CommandKind.FREEZE, names))

    def restore_trip(self, trip: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
        """Repeats a trip, a TRIP record, which left the named parameters at `values`. For start-up."""
        learner, fields = self.learner, self.spec.layout.fields
        goal = learner.state.goal.astype(float)
        self.spec.layout.scatter(values, goal)
        goal = learner.inside(goal).astype(learner.dtype)
        moved = [name for name in values if np.any(fields[name].of(goal) != fields[name].of(learner.state.goal))]
        self.apply(learner.restore_trip_command(trip, moved, goal))

    def apply_or_try(self, command: Command, for_s: float | None) -> int | None:
        """With `for_s`, the command's values are only on trial for so many seconds, and it returns the trial's id."""
        if for_s is not None:
            return self.trials.begin(command, for_s)
        self.apply(command)
        return None

    def assign(
        self, values: Any, immediate: bool, uncertainty: Uncertainty | None = None, for_s: float | None = None
    ) -> int | None:
        """Without `uncertainty`, the values count as having their declared `std`."""
        with self.lock:
            names, flat = checked_values(self, values)
            return self.apply_or_try(self.learner.assign_command(names, flat, immediate, uncertainty), for_s)

    def reconfigure(self, spec: SetSpec) -> None:
        """Hands the engine a learner with the new settings, which carries on from the present one.

        That ends a trial, unless it is refused.
        """
        successor = Learner(spec)
        settings = packed_settings(successor) if self.ring else None
        with self.lock:
            command = successor.adopt_command(self.learner)
            self._successor = successor
            result = self._run(JobKind.INSTALL, settings, learner=successor.address, command=command.address)
            if way_out := _WAYS_INSIDE_BOUNDS.get(CommandResult(result)):
                self._successor = None
                message = f"set {quoted(self.name)} has a value outside the new bounds; {way_out}"
                raise Invalid(message, "out_of_bounds")
            if self.ring and settings is not None:
                self.ring.settings = settings
            self.learner, self._successor = successor, None
            self.revision += 1
