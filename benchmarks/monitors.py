"""What watching costs the engine, and how the dashboard bears many sets or a huge one."""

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
from benchmarks.harness.loads import PAGE_PERIOD, page
from benchmarks.harness.processes import module, percent_of_a_core, until
from benchmarks.harness.subscriber import Publisher, p99s, subscribe
from benchmarks.harness.timing import timed


def measure(bench: Bench) -> None:
    with bench.scope():
        _lateness(bench)
    many = {f"arm{index}": work.spec(rate_hz=100, names=4) for index in range(100)}
    for what, sets in (("100 sets", many), ("a million parameters", {"net": work.spec(1_000_000, 10)})):
        with bench.scope():
            _dashboard(bench, what, sets)


def _lateness(bench: Bench) -> None:
    publishers = {}
    for name in ("watched", "alone"):
        served = bench.serve({"arm": work.spec(names=4)})
        processes = [served.process, _feeder(bench, served, "arm")]
        processes += _monitors(bench, served) if name == "watched" else []
        publishers[name] = Publisher(subscribe(bench, served, "arm"), processes)
    p99 = {name: late.arrived for name, late in p99s(publishers, 0.4, bench.scaled(20)).items()}
    measure = "p99 lateness with the dashboard, `top` and `record`"
    bench.report(measure, p99["watched"], "s", "with none", p99["alone"], within=1.5)


def _dashboard(bench: Bench, what: str, sets: dict[str, Any]) -> None:
    """Usable means that the page is answered before it would ask again."""
    served = bench.serve(sets)
    _feeder(bench, served, next(iter(sets)))
    process, url = _start_dashboard(bench, served)
    refresh, times = page(url), []
    until(lambda: len(refresh()["sets"]) == len(sets))

    def browse() -> None:
        for _ in range(bench.scaled(10)):
            time.sleep(PAGE_PERIOD)
            times.extend(timed(refresh)(1))

    share = percent_of_a_core(process, browse)
    bench.report(f"Dashboard's slowest answer, {what}", float(np.max(times)) * 1e-9, under=PAGE_PERIOD)
    bench.report(f"Dashboard's share of a core, {what}", share, "%")


def _feeder(bench: Bench, served: Served, name: str) -> subprocess.Popen:
    return bench.start(module("benchmarks.harness.loads", "feed", served.endpoint, name))[0]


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
