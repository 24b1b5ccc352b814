"""The C++ client against a bare ZeroMQ client in C. Each turn is one run of a program."""

import json
import subprocess
from typing import Any

import numpy as np

from adaptd.protocol.endpoints import Port
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.loop_calls import report_tails
from benchmarks.harness.routes import IPC, SHARED, Route, provide, start_routes
from benchmarks.harness.timing import turns

CALLS = {4: 300, 300: 300, 20_000: 100, 3_000_000: 5}  # in one turn, by size


def measure(bench: Bench) -> None:
    bench.program("cpp_client.cpp")
    routes = start_routes(bench)
    with bench.scope():
        _paced(bench, routes)
    for name, route in routes.items():
        with bench.scope():
            _every_call(bench, name, route)
    for size, calls in CALLS.items():
        with bench.scope():
            provide(bench, routes[IPC], "arm", work.spec(size, rate_hz=0.1))
            ours = {name: _ours(bench, routes[name], "step", calls) for name in (IPC, SHARED)}
            times = _in_turns(
                {**ours, "echo": _echo(bench, routes[IPC], size, calls)}, bench.scaled(min(calls // 5, 8))
            )
            for name in ours:
                bench.report(
                    f"C++ `step`, {size:,}, {name}", _median(times[name]), "s", work.ECHO, _median(times["echo"])
                )


def _paced(bench: Bench, routes: dict[str, Route]) -> None:
    served, client = routes[IPC].served, provide(bench, routes[IPC], "arm", work.spec())
    frame = work.frame(client.request("open", set="arm"), work.gradients()[0])
    bare = _bare(bench, frame, 100, served.address(Port.SMALL_IN), served.address(Port.SMALL_OUT))
    ours = {name: _ours(bench, routes[name], "paced", 100) for name in (SHARED, IPC)}
    times = _in_turns({**ours, "bare": bare}, bench.scaled(30))
    work.steps(client, "arm")
    for name in ours:
        report_tails(
            bench, f"C++ `latest` + `push`, {name}", times[name], times["bare"], 10 if name == SHARED else None
        )


def _every_call(bench: Bench, name: str, route: Route) -> None:
    provide(bench, route, "arm", work.spec())
    commands = {"step": _ours(bench, route, "step", 300), "echo": _echo(bench, route, work.SIZE, 300)}
    times = _in_turns(commands, bench.scaled(20))
    better = 30 if route.shared_memory else None
    bench.report(f"C++ `step`, {name}", _median(times["step"]), "s", work.ECHO, _median(times["echo"]), better=better)
    for mode in ("latest", "push", "observe"):
        found = _run(_ours(bench, route, mode, bench.scaled(2000)))
        measure = f"C++ `{mode}` back to back, {name}"
        bench.report(measure, _median(found["ns"]) * 1e-9, "s", "reading the clock", found["clock_ns"] * 1e-9)


def _ours(bench: Bench, route: Route, mode: str, calls: int) -> list[Any]:
    transport, key = "shared_memory" if route.shared_memory else "zeromq", [route.key] if route.key else []
    return [bench.program("cpp_client.cpp"), route.served.endpoint, "arm", transport, mode, calls, *key]


def _bare(bench: Bench, frame: bytes, calls: int, *where: str) -> list[Any]:
    file = bench.path("frame")
    file.write_bytes(frame)
    return [bench.program("peers/bare_client.c"), file, calls, *where]


def _echo(bench: Bench, route: Route, size: int, calls: int) -> list[Any]:
    return _bare(bench, work.echo_frame(size), calls, route.echo.address, *(route.echo.key or ()))


def _run(command: list[Any]) -> dict[str, Any]:
    found = json.loads(subprocess.check_output(list(map(str, command))))
    if found.get("refused") or ("paced" in command and found["full"]):
        raise RuntimeError(f"{command} lost {found['full']} inputs, and had {found['refused']} refused")
    return found


def _in_turns(commands: dict[str, list[Any]], rounds: int) -> dict[str, np.ndarray]:
    """Seconds for each call."""
    times: dict[str, list[int]] = {name: [] for name in commands}
    for name in turns(list(commands), rounds):
        times[name] += _run(commands[name])["ns"]
    return {name: np.array(found) * 1e-9 for name, found in times.items()}


def _median(times: Any) -> float:
    return float(np.median(times))
