"""An emergency stop must land, whatever the program or the daemon is in the middle of."""

import signal
import subprocess
import sys

import pytest

from tests.support import ADAPTD, cli, spec

PROGRAM = """
import contextlib, signal, sys, adaptd
client = adaptd.connect(sys.argv[1], shared_memory=None if sys.argv[2] == "None" else False, timeout=30)
opened = client.open("s")

def stop(_, frame):
    if not frame.f_globals["__name__"].startswith(("adaptd", "zmq")):
        return signal.setitimer(signal.ITIMER_REAL, 0.001)
    opened.freeze()
    client.close()

signal.signal(signal.SIGALRM, stop)
signal.setitimer(signal.ITIMER_REAL, 0.05)
with contextlib.suppress(adaptd.AdaptdError):
    while not (opened.last_refusal and opened.last_refusal.reason == "closed"):
        {call}
assert opened.last_refusal.reason == "closed"
"""


@pytest.mark.parametrize("call", ["opened.status()", "opened.wait()", "opened.latest(), opened.push([0, 0, 0])"])
def test_a_signal_handler_may_freeze_and_close(daemon, client, shared_memory, call):
    opened = client.create("s", spec())
    command = [sys.executable, "-c", PROGRAM.format(call=call), daemon.endpoint, str(shared_memory)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr, opened.status()["mode"]) == (0, "", "frozen")


def test_the_freeze_command_outwaits_a_paused_daemon(serve):
    served = serve({"s": spec()})
    served.pause()
    with subprocess.Popen([*ADAPTD, "freeze", "s", "-e", served.endpoint], stdout=subprocess.DEVNULL) as freezing:
        # Two other commands give up in turn, each at the point where this one must not.
        for _ in range(2):
            assert "start one" in cli("freeze", "s", "-e", f"{served.endpoint}-not", check=False).stderr
        served.process.send_signal(signal.SIGCONT)
        assert freezing.wait(60) == 0
    with served.connect(timeout=30) as client:
        assert client.manage("s").status()["mode"] == "frozen"
