"""Carries commands to a set's engine as jobs, and brings back values and copies of the state."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from adaptd.daemon.hosting.uncertainty import uncertainty_of
from adaptd.engine.contents import Content, packed_command
from adaptd.engine.engine import Engine, Job
from adaptd.engine.records import GONE, SET, JobKind
from adaptd.engine.ring import Ring
from adaptd.native.memory import address_of
from adaptd.optim.commands import Command
from adaptd.optim.commands.apply import CommandResult
from adaptd.optim.learner import Learner
from adaptd.optim.state.parts import State
from adaptd.protocol.errors import Refused, quoted
from adaptd.protocol.frames import OUTPUT_BYTES, OUTPUT_RECORD, refusal
from adaptd.protocol.sections import max_frame_bytes
from adaptd.schema.sets import SetSpec
from adaptd.schema.uncertainty import Uncertainty


class Capture(NamedTuple):
    """A copy of a set between two steps. `learner` is the live one, so use it only for its settings."""

    name: str
    learner: Learner
    state: State
    traffic: Any  # a copy of the engine's SET record: counts of inputs and publications

    @property
    def whole_state(self) -> State:
        """The copied state. If only its counters were copied, the live one, which the engine may be changing."""
        return self.state if self.state.is_whole else self.learner.state

    def uncertainty_of(self, values: np.ndarray) -> Uncertainty | None:
        return uncertainty_of(values, self.learner, self.state)


class Reading(NamedTuple):
    frame: np.ndarray  # a values frame with its sections, as bytes
    header: Any
    values: np.ndarray

    def frame_for(self, takes_sections: bool) -> memoryview:
        return self.frame[: None if takes_sections else OUTPUT_BYTES + self.values.nbytes].data


class SetOnEngine:
    """A learner that is installed in an engine. Each call waits for the engine, and any thread may make it."""

    def __init__(self, name: str, set_id: int, engine: Engine, learner: Learner) -> None:
        self.name, self.set_id, self.engine, self.learner = name, set_id, engine, learner
        self.lock = threading.RLock()  # while it is held, `learner` is not replaced
        self.ring: Ring | None = None  # its flight recorder
        engine.run([Job(JobKind.INSTALL, set_id, learner=learner.address)])

    @property
    def spec(self) -> SetSpec:
        return self.learner.spec

    @property
    def max_frame_bytes(self) -> int:
        return max_frame_bytes(self.spec.layout.size, self.learner.dtype.itemsize)

    def read(self) -> Reading:
        return self._read(JobKind.READ)[1]

    def publish(self) -> Reading:
        return self._read(JobKind.PUBLISH)[1]

    def submit(self, frame: bytes) -> Reading:
        buffer = np.frombuffer(frame, np.uint8)
        reason, reading = self._read(JobKind.SUBMIT, buffer=address_of(buffer), buffer_bytes=buffer.size)
        if reason:
            raise refusal(self.name, reason)
        return reading

    def capture(self, arrays: bool = True) -> Capture:
        for captured in capture_sets([self], arrays):
            return captured
        raise self._gone()

    def remove(self) -> None:
        self.engine.run([Job(JobKind.REMOVE, self.set_id)])

    def apply(self, command: Command) -> None:
        content = packed_command(command, self.learner) if self.ring else None
        result = self._run(JobKind.APPLY, content, command=command.address)
        if result == CommandResult.GUARD_TRIPPED:
            way_out = "find the cause, then resume with --clear-guard, or clear_guard=True"
            message = f"the guard of set {quoted(self.name)} has tripped; {way_out}"
            raise Refused(message, "guard")
        if result == CommandResult.FROZEN:
            raise Refused(f"a trial would move frozen values of set {quoted(self.name)}; resume it first", "frozen")

    def _run(self, kind: JobKind, content: Content | None = None, **fields: int) -> int:
        """`content` is what the flight recorder keeps of the job."""
        if content is not None:
            fields.update(content=address_of(content), content_bytes=content.size)
        (result,) = self.engine.run([Job(kind, self.set_id, **fields)])
        if result == GONE:
            raise self._gone()
        return result

    def _read(self, kind: JobKind, **fields: int) -> tuple[int, Reading]:
        reply = np.empty(1 + self.max_frame_bytes // 8, np.int64)  # the frame's length, and then the frame
        result = self._run(kind, None, reply=address_of(reply), **fields)
        frame = reply[1:].view(np.uint8)[: reply[0]]
        values = np.frombuffer(frame.data, self.learner.dtype, self.spec.layout.size, OUTPUT_BYTES)
        return result, Reading(frame, frame[:OUTPUT_BYTES].view(OUTPUT_RECORD)[0], values)

    def _gone(self) -> Refused:
        return Refused(f"set {quoted(self.name)} has just been deleted", "unknown_set")


def capture_sets(sets: Sequence[SetOnEngine], arrays: bool = True, drain: bool = False) -> list[Capture]:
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
