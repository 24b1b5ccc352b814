"""Runs `adaptd top`: reads the stream and the keyboard, and draws once or live."""

import os
import re
import select
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from adaptd.client.telemetry import Telemetry
from adaptd.monitor.top.trends import Trends
from adaptd.monitor.top.view import Choice, View
from adaptd.protocol.errors import Refused, Unavailable
from adaptd.protocol.layout import unknown_set

_REDRAW_SECONDS = 0.5  # slow enough for SSH over a poor link
_LISTEN_SECONDS, _LONGEST_LISTEN = 1.0, 30.0  # before printing a single report
_KEY = re.compile(r"\x1b[\[O][0-9;]*.|.", re.DOTALL)
_MOVES = {"j": 1, "k": -1, "\x1b[B": 1, "\x1b[A": -1, "\x1bOB": 1, "\x1bOA": -1, "\x1b[6~": 10, "\x1b[5~": -10}
_IN_ASCII = str.maketrans("▁▂▃▄▅▆▇█─●›…µ↑↓–×", "_.-:=+*#-o>~u^v-x")


def listen_briefly(telemetry: Telemetry, name: str | None) -> Trends:
    """Listens for a second, so that rates are measured, and for longer if some set has not been reported yet."""
    trends, first_heard, names = Trends(), None, []
    while True:
        if message := telemetry.receive(0.2):
            first_heard, names = first_heard or time.monotonic(), message["names"]
            if name is not None and name not in names:
                raise unknown_set(name, names)
            trends.note(message)
        if telemetry.state == "refused":
            raise Refused(telemetry.problem or "", "key")
        if telemetry.state == "gone":
            raise Unavailable(telemetry.problem)
        patience = _LISTEN_SECONDS if len(telemetry.sets) == len(names) else _LONGEST_LISTEN
        if first_heard and time.monotonic() - first_heard >= patience:
            return trends


def print_once(telemetry: Telemetry, name: str | None) -> None:
    trends, console = listen_briefly(telemetry, name), Console()
    only = next(iter(telemetry.sets)) if len(telemetry.sets) == 1 else None
    for line in View(console, telemetry, trends, Choice(name or only)).report():
        line.rstrip()
        console.print(_in_encoding(line, console), soft_wrap=True)


def show_live(telemetry: Telemetry, name: str | None) -> None:
    """Redraws the screen until the user quits."""
    console, trends, choice, drawn_at = Console(), Trends(), Choice(name), 0.0
    live = Live(console=console, screen=True, auto_refresh=False)
    with suppress(KeyboardInterrupt), _keyboard() as pressed, live:
        while True:
            if message := telemetry.receive(0.05):
                if choice.name not in message["names"]:
                    if name is not None:
                        raise unknown_set(name, message["names"])
                    choice.name = next(iter(message["names"]), None)
                name = None  # the set existed, so if it is deleted later, show another rather than fail
                trends.note(message)
            keys = pressed()
            if "q" in keys:
                return
            for key in keys:
                _handle_key(key, choice, telemetry)
            if keys or time.monotonic() - drawn_at >= _REDRAW_SECONDS:
                screen = Text("\n", no_wrap=True).join(View(console, telemetry, trends, choice).screen())
                live.update(_in_encoding(screen, console), refresh=True)
                drawn_at = time.monotonic()


def _handle_key(key: str, choice: Choice, telemetry: Telemetry) -> None:
    names = list(telemetry.sets)
    at = names.index(choice.name) if choice.name in names else 0
    if key == " ":
        choice.page += 1
    elif key in _MOVES and names:
        choice.name, choice.page = names[min(max(at + _MOVES[key], 0), len(names) - 1)], 0
    elif key == "n":
        ailing = (name for name in names[at + 1 :] + names if telemetry.sets[name]["diagnosis"])
        choice.name, choice.page = next(ailing, choice.name), 0


def _in_encoding(text: Text, console: Console) -> Text:
    if console.options.ascii_only:
        text.plain = text.plain.translate(_IN_ASCII).encode("ascii", "replace").decode()
    return text


@contextmanager
def _keyboard() -> Iterator[Callable[[], list[str]]]:
    """Gives a function that returns the keys pressed since its last call."""
    if not sys.stdin.isatty():
        yield list
        return
    descriptor = sys.stdin.fileno()

    def pressed() -> list[str]:
        if not select.select([descriptor], [], [], 0)[0]:
            return []
        typed = os.read(descriptor, 1024).decode(errors="replace")
        return _KEY.findall(typed) if typed else ["q"]  # an empty read means that the terminal has closed

    settings = termios.tcgetattr(descriptor)
    tty.setcbreak(descriptor)
    try:
        yield pressed
    finally:
        termios.tcsetattr(descriptor, termios.TCSAFLUSH, settings)
