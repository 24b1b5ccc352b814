"""A process that opens one set for the first time, runs a 1 kHz loop on it, and prints what that cost as JSON."""

import json
import os
import sys
import time
from itertools import cycle

import adaptd
from benchmarks.harness import work
from benchmarks.harness.processes import resident_megabytes

_PERIOD, _LINKED_TICKS = 1e-3, 300


def main(endpoint: str, name: str, transport: str, fallback_json: str) -> None:
    connection = {"shared_memory": False} if transport == "zeromq" else {}
    fallback, gradients = json.loads(fallback_json), cycle(work.gradients())
    sent, stall = 0, 0.0
    megabytes, start = resident_megabytes(os.getpid()), time.monotonic()
    with adaptd.connect(endpoint, **connection) as client:
        opened = client.open(name, fallback)
        if not fallback:
            opened.step(next(gradients), work.LOSS)
            sent += 1
        seconds = time.monotonic() - start
        while sent < _LINKED_TICKS:
            due = time.monotonic() + _PERIOD
            time.sleep(_PERIOD)
            if not opened.latest().stale:
                sent += opened.push(next(gradients), work.LOSS)
            stall = max(stall, time.monotonic() - due)
        opened.step(next(gradients), work.LOSS)  # so that no push is still queued as the client closes
        megabytes = resident_megabytes(os.getpid()) - megabytes
    print(json.dumps({"seconds": seconds, "megabytes": megabytes, "stall": stall, "sent": sent + 1}))


if __name__ == "__main__":
    main(*sys.argv[1:])
