"""What watching costs the engine, and how the dashboard bears many sets or a huge one.

Two daemons are fed at 1 kHz. One has `top` on a terminal, a recording, and a dashboard that is asked for its data twice
a second, as its page does. The browser's drawing is left out, since it belongs on another machine. Lateness is as in
the `lateness` group. The dashboard counts as usable while it answers before the page would ask again.
"""

import os
import pty
import subprocess
import termios
import threading
import time
from contextlib import suppress
from typing import Any

import numpy as np

from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.loads import PAGE_PERIOD, page, start_feeder
from benchmarks.harness.processes import module, percent_of_a_core, until
from benchmarks.harness.subscriber import TimedPublisher, p99s, subscribe
from benchmarks.harness.timing import timed


def measure(bench: Bench) -> None:
    with bench.scope():
        _lateness(bench)
    with bench.scope():
        _dashboard(bench, "100 sets", work.spec(rate_hz=100, names=4), 100)
    _dashboard(bench, "a million parameters", work.spec(1_000_000, 10), 1)


def _lateness(bench: Bench) -> None:
    publishers, arms = {}, []
    for name in ("watched", "alone"):
        served = bench.serve({})
        arms.append(CheckedSet(bench, served, work.spec(names=4)))
        processes = [served.process, start_feeder(bench, arms[-1])]
        processes += _monitors(bench, served) if name == "watched" else []
        publishers[name] = TimedPublisher(subscribe(bench, served, "arm"), processes)
    p99 = {name: late.arrived for name, late in p99s(publishers, 0.4, bench.scaled(15)).items()}
    for arm in arms:
        arm.steps()
    measure = "p99 lateness with the dashboard, `top` and `record`"
    bench.report(measure, p99["watched"], "s", "with none", p99["alone"], within=1.5)


def _dashboard(bench: Bench, what: str, spec: dict[str, Any], sets: int) -> None:
    served = bench.serve({f"other{index}": spec for index in range(sets - 1)})
    start_feeder(bench, arm := CheckedSet(bench, served, spec))
    process, url = _start_dashboard(bench, served)
    refresh, times = page(url), []
    until(lambda: len(refresh()["sets"]) == sets)

    def browse() -> None:
        for _ in range(bench.scaled(6)):
            time.sleep(PAGE_PERIOD)
            times.extend(timed(refresh)(1))

    share = percent_of_a_core(process, browse)
    arm.steps()
    bench.report(f"Dashboard's slowest answer, {what}", float(np.max(times)) * 1e-9, under=PAGE_PERIOD)
    bench.report(f"Dashboard's share of a core, {what}", share, "%")


def _start_dashboard(bench: Bench, served: Served) -> tuple[subprocess.Popen, str]:
    command = module("adaptd", "dashboard", "--port", 0, "--endpoint", served.endpoint)
    process, line = bench.start(command, stderr=subprocess.DEVNULL)
    return process, line.split()[-1]


def _monitors(bench: Bench, served: Served) -> list[subprocess.Popen]:
    """Returns once each of them has had telemetry."""
    dashboard, url = _start_dashboard(bench, served)
    until(lambda: page(url)()["sets"])
    viewer, _ = bench.start(module("benchmarks.harness.loads", "view", url))
    file = bench.path("recording").with_suffix(".mcap")
    recorder = bench.spawn(module("adaptd", "record", file, "--endpoint", served.endpoint), stderr=subprocess.DEVNULL)
    until(file.exists)
    return [dashboard, viewer, recorder, _top(bench, served)]


def _top(bench: Bench, served: Served) -> subprocess.Popen:
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    environment = {**os.environ, "TERM": "xterm-256color"}
    process = bench.spawn(module("adaptd", "top", "--endpoint", served.endpoint), env=environment, **streams)
    os.close(terminal)
    drawn = threading.Event()

    def read() -> None:
        with open(screen, "rb", buffering=0) as output, suppress(OSError):  # EIO once `top` has gone
            while chunk := output.read(65536):
                if b"learning" in chunk:
                    drawn.set()

    threading.Thread(target=read, daemon=True).start()
    until(drawn.is_set)
    return process
