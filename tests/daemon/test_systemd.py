import contextlib
import ctypes
import os
import re
import socket
from pathlib import Path

import pytest

from tests.support import missing, spec, until

SEIZE, INTERRUPT, DETACH, ALL_THREADS = 0x4206, 0x4207, 17, 0x40000000


@contextlib.contextmanager
def listening(name):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(name.replace("@", "\0"))
        supervisor.settimeout(120)
        yield supervisor


def pending(supervisor):
    messages = []
    supervisor.settimeout(0)
    with contextlib.suppress(BlockingIOError):
        while True:
            messages.append(supervisor.recv(4096).decode())
    supervisor.settimeout(120)
    return messages


@pytest.fixture
def supervised(serve, monkeypatch):
    """Serves `table` with the variables that systemd would set."""

    def start(table, socket_name, wait=True, **variables):
        for key in ("WATCHDOG_USEC", "WATCHDOG_PID"):
            monkeypatch.delenv(key, raising=False)
        for key, value in {"NOTIFY_SOCKET": socket_name, **variables}.items():
            monkeypatch.setenv(key, value)
        return serve({"arm": table}, wait=wait)

    return start


@contextlib.contextmanager
def halted(thread):
    """Stops one thread of a child process, as a debugger does."""
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(SEIZE, thread, None, None):
        missing("permission to trace a child process")
    ptrace(INTERRUPT, thread, None, None)
    os.waitpid(thread, ALL_THREADS)
    try:
        yield
    finally:
        ptrace(DETACH, thread, None, None)


def wake_ups(pid):
    statuses = {int(task.name): (task / "status").read_text() for task in Path(f"/proc/{pid}/task").iterdir()}
    return {thread: int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", text)[1]) for thread, text in statuses.items()}


@pytest.mark.parametrize("form", ["{}/notify", "@{}"])
def test_ready_means_that_the_sets_are_served(supervised, folder, form):
    with listening(name := form.format(folder)) as supervisor:
        # This watchdog is another process's.
        served = supervised(spec(), name, wait=False, WATCHDOG_USEC="1000", WATCHDOG_PID=str(os.getpid()))
        assert supervisor.recv(4096).decode() == f"READY=1\nSTATUS=serving at {served.endpoint}"
        assert " serving " in served.log
        with served.connect(timeout=30) as client:
            assert client.open("arm").step([1, 0, 0]).values[0] == -1
        assert served.stop() == 0
        assert pending(supervisor) == ["STOPPING=1"]


def test_a_daemon_that_cannot_start_is_never_ready(supervised, folder):
    with listening(name := f"{folder}/notify") as supervisor:
        served = supervised(spec(rate_hz=-1), name, wait=False)
        assert served.process.wait(120) == 1
        assert pending(supervisor) == []


def test_the_watchdog_starves_while_the_engine_is_stuck(supervised, folder):
    with listening(name := f"{folder}/notify") as supervisor:
        served = supervised(spec(rate_hz=2000), name, WATCHDOG_USEC="100000")
        assert supervisor.recv(4096).startswith(b"READY=1")
        before = wake_ups(served.process.pid)
        assert [supervisor.recv(4096) for _ in range(20)] == [b"WATCHDOG=1"] * 20
        after = wake_ups(served.process.pid)
        engine = max(after, key=lambda thread: after[thread] - before.get(thread, 0))
        with halted(engine), served.connect(timeout=30) as client:
            pending(supervisor)
            assert client.sets() == ["arm"]  # the rest of the process lives
            supervisor.settimeout(0.5)
            with pytest.raises(TimeoutError):
                for _ in range(2):  # one beat may have been on its way
                    supervisor.recv(4096)
        until(lambda: "WATCHDOG=1" in pending(supervisor))
        assert served.stop() == 0


def test_a_supervisor_that_does_not_listen_costs_one_warning(supervised, folder):
    served = supervised(spec(), f"{folder}/absent", WATCHDOG_USEC="1000")
    with served.connect(timeout=30) as client:
        assert client.open("arm").step([1, 0, 0]).values[0] == -1
    assert served.stop() == 0
    assert served.log.count("cannot notify systemd") == 1
