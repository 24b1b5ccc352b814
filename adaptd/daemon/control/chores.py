"""Work that the daemon repeats for as long as it runs."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

log = logging.getLogger("adaptd")


class FirstFailureLog:
    """Swallows the exceptions of background work, which must not stop a robot's daemon, and logs the first."""

    def __init__(self, what: str) -> None:
        self._what, self._has_logged = what, False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception) and not self._has_logged:
            log.error("%s failed, and will be tried again", self._what, exc_info=error)
            self._has_logged = True
        return isinstance(error, Exception)


@dataclass
class Chore:
    """Work to do every `interval` seconds, and whenever `descriptor` is readable."""

    work: Callable[[], None]
    interval: float
    descriptor: int | None = None
    uses_socket: bool = False  # it runs in the control socket's thread, rather than in the request thread

    def __post_init__(self) -> None:
        self._failures = FirstFailureLog("background work")

    def do(self) -> None:
        with self._failures:
            self.work()
