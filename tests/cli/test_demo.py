import json
import os
import pty
import signal
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import pytest

import adaptd
from adaptd.schema.changes import same
from adaptd.schema.config import load_config
from adaptd.schema.sets import SetSpec
from adaptd.sim.arm import RATE_HZ
from adaptd.sim.demo.node import SPEC, STEPS
from tests.support import ADAPTD, ROOT, cli, cli_json, spec, until

CONFIG = ROOT / "configs/arm.toml"


def assert_learned(result):
    assert result["rms_error_fixed"] > 20 * result["rms_error_adapted"] > 0
    assert result["learned"]["payload_kg"] == pytest.approx(result["true"]["payload_kg"], rel=0.05)
    assert result["learned"]["friction"] == pytest.approx(result["true"]["friction"], rel=0.15)


def test_the_built_in_set_is_the_one_in_configs():
    assert same(load_config(CONFIG).sets["arm"].table(), SetSpec.check(SPEC).table())


def test_lockstep_learns_plots_and_leaves_the_users_daemon_and_state_alone(client, folder, monkeypatch):
    users = client.create("arm", SPEC)
    monkeypatch.setenv("ADAPTD_ENDPOINT", client.endpoint)
    monkeypatch.setenv("ADAPTD_STATE", str(folder / "users-state"))
    result = cli_json("demo", "--lockstep", cwd=folder)
    assert_learned(result)
    assert result["improvement"] > 100
    assert (folder / "adaptd-demo.png").read_bytes().startswith(b"\x89PNG")
    assert users.status()["accepted"] == 0
    assert not (folder / "users-state").exists()
    assert not os.path.exists(os.environ["XDG_STATE_HOME"])


def test_a_terminal_gets_live_progress_and_a_table(folder):
    ours, theirs = pty.openpty()
    command, environment = [*ADAPTD, "demo", "--lockstep", "--plot", "arm.svg"], {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=theirs) as demo:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # how a terminal ends
            while True:
                shown += os.read(ours, 65536)
        table = demo.stdout.read().decode()
    os.close(ours)
    assert demo.returncode == 0
    assert shown.count(b"error, adapted") > 100
    assert all(words in table for words in ("payload (kg)", "times lower", "Plot: arm.svg"))
    assert "<svg" in (folder / "arm.svg").read_text()


@contextmanager
def demo_forever(folder):
    """Starts the demo before its daemon, and yields it with its set. It must stop cleanly on SIGTERM."""
    endpoint, errors = f"ipc://{folder}/later", folder / "errors"
    command = [*ADAPTD, "demo", "--endpoint", endpoint, "--forever", "--json"]
    with errors.open("w") as log, subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=log) as demo:
        try:
            until(lambda: "Waiting for a daemon" in errors.read_text())
            with adaptd.Daemon(CONFIG, endpoint), adaptd.connect(endpoint, timeout=30) as client:
                yield demo, client.manage("arm")
                demo.send_signal(signal.SIGTERM)
                assert demo.wait(30) == 0
        finally:
            demo.kill()


def test_forever_waits_for_its_daemon_runs_paced_and_stops_on_sigterm(folder):
    with demo_forever(folder) as (_, arm):
        started, before = time.monotonic(), arm.status()["accepted"]
        until(lambda: abs(arm.status()["params"]["payload_kg"]["estimate"] - 2.0) < 0.1, 120)
        assert arm.status()["accepted"] - before < RATE_HZ * (time.monotonic() - started + 0.5)


@pytest.mark.slow
def test_a_paced_round_learns_and_the_next_follows(folder):
    with demo_forever(folder) as (demo, arm):
        result = json.loads(demo.stdout.readline())
        until(lambda: arm.status()["accepted"] > STEPS)
    assert_learned(result)
    assert result["rate_hz"] < 1001
    assert not list(folder.glob("*.png"))


def test_the_dashboard_shows_the_arm_learning(folder):
    command = [*ADAPTD, "demo", "--dashboard", "--forever"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as demo:
        try:
            endpoint = next(line for line in demo.stderr if line.startswith("Endpoint: ")).split()[1]
            assert cli("sets", "-e", endpoint).stdout == "arm\n"
            url = next(line for line in demo.stderr if line.startswith("Dashboard: ")).split()[1]

            def payload_lines():
                with build_opener(ProxyHandler({})).open(urljoin(url, "/metrics")) as page:
                    return [line for line in page.read().decode().splitlines() if "payload_kg" in line]

            first = until(payload_lines)
            until(lambda: payload_lines() != first)
            demo.send_signal(signal.SIGTERM)
            assert demo.wait(30) == 0
        finally:
            demo.kill()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--plot", "nowhere/arm.png"], "cannot write nowhere/arm.png"),
        (["--plot", "arm.txt"], "must end in one of .png"),
        (["--lockstep", "--endpoint", "ipc://{folder}/none"], "leave out --endpoint"),
        (["--endpoint", "ipc://{folder}/none"], "no daemon answers"),
    ],
)
def test_a_mistake_gets_one_line(options, complaint, folder):
    done = cli("demo", *(option.format(folder=folder) for option in options), check=False, cwd=folder)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert complaint in done.stderr


def test_another_robots_set_is_not_fed(daemon, client, folder):
    other = client.create("arm", spec(size=4))
    done = cli("--endpoint", daemon.endpoint, "demo", check=False, cwd=folder)
    assert "serve configs/arm.toml" in done.stderr
    assert other.status()["accepted"] == 0
