"""Findings about the daemon itself."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from adaptd.daemon.hosting.engines import Engines
from adaptd.daemon.hosting.status import refusal_counts
from adaptd.daemon.store.saver import Saver
from adaptd.daemon.telemetry.findings import Finding
from adaptd.daemon.telemetry.traffic import MEMORY
from adaptd.protocol.frames import EXPLANATIONS, Reason


class DaemonHealth:
    def __init__(self, engines: Engines, saver: Saver) -> None:
        self._engines, self._saver = engines, saver
        self._strays: deque[tuple[float, np.ndarray]] = deque()
        self._recently_refused: dict[str, int] = {}

    def update(self, now: float) -> None:
        self._strays.append((now, self._engines.small.strays + self._engines.large.strays))
        while self._strays[0][0] < now - MEMORY:
            self._strays.popleft()
        self._recently_refused = refusal_counts(self._strays[-1][1] - self._strays[0][1])

    def findings(self) -> list[dict[str, Any]]:
        """Any thread may call it."""
        return [finding.table(None) for finding in self._findings()]

    def _findings(self) -> Iterator[Finding]:
        if error := self._saver.error:
            message = f"nothing is being saved, so a restart would lose what is learned ({error}); check the disk"
            yield Finding("store_failing", message, "--state")
        for word, count in self._recently_refused.items():
            message = f"{count:,} recent frame(s) named no set, refused as {word}: {EXPLANATIONS[Reason[word.upper()]]}"
            yield Finding("refused", message)
