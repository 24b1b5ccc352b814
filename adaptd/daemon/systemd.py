"""Tells systemd that the daemon is ready, and that its engines still make progress. See sd_notify(3)."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from adaptd.daemon.daemon import Daemon
from adaptd.protocol.errors import AdaptdError

log = logging.getLogger("adaptd")

_BEATS_PER_TIMEOUT = 4


@contextmanager
def supervised(daemon: Daemon) -> Iterator[None]:
    """Enter it once the daemon is serving. Without $NOTIFY_SOCKET it does nothing."""
    with ExitStack() as stack:
        if address := os.environ.get("NOTIFY_SOCKET"):
            notifier, stopping = _Notifier(address), threading.Event()
            notifier.send(f"READY=1\nSTATUS=serving at {daemon.endpoint}")
            if timeout := _watchdog_seconds():
                # Not in the main thread, where a signal could interrupt an exchange with an engine.
                arguments = (daemon, notifier, timeout / _BEATS_PER_TIMEOUT, stopping)
                thread = threading.Thread(target=_beat, args=arguments, name="adaptd-watchdog", daemon=True)
                thread.start()
                stack.callback(thread.join)
                stack.callback(stopping.set)
            stack.callback(notifier.send, "STOPPING=1")
        yield


class _Notifier:
    def __init__(self, address: str) -> None:
        self._address, self._warned = address, False

    def send(self, state: str) -> None:
        """A supervisor that does not listen is no reason to stop serving a robot."""
        address = "\0" + self._address[1:] if self._address.startswith("@") else self._address
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(os.fsencode(state), socket.MSG_DONTWAIT, address)
        except OSError as error:
            if not self._warned:
                log.warning("cannot notify systemd at %s: %s", self._address, error.strerror or error)
            self._warned = True


def _watchdog_seconds() -> float:
    """0 where there is no watchdog, or it watches another process."""
    microseconds, pid = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    return int(microseconds) * 1e-6 if microseconds.isdecimal() and os.environ.get("WATCHDOG_PID", pid) == pid else 0


def _beat(daemon: Daemon, notifier: _Notifier, interval: float, stopping: threading.Event) -> None:
    with suppress(AdaptdError):  # an engine has died, which the daemon reports itself
        while not daemon.failed.is_set():
            daemon.ping()
            notifier.send("WATCHDOG=1")
            if stopping.wait(interval):
                return
