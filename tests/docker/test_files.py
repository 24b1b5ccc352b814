"""What can be checked without an image or a running systemd. docker/try-image does the rest."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
import typer
import yaml

from adaptd.cli import app
from adaptd.monitor.dashboard.gate import Gate
from adaptd.schema.config import load_config
from tests.support import ADAPTD, ROOT, missing, until

UNIT = (ROOT / "docker/adaptd.service").read_text()
SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]


def setting(name):
    return re.search(rf"^{name}=(.*)$", UNIT, re.MULTILINE)[1]


def options(name, *arguments):
    """As the real command line reads them."""
    return typer.main.get_command(app).commands[name].make_context(name, list(arguments)).params


def test_compose_exposes_only_the_dashboard_and_only_on_loopback():
    port = options(*SERVICES["dashboard"]["command"])["port"]
    assert {name: s["ports"] for name, s in SERVICES.items() if "ports" in s} == {
        "dashboard": [f"127.0.0.1:{port}:{port}"]
    }
    assert SERVICES["daemon"]["network_mode"] == SERVICES["robot"]["network_mode"] == "none"


def test_compose_needs_no_variable_and_its_dashboard_still_needs_a_token(monkeypatch):
    assert all(":-" in use for use in re.findall(r"\$\{.*?\}", str(SERVICES)))
    monkeypatch.setenv("ADAPTD_DASHBOARD_TOKEN", "")
    given = options(*SERVICES["dashboard"]["command"])
    assert not Gate([given["host"]], given["token"], []).admits("")


def test_compose_runs_commands_that_exist():
    daemon, robot = options(*SERVICES["daemon"]["command"]), options(*SERVICES["robot"]["command"])
    assert daemon["priority"] <= SERVICES["daemon"]["ulimits"]["rtprio"]
    assert "arm" in load_config(ROOT / os.path.relpath(daemon["config"], "/usr/share/adaptd")).sets
    assert f"ADAPTD_ENDPOINT={robot['endpoint']} " in (ROOT / "docker/Dockerfile").read_text()


def test_the_units_command_serves_in_the_folders_that_systemd_makes(folder):
    def moved(text):
        text = text.replace("/etc/adaptd/config.toml", str(ROOT / "configs/minimal.toml"))
        return shlex.split(re.sub(r"/(run|var/lib)/adaptd", rf"{folder}/\1", text))

    (folder / "run").mkdir(int(setting("RuntimeDirectoryMode"), 8))
    _, *arguments = moved(setting("ExecStart").replace("--group adaptd", f"--group {os.getgid()}"))
    assert options(*arguments)["priority"] <= int(setting("LimitRTPRIO"))
    variables = dict(pair.split("=") for pair in moved(setting("Environment")))
    environment = {**os.environ, **variables, "ADAPTD_CACHE": os.environ["ADAPTD_CACHE"]}
    log = folder / "log"
    with log.open("w") as errors, subprocess.Popen([*ADAPTD, *arguments], env=environment, stderr=errors) as process:
        try:
            until(lambda: " serving " in log.read_text() or process.poll() is not None, 120)
            assert (folder / "run/control").stat().st_mode & 0o777 == 0o660
        finally:
            process.terminate()
    assert process.returncode == 0 and any((folder / "var/lib").iterdir())


@pytest.mark.parametrize("mistake", ["", "WatchdogSek=5"])
def test_systemd_accepts_the_unit(folder, mistake):
    if not shutil.which("systemd-analyze"):
        missing("systemd-analyze")
    unit = folder / "adaptd.service"
    unit.write_text(UNIT.replace("/opt/adaptd/bin/adaptd", ADAPTD[0]).replace("[Install]", f"{mistake}\n[Install]"))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    complaints = [line for line in (done.stdout + done.stderr).splitlines() if "adaptd" in line]
    assert len(complaints) == bool(mistake) and (mistake or done.returncode == 0), done.stderr
