"""Builds a learner from its stages. Python owns all of its memory, and compiled code only borrows it."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from adaptd.native import thread_pool
from adaptd.native.jit import Kernel
from adaptd.native.memory import address_of, zeroed
from adaptd.optim import screen
from adaptd.optim.check.rows import channel_count
from adaptd.optim.commands import COPY, Command
from adaptd.optim.commands.apply import CommandKind, CommandResult
from adaptd.optim.envelope import limits
from adaptd.optim.envelope.declared import Declared
from adaptd.optim.estimators import batch, schedules
from adaptd.optim.estimators.choice import estimator_for
from adaptd.optim.guard import trips
from adaptd.optim.output import ramp, trial, trust
from adaptd.optim.pipeline import kernels, step
from adaptd.optim.state.carry import Declaration, carry_saved, shares, transfers
from adaptd.optim.state.parts import Arrays, Part, Per, Scratch, Stage, State, StateLayout
from adaptd.optim.state.records import LEARNER, PARAM, PRIOR, PROGRESS, STAMPS, TALLY
from adaptd.schema.sets import SetSpec
from adaptd.schema.uncertainty import Uncertainty


def stages(spec: SetSpec) -> dict[str, Stage]:
    """By the field of LEARNER that points to each one's record, and under "learner" what all of them share."""
    by_dtype, estimator = kernels.KERNELS_BY_DTYPE[spec.dtype], estimator_for(spec.optimizer)
    settings = {
        "size": spec.layout.size,
        "features": spec.features,
        "targets": spec.targets,
        "channels": channel_count(spec),
        "is_layer": spec.is_layer,
        "itemsize": spec.numpy_dtype.itemsize,
        "param_count": len(spec.params),
        "steps_clock": spec.clock == "steps",
        "rate_limited": spec.has_separate_output,
        "shadow": spec.shadow,
        "period": 1 / spec.rate_hz,
        "max_age": spec.age_limit,
        **{name: getattr(by_dtype, name) for name in ("submit", "follow", "plan", "place", "sum_squares")},
        "end_ramp": kernels.END_RAMP,
        "apply_command": kernels.APPLY_COMMAND,
    }
    parts = {
        "progress": Part(PROGRESS, Per.SET, is_counter=True),
        "stamps": Part(STAMPS, Per.SET, is_counter=True, lasts_restart=False),
        "trip": trips.TRIP_PART,
        "tallies": Part(TALLY, Per.PARAM, is_counter=True),
        "estimate": Part(spec.numpy_dtype, Per.ELEMENT, is_values=True),
        "frozen": Part(np.uint8, Per.ELEMENT),
        **trial.parts(spec),
    }
    scratch = {
        "params": Scratch(len(spec.params), PARAM),
        "piece_results": Scratch((spec.layout.size // thread_pool.PIECE + 1) * thread_pool.RESULT_BYTES, np.uint8),
    }
    if estimator.absorbs_rows or not spec.is_large:
        scratch["priors"] = Scratch(spec.layout.size, PRIOR)
    found = {
        "learner": Stage(LEARNER, settings, parts, scratch),
        "pipeline": step.stage(spec, by_dtype.learn_rows),
        **screen.stages(spec, estimator.absorbs_rows, estimator.notices_changes),
        "batch": batch.stage(spec),
        "schedule": schedules.stage(spec),
        "estimator": estimator.stage(spec),
        "envelope": limits.stage(spec),
        "follower": ramp.stage(spec),
        "guard": trips.stage(spec, kernels.SEE_LOSS),
        "trust": trust.stage() if estimator.appraises else None,
    }
    return {name: stage for name, stage in found.items() if stage}


def parts_of(spec: SetSpec) -> dict[str, Part]:
    declared = stages(spec).values()
    names = [name for stage in declared for name in (*stage.parts, *stage.scratch)]
    if len(set(names)) < len(names):
        raise TypeError(f"two stages declare {max(names, key=names.count)!r}, and would share its memory")
    return {name: part for stage in declared for name, part in stage.parts.items()}


def memory_needed(spec: SetSpec) -> int:
    """Bytes, about, for a learner and its spec."""
    arrays = [array for stage in stages(spec).values() for array in stage.scratch.values()]
    declared = sum(np.size(value) * 8 for param in spec.params.values() for _, value in param if value is not None)
    scratch = sum(array.length * np.dtype(array.dtype).itemsize for array in arrays)
    return StateLayout(spec, parts_of(spec)).total_bytes + scratch + declared


class Learner(Declared):
    """A set's settings and state, at `init`. Once an engine has it, only that engine may change it."""

    def __init__(self, spec: SetSpec) -> None:
        self.estimator = estimator_for(spec.optimizer)
        self.state_layout = StateLayout(spec, parts_of(spec))
        self.state = State(self.state_layout)
        declared = stages(spec)
        self._tables = {name: zeroed(1, stage.record) for name, stage in declared.items()}
        scratch = {name: zeroed(*array) for stage in declared.values() for name, array in stage.scratch.items()}
        super().__init__(spec, scratch)
        self.record: Any = self._tables["learner"][0]
        self.address = address_of(self._tables["learner"])
        arrays = {**self._tables, **self._scratch, **self.state.arrays, "output": self.state.output}
        arrays |= {"goal": self.state.goal, "block": self.state.block}
        for name, stage in declared.items():
            table = self._tables[name]
            for key in arrays.keys() & set(stage.record.names or ()):
                table[key] = address_of(arrays[key])
            for key, value in stage.settings.items():
                table[key] = value.address if isinstance(value, Kernel) else value
        self.record["block_bytes"] = self.state.block.size
        self.record["thread_pool"] = thread_pool.shared_pool() if spec.layout.size >= thread_pool.FEWEST_SHARED else 0
        self._start_at_init()
        self.settle()

    def hold_command(self, kind: CommandKind, names: Collection[str], clear_guard: bool = False) -> Command:
        """FREEZE or RESUME, for the named parameters and elements; for all of them where there are no `names`."""
        return Command(kind, chosen=self._flags(map(self.spec.layout.elements, names)), clear_guard=clear_guard)

    def assign_command(
        self, names: Collection[str], values: np.ndarray, immediate: bool = False, known: Uncertainty | None = None
    ) -> Command:
        """`known` is of the whole set, with a std of NaN wherever nothing is said."""
        chosen, knowledge = self.chosen(names), None
        if known and (indices := np.flatnonzero(chosen & ~np.isnan(known.std))).size:
            knowledge = self.estimator.packed(self, values, indices, known.of(indices))
        return Command(CommandKind.ASSIGN, chosen=chosen, values=values, immediate=immediate, knowledge=knowledge)

    def reset_command(self, names: Collection[str], immediate: bool = False) -> Command:
        names = {self.spec.layout.known(name) for name in names} or self.spec.params
        cleared = []
        for key, part in self.state_layout.parts.items():
            if part.resets and len(names) == len(self.spec.params):
                cleared.append(self.state.arrays[key])
            elif part.resets and part.per in (Per.PARAM, Per.ELEMENT):
                cleared += [self.state.arrays[key][at] for name, at in shares(self.spec, part).items() if name in names]
        copies = np.array([(address_of(array), 0, array.nbytes) for array in cleared], COPY)
        chosen = self.chosen(names)
        return Command(
            CommandKind.RESET, chosen=chosen, values=self.initial_values(), immediate=immediate, copies=copies
        )

    def promote_command(self, names: Collection[str], immediate: bool = False) -> Command:
        return Command(CommandKind.PROMOTE, chosen=self.chosen(names), immediate=immediate)

    def restore_trip_command(self, trip: np.ndarray, names: Collection[str], values: np.ndarray) -> Command:
        """`trip` is a TRIP record. Only the parameters in `names` move, which may be none."""
        chosen = self.chosen(names) if names else np.zeros(self.spec.layout.size, np.uint8)
        return Command(CommandKind.RESTORE_TRIP, trip=trip, chosen=chosen, values=values)

    def adopt_command(self, predecessor: "Learner", ends_trial: bool = True) -> Command:
        """Makes this learner carry on from a running one with the same layout and dtype."""
        self._start_at_init()
        copies = []
        for target, source, here, there in transfers(predecessor.declaration, self.declaration, self.spec.params):
            new, old = self.state.arrays[target][here], predecessor.state.arrays[source][there]
            copies.append((address_of(new), address_of(old), new.nbytes))
        return Command(
            CommandKind.ADOPT,
            chosen=np.zeros(self.spec.layout.size, np.uint8),
            predecessor=predecessor.address,
            copies=np.array(copies, COPY),
            ending=(trial.Ending.COMMAND if ends_trial else trial.Ending.NONE).value,
        )

    def load(self, spec: SetSpec, saved: Arrays, names: Collection[str]) -> None:
        """Takes all that still fits of a state that was saved under `spec`, for the parameters in `names`.

        `settle` must follow.
        """
        self._start_at_init()
        carry_saved(saved, Declaration(spec, parts_of(spec)), self.state, self.declaration, names)

    def settle(self) -> None:
        """Makes a state consistent that Python has filled. No engine may have the learner yet."""
        self.apply(Command(CommandKind.ADOPT, chosen=np.zeros(self.spec.layout.size, np.uint8)))

    def apply(self, command: Command, now: int = 0) -> CommandResult:
        """For a learner that no engine has."""
        return CommandResult(kernels.APPLY_COMMAND_FROM_PYTHON.function(self.address, command.address, now))

    @property
    def declaration(self) -> Declaration:
        return Declaration(self.spec, self.state_layout.parts)

    def chosen(self, names: Collection[str]) -> np.ndarray:
        """A command's flag for each element: those of the named parameters, or all where there are no `names`."""
        return self._flags(slice(*self.spec.layout.fields[self.spec.layout.known(name)][:2]) for name in names)

    def _flags(self, places: Iterator[slice]) -> np.ndarray:
        """All elements where there are no `places`."""
        chosen = np.zeros(self.spec.layout.size, np.uint8)
        for place in list(places) or [slice(None)]:
            chosen[place] = 1
        return chosen

    def _start_at_init(self) -> None:
        self.state.block[:], init = 0, self.initial_values()
        for name, part in self.state_layout.parts.items():
            if part.is_values:
                self.state.arrays[name][:] = init
