"""A connection to one daemon."""

import os
import threading
import traceback
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from typing_extensions import Self

from adaptd.client.control import Control
from adaptd.client.dialer import Dialer, closed, forked
from adaptd.client.managing import Managing, Receipt, receipt
from adaptd.client.opened import OpenedSet
from adaptd.client.reconnector import Reconnector
from adaptd.protocol.long_messages import LONG_BYTES

if TYPE_CHECKING:
    from adaptd.client.tracking.model import Model
    from adaptd.client.tracking.tracker import Tracker


class Client:
    """What `connect` returns. Any thread may use it, and so may a signal handler."""

    def __init__(self, dialer: Dialer, timeout: float, shared_memory: bool | None) -> None:
        self.dialer, self.timeout = dialer, timeout
        self.reach_timeout: float | None = None  # if set, seconds after which a request gives up where nothing listens
        self.endpoint = str(dialer.endpoint)
        self._control = Control(dialer)
        self._reconnector = Reconnector(dialer, shared_memory)
        self._close = weakref.finalize(self, _close, self._reconnector, self._control, dialer)
        _clients.add(self)

    def open(self, name: str, fallback: Any = None) -> OpenedSet:
        """Waits for the set's layout and first values.

        With a `fallback` (values by name) it returns at once instead, gives those values marked stale, and
        picks up the daemon when it appears.
        """
        opened = OpenedSet(name, self.request, self._reconnector.refresh, self.timeout, fallback)
        self._reconnector.follow(opened.mailbox, self._control if fallback is None else None, self.timeout)
        if fallback is None:
            opened.start()
        return opened

    def create(self, name: str, spec: Mapping[str, Any]) -> OpenedSet:
        """Makes a set from a config's table, and opens it. Repeating it keeps what was learned."""
        receipt("create", name, self.request("create", set=name, spec=spec))
        return self.open(name)

    def track(self, name: str, model: "Model", **settings: Any) -> "Tracker":
        """Learns a model of `adaptd.models` from the samples that the tracker is given. See docs/tracking.md.

        It creates the set with `rls` and these settings of a set. Without settings, it also takes one that exists.
        """
        from adaptd.client.tracking.tracker import Tracker  # a client that tracks nothing starts faster without it

        return Tracker(self, name, model, settings)

    def delete(self, name: str) -> Receipt:
        with self._reconnector.deleting(name):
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
        return self._control.request(op, self.timeout, self.reach_timeout, **body)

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

    def _heard(self, frame: bytes, moved: bool) -> None:
        # This handle reads no values, and a large set's would be half of a command's time. It does not decline them
        # from the start, since a daemon of an earlier release would refuse the command.
        self._wants_frames = len(frame) <= LONG_BYTES


_clients: weakref.WeakSet[Client] = weakref.WeakSet()


def _after_fork() -> None:
    for client in _clients:
        client._close.detach()
        client._reconnector.leave_to_parent(forked())


os.register_at_fork(after_in_child=_after_fork)


def _close(reconnector: Reconnector, control: Control, dialer: Dialer) -> None:
    def release() -> None:
        dialer.await_users()
        reconnector.end_sets(closed())  # again, for sets that other threads were just opening
        reconnector.close()
        control.close()
        dialer.context.destroy()

    dialer.is_closed = True
    reconnector.end_sets(closed())
    if _interrupts_a_call():
        threading.Thread(target=release, name="adaptd-close", daemon=False).start()
    else:
        release()


def _interrupts_a_call() -> bool:
    """Whether a signal handler or the garbage collector has interrupted one of our calls. If so, waiting would hang."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(module.startswith(f"{__package__}.") and module != __name__ for module in modules)


def connect(
    endpoint: str | None = None,
    key: str | os.PathLike | None = None,
    *,
    timeout: float = 5.0,
    shared_memory: bool | None = None,
) -> Client:
    """Returns at once; the daemon need not be up yet.

    endpoint: "ipc:///some/folder" or "tcp://host:port"; by default $ADAPTD_ENDPOINT, or this user's daemon
    key: a file from "adaptd keys new"; over TCP, by default $ADAPTD_KEY
    timeout: seconds that a blocking call waits for the daemon
    shared_memory: by default, gradients and values go through shared memory where the daemon is on this host and has
        room, and otherwise over ZeroMQ. True insists on shared memory, and False on ZeroMQ
    """
    return Client(Dialer(endpoint, key), timeout, shared_memory)
