"""Chooses between shared memory and ZeroMQ for each link."""

from typing import Any

from adaptd.client import ordering
from adaptd.client.control import Control
from adaptd.client.dialer import Dialer
from adaptd.client.link import Link
from adaptd.client.shared_link import NoSharedMemory, SharedLink
from adaptd.client.socket_link import SocketLink
from adaptd.client.subscription import Drainer
from adaptd.protocol.channel import ABSTRACT_PREFIX
from adaptd.protocol.errors import Refused, Unavailable


class Transports:
    def __init__(self, dialer: Dialer, shared_memory: bool | None) -> None:
        """`shared_memory` is as for `connect`."""
        self._dialer, self._shared_memory, self._drainer = dialer, shared_memory, Drainer()

    def link(self, description: dict[str, Any], control: Control, timeout: float) -> Link:
        self._dialer.require_descriptors()
        is_optional = self._shared_memory is None
        # A monitor key may not send, and every channel has a ring for input, so such a key reads over ZeroMQ.
        if description["may_send"] and (is_optional or self._shared_memory):
            try:
                return SharedLink(description, self._offer(description, control, timeout), is_optional, timeout)
            except NoSharedMemory as error:
                if not is_optional:
                    raise Unavailable(f"the daemon gave no shared memory, which needs the same host: {error}") from None
            except Refused as error:
                if not is_optional or error.reason != "limit":
                    raise
        return SocketLink(self._dialer, self._drainer, description, timeout)

    def close(self) -> None:
        self._drainer.close()

    def _offer(self, description: dict[str, Any], control: Control, timeout: float) -> dict[str, Any]:
        if not ordering.IS_SUPPORTED:
            raise NoSharedMemory("this is no 64-bit Python on x86-64 or aarch64")
        offer = control.request("share", timeout, set=description["set"], set_id=description["set_id"], sections=True)
        if folder := self._dialer.endpoint.folder:  # a container may see the folder under another path
            offer["socket"] = str(folder / offer["socket"])
        elif not offer["socket"].startswith(ABSTRACT_PREFIX):  # another host must not send us to just any socket here
            raise NoSharedMemory("it named a socket that is not adaptd's")
        return offer
