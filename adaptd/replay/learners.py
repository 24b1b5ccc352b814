"""Learners from a recording's checkpoints, and the commands that they were given."""

from typing import Any, NamedTuple

import numpy as np

from adaptd.engine.contents import unpacked_command
from adaptd.optim.commands import Command
from adaptd.optim.commands.apply import CommandKind, CommandResult
from adaptd.optim.estimators import format_2
from adaptd.optim.guard.trips import TRIP
from adaptd.optim.learner import Learner, parts_of
from adaptd.optim.output.trial import Ending
from adaptd.optim.state.carry import Declaration, carry_saved
from adaptd.optim.state.described import described_parts, parts_in
from adaptd.optim.state.parts import Arrays
from adaptd.protocol import wire
from adaptd.protocol.entries import ENTRY, ENTRY_BYTES
from adaptd.schema.sets import SetSpec


class RecordedSettings(NamedTuple):
    spec: SetSpec
    parts: dict[str, Any]

    @classmethod
    def unpack(cls, content: bytes) -> "RecordedSettings":
        message = wire.unpack(content)
        return cls(SetSpec.check(message["spec"]), message["parts"])

    def state(self, block: bytes) -> Arrays:
        return Arrays(format_2.upgraded(parts_in(block, self.parts), self.spec))


def first_spec(entries: np.ndarray) -> SetSpec | None:
    """The spec in the SETTINGS entry that a recording starts with, or None if that entry is not all there yet."""
    if entries.size < ENTRY_BYTES:
        return None
    stop = ENTRY_BYTES + int(entries[:ENTRY_BYTES].view(ENTRY)["length"][0])
    return RecordedSettings.unpack(entries[ENTRY_BYTES:stop].tobytes()).spec if stop <= entries.size else None


def recorded_learner(settings: RecordedSettings, block: bytes, now: int) -> Learner:
    """The learner of a checkpoint: bit for bit, unless another release laid the state out differently."""
    learner = Learner(settings.spec)
    if wire.pack(described_parts(learner.state_layout)) != wire.pack(settings.parts):
        return carried_over(settings.spec, settings.state(block), settings.spec, now)
    learner.state.block[:] = np.frombuffer(block, np.uint8)
    return learner


def what_if_learner(settings: RecordedSettings, block: bytes, spec: SetSpec, now: int) -> Learner:
    """The checkpoint's learner under `spec`. One that has done nothing yet starts anew, so that `init` applies too."""
    recorded = recorded_learner(settings, block, now)
    state = recorded.state
    init = recorded.initial_values()
    has_moved = any(not np.array_equal(values, init) for values in (state.goal, state.arrays["estimate"]))
    if state.progress["inputs"] or state.arrays["frozen"].any() or has_moved:
        return successor(recorded, spec, now, ends_trial=False)
    learner = Learner(spec)
    learner.state.arrays["stamps"][:] = state.arrays["stamps"]
    return learner


def successor(learner: Learner, spec: SetSpec, now: int, ends_trial: bool = True) -> Learner:
    """The learner after `configure` to `spec`. Where that would refuse new bounds, this clips the values to them."""
    new = Learner(spec)
    if new.apply(new.adopt_command(learner, ends_trial), now) == CommandResult.DONE:
        return new
    if ends_trial:
        learner.apply(Command(CommandKind.END_TRIAL, ending=Ending.COMMAND.value), now)
    return carried_over(learner.spec, learner.state, spec, now)


def carried_over(old: SetSpec, state: Arrays, spec: SetSpec, now: int) -> Learner:
    """Carries `state` over as a restart would, but also keeps the parts that are tied to the daemon's clock."""
    learner = Learner(spec)
    learner.load(old, state, spec.params)
    timed = {name: part for name, part in learner.state_layout.parts.items() if not part.lasts_restart}
    declaration = Declaration(spec, {name: part._replace(lasts_restart=True) for name, part in timed.items()})
    carry_saved(state, Declaration(old, parts_of(old)), learner.state, declaration, spec.params)
    learner.apply(Command(CommandKind.ADOPT, chosen=np.zeros(spec.layout.size, np.uint8)), now)
    return learner


def command_for(learner: Learner, content: bytes) -> Command:
    """A recorded command. What depends on the settings is worked out again, since a what-if has other ones."""
    command = unpacked_command(wire.unpack(content), learner)
    fields: dict[str, Any] = command.fields
    _require_fit(command, learner)
    if command.kind == CommandKind.RESET:
        names = [name for name, field in learner.spec.layout.fields.items() if fields["chosen"][field.start]]
        fields = {**fields, **learner.reset_command(names, fields["immediate"]).fields}
    elif command.kind in (CommandKind.ASSIGN, CommandKind.RESTORE_TRIP):
        learner.inside(fields["values"])
        fields = fields if learner.estimator.has_knowledge else {**fields, "knowledge": None}
    return Command(command.kind, **fields)


def _require_fit(command: Command, learner: Learner) -> None:
    """Compiled code checks no bounds."""
    size, n, itemsize = learner.spec.layout.size, learner.spec.features, learner.dtype.itemsize
    lengths = {"chosen": size, "values": size * itemsize, "knowledge": 8 * n * (n + 1), "trip": TRIP.itemsize}
    for name, length in lengths.items():
        if (array := command.fields.get(name)) is not None and np.asarray(array).nbytes != length:
            raise ValueError(f"{name} does not fit the set")
