"""How other threads pass news to an opened set's control loop. It takes no lock, so signal handlers may use it."""

from typing import Any, NamedTuple

from adaptd.client.clock import RoundTrip
from adaptd.client.layout_map import LayoutMap
from adaptd.client.link import Link
from adaptd.client.packer import Packer
from adaptd.client.reader import Reader
from adaptd.protocol.errors import Refused
from adaptd.protocol.layout import Layout


class Linked(NamedTuple):
    """All that the loop needs to follow the daemon's set."""

    link: Link
    layout_map: LayoutMap
    packer: Packer
    trip: RoundTrip


class Unlinked(NamedTuple):
    why: Refused | None = None  # None while a new link is being made


class Mailbox:
    """Only the newest mail of each kind is kept, so nothing piles up for a loop that never reads."""

    def __init__(self, name: str, reader: Reader, opened_layout: Layout | None) -> None:
        self.name, self.opened_layout, self._reader = name, opened_layout, reader
        self.inbox: dict[str, Any] = {}  # empty when there is nothing to collect

    def post(self, mail: Linked | Unlinked) -> None:
        if isinstance(mail, Linked):
            mail.link.note_round_trip(mail.trip)
        self.inbox["link"] = mail

    def post_reply(self, frame: bytes) -> None:
        """`frame` has the values as they were just after one of this handle's commands."""
        self.inbox["reply"] = frame

    def end(self, why: Refused) -> None:
        """Unlinks the set for good."""
        self.inbox["end"] = Unlinked(why)

    def collect(self) -> tuple[Linked | Unlinked | None, bytes | None]:
        """For the loop: any change of link, and any frame from `post_reply`."""
        mail, reply = self.inbox.pop("link", None), self.inbox.pop("reply", None)
        return self.inbox.get("end", mail), reply

    def has_lagged_since(self, time: int) -> bool:
        """Whether the loop has read values that were still catching up with the daemon's."""
        ramp = self._reader.ramp
        return ramp is not None and ramp.lagged_at > time
