"""kill -9 at random moments, while one store takes gradients and commands."""

import threading
import time
from argparse import Namespace
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import adaptd
from tests.support import Served, spec

SIZES = {"small": 64, "large": 50_000}
CONFIG = {name: spec(size, param={"max": 1e15}, rate_hz=50) for name, size in SIZES.items()}
CONFIG["commanded"] = spec(param={"max": 1e15}, rate_hz=10)
SHARE_AT_START = 0.15  # of the kills
LONGEST_LIFE = 1.6  # seconds; enough for background saves to be under way too


class Commanded(NamedTuple):
    """All that the commands change."""

    value: float = 0.0
    lr: float = 1.0
    frozen: bool = False
    snapshot: float | None = None
    created: bool = False


def observed(client: adaptd.Client) -> Commanded:
    managed = client.manage("commanded")
    status = managed.status()
    (value,) = set(status["params"]["x"]["value"])
    snapshot = managed.diff("last")["x"]["before"][0] if managed.snapshots() else None
    return Commanded(value, status["lr"], status["mode"] == "frozen", snapshot, "created" in client.sets())


def some_command(now: Commanded, random: Random) -> tuple[str, dict[str, Any], Commanded]:
    value, lr = now.value + 1, random.random()
    toggle = ("delete", {"set": "created"}) if now.created else ("create", {"set": "created", "spec": spec()})
    choices = [
        ("assign", {"values": [value] * 3}, now._replace(value=value)),
        ("configure", {"changes": {"lr": lr}}, now._replace(lr=lr)),
        ("resume" if now.frozen else "freeze", {}, now._replace(frozen=not now.frozen)),
        ("snapshot", {"name": "last"}, now._replace(snapshot=now.value)),
        (*toggle, now._replace(created=not now.created)),
    ]
    if now.snapshot is not None:
        choices.append(("restore", {"name": "last"}, now._replace(value=now.snapshot)))
    return random.choice(choices)


class KillChecker:
    def __init__(self, random: Random) -> None:
        self.random, self.counts = random, Counter[str]()
        self.acceptable = [Commanded()]  # the last acknowledged state, and any that was under way
        self.least, self.most = dict.fromkeys(SIZES, 0), dict.fromkeys(SIZES, 0)
        self.seen: list[tuple[float, float]] = []  # when the small set showed how many steps
        self.killed_at = 0.0
        self.lost_seconds: list[float] = []

    def check(self, client: adaptd.Client) -> None:
        assert client.status()["store"]["ok"]
        found = observed(client)
        assert found in self.acceptable, f"{found} is not among {self.acceptable}"
        self.acceptable = [found]
        for name in SIZES:
            status = client.manage(name).status(full=True)
            steps = status["steps"]
            assert np.all(np.asarray(status["params"]["x"]["value"]) == steps), f"{name} is torn"
            assert self.least[name] <= steps <= self.most[name], (name, self.least, steps, self.most)
            self.least[name] = self.most[name] = steps
        if self.seen:
            lost = (at for at, steps in self.seen if steps > self.least["small"])
            self.lost_seconds.append(max(0.0, self.killed_at - next(lost, self.killed_at)))
        self.seen = []

    def work_until_killed(self, served: Served, client: adaptd.Client) -> None:
        opened = {name: client.open(name) for name in SIZES}
        killed = threading.Event()

        def kill() -> None:
            self.killed_at = time.monotonic()
            killed.set()
            served.kill()

        killer = threading.Timer(self.random.uniform(0, LONGEST_LIFE), kill)
        killer.start()
        client.timeout = 2.0
        while not killed.wait(0.005):
            self.seen.append((time.monotonic(), opened["small"].latest().values[0]))
            for name, size in SIZES.items():
                self.most[name] += opened[name].push(np.full(size, -1.0), at=opened[name].latest())
            if len(self.acceptable) == 1:
                self._command(client)
        killer.join()
        self.counts["kills with a command under way"] += len(self.acceptable) > 1

    def _command(self, client: adaptd.Client) -> None:
        op, body, after = some_command(self.acceptable[0], self.random)
        self.acceptable.append(after)
        with suppress(adaptd.Unavailable):
            if client.request(op, **{"set": "commanded", **body})["saved"]:
                self.acceptable = [after]
                self.counts["acknowledged commands"] += 1


def run(folder: Path, options: Namespace, random: Random) -> dict[str, Any]:
    checker, start_seconds = KillChecker(random), 1.0
    for number in range(options.kills + 1):
        is_last, begun = number == options.kills, time.monotonic()
        if not is_last and random.random() < SHARE_AT_START:
            with Served(folder, CONFIG, wait=False) as served:
                time.sleep(start_seconds * random.uniform(0.7, 1.05))  # imports come first, and the store last
                assert served.process.poll() is None, served.log
            checker.counts["kills during start-up"] += 1
            continue
        with Served(folder, CONFIG) as served, served.connect(timeout=60) as client:
            start_seconds = time.monotonic() - begun
            checker.check(client)
            if not is_last:
                checker.work_until_killed(served, client)
        assert "Traceback" not in served.log, served.log
    lost = checker.lost_seconds or [0.0]
    return {
        "kills": options.kills,
        **checker.counts,
        "steps kept": checker.least,
        "seconds of learning lost": {"median": round(median(lost), 2), "most": round(max(lost), 2)},
        "store MiB": round(sum(path.stat().st_size for path in served.state.iterdir()) / 2**20, 1),
    }
