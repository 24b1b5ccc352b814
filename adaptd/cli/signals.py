"""How a command that runs for a while is stopped."""

import signal
from collections.abc import Callable

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def on_stop(handler: Callable[..., object]) -> None:
    """For each of STOP_SIGNALS, except that a hang-up stays ignored under nohup."""
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def stop_flag() -> Callable[[], bool]:
    """A flag rather than an exception, which could fall in the middle of a write."""
    caught: list[int] = []
    on_stop(lambda number, _: caught.append(number))
    return lambda: bool(caught)


def interrupt_on_sigterm() -> None:
    """As Ctrl-C does, so that `with` blocks clean up."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
