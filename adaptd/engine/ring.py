"""A set's flight recorder as Python sees it: the ring's memory, and reading it while the engine writes."""

import ctypes
import mmap
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from adaptd.engine.contents import Content
from adaptd.engine.engine import Engine, Job
from adaptd.engine.recording import PEER_PROPERTIES, RING
from adaptd.engine.records import JobKind
from adaptd.native.foreign import libc
from adaptd.native.memory import address_of, zeroed

_MADV_POPULATE_WRITE = 23  # from Linux 5.14
_HEAD_START = 64  # a 64th of a ring is paged in before its first input
_MOST_CHANNELS = 32


class Span(NamedTuple):
    start: int  # its position in the ring's stream
    entries: np.ndarray  # bytes


class Ring:
    """The engine writes to its memory, so keep it for as long as the engine has the set."""

    def __init__(self, size: int, settings: Content) -> None:
        self.size = size + -size % 8
        self.settings = settings  # the engine points to them
        self.channels: deque[tuple[int, str]] = deque(maxlen=_MOST_CHANNELS)  # shared memory: sender, public key
        # Pages are taken as they are needed, so that a set that gets no inputs costs next to nothing.
        self._data = np.frombuffer(mmap.mmap(-1, self.size, mmap.MAP_PRIVATE), np.uint8)
        self._advise(0, self.size, mmap.MADV_NOHUGEPAGE)
        self._memory, self._paged_in, self._written_before = zeroed(1, RING), 0, 0
        self.address = address_of(self._memory)
        self._record: Any = self._memory[0]
        self._record["data"], self._record["size"] = address_of(self._data), self.size
        self._record["properties"] = PEER_PROPERTIES
        self.page_in(self.size // _HEAD_START)

    @property
    def written(self) -> int:
        return int(self._record["written"])

    def stay_ahead(self) -> None:
        """Call it at intervals. It pages in enough for four more, so that the engine meets no page fault."""
        if self._paged_in < self.size and (written := self.written) > self._written_before:
            self.page_in(written + max(4 * (written - self._written_before), self.size // _HEAD_START))
            self._written_before = written

    def page_in(self, stop: int) -> None:
        if (stop := min(stop, self.size)) > self._paged_in:
            self._advise(self._paged_in & -mmap.PAGESIZE, stop, _MADV_POPULATE_WRITE)
            self._paged_in = stop

    def _advise(self, start: int, stop: int, advice: int) -> None:
        """Unlike mmap's own method, it lets go of the GIL, and ignores advice that the kernel lacks."""
        libc.madvise(ctypes.c_void_p(address_of(self._data) + start), ctypes.c_size_t(stop - start), advice)

    def connections(self) -> dict[int, tuple[str, ...]]:
        """The address and the public key of each of the newest connections, by its number."""
        senders = self._record["senders"].copy()[: self._record["sender_count"]]
        return {int(one["number"]): tuple(text.decode("ascii", "replace") for text in one["texts"]) for one in senders}

    def read(self, engine: Engine, start: int | None, stop: int) -> Span:
        """From `start` if that is still there, or else from the oldest checkpoint; nothing if none is left.

        The engine runs a job only between two entries. So the first PING makes all that it has written visible, and
        after the second, `written` shows how much of the copy it has overwritten meanwhile.
        """
        engine.run([Job(JobKind.PING)])
        first = max(start or 0, stop - self.size)
        copy, checkpoints = self.between(first, stop), self._record["checkpoints"].tolist()
        checkpoints = checkpoints[: self._record["checkpoint_count"]]
        engine.run([Job(JobKind.PING)])
        intact = max(first, self.written - self.size)
        if start is None or start < intact:
            start = min((position for position in checkpoints if intact <= position < stop), default=stop)
        return Span(start, copy[start - first :])

    def between(self, start: int, stop: int) -> np.ndarray:
        offset = start % self.size
        end = offset + stop - start
        return np.concatenate([self._data[offset:end], self._data[: max(0, end - self.size)]])
