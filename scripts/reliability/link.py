"""Cuts and heals the link between a daemon and a 1 kHz client, each in a network namespace made for it."""

import ctypes
import os
import subprocess
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from adaptd.daemon.security.keyring import Keyring
from adaptd.protocol.keys import Role
from tests.daemon.control_loop import ControlLoop, counters
from tests.support import Served

HOSTS = {"daemon": "192.0.2.1", "robot": "192.0.2.2"}  # reserved for examples
MAX_AGE = 1.0
CUTS = {
    "cable pulled": ("link set wire down", "link set wire up"),
    "packets vanish": (f"addr del {HOSTS['daemon']}/24 dev wire", f"addr add {HOSTS['daemon']}/24 dev wire"),
}
_libc = ctypes.CDLL(None, use_errno=True)


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


def enter(namespace: str) -> None:
    """For this thread, and the threads that it then starts."""
    with open(f"/run/netns/{namespace}") as file:
        if _libc.setns(file.fileno(), 0):
            raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")


@contextmanager
def two_hosts() -> Iterator[list[str]]:
    names = [f"adaptd-{host}-{os.getpid()}" for host in HOSTS]
    with ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        for name, address in zip(names, HOSTS.values(), strict=True):
            for words in (f"addr add {address}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {name} {words}")
        yield names


def cut_and_heal(loop: ControlLoop, namespace: str, how: str, seconds: float) -> dict[str, Any]:
    """Only gradients pushed during a cut go to "b"."""
    cut, heal = CUTS[how]
    loop.learn("a", 200)
    applied, handed_over, turns = loop.count("b"), loop.handed_over["b"], loop.turns
    ip(f"-n {namespace} {cut}")
    loop.target = "b"
    time.sleep(seconds)
    loop.until(lambda: loop.values.stale)
    loop.target, turns = "a", loop.turns - turns
    ip(f"-n {namespace} {heal}")
    healed = time.monotonic()
    loop.learn("a", 1)
    recovery = time.monotonic() - healed
    loop.learn("a", 200)
    applied = loop.count("b") - applied
    # After a cut longer than max_age the backlog is stale, but its first gradient may be for the present values.
    assert applied <= 1 or seconds <= MAX_AGE, f"a backlog of {applied} was applied"
    return {
        "turns of the loop meanwhile": turns,
        "handed over meanwhile": loop.handed_over["b"] - handed_over,
        "of those applied": applied,
        "seconds until it learned again": round(recovery, 2),
    }


def run(folder: Path, options: Namespace, random: Random) -> dict[str, Any]:
    key = Keyring(folder / "keys").grant("robot", Role.NODE)
    config, endpoint = {"arm": counters("a", "b", max_age=MAX_AGE)}, f"tcp://{HOSTS['daemon']}:7400"

    def as_the_robot() -> dict[str, Any]:
        enter(robot)
        with served.connect(key=key, timeout=30) as client, ControlLoop(client.open("arm"), "a") as loop:
            return {
                f"{how} for {seconds:g} s": cut_and_heal(loop, daemon, how, seconds)
                for how in CUTS
                for seconds in options.cuts
            }

    with (
        two_hosts() as (daemon, robot),
        Served(folder, config, "--keys", key.parent, endpoint=endpoint, preexec_fn=partial(enter, daemon)) as served,
        ThreadPoolExecutor(1) as thread,
    ):
        return thread.submit(as_the_robot).result()
