"""A connection to one daemon."""

import os
import weakref
from collections.abc import Mapping
from typing import Any

from typing_extensions import Self

from adaptd.client.control import Control
from adaptd.client.dialer import Dialer
from adaptd.client.keeper import Keeper
from adaptd.client.managing import Managing, Receipt, receipt
from adaptd.client.opened import OpenedSet


class Client:
    """Any thread may use it. See `connect`."""

    def __init__(self, dialer: Dialer, timeout: float, shared_memory: bool) -> None:
        self.dialer, self.timeout = dialer, timeout
        self.endpoint = str(dialer.endpoint)
        self._control = Control(dialer)
        self._keeper = Keeper(dialer, shared_memory)
        self._close = weakref.finalize(self, _close, os.getpid(), self._keeper, self._control, dialer)

    def open(self, name: str, fallback: Any = None) -> OpenedSet:
        """Waits for the set's layout and first values.

        With a `fallback` (values by name) it returns at once instead, gives those values marked stale, and
        picks up the daemon when it appears.
        """
        opened = OpenedSet(name, self.request, self.timeout, fallback)
        self._keeper.keep(opened, self.request if fallback is None else None)
        if fallback is None:
            opened.start()
        return opened

    def create(self, name: str, spec: Mapping[str, Any]) -> OpenedSet:
        """Makes a set from a config's table, and opens it. Repeating it keeps what was learned."""
        receipt("create", name, self.request("create", set=name, spec=spec))
        return self.open(name)

    def delete(self, name: str) -> Receipt:
        return receipt("delete", name, self.request("delete", set=name))

    def sets(self) -> list[str]:
        return self.request("sets")["sets"]

    def status(self) -> dict[str, Any]:
        """The daemon's own state, and a few figures for each set."""
        return self.request("status")

    def manage(self, name: str) -> Managing:
        """A set's managing calls alone, without subscribing to its values."""
        return _Managed(self, name)

    def request(self, op: str, **body: Any) -> dict[str, Any]:
        """Any operation of docs/protocol.md."""
        return self._control.request(op, self.timeout, **body)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Managed(Managing):
    def __init__(self, client: Client, name: str) -> None:
        self._client, self.name = client, name

    def _request(self, op: str, **body: Any) -> dict[str, Any]:
        return self._client.request(op, set=self.name, **body)

    def _by_name(self, values: Any) -> Any:
        return values


def _close(pid: int, keeper: Keeper, control: Control, dialer: Dialer) -> None:
    if pid == os.getpid():  # a forked child has neither the keeper's thread nor ZeroMQ's
        keeper.close()
        control.close()
        dialer.context.destroy()


def connect(
    endpoint: str | None = None,
    key: str | os.PathLike | None = None,
    *,
    timeout: float = 5.0,
    shared_memory: bool = False,
) -> Client:
    """Returns at once; the daemon need not be up yet.

    endpoint: "ipc:///some/folder" or "tcp://host:port"; by default $ADAPTD_ENDPOINT, or this user's daemon
    key: a file from "adaptd keys new"; over TCP, by default $ADAPTD_KEY
    timeout: seconds that a blocking call waits for the daemon
    shared_memory: exchange gradients and values through shared memory, on the daemon's own host
    """
    return Client(Dialer(endpoint, key), timeout, shared_memory)
