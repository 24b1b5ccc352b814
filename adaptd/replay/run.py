"""One learner's way through a recording: as it was, or with other settings."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from adaptd.daemon.hosting.status import guard_reason
from adaptd.daemon.hosting.trials import explained
from adaptd.native.memory import address_of
from adaptd.optim.learner import Learner
from adaptd.protocol import wire
from adaptd.protocol.entries import ENTRY, ENTRY_BYTES, EntryKind
from adaptd.protocol.errors import AdaptdError, Invalid
from adaptd.replay.kernel import COUNT, LOSS_BIN_SHIFT, MOST_SENDERS, PLAY, PLAYER, REASONS, SCREENED, Stop
from adaptd.replay.learners import Settings, command_for, recorded_learner, successor, what_if_learner
from adaptd.replay.timeline import Timeline, Window
from adaptd.schema.changes import configured
from adaptd.schema.sets import SetSpec

_MOST_EVENTS = 10_000
_TRIAL_RAN_OUT = ("daemon", "end_trial", explained("time"))


class Event(NamedTuple):
    time: float
    who: str
    action: str
    detail: str


class CannotGoOn(Exception):
    """The run stands as far as it got. The message says why."""


class Run:
    """Call `begin_stretch`, `feed` and `finish`. Without `changes`, it is what happened."""

    learner: Learner
    timeline: Timeline

    def __init__(self, changes: Mapping[str, Any] | None = None) -> None:
        self.changes = changes
        self.events: list[Event] = []
        self.events_left_out = 0
        self.started: int | None = None  # nanoseconds since 1970
        self.is_exact: bool | None = None  # whether its values were the live run's at every later checkpoint
        self.counts = np.zeros((MOST_SENDERS, REASONS + SCREENED), COUNT)
        self._memory, self._loss_bins = np.zeros(1, PLAYER), np.zeros(2 ** (63 - LOSS_BIN_SHIFT), np.int64)
        self._player: Any = self._memory[0]
        self._player["is_what_if"] = changes is not None
        self._player["counts"], self._player["loss_bins"] = address_of(self.counts), address_of(self._loss_bins)
        self._settings_content, self._clock_offset, self._needs_start = b"", 0, True
        self._window_start, self._window_width = 0.0, 0

    @property
    def has_begun(self) -> bool:
        return hasattr(self, "learner")

    @property
    def senders(self) -> list[int]:
        return self._player["senders"][: self._player["sender_count"]].tolist()

    @property
    def gradients(self) -> int:
        return int(self._player["gradients"])

    @property
    def seconds(self) -> float:
        return self.seconds_at(self._player["now"])

    @property
    def median_loss(self) -> float | None:
        below = np.cumsum(self._loss_bins)
        middle = np.searchsorted(below, (below[-1] + 1) // 2)
        return float(np.int64(middle << LOSS_BIN_SHIFT).view(float)) if below[-1] else None

    def seconds_at(self, stamp: int) -> float:
        return (int(stamp) + self._clock_offset - (self.started or 0)) * 1e-9

    def begin_stretch(self, clock_offset: int) -> None:
        """At the start and after a gap. The next checkpoint gives the state."""
        if self.started is not None:
            self._close_window()
            self._tell("recorder", "gap", "inputs are missing here; the replay goes on from the next recorded state")
            for key in ("first_at", "last_at"):  # the daemon's clock starts again with its machine
                self.counts[key] += self._clock_offset - clock_offset
            self._player["now"] += self._clock_offset - clock_offset
        self._clock_offset, self._needs_start, self._player["learner"] = clock_offset, True, 0

    def feed(self, entries: np.ndarray) -> int:
        """Returns how many bytes were whole entries."""
        player, play, address, base = self._player, PLAY.function, address_of(self._memory), address_of(entries)
        player["cursor"], player["end"] = base, base + entries.size
        while (stop := play(address)) != Stop.NEEDS_MORE:
            start = int(player["cursor"]) - base + ENTRY_BYTES
            if stop in (Stop.OTHER_ENTRY, Stop.COUNTED_DOWN):
                entry = entries[start - ENTRY_BYTES : start].view(ENTRY)[0]
            if stop == Stop.OTHER_ENTRY:
                try:
                    self._take(entry, entries[start : start + int(entry["length"])].tobytes())
                except Invalid:
                    raise
                except (AdaptdError, AttributeError, LookupError, TypeError, ValueError):
                    raise CannotGoOn("it holds a command or a state that this release cannot read") from None
                player["cursor"] += ENTRY_BYTES + (int(entry["length"]) + 7 & -8)
            elif stop == Stop.DAMAGED or self._needs_start:
                raise CannotGoOn("the file is damaged")
            elif stop == Stop.COUNTED_DOWN:
                self._open_window(entry["at"])
            elif stop == Stop.TRIPPED:
                self._tell("guard", "trip", guard_reason(self.learner.state) or "")
                self._account("the guard")
            elif stop == Stop.TRIAL_RAN_OUT:
                self._tell(*_TRIAL_RAN_OUT)
                self._account("the end of a trial")
            else:
                self._tell("learner", "change", "it found that the machine had changed for good")
        return int(player["cursor"]) - base

    def finish(self) -> None:
        self._close_window()

    def _take(self, entry: Any, content: bytes) -> None:
        kind, now = entry["kind"], int(entry["at"])
        if kind == EntryKind.SETTINGS and content != self._settings_content:
            self._settings, self._settings_content = Settings.unpack(content), content
        elif kind == EntryKind.STATE and self._needs_start:
            self._start(content, now)
        elif self._needs_start:
            return
        elif kind == EntryKind.STATE and self.changes is None:
            live, state = self._settings.state(content), self.learner.state
            pairs = ((live.output, state.output), (live.arrays["estimate"], state.arrays["estimate"]))
            self.is_exact = self.is_exact is not False and all(a.tobytes() == b.tobytes() for a, b in pairs)
        elif kind == EntryKind.COMMAND and not entry["outcome"]:
            self._close_window()
            command = command_for(self.learner, content)
            self.learner.apply(command, now)
            is_trial = command.fields.get("trial_ns")
            self._account("a trial" if is_trial else f"a command ({command.kind.name.lower()})")
        elif kind == EntryKind.CONFIGURE and not entry["outcome"]:
            self._use(successor(self.learner, self._own(Settings.unpack(content).spec), now))
            self._account("a command (configure)")
        elif kind == EntryKind.EVENT:
            event = itemgetter("who", "action", "detail")(wire.unpack(content))
            if event[1] != "trip" and event != _TRIAL_RAN_OUT:  # the history notes those late, and a replay on time
                self._tell(*event)

    def _own(self, spec: SetSpec) -> SetSpec:
        try:
            return spec if self.changes is None else configured(spec, self.changes, is_running=False)
        except Invalid as error:
            raise Invalid(f"{self.seconds:.3f} s into the recording: {error}" if self.started else str(error)) from None

    def _start(self, block: bytes, now: int) -> None:
        spec = self._own(self._settings.spec)
        if self.started is not None and (spec.layout.fields, spec.dtype) != (
            self.learner.spec.layout.fields,
            self.learner.spec.dtype,
        ):
            raise CannotGoOn("the set was then made anew with other parameters")
        if self.started is None:
            self.started, self.timeline = now + self._clock_offset, Timeline(spec.layout.size)
            self._moves, self._accounted = np.zeros((MOST_SENDERS, spec.layout.size)), np.zeros(spec.layout.size)
            self._player["moves"], self._player["accounted"] = address_of(self._moves), address_of(self._accounted)
            # For each element, its longest move that no input made.
            self.jumps = np.zeros(spec.layout.size, [("move", float), ("time", float), ("by", object)])
        is_real = self.changes is None
        self._use(
            recorded_learner(self._settings, block, now)
            if is_real
            else what_if_learner(self._settings, block, spec, now)
        )
        self._accounted[:], self._needs_start = self.learner.state.arrays["estimate"], False
        self._close_window()

    def _use(self, learner: Learner) -> None:
        self.learner, self._player["learner"] = learner, learner.address

    def _account(self, by: str) -> None:
        estimate = self.learner.state.arrays["estimate"]
        move = estimate - self._accounted
        longer = np.abs(move) > np.abs(self.jumps["move"])
        self.jumps["move"][longer], self.jumps["time"][longer], self.jumps["by"][longer] = (
            move[longer],
            self.seconds,
            by,
        )
        self._accounted[:] = estimate
        self._close_window()

    def _open_window(self, first_input_at: int) -> None:
        if self._window_width:
            self._close_window()
        self._window_start = self.seconds_at(first_input_at)
        self._player["inputs_left"] = self._window_width = self.timeline.width

    def _close_window(self) -> None:
        """Where none is open, it adds one without inputs, for the present values."""
        player, state, end = self._player, self.learner.state, self.seconds
        used = self._moves[: player["sender_count"]]
        moves = {index: move.copy() for index, move in enumerate(used) if move.any()}
        inputs = self._window_width - int(player["inputs_left"])
        values = state.arrays["estimate"].astype(float), state.output.astype(float)
        losses = float(player["loss_sum"]), int(player["loss_count"])
        self.timeline.add(Window(self._window_start if inputs else end, end, inputs, *values, moves, *losses))
        used[:], player["loss_sum"], player["loss_count"] = 0.0, 0.0, 0
        player["inputs_left"] = self._window_width = 0

    def _tell(self, who: str, action: str, detail: str) -> None:
        if len(self.events) < _MOST_EVENTS:
            self.events.append(Event(self.seconds, who, action, detail))
        else:
            self.events_left_out += 1
