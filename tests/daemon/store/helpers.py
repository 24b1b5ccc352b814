import contextlib
import os
import sqlite3
import subprocess

import adaptd
from tests.support import missing, until


@contextlib.contextmanager
def running(folder, sets=None, **options):
    """A client of a daemon in this process. Calls with the same folder share a store."""
    with (
        adaptd.Daemon({"sets": sets or {}}, state=folder / "state", **options) as daemon,
        adaptd.connect(daemon.endpoint, timeout=60) as client,
    ):
        yield client


def values(client, name="s"):
    return client.request("get", set=name)["values"]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def sql(folder, script):
    with contextlib.closing(sqlite3.connect(folder / "state" / "state.db")) as connection:
        connection.executescript(script)


def stored(folder, query):
    with contextlib.closing(sqlite3.connect(folder / "state" / "state.db")) as connection:
        return connection.execute(query).fetchall()


def on_disk(client, receipt):
    """A loaded machine's disk may be slower than a reply waits for."""
    assert receipt["saved"] or "slow" in receipt["warning"], receipt
    if not receipt["saved"]:
        client.request("history")  # queues behind the save


def after_next_save(client, change):
    """Calls `change`, and returns once a background save has followed it."""
    before = until(lambda: client.status()["store"]["saved_at"])
    change()
    until(lambda: client.status()["store"]["saved_at"] != before)


@contextlib.contextmanager
def mounted(target, *arguments):
    target.mkdir(exist_ok=True)
    if os.geteuid() or subprocess.run(["mount", *map(str, arguments), target], capture_output=True).returncode:
        missing("the right to mount")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", target], check=True)
