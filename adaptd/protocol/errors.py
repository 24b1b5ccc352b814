"""The exceptions that adaptd raises on purpose."""

import json
import reprlib
from collections.abc import Iterable
from itertools import islice


class AdaptdError(Exception):
    """The base of them all. The message names the place, the fault and the way out."""


class Refused(AdaptdError):
    """A gradient or a request was turned down and changed nothing. `reason` is one word to branch on."""

    def __init__(self, message: str, reason: str = "invalid") -> None:
        super().__init__(message)
        self.reason = reason


class Invalid(Refused, ValueError):
    """A config, a spec or an argument is wrong, whichever side noticed."""


class Unavailable(AdaptdError, TimeoutError):
    """The daemon did not answer in time."""


class _Brief(reprlib.Repr):
    """Quick and short, however long or deep the value is."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3

    def repr_int(self, number: int, level: int) -> str:
        # Python refuses to print more than 4,300 digits.
        return str(number) if number.bit_length() < 200 else f"a number of {number.bit_length():,} bits"


def abridged(value: object) -> str:
    """`str(value)`, for a value that a user gave."""
    return (_Brief().repr(value) if type(value) in (int, list, tuple, dict) else str(value))[:200]


def printable(text: str) -> str:
    """Escapes control characters, with which a name in a file or a message could steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(name: object) -> str:
    """A user's text for a message: in quotes, cut short, with control characters escaped."""
    return printable(json.dumps(abridged(name), ensure_ascii=False))


def listing(names: Iterable[object], most: int = 20) -> str:
    """`"a", "b" and "c"`, for messages that list the valid names."""
    shown = [quoted(name) for name in islice(names, most + 1)]
    if len(shown) > most:
        shown[most] = "more"
    if len(shown) < 2:
        return shown[0] if shown else "none"
    return f"{', '.join(shown[:-1])} and {shown[-1]}"
