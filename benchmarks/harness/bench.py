"""The tools that a group of benchmarks is given, and the entry point of the process that it runs in."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
import zmq

import adaptd
from adaptd.daemon.security.keyring import Keyring
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.keys import Role
from benchmarks.harness import results
from benchmarks.harness.processes import NotInstalled, build, module, resident_megabytes, until
from benchmarks.harness.rows import Row

Number = TypeVar("Number", int, float)
_TIMEOUT = 60.0
_built = cache(build)


@dataclass
class Served:
    """A running `adaptd serve`."""

    process: subprocess.Popen
    endpoint: str
    key: Path | None = None

    def address(self, port: Port) -> str:
        return Endpoint.parse(self.endpoint).address(port)

    def megabytes(self) -> float:
        return resident_megabytes(self.process.pid)


class Bench:
    def __init__(self, group: str, folder: Path, quick: bool, only: str) -> None:
        self.group, self.folder, self.quick, self._only = group, folder, quick, only
        self._stack, self._numbers, self._context = ExitStack(), count(), zmq.Context()

    def report(self, *fields: Any, **named: Any) -> None:
        """Prints and saves one row. The arguments are those of `Row`."""
        results.add(results.file(self.quick or bool(self._only)), self.group, Row(*fields, **named))

    def wants(self, measure: str) -> bool:
        """Whether --only leaves this row in."""
        return bool(re.search(self._only, measure.replace("`", "")))

    def scaled(self, full: Number) -> Number:
        """A count or a duration, made tiny by --quick."""
        if not self.quick:
            return full
        return max(full // 20, 1) if isinstance(full, int) else full / 20

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Ends the processes, clients and sockets that were started inside it."""
        outer = self._stack
        with ExitStack() as self._stack:
            try:
                yield
            finally:
                self._stack = outer

    @contextmanager
    def if_installed(self, measure: str) -> Iterator[None]:
        """Reports `measure` as not run if something that the block needs is not installed."""
        try:
            yield
        except NotInstalled as error:
            self.report(measure, absent=f"not run: needs {error}")
        except ModuleNotFoundError as error:
            if str(error.name).startswith(("adaptd", "benchmarks")):
                raise
            self.report(measure, absent=f"not run: needs {error.name}")

    def at_end(self, action: Callable[[], Any]) -> None:
        """Runs `action` when the present scope ends."""
        self._stack.callback(action)

    def path(self, name: str) -> Path:
        """A new path in the group's temporary folder."""
        return self.folder / f"{name}{next(self._numbers)}"

    def spawn(self, command: list[Any], **options: Any) -> subprocess.Popen:
        process = self._stack.enter_context(subprocess.Popen(list(map(str, command)), **options))
        self._stack.callback(process.kill)
        return process

    def start(self, command: list[Any], **options: Any) -> tuple[subprocess.Popen, str]:
        """For a program that prints one line, such as its address, once it is ready."""
        process = self.spawn(command, stdout=subprocess.PIPE, text=True, **options)
        assert process.stdout
        if not (line := process.stdout.readline()):
            raise RuntimeError(f"{command} ended before it was ready")
        return process, line.strip()

    def program(self, source: str) -> Path:
        """The compiled program of a C or C++ file under benchmarks/."""
        return _built(source)

    def config(self, sets: dict[str, Any]) -> Path:
        path = self.path("config")
        path.write_text(tomli_w.dumps({"sets": sets}))
        return path

    def serve(self, sets: dict[str, Any], endpoint: str = "", state: Path | None = None, keys: bool = False) -> Served:
        """With every default, so it saves and sends telemetry. With `keys`, `connect` uses an operator's."""
        log, keyring = self.path("log"), self.path("keys")
        key = Keyring(keyring).grant("bench", Role.OPERATOR) if keys else None
        options = ["--keys", keyring] if keys else []
        places = ["--endpoint", endpoint or f"ipc://{self.path('run')}", "--state", state or self.path("state")]
        with log.open("w") as errors:
            process = self.spawn(module("adaptd", "serve", self.config(sets), *places, *options), stderr=errors)
        until(lambda: " serving " in log.read_text() or process.poll() is not None)
        if process.poll() is not None:
            raise RuntimeError(log.read_text())
        return Served(process, log.read_text().partition(" serving ")[2].splitlines()[0].rpartition(" at ")[2], key)

    def connect(self, served: Served, **options: Any) -> adaptd.Client:
        return self._stack.enter_context(adaptd.connect(served.endpoint, served.key, timeout=_TIMEOUT, **options))

    def dial(self, kind: int, address: str, **options: Any) -> zmq.Socket:
        """A bare socket."""
        socket = self._stack.enter_context(self._context.socket(kind))
        for name, value in {"linger": 0, "rcvtimeo": int(_TIMEOUT * 1000), **options}.items():
            setattr(socket, name, value)
        socket.connect(address)
        return socket


def main(group: str, folder: str, quick: str, only: str) -> None:
    for variable in ("ADAPTD_ENDPOINT", "ADAPTD_KEY", "ADAPTD_STATE"):
        os.environ.pop(variable, None)
    bench = Bench(group, Path(folder), quick == "1", only)
    with bench.scope(), bench.if_installed(f"The rest of `{group}`"):
        import_module(f"benchmarks.speed.{group}").measure(bench)


if __name__ == "__main__":
    main(*sys.argv[1:])
