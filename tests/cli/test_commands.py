import numpy as np
import pytest

from adaptd.cli.commands.status import _loss
from adaptd.protocol.toml import tomllib
from tests.support import ROOT, cli, cli_json, spec, until

CONFIG = ROOT / "configs/minimal.toml"


@pytest.fixture
def arm(daemon, client, monkeypatch):
    monkeypatch.setenv("ADAPTD_ENDPOINT", daemon.endpoint)
    cli("create", "arm", CONFIG)
    return client.open("arm")


def test_the_managing_commands(arm):
    cli("assign", "arm", "payload_kg=1.5", "friction=[1, 2, 3]", "--immediate")
    assert cli_json("get", "arm") == {"payload_kg": 1.5, "friction": [1, 2, 3]}
    cli("configure", "arm", "--lr", "0.002", "params.friction.max_rate=.5", "schedule=inverse_sqrt")
    cli("freeze", "arm", "friction")
    status = cli_json("status", "arm")
    assert (status["steps"], status["mode"], status["lr"], status["refused"]) == (0, "learning", 0.002, {})
    assert status["params"]["payload_kg"]["effective_lr"] == pytest.approx(0.002 * 25)
    assert (status["params"]["friction"]["frozen"], status["params"]["friction"]["max_rate"]) == (True, 0.5)
    cli("resume", "arm")
    cli("reset", "arm", "payload_kg", "--immediate")
    assert cli("get", "arm").stdout == "payload_kg = 0.0\nfriction = [1.0, 2.0, 3.0]\n"
    assert "payload_kg" in cli("status", "arm").stdout
    cli("delete", "arm")
    assert cli_json("sets") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["status", "amr"], 'no parameter set "amr"; this daemon has "arm"'),
        (["assign", "arm", "payload_kg"], '"payload_kg" must look like mass=1.5'),
        (["assign", "arm", "payload_kg=1,5"], 'must be a number or an array of numbers, not "1,5"'),
        (["configure", "arm", "lr=-1"], "optimizer.lr: must be greater than or equal to 0"),
        (["configure", "arm", "max_loss=2"], 'did you mean "guard.max_loss"?'),
        (["configure", "arm", "learning_rate=1"], 'the keys are "lr", '),
        (["tune", CONFIG, "arm", "math:sin", "--own"], "give --own or --endpoint, not both"),
        (["freeze"], 'See "adaptd freeze --help"'),
        (["replay", CONFIG, "--plot", "nowhere/run.png"], "cannot write nowhere/run.png"),
        (["check", "gone.toml"], "gone.toml: No such file or directory"),
    ],
)
def test_an_error_is_one_line_and_a_non_zero_exit(daemon, client, arguments, message):
    client.create("arm", tomllib.loads(CONFIG.read_text())["sets"]["arm"])
    done = cli("--endpoint", daemon.endpoint, *arguments, check=False)
    assert done.returncode
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert message in done.stderr


def test_without_a_daemon():
    done = cli("status", check=False)
    assert done.returncode == 1
    assert done.stderr.endswith('/runtime/adaptd; start one with "adaptd serve"\n')


def test_check():
    assert cli("check", CONFIG).stdout.endswith("is valid\n")
    assert cli_json("check", CONFIG)["sets"]["arm"]["optimizer"]["beta2"] == 0.999


def test_status_shows_mean_losses(daemon, client):
    opened = client.create("s", spec(1, {"name": "sgd", "lr": 0.0}, shadow=True, screen=False))
    for target in (3.0, 1.0):
        opened.fit([1.0], target)
    until(lambda: opened.status().get("mean_loss") == 5, 5)
    assert (opened.status()["loss"], opened.status()["mean_candidate_loss"]) == (1, 5)
    assert _loss({**opened.status(), "since_loss": 0.0}) == "5 (candidate 5)"


@pytest.mark.parametrize("size", [6, 40, 200])
def test_status_of_arrays_fits_a_terminal(daemon, client, size):
    opened = client.create("s", spec(size, "rls", shadow=True, screen=False))
    opened.fit(np.random.default_rng(0).normal(size=(2 * size, size)), np.arange(2 * size) / 7)
    opened.freeze("x[1]")
    table = cli("status", "s", "-e", daemon.endpoint).stdout.split("\n\n")[1].splitlines()
    assert max(map(len, table)) <= 100 and len(table) == (7 if size == 6 else 4)
    assert table[2].startswith("x[1] " if size == 6 else f"x, median of {size} ") and table[2].endswith("frozen")
