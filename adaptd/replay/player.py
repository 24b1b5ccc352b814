"""Takes one learner through a recording: as it was, or with other settings."""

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
from adaptd.replay.learners import RecordedSettings, command_for, recorded_learner, successor, what_if_learner
from adaptd.replay.timeline import Segment, Timeline
from adaptd.schema.changes import configured
from adaptd.schema.sets import SetSpec

_MOST_EVENTS = 10_000
_TRIAL_RAN_OUT = ("daemon", "end_trial", explained("time"))


class ReplayEvent(NamedTuple):
    time: float
    who: str
    action: str
    detail: str


class CannotGoOn(Exception):
    """The replay ends early, but what it has found so far holds. The message says why."""


class Player:
    """Call `start_at_next_state`, then `feed`, then `finish`. With `changes` to the settings, it is a what-if."""

    # These exist once it `has_begun`.
    learner: Learner
    timeline: Timeline
    jumps: np.ndarray  # for each element, its longest move that no input made: how far, when and by what

    def __init__(self, changes: Mapping[str, Any] | None = None) -> None:
        self.changes = changes
        self.events: list[ReplayEvent] = []
        self.events_left_out = 0
        self.started: int | None = None  # nanoseconds since 1970
        self.is_exact: bool | None = None  # whether its values were the live run's at every later checkpoint
        self.counts = np.zeros((MOST_SENDERS, REASONS + SCREENED), COUNT)
        self._memory, self._loss_bins = np.zeros(1, PLAYER), np.zeros(2 ** (63 - LOSS_BIN_SHIFT), np.int64)
        self._record: Any = self._memory[0]
        self._record["is_what_if"] = changes is not None
        self._record["counts"], self._record["loss_bins"] = address_of(self.counts), address_of(self._loss_bins)
        self._settings_content, self._clock_offset, self._needs_start = b"", 0, True
        self._segment_start, self._segment_width = 0.0, 0

    @property
    def has_begun(self) -> bool:
        return self.started is not None

    @property
    def senders(self) -> list[int]:
        return self._record["senders"][: self._record["sender_count"]].tolist()

    @property
    def gradients(self) -> int:
        return int(self._record["gradients"])

    @property
    def seconds(self) -> float:
        return self.seconds_at(self._record["now"])

    @property
    def median_loss(self) -> float | None:
        below = np.cumsum(self._loss_bins)
        middle = np.searchsorted(below, (below[-1] + 1) // 2)
        return float(np.int64(middle << LOSS_BIN_SHIFT).view(float)) if below[-1] else None

    def seconds_at(self, stamp: int) -> float:
        return (int(stamp) + self._clock_offset - (self.started or 0)) * 1e-9

    def start_at_next_state(self, clock_offset: int) -> None:
        """Call it first, and after each gap in the recording. The learner is then loaded from the next checkpoint."""
        if self.has_begun:
            self.finish()
            self._add_event(
                "recorder", "gap", "inputs are missing here; the replay goes on from the next recorded state"
            )
            for key in ("first_at", "last_at"):  # the daemon's monotonic clock may have started again, after a reboot
                self.counts[key] += self._clock_offset - clock_offset
            self._record["now"] += self._clock_offset - clock_offset
        self._clock_offset, self._needs_start, self._record["learner"] = clock_offset, True, 0

    def feed(self, entries: np.ndarray, unscored: np.ndarray) -> int:
        """Plays the whole entries, and returns how many bytes they took. The rest must be fed again.

        `unscored` starts as a zero for each byte. The actual replay marks rows in it, so it must be fed first.
        """
        record, play, address, base = self._record, PLAY.function, address_of(self._memory), address_of(entries)
        record["cursor"], record["end"] = base, base + entries.size
        record["unscored_offset"] = address_of(unscored) - base
        while (stop := play(address)) != Stop.NEEDS_MORE:
            start = int(record["cursor"]) - base + ENTRY_BYTES
            if stop in (Stop.OTHER_ENTRY, Stop.COUNTED_DOWN):
                entry = entries[start - ENTRY_BYTES : start].view(ENTRY)[0]
            if stop == Stop.OTHER_ENTRY:
                try:
                    self._take(entry, entries[start : start + int(entry["length"])].tobytes())
                except Invalid:
                    raise
                except (AdaptdError, AttributeError, LookupError, TypeError, ValueError):
                    raise CannotGoOn("it holds a command or a state that this release cannot read") from None
                record["cursor"] += ENTRY_BYTES + (int(entry["length"]) + 7 & -8)
            elif stop == Stop.DAMAGED or self._needs_start:
                raise CannotGoOn("the file is damaged")
            elif stop == Stop.COUNTED_DOWN:
                self._open_segment(entry["at"])
            elif stop == Stop.TRIPPED:
                self._add_event("guard", "trip", guard_reason(self.learner.state) or "")
                self._note_jump("the guard")
            elif stop == Stop.TRIAL_RAN_OUT:
                self._add_event(*_TRIAL_RAN_OUT)
                self._note_jump("the end of a trial")
            else:
                self._add_event("learner", "change", "it found that the machine had changed for good")
        return int(record["cursor"]) - base

    def finish(self) -> None:
        if self._segment_width > self._record["inputs_left"]:  # end at the last input, which may be hours old
            stamps = self.counts["last_at"][self.counts["count"] > 0]
            self._close_segment(max(map(self.seconds_at, stamps), default=None))
        self._close_segment()

    def _take(self, entry: Any, content: bytes) -> None:
        kind, now = entry["kind"], int(entry["at"])
        if kind == EntryKind.SETTINGS and content != self._settings_content:
            self._settings, self._settings_content = RecordedSettings.unpack(content), content
        elif kind == EntryKind.STATE and self._needs_start:
            self._start(content, now)
        elif self._needs_start:
            return
        elif kind == EntryKind.STATE and self.changes is None:
            live, state = self._settings.state(content), self.learner.state
            pairs = ((live.output, state.output), (live.arrays["estimate"], state.arrays["estimate"]))
            self.is_exact = self.is_exact is not False and all(a.tobytes() == b.tobytes() for a, b in pairs)
        elif kind == EntryKind.COMMAND and not entry["outcome"]:
            self._close_segment()
            command = command_for(self.learner, content)
            self.learner.apply(command, now)
            is_trial = command.fields.get("trial_ns")
            self._note_jump("a trial" if is_trial else f"a command ({command.kind.name.lower()})")
        elif kind == EntryKind.CONFIGURE and not entry["outcome"]:
            self._use(successor(self.learner, self._with_changes(RecordedSettings.unpack(content).spec), now))
            self._note_jump("a command (configure)")
        elif kind == EntryKind.EVENT:
            event = itemgetter("who", "action", "detail")(wire.unpack(content))
            if event[1] != "trip" and event != _TRIAL_RAN_OUT:  # `feed` adds those two, at their exact times
                self._add_event(*event)

    def _with_changes(self, spec: SetSpec) -> SetSpec:
        try:
            return spec if self.changes is None else configured(spec, self.changes, is_running=False)
        except Invalid as error:
            raise Invalid(f"{self.seconds:.3f} s into the recording: {error}" if self.started else str(error)) from None

    def _start(self, block: bytes, now: int) -> None:
        spec = self._with_changes(self._settings.spec)
        before = self.learner.spec if self.has_begun else spec
        if (spec.layout.fields, spec.dtype) != (before.layout.fields, before.dtype):
            raise CannotGoOn("the set was then made anew with other parameters")
        if self.changes is None:
            self._use(recorded_learner(self._settings, block, now))
        else:
            self._use(what_if_learner(self._settings, block, spec, now))
        if not self.has_begun:
            self.started, self.timeline = now + self._clock_offset, Timeline(spec.layout.size)
            self._moves, self._accounted = np.zeros((MOST_SENDERS, spec.layout.size)), np.zeros(spec.layout.size)
            self._record["moves"], self._record["accounted"] = address_of(self._moves), address_of(self._accounted)
            self.jumps = np.zeros(spec.layout.size, [("move", float), ("time", float), ("by", object)])
        self._accounted[:], self._needs_start = self.learner.state.arrays["estimate"], False
        self._close_segment()

    def _use(self, learner: Learner) -> None:
        self.learner, self._record["learner"] = learner, learner.address

    def _note_jump(self, by: str) -> None:
        """Puts the estimate's move since the last input down to `by`."""
        estimate = self.learner.state.arrays["estimate"]
        move = estimate - self._accounted
        longer = np.abs(move) > np.abs(self.jumps["move"])
        for key, value in (("move", move[longer]), ("time", self.seconds), ("by", by)):
            self.jumps[key][longer] = value
        self._accounted[:] = estimate
        self._close_segment()

    def _open_segment(self, first_input_at: int) -> None:
        if self._segment_width:
            self._close_segment()
        self._segment_start = self.seconds_at(first_input_at)
        self._record["inputs_left"] = self._segment_width = self.timeline.width

    def _close_segment(self, end: float | None = None) -> None:
        """If no segment is open, it adds one without inputs, which holds the present values."""
        record, state, end = self._record, self.learner.state, self.seconds if end is None else end
        used = self._moves[: record["sender_count"]]
        moves = {index: move.copy() for index, move in enumerate(used) if move.any()}
        inputs = self._segment_width - int(record["inputs_left"])
        values = state.arrays["estimate"].astype(float), state.output.astype(float)
        losses = float(record["loss_sum"]), int(record["loss_count"])
        self.timeline.add(Segment(self._segment_start if inputs else end, end, inputs, *values, moves, *losses))
        used[:], record["loss_sum"], record["loss_count"] = 0.0, 0.0, 0
        record["inputs_left"] = self._segment_width = 0

    def _add_event(self, who: str, action: str, detail: str) -> None:
        if len(self.events) < _MOST_EVENTS:
            self.events.append(ReplayEvent(self.seconds, who, action, detail))
        else:
            self.events_left_out += 1
