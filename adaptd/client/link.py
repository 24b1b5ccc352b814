"""An opened set's connection to the engine, for as long as the set keeps its id."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from adaptd.client.clock import RoundTrip
from adaptd.protocol.frames import OUTPUT_RECORD, max_input_bytes

Frame = bytes | memoryview  # a whole frame, or only its payload

SEQUENCE, REASON = (list(OUTPUT_RECORD.fields or ()).index(name) for name in ("sequence", "reason"))
LINGER = 0.2  # seconds that closing waits for the daemon to take what `push` has accepted


def queue_length(is_large: bool) -> int:
    """How many inputs may wait for the engine before `push` fails."""
    return 4 if is_large else 1000


class Link(ABC):
    """For one thread at a time, but any may close it. Only the calls with a timeout block."""

    # These two are attributes, so that a link can bind them to a helper's methods and save a Python call.
    newest: Callable[[], Frame | None]  # the newest publication, unless it has been returned before
    push: Callable[[bytes, Frame], bool]  # sends a header and its payload, if there is room

    def __init__(self, description: dict[str, Any]) -> None:
        """`description` is the daemon's reply to `open`."""
        self.set_id: int = description["set_id"]
        self.may_send: bool = description["may_send"]
        self.dtype = np.dtype(description["dtype"])
        self.max_bytes = max_input_bytes(description["size"], self.dtype.itemsize)

    @abstractmethod
    def wait(self, timeout: float) -> Frame | None:
        """As `newest`, but waits for one. It may give up early."""

    @abstractmethod
    def ask(self, header: bytes, payload: Frame, sequence: int, timeout: float) -> tuple[Any, Frame] | None:
        """Sends a frame, and returns the header and the frame of its answer."""

    @abstractmethod
    def refusals(self) -> tuple[int, int]:
        """How many inputs the daemon has refused, and the last reason."""

    @abstractmethod
    def close(self, wait: bool) -> bool:
        """Returns whether it is closed. Without `wait` it stays open while in use, so call it again later."""

    def is_cut(self) -> bool:
        """Whether the daemon has hung up on a link that cannot connect again by itself. For any thread."""
        return False

    def hurry_input(self) -> None:  # noqa: B027
        """Wakes the engine if something that was pushed is waiting for it. For any thread."""

    def note_round_trip(self, trip: RoundTrip) -> None:  # noqa: B027
        """Tells the link the daemon's time. For any thread."""

    def note_description(self, description: dict[str, Any]) -> None:  # noqa: B027
        """Tells the link the set's present settings. For any thread."""

    def leave_to_parent(self) -> None:  # noqa: B027
        """In a forked child, lets go of what only the parent should hold."""
