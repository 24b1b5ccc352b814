"""Each way to reach a daemon, with an echo server that is reached the same way."""

from pathlib import Path
from typing import NamedTuple

import adaptd
from adaptd.daemon.security.keyring import Keyring
from adaptd.protocol.keys import Role
from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served

IPC, SHARED = "ipc", "shared memory"


class Route(NamedTuple):
    served: Served
    echo: work.Echo
    key: Path | None = None
    shared_memory: bool = False

    def connect(self, bench: Bench) -> adaptd.Client:
        return bench.connect(self.served, key=self.key, shared_memory=self.shared_memory)


def start_routes(bench: Bench) -> dict[str, Route]:
    """The daemons start empty."""
    keys, tcp = bench.path("keys"), "tcp://127.0.0.1:0"
    key = Keyring(keys).grant("bench", Role.OPERATOR)
    local = Route(bench.serve({}), work.start_echo(bench))
    return {
        IPC: local,
        "TCP": Route(bench.serve({}, endpoint=tcp), work.start_echo(bench, tcp=True)),
        "TCP with keys": Route(
            bench.serve({}, "--keys", keys, endpoint=tcp), work.start_echo(bench, tcp=True, keys=True), key
        ),
        SHARED: local._replace(shared_memory=True),
    }


def provide(bench: Bench, route: Route, name: str, spec: dict) -> adaptd.Client:
    """A client of a daemon that has this set until the scope ends."""
    client = route.connect(bench)
    if name not in client.sets():
        client.request("create", set=name, spec=spec)
        bench.at_end(lambda: client.delete(name))
    return client
