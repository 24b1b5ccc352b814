"""Follows the flight recorders of all of a daemon's sets."""

import logging
from typing import Any

from adaptd.client.client import Client
from adaptd.protocol.errors import Unavailable, listing, quoted
from adaptd.schema.recordings import Excerpt

log = logging.getLogger("adaptd")


class InputStream:
    """It starts at the present. A set that appears later, as after a restart, is followed from its beginning."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._cursors: dict[str, Any] | None = None
        self._unrecorded: set[str] = set()
        self.gaps = 0

    def news(self, last: bool = False) -> dict[str, Excerpt]:
        """What each set has recorded since the last call. It raises only if the daemon has never answered.

        The `last` call also asks for each set's present state, against which a replay checks itself.
        """
        try:
            reply = self._client.request("inputs", cursors=self._cursors, last=last)
        except Unavailable:
            if self._cursors is None:
                raise
            return {}
        self._cursors = {**(self._cursors or {}), **{name: new["cursor"] for name, new in reply["sets"].items()}}
        if names := set(reply["unrecorded"]) - self._unrecorded:
            log.warning("too large for the flight recorder, and left out: %s", listing(sorted(names)))
            self._unrecorded |= names
        for name, excerpt in reply["sets"].items():
            if excerpt["gap"]:
                log.warning("some inputs of set %s were missed; the file marks the gap", quoted(name))
                self.gaps += 1
        return reply["sets"]
