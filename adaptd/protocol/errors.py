"""The exceptions that adaptd raises on purpose."""

import json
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


def quoted(name: object) -> str:
    """A user's text for a message: in quotes, cut short, with control characters escaped."""
    text = json.dumps(str(name)[:200], ensure_ascii=False)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listing(names: Iterable[object], most: int = 20) -> str:
    """`"a", "b" and "c"`, for messages that list the valid names."""
    shown = [quoted(name) for name in islice(names, most + 1)]
    if len(shown) > most:
        shown[most] = "more"
    if len(shown) < 2:
        return shown[0] if shown else "none"
    return f"{', '.join(shown[:-1])} and {shown[-1]}"
