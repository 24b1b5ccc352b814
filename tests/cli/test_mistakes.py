"""Whatever is typed, the answer is one line."""

import os
import subprocess
import sys

import pytest

from adaptd.cli import main
from tests.support import cli, spec

DEEP, LONG = "[" * 3000 + "]" * 3000, "9" * 5000
MISTAKES = [
    *(
        ("configure", "s", text)
        for text in (".=1", "self=1", f"lr={DEEP}", f"lr={LONG}", f"batch=0x{LONG}", "params=1")
    ),
    *(
        ("assign", "s", f"x={text}")
        for text in ("[true,0.5,1]", DEEP, "[" * 100 + "]" * 100, LONG, "{a=1}", "1979-05-27")
    ),
    ("configure", "s", "lr=1", "lr.a.b=2"),
    ("assign", "s", "\udcff=1"),
    ("rollback", "s", "--ago", LONG),
    ("history", "--limit", "9" * 30),
    ("check", "~unknown-user/a.toml"),
    ("create", "t", "~unknown-user/a.toml"),
    ("import", "s", "~unknown-user/a.json"),
    ("export", "s", "~unknown-user/a.json"),
    ("sets", "--key", "~unknown-user/a.key"),
    ("sets", "-e", "ipc://~unknown-user/run"),
    ("keys", "list", "--keys", "~unknown-user/keys"),
    ("keys", "new", "a", "--role", "node", "--out", "~unknown-user/a.key"),
    ("check",),
]


@pytest.mark.parametrize("arguments", MISTAKES, ids=lambda arguments: ascii(" ".join(arguments)[:40]))
def test_a_mistake_gets_one_line(daemon, client, monkeypatch, capsys, caplog, arguments):
    client.create("s", spec())
    monkeypatch.setenv("ADAPTD_ENDPOINT", daemon.endpoint)
    monkeypatch.setattr(sys, "argv", ["adaptd", *arguments])
    with pytest.raises(SystemExit) as ended:
        main()
    (line,) = capsys.readouterr().err.splitlines()
    assert ended.value.code in (1, 2) and line.startswith("adaptd: ") and len(line) < 600
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize(
    "option", [("--state", "~unknown-user/a"), ("--keys", "~unknown-user/a"), ("--group", "9" * 11), ("--group", "²")]
)
def test_serve_refuses_a_mistake_in_one_line(option):
    done = cli("serve", *option, check=False)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1


def test_an_ascii_terminal_shows_other_names_escaped(daemon, client):
    client.create("größe", spec())
    done = cli("status", "-e", daemon.endpoint, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert r"gr\xf6\xdfe" in done.stdout


def test_a_library_that_fails_to_import_is_named(folder):
    (folder / "numba.py").write_text("import os; os.no_such_thing")
    done = subprocess.run(
        [sys.executable, "-c", "from adaptd import Daemon"], cwd=folder, capture_output=True, text=True
    )
    assert "no_such_thing" in done.stderr.splitlines()[-1]
