"""Names for the connections that sent inputs."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from adaptd.daemon.security.keyring import Grant
from adaptd.engine.ring import Ring
from adaptd.protocol.entries import HIDDEN_PROCESS_BIT


def sender_names(ring: Ring, grants: Mapping[str, Grant]) -> list[tuple[int, str]]:
    """Each sender's number in the entries, and its name."""
    places = []
    for number, key in ring.channels.copy():
        pid = 0 if number & HIDDEN_PROCESS_BIT else number
        places.append((number, f"{_process(str(pid))} over shared memory", key))
    for number, (address, key) in ring.connections().items():
        is_ipc = address.startswith("localhost:")  # over ipc it is "localhost:UID:GID:PID"
        places.append((number, _process(address.rpartition(":")[2]) if is_ipc else address or "a connection", key))
    return [(number, f"key {grants[key].name}, {place}" if key in grants else place) for number, place, key in places]


def _process(pid: str) -> str:
    """Names a running process by its program or Python script. Its other arguments may be secrets."""
    if pid == "0":
        return "a process outside the daemon's PID namespace"
    with suppress(OSError):
        program, *arguments = map(
            os.path.basename, Path("/proc", pid, "cmdline").read_text("utf-8", "replace").split("\0")
        )
        scripts = [name for name in arguments[:2] if program.startswith("python") and name.endswith(".py")]
        if name := scripts[0] if scripts else program:
            return f"{name[:80]} (process {pid})"
    return f"process {pid}"
