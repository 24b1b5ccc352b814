"""Takes one learner through a recording: as it was, or with other settings."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from adaptd.daemon.hosting.status import guard_reason
from adaptd.daemon.hosting.trials import explained
from adaptd.daemon.store.history import NOTICED_CHANGE
from adaptd.native.memory import address_of
from adaptd.optim.learner import Learner
from adaptd.protocol import wire
from adaptd.protocol.entries import ENTRY, ENTRY_BYTES, EntryKind
from adaptd.protocol.errors import AdaptdError, Invalid
from adaptd.replay.kernel import COUNT, LOSS_BIN_SHIFT, MOST_SENDERS, PLAY, PLAYER, REASONS, SCREENED, Stop
from adaptd.replay.learners import RecordedSettings, command_for, recorded_learner, successor, what_if_learner
from adaptd.replay.stretch import WHOLE, Stretch
from adaptd.replay.timeline import Segment, Timeline
from adaptd.schema.changes import configured
from adaptd.schema.sets import SetSpec

_MOST_EVENTS = 10_000
_NEVER = 2**63 - 1
_TRIAL_RAN_OUT = ("daemon", "end_trial", explained("time"))


class ReplayEvent(NamedTuple):
    time: float
    who: str
    action: str
    detail: str


class CannotGoOn(Exception):
    """The replay ends early, but what it has found so far holds. The message says why."""


class Player:
    """Call `start_at_next_state`, then `feed`, then `finish`. With `changes` to the settings, it is a what-if.

    It plays from the recording's start, and forgets what it has counted on reaching `stretch`.
    """

    # These exist once it `has_begun`.
    learner: Learner
    timeline: Timeline
    jumps: np.ndarray  # for each element, its longest move that no input made: how far, when and by what

    def __init__(self, changes: Mapping[str, Any] | None = None, stretch: Stretch = WHOLE) -> None:
        self.changes, self._stretch = changes, stretch
        self._start_time = 0  # of the stretch, in nanoseconds since 1970
        self._end_time: int | None = None
        self.is_in_stretch = self.is_done = False
        self.began_unlearned = False  # the set had taken no step before the stretch
        self.events: list[ReplayEvent] = []
        self.events_left_out = 0
        self.started: int | None = None  # nanoseconds since 1970
        self.is_exact: bool | None = None  # whether its values were the live run's at every later checkpoint
        self.counts = np.zeros((MOST_SENDERS, REASONS + SCREENED), COUNT)
        self._memory, self._loss_bins = np.zeros(1, PLAYER), np.zeros(2 ** (63 - LOSS_BIN_SHIFT), np.int64)
        self._record: Any = self._memory[0]
        self._record["is_what_if"], self._record["until"] = changes is not None, _NEVER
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
        if self.is_done:
            return
        if self.has_begun:
            self.finish()
            self._add_event(
                "recorder", "gap", "inputs are missing here; the replay goes on from the next recorded state"
            )
            for key in ("first_at", "last_at"):  # the daemon's monotonic clock may have started again, after a reboot
                self.counts[key] += self._clock_offset - clock_offset
            self._record["now"] += self._clock_offset - clock_offset
        self._clock_offset, self._needs_start, self._record["learner"] = clock_offset, True, 0
        self._set_next_stop()

    def feed(self, entries: np.ndarray, unscored: np.ndarray) -> int:
        """Plays the whole entries, and returns how many bytes they took. The rest must be fed again.

        `unscored` starts as a zero for each byte. The actual replay marks rows in it, so it must be fed first.
        """
        record, play, address, base = self._record, PLAY.function, address_of(self._memory), address_of(entries)
        record["cursor"], record["end"] = base, base + entries.size
        record["unscored_offset"] = address_of(unscored) - base
        while not self.is_done and (stop := play(address)) != Stop.NEEDS_MORE:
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
            elif stop == Stop.REACHED_TIME and self.is_in_stretch:
                self.is_done = True
            elif stop == Stop.REACHED_TIME:
                self._enter_stretch()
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
                self._add_event("learner", NOTICED_CHANGE, "it found that the machine had changed for good")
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
            # `feed` adds these at their exact times.
            if event[1] not in ("trip", NOTICED_CHANGE) and event != _TRIAL_RAN_OUT:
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
        if is_first := not self.has_begun:
            self._start_time, self._end_time = self._stretch.nanoseconds(now + self._clock_offset)
            self._moves, self._accounted = np.zeros((MOST_SENDERS, spec.layout.size)), np.zeros(spec.layout.size)
            self._record["moves"], self._record["accounted"] = address_of(self._moves), address_of(self._accounted)
        self._accounted[:], self._needs_start = self.learner.state.arrays["estimate"], False
        if is_first:
            self.is_in_stretch = self._start_time <= now + self._clock_offset
            self._count_afresh()
            self._set_next_stop()
        else:
            self._close_segment()

    def _set_next_stop(self) -> None:
        if self.has_begun:
            moment = self._end_time if self.is_in_stretch else self._start_time
            self._record["until"] = _NEVER if moment is None else moment - self._clock_offset

    def _enter_stretch(self) -> None:
        self.is_in_stretch = True
        self._count_afresh()
        self._set_next_stop()

    def _count_afresh(self) -> None:
        record, size = self._record, self.learner.spec.layout.size
        self.started, self.timeline = int(record["now"]) + self._clock_offset, Timeline(size)
        self.began_unlearned = not self.learner.state.progress["steps"]
        self.events, self.events_left_out = [], 0
        self.jumps = np.zeros(size, [("move", float), ("time", float), ("by", object)])
        self.counts[:], self._loss_bins[:], self._moves[:] = 0, 0, 0.0
        record["loss_sum"] = record["loss_count"] = record["inputs_left"] = self._segment_width = 0
        self._close_segment()

    def _use(self, learner: Learner) -> None:
        self.learner, self._record["learner"] = learner, learner.address

    def _note_jump(self, by: str) -> None:
        """Attributes the estimate's move since the last input to `by`."""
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
