"""What tests in every folder share."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import tomli_w

import adaptd
from tests.forking import Forked, is_script

ROOT = Path(__file__).parents[1]
ADAPTD = [sys.executable, "-m", "adaptd"]


def spec(size=3, optimizer=None, param=None, **settings):
    """A set's table with one parameter, "x". By default a step is exactly `x -= gradient`."""
    x = {"init": [0.0] * size if size <= 64 else 0.0, "shape": [size], "min": -100.0, "max": 100.0, **(param or {})}
    return {"rate_hz": 200, "optimizer": optimizer or {"name": "sgd", "lr": 1.0}, "params": {"x": x}, **settings}


def until(condition, timeout=30.0, pause=0.002):
    """Returns the condition's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(pause)
    return result


def missing(what):
    """Skips a test that needs more than Python and make, except where everything should be installed."""
    (pytest.fail if os.environ.get("ADAPTD_TEST_EVERYTHING") else pytest.skip)(f"needs {what}")


def start(arguments, stdout, stderr, fresh=False, **popen):
    """`adaptd` as a process that writes to those two paths; or a script, if the first argument is a Python file.

    It is forked, which saves its imports. With `fresh`, or any option of `Popen`, it gets a new interpreter.
    """
    arguments = list(map(str, arguments))
    with open(stdout, "w") as out, open(stderr, "w") as errors:
        if fresh or popen:
            program = [sys.executable] if is_script(arguments) else ADAPTD
            return subprocess.Popen([*program, *arguments], stdout=out, stderr=errors, **popen)
    return Forked(arguments, stdout, stderr)


def cli(*arguments, check=True, **options):
    """Runs a command to its end. The options are those of `start`."""
    with tempfile.TemporaryDirectory() as scratch:
        stdout, stderr = Path(scratch, "out"), Path(scratch, "err")
        process = start(arguments, stdout, stderr, **options)
        try:
            code = process.wait(170)
        finally:
            process.kill()
        done = subprocess.CompletedProcess(arguments, code, stdout.read_text(), stderr.read_text())
    assert not check or code == 0, done.stderr
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def toml(sets):
    """A config's text from tables by set name."""
    return tomli_w.dumps({"sets": sets})


class Served:
    """`adaptd serve` as a process. `config` is a path, or tables by set name. `popen` goes to `start`."""

    def __init__(self, folder, config=None, *options, endpoint=None, wait=True, **popen):
        folder.mkdir(exist_ok=True)
        self.endpoint, self.state = endpoint or f"ipc://{folder}/run", folder / "state"
        if isinstance(config, dict):
            (folder / "config.toml").write_text(toml(config))
            config = folder / "config.toml"
        self._log = folder / f"log-{time.monotonic_ns()}"
        arguments = [*([config] if config else []), "--endpoint", self.endpoint, "--state", self.state, *options]
        self.process = start(["serve", *arguments], os.devnull, self._log, **popen)
        if wait:
            until(lambda: " serving " in self.log or self.process.poll() is not None, 120)
            assert self.process.poll() is None, self.log
            self.endpoint = self.log.partition(" serving ")[2].splitlines()[0].rpartition(" at ")[2]

    @property
    def log(self):
        return self._log.read_text()

    def connect(self, **options):
        return adaptd.connect(self.endpoint, **options)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    def pause(self):
        """Sends SIGSTOP, and waits until every thread has stopped."""
        self.process.send_signal(signal.SIGSTOP)
        threads = Path(f"/proc/{self.process.pid}/task")
        until(lambda: all("State:\tT" in (thread / "status").read_text() for thread in threads.iterdir()))

    def kill(self):
        self.stop(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
