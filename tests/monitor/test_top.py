import fcntl
import os
import pty
import select
import struct
import subprocess
import termios

import pytest
from rich.console import Console

import adaptd
from adaptd.client.telemetry import Telemetry
from adaptd.monitor.top.sparklines import gauge, sparkline
from adaptd.monitor.top.terminal import listen_briefly
from adaptd.monitor.top.view import Choice, View
from tests.support import ADAPTD, cli, cli_json, spec, until

GUARD = {"max_loss": 1.0, "smooth_s": 0.0, "for_s": 0.0}


def test_sparklines_and_gauges():
    assert sparkline([0, 1, None, 7, float("inf")], 6) == " ▁▂ █ "
    assert sparkline([1e-7, 1e-6, 1.0], 3, log=True) == "▁▂█"
    assert sparkline([1.0, 1.001], 2, least_span=1.0) == "▁▁"
    assert [gauge(value, 0, 4, 5) for value in (0, 3)] == ["●────", "───●─"]
    assert gauge(1, 0, float("inf"), 5) == gauge(1, 1, 1, 5) == sparkline([None], 5) == ""


def test_a_pipe_gets_one_plain_report(daemon, client):
    a = client.create("[red]a", spec(2, guard=GUARD, clock="steps"))
    a.step([0.0, 0.0], loss=5.0)
    a.assign({"x": [1.25, 2.5]})
    printed = cli("top", "-e", daemon.endpoint, env={**os.environ, "PYTHONIOENCODING": "ascii"}).stdout
    for words in ("[red]a", "tripped", "ON THE STEPS CLOCK", "x[1]", "2.5", "! [red]a: the guard has tripped"):
        assert words in printed
    assert "\x1b" not in printed
    assert cli_json("top", "-e", daemon.endpoint)["sets"]["[red]a"]["params"]["x"]["value"] == [1.25, 2.5]


def test_rows_name_elements_as_freeze_does_and_draw_their_own_trends(daemon, client):
    opened = client.create("a", spec(params={"m": {"init": [[0.0, 0.0], [0.0, 0.0]], "min": -9.0, "max": 9.0}}))
    with Telemetry(daemon.endpoint) as telemetry:
        trends = listen_briefly(telemetry, None)
        opened.step([0.0, 0.0, -5.0, 0.0])

        def rising():
            if message := telemetry.receive(0.1):
                trends.note(message)
            lines = View(Console(width=80), telemetry, trends, Choice("a")).report()
            return [line.plain for line in lines if line.plain.startswith("m[") and "▁█" in line.plain]

        (line,) = until(rising)
    assert line.startswith("m[1, 0] ")


def test_mistakes_take_one_line(daemon, folder):
    for arguments, words in (
        (("b", "-e", daemon.endpoint), 'no parameter set "b"'),
        (("-e", f"ipc://{folder}"), "no daemon"),
    ):
        done = cli("top", *arguments, check=False)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert words in done.stderr


def test_many_sets_and_long_names_fit_any_terminal():
    params = {f"関節{i}" * 9: {"init": [-1.23456e-123] * 2, "min": -1.0, "max": 1.0} for i in range(40)}
    sets = {f"{i:03} " + "long" * 30: {**spec(rate_hz=2), "params": params} for i in range(50)}
    with adaptd.Daemon({"sets": sets}) as daemon, Telemetry(daemon.endpoint) as telemetry:
        trends = listen_briefly(telemetry, None)
        until(lambda: telemetry.receive(0.1) and all(entry["diagnosis"] for entry in telemetry.sets.values()))
    for width, height in ((20, 5), (200, 60), (80, 24)):
        lines = View(Console(width=width, height=height), telemetry, trends, Choice(list(sets)[42])).screen()
        assert len(lines) == height
        assert max(line.cell_len for line in lines) <= width
    screen = "\n".join(line.plain for line in lines)
    for words in ("50 with findings", "set 43/50", "›!042", "parameter 1/", "-1.2346e-123", "! 042", "49 more"):
        assert words in screen


def test_names_with_a_long_common_start_are_told_apart_and_repeated_actions_take_one_line(daemon, client):
    params = {f"a_very_long_name_of_a_parameter_{side}": {"init": 0.0, "min": 0.0, "max": 1.0} for side in "lr"}
    for index in (17, 27):
        opened = client.create(f"warehouse_robot_{index}_left_arm_controller", spec(params=params))
    opened.freeze()
    for _ in range(20):
        opened.assign([0.5, 0.5])
    with Telemetry(daemon.endpoint) as telemetry:
        trends = listen_briefly(telemetry, None)
    lines = View(Console(width=80, height=40), telemetry, trends, Choice(opened.name)).screen()
    for words in ("…ot_17_left", "…ot_27_left", "parameter_l ", "parameter_r ", ": freeze", ": assign ×20"):
        assert any(words in line.plain for line in lines), words


@pytest.fixture
def terminal():
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    yield ours, theirs
    os.close(ours)
    os.close(theirs)


def test_live_it_obeys_keys_outlasts_the_daemon_and_puts_the_terminal_back(terminal, folder):
    (ours, theirs), endpoint = terminal, f"ipc://{folder}/run"
    settings, sets = termios.tcgetattr(theirs), {"sets": {"a": spec(), "b": spec(optimizer="adam")}}

    def shows(words):
        seen = bytearray()
        until(
            lambda: select.select([ours], [], [], 0.1)[0] and (seen.extend(os.read(ours, 65536)) or words in seen), 60
        )

    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen([*ADAPTD, "top", "-e", endpoint], stdin=theirs, stdout=theirs, env=environment) as top:
        try:
            with adaptd.Daemon(sets, endpoint):
                shows(b"sgd, lr 1")
                shows(b"2 with findings")
                os.write(ours, b"\x1b[B")
                shows(b"adam, lr 0.001")
            shows(b"DAEMON GONE")
            with adaptd.Daemon(sets, endpoint):
                shows(b"2 sets")
            os.write(ours, b"q")
            shows(b"\x1b[?1049l")
            assert top.wait(60) == 0
        finally:
            top.kill()
    assert termios.tcgetattr(theirs) == settings
