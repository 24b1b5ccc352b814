import json
import os
import pty
import re
import select
import signal
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import pytest

import adaptd
from adaptd.schema.changes import same
from adaptd.schema.config import load_config
from adaptd.schema.sets import SetSpec
from adaptd.sim.arm import RATE_HZ
from adaptd.sim.demo.node import SPEC, STEPS
from adaptd.sim.demo.view import described
from tests.support import ROOT, cli, spec, start, until

CONFIG = ROOT / "configs/arm.toml"


def assert_learned(result):
    assert result["rms_error_fixed"] > 20 * result["rms_error_adapted"] > 0
    assert result["learned"]["payload_kg"] == pytest.approx(result["true"]["payload_kg"], rel=0.05)
    assert result["learned"]["friction"] == pytest.approx(result["true"]["friction"], rel=0.15)


def test_the_built_in_set_is_the_one_in_configs():
    assert same(load_config(CONFIG).sets["arm"].table(), SetSpec.check(SPEC).table())


@pytest.fixture(autouse=True)
def _in_own_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@contextmanager
def demo(*options, errors="errors"):
    """Its output goes to the file "out"."""
    Path("out").touch()
    Path(errors).touch()
    process = start(["demo", *options], "out", errors)
    try:
        yield process
    finally:
        process.kill()


def announced(label):
    """What the demo says on stderr after `label`."""
    return until(lambda: re.search(rf"^{label} (\S+).*\n", Path("errors").read_text(), re.M), 120)[1]


def test_lockstep_learns_shows_its_progress_and_leaves_the_users_daemon_alone(client, folder, monkeypatch):
    users, (ours, theirs) = client.create("arm", SPEC), pty.openpty()
    for key, value in {"ADAPTD_ENDPOINT": client.endpoint, "ADAPTD_STATE": "users-state", "TERM": "xterm"}.items():
        monkeypatch.setenv(key, value)
    with demo("--lockstep", "--json", errors=os.ttyname(theirs)) as process:
        shown = b""
        while process.poll() is None:
            shown += os.read(ours, 65536) if select.select([ours], [], [], 0.05)[0] else b""
    os.close(ours)
    os.close(theirs)
    assert process.poll() == 0 and shown.count(b"error, adapted") > 100
    assert_learned(result := json.loads(Path("out").read_text()))
    assert result["improvement"] > 100
    assert all(words in described(result) for words in ("payload (kg)", "times lower", "Plot: adaptd-demo.png"))
    assert (folder / "adaptd-demo.png").read_bytes().startswith(b"\x89PNG")
    assert users.status()["accepted"] == 0
    assert not (folder / "users-state").exists()
    assert not os.path.exists(os.environ["XDG_STATE_HOME"])


@pytest.mark.slow
def test_it_prints_a_table_and_plots_where_it_is_told(folder):
    table = cli("demo", "--lockstep", "--plot", "arm.svg", fresh=True).stdout
    assert all(words in table for words in ("payload (kg)", "times lower", "Plot: arm.svg"))
    assert "<svg" in (folder / "arm.svg").read_text()


def test_its_own_daemon_can_be_reached():
    with demo("--forever") as process:
        assert cli("sets", "-e", announced("Endpoint:")).stdout == "arm\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0


@contextmanager
def demo_forever(folder, *options):
    """Starts the demo before its daemon, and yields its set. It must stop cleanly on SIGTERM."""
    with demo("--endpoint", f"ipc://{folder}/later", "--forever", "--json", *options) as process:
        endpoint = announced("Waiting for a daemon at")
        with adaptd.Daemon(CONFIG, endpoint), adaptd.connect(endpoint, timeout=30) as client:
            yield client.manage("arm")
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 0


@pytest.mark.slow
def test_forever_waits_for_its_daemon_runs_paced_on_the_dashboard_and_stops_on_sigterm(folder):
    def payload_lines():
        with build_opener(ProxyHandler({})).open(urljoin(announced("Dashboard:"), "/metrics")) as page:
            return [line for line in page.read().decode().splitlines() if "payload_kg" in line]

    with demo_forever(folder, "--dashboard") as arm:
        started, before, first = time.monotonic(), arm.status()["accepted"], until(payload_lines)
        until(lambda: abs(arm.status()["params"]["payload_kg"]["estimate"] - 2.0) < 0.1, 120)
        assert arm.status()["accepted"] - before < RATE_HZ * (time.monotonic() - started + 0.5)
        until(lambda: payload_lines() != first)


@pytest.mark.slow
def test_a_paced_round_learns_and_the_next_follows(folder):
    with demo_forever(folder) as arm:
        until(lambda: Path("out").read_text().endswith("\n") and arm.status()["accepted"] > STEPS, 150)
    assert_learned(result := json.loads(Path("out").read_text().splitlines()[0]))
    assert result["rate_hz"] < 1001
    assert not list(folder.glob("*.png"))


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
    done = cli("demo", *(option.format(folder=folder) for option in options), check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert complaint in done.stderr


def test_another_robots_set_is_not_fed(daemon, client):
    other = client.create("arm", spec(size=4))
    done = cli("--endpoint", daemon.endpoint, "demo", check=False)
    assert "serve configs/arm.toml" in done.stderr
    assert other.status()["accepted"] == 0
