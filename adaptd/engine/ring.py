"""A set's flight recorder as Python sees it: the ring's memory, and reading it while the engine writes."""

from typing import Any, NamedTuple

import numpy as np

from adaptd.engine.contents import Content
from adaptd.engine.engine import Command, Engine
from adaptd.engine.recording import PEER_PROPERTIES, RING
from adaptd.engine.records import Action
from adaptd.native.memory import address_of, zeroed


class Excerpt(NamedTuple):
    start: int  # its position in the ring's stream
    entries: np.ndarray  # bytes


class Ring:
    """Its owner keeps it for as long as the engine has the set."""

    def __init__(self, size: int, settings: Content) -> None:
        self.size = size + -size % 8
        self.settings = settings  # the engine points to them
        self._data, self._memory = zeroed(self.size), zeroed(1, RING)
        self.address = address_of(self._memory)
        self._record: Any = self._memory[0]
        self._record["data"], self._record["size"] = address_of(self._data), self.size
        self._record["properties"] = PEER_PROPERTIES

    @property
    def written(self) -> int:
        return int(self._record["written"])

    def connections(self) -> dict[int, tuple[str, ...]]:
        """The address and the public key of each of the newest, by its number."""
        senders = self._record["senders"].copy()[: self._record["sender_count"]]
        return {int(one["number"]): tuple(text.decode("ascii", "replace") for text in one["texts"]) for one in senders}

    def read(self, engine: Engine, start: int | None, stop: int) -> Excerpt:
        """From `start` if that is still there, or else from the oldest checkpoint; nothing if none is left.

        Commands run between two entries. So after one, all that was written is visible, and `written` shows
        how much of the copy the engine has overwritten meanwhile.
        """
        engine.run([Command(Action.PING)])
        first = max(start or 0, stop - self.size)
        copy, checkpoints = self.between(first, stop), self._record["checkpoints"].tolist()
        checkpoints = checkpoints[: self._record["checkpoint_count"]]
        engine.run([Command(Action.PING)])
        intact = max(first, self.written - self.size)
        if start is None or start < intact:
            start = min((position for position in checkpoints if intact <= position < stop), default=stop)
        return Excerpt(start, copy[start - first :])

    def between(self, start: int, stop: int) -> np.ndarray:
        offset = start % self.size
        end = offset + stop - start
        return np.concatenate([self._data[offset:end], self._data[: max(0, end - self.size)]])
