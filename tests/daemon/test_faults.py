"""Real processes that die, stall or misbehave."""

import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import numpy as np
import pytest
import zmq

import adaptd
from adaptd.native.cache import build_folder
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.frames import topic
from tests.daemon.control_loop import ControlLoop, counters
from tests.daemon.peers import gradient_frame, resident_mib, shake_hands
from tests.daemon.store.helpers import files, mounted
from tests.support import ROOT, Served, spec, start, until


@contextmanager
def python(script, *arguments):
    """Another process, from when it prints its first line."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_a_client_rides_out_a_kill_and_two_other_layouts(serve, shared_memory, caplog):
    served = serve({"s": counters("a", "b")})
    with (
        served.connect(shared_memory=shared_memory, timeout=60) as client,
        ControlLoop(client.open("s"), "a") as loop,
    ):
        loop.learn("a")
        for names, number in (("ab", signal.SIGKILL), ("cba", signal.SIGTERM), ("a", signal.SIGKILL)):
            served.stop(number)
            loop.target = "b"  # whatever reaches it is backlog
            loop.until(lambda: loop.values.stale)
            loop.go_on(100)
            last, loop.target = loop.values, "a"
            served = serve({"s": counters(*names)})
            if "b" in names:
                loop.learn("a")
                assert loop.count("b") == 0

        # Without "b" the set no longer fits this program, which keeps its last values and is told why.
        loop.until(lambda: 'no parameter "b"' in caplog.text)
        loop.go_on(100)
        assert loop.values.stale and loop.values == last
        with served.connect(timeout=60) as operator:
            assert operator.manage("s").status()["accepted"] == 0


def test_a_client_rides_out_a_daemon_that_stops_for_seconds(serve, shared_memory):
    served = serve({"s": counters("a", "b")})
    with (
        served.connect(shared_memory=shared_memory, timeout=60) as client,
        ControlLoop(client.open("s"), "a") as loop,
    ):
        loop.learn("a")
        served.pause()
        loop.target = "b"
        loop.until(lambda: loop.values.stale and loop.values.age > 2.5)
        loop.target = "a"
        loop.go_on(100)
        served.process.send_signal(signal.SIGCONT)
        loop.learn("a")
        # The first may still be a gradient at the present values.
        assert loop.count("b") <= 1
        assert client.manage("s").status()["refused"].get("stale", 0) >= loop.handed_over["b"] - 1


def test_a_message_that_its_sender_never_finished_is_never_applied(daemon, client):
    opened = client.create("s", spec())
    frame = gradient_frame(client.request("open", set="s"), [5, 5, 5])
    half_a_frame, half_a_message = bytes([0, len(frame)]) + frame[:-8], bytes([1, len(frame)]) + frame
    for steps, last_words in enumerate((half_a_frame, half_a_message), 1):
        with socket.socket(socket.AF_UNIX) as raw:
            raw.connect(str(Endpoint.parse(daemon.endpoint).folder / "small_in"))
            shake_hands(raw)
            raw.sendall(bytes([0, len(frame)]) + frame + last_words)
            until(lambda steps=steps: opened.status()["steps"] >= steps)
    assert opened.step([1, 1, 1], at=opened.wait()) == {"x": [-11, -11, -11]}


SENDER = """
    import sys, numpy, adaptd
    client = adaptd.connect(sys.argv[1], shared_memory=sys.argv[2] == "True", timeout=60)
    opened = client.open("s")
    gradient = -numpy.eye(3)[0] if opened.latest().values.size == 3 else -numpy.ones(opened.latest().values.size)
    print(opened.step(gradient), flush=True)
    while True:
        opened.push(gradient)
"""


def test_a_sender_killed_in_the_middle_of_large_gradients_tears_nothing(daemon, client, shared_memory):
    opened = client.create("s", spec(500_000, param={"max": 1e9}, rate_hz=2, max_age=float("inf"), persist=False))
    used = client.status()["memory"]["used"]
    with python(SENDER, daemon.endpoint, shared_memory):
        until(lambda: client.status()["sets"]["s"]["steps"] > 10)
    until(lambda: client.status()["memory"]["used"] == used)
    after = opened.step(np.zeros(500_000))
    assert after.values.min() == after.values.max() > 10 and not client.status()["sets"]["s"]["refused"]


def test_one_sender_is_served_while_another_floods(serve, shared_memory):
    served = serve({"s": spec(param={"max": 1e15}, max_age=float("inf"))})
    with (
        served.connect(shared_memory=shared_memory, timeout=60) as client,
        python(SENDER, served.endpoint, shared_memory),
    ):
        opened = client.open("s")
        flooded, before = (
            until(lambda: opened.latest()["x"][0] > 5000 and opened.latest()["x"][0]),
            resident_mib(served),
        )
        assert [opened.step([0, -1, 0])["x"][1] for _ in range(50)] == list(range(1, 51))
        until(lambda: opened.wait()["x"][0] > flooded + 20_000)
        opened.freeze()
        assert opened.latest().mode == "frozen" and resident_mib(served) < before + 20


def test_a_subscriber_that_never_reads_costs_only_its_queue(serve, shared_memory):
    size = 16_000  # 128 kB a publication
    served = serve({"s": spec(size, rate_hz=1000, persist=False)})
    with served.connect(shared_memory=shared_memory, timeout=60) as client:

        def after_publications(count):
            goal = client.status()["sets"]["s"]["published"] + count
            until(lambda: client.status()["sets"]["s"]["published"] > goal, 120)
            return resident_mib(served)

        napping, awake = client.open("s"), client.open("s")
        subscription = topic(client.request("open", set="s")["set_id"])
        with client.dialer.dial(zmq.SUB, Port.SMALL_OUT, rcvhwm=1, subscribe=subscription):
            filled = after_publications(500)
            assert after_publications(800) < filled + 50  # half of what was published
            assert awake.step(np.ones(size))["x"][0] == -1
            after_publications(10)
        until(lambda: napping.latest()["x"][0] == -1)


@pytest.mark.parametrize("engine", ["small", "large"])
def test_the_process_exits_non_zero_when_an_engine_dies(folder, engine):
    script = """
        import sys, threading, time
        from pathlib import Path
        from adaptd.cli import main
        from adaptd.engine import engine

        which, serve, run = sys.argv.pop(1), engine.SERVE.function, engine.Engine._run

        def stop_when_told(doomed):
            while not Path(__file__).with_name("die").exists():
                time.sleep(0.01)
            doomed.run([engine.Job(engine.JobKind.STOP)])

        def run_until_told(self, *arguments):
            if self.name == which:
                threading.Thread(target=stop_when_told, args=[self], daemon=True).start()
            run(self, *arguments)

        class Dying:
            def function(*arguments):
                serve(*arguments)
                if threading.current_thread().name.endswith(which):
                    raise MemoryError

        engine.SERVE, engine.Engine._run = Dying, run_until_told
        main()
    """
    where = ["--endpoint", f"ipc://{folder}/run", "--state", folder / "state"]
    (folder / "dying.py").write_text(textwrap.dedent(script))
    process = start([folder / "dying.py", engine, "serve", *where], os.devnull, folder / "log")
    try:
        with adaptd.connect(where[1], timeout=120) as client:
            client.create("s", spec())
        (folder / "die").touch()
        assert process.wait(60) == 1
    finally:
        process.kill()
    log = (folder / "log").read_text()
    assert f"adaptd-{engine} has died" in log
    assert log.splitlines()[-1] == "adaptd: the daemon failed: MemoryError()"


@pytest.mark.slow
def test_a_damaged_compile_cache_is_rebuilt(serve, folder):
    cache = folder / "cache" / build_folder().name
    shutil.copytree(build_folder(), cache)
    kernels = sorted(
        (path.parent for path in cache.glob("*/checksum")), key=lambda k: len(b"".join(files(k / "numba").values()))
    )
    os.truncate(next(kernels[0].glob("numba/*.nbc")), 100)
    next(kernels[1].glob("numba/*.nbi")).write_bytes(struct.pack("q", 0) * 50)
    served = serve({"s": spec()}, env={**os.environ, "ADAPTD_CACHE": str(cache.parent)})
    with served.connect(shared_memory=True, timeout=60) as client:
        assert client.open("s").step([1, 1, 1])["x"][0] == -1
    assert "compiling" in served.log and next(kernels[0].glob("numba/*.nbc")).stat().st_size > 100


@pytest.mark.slow
def test_a_read_only_install_serves(folder):
    shutil.copytree(ROOT / "adaptd", folder / "install" / "adaptd", ignore=shutil.ignore_patterns("__pycache__"))
    with (
        mounted(folder / "install", "-o", "bind,ro", folder / "install"),
        Served(folder / "a", {"s": spec()}, cwd=folder / "install") as served,
        served.connect(timeout=60) as client,
    ):
        assert client.open("s").step([1, 1, 1])["x"][0] == -1
        assert served.stop() == 0


def test_where_no_cache_can_be_written_the_build_goes_to_a_private_temporary_folder(folder, monkeypatch):
    with mounted(folder / "home", "-t", "tmpfs", "-o", "ro", "tmpfs"):
        monkeypatch.setenv("ADAPTD_CACHE", str(folder / "home" / "cache"))
        chosen = build_folder()
    assert folder not in chosen.parents and chosen.stat().st_mode & 0o777 == 0o700
