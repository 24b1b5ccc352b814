"""How a command that runs for a while is stopped."""

import signal
from collections.abc import Callable

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def on_stop(handler: Callable[..., object]) -> None:
    """Sets the handler of each of STOP_SIGNALS, except that a hang-up stays ignored under nohup."""
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def stop_flag() -> Callable[[], bool]:
    """Returns a function that says whether a stop signal has come. An exception could cut a write short."""
    caught: list[int] = []
    on_stop(lambda number, _: caught.append(number))
    return lambda: bool(caught)


def interrupt_on_termination() -> None:
    """Makes SIGTERM and a hang-up raise KeyboardInterrupt, as Ctrl-C does, so that `with` blocks clean up."""
    on_stop(signal.default_int_handler)
