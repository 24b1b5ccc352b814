"""Senders in processes of their own feed one daemon for minutes, and every gradient is accounted for."""

import multiprocessing
import os
import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

import adaptd
from tests.daemon.peers import open_files, resident_mib
from tests.support import Served, spec, until

SPOILED_EVERY = 1000  # gradients; that one holds a NaN
SAMPLED_EVERY = 250  # gradients, between two looks at a client's memory
MOST_GROWTH_MIB = 4.0  # SQLite's page cache alone takes 2 as it fills
MOST_CLIENT_GROWTH_KIB = 1024


def send(endpoint: str, index: int, options: Namespace) -> tuple[int, int, int, int]:
    """Adds 1 to its own element each time.

    Returns how many it tried, handed over and was told were refused, and the KiB that it grew by after the first fifth.
    """
    with adaptd.connect(endpoint, timeout=60, shared_memory=bool(index % 2)) as client:
        counted, busy, noise = client.open("counted"), client.open("busy"), np.random.default_rng(index)
        gradient = -np.eye(options.senders)[index]
        tried = handed_over = 0
        memory = []
        end = time.monotonic() + options.soak_seconds
        while time.monotonic() < end:
            tried += 1
            handed_over += counted.push(gradient * (1 if tried % SPOILED_EVERY else np.nan), at=counted.latest())
            if not tried % 10:
                busy.push(busy.latest().values - noise.normal(size=16), loss=1.0)
            if not tried % SAMPLED_EVERY:
                memory.append(_own_resident_kib())
            time.sleep(1 / options.rate - time.monotonic() % (1 / options.rate))
        until(lambda: counted.latest().values[index] + counted.refused == handed_over)
        settled = memory[len(memory) // 5 :]
        return tried, handed_over, counted.refused, max(settled) - settled[0]


def _own_resident_kib() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024


def run(folder: Path, options: Namespace, random: Random) -> dict[str, Any]:
    config = {
        "counted": spec(options.senders, param={"max": 1e15}, rate_hz=options.rate),
        "busy": spec(16, {"name": "adam"}, {"max_rate": 1.0}, rate_hz=50, guard={"ratio": 3.0}),
    }
    with (
        Served(folder, config) as served,
        served.connect(timeout=60) as client,
        ProcessPoolExecutor(options.senders, multiprocessing.get_context("spawn")) as pool,
    ):
        senders = [pool.submit(send, served.endpoint, index, options) for index in range(options.senders)]
        until(lambda: min(client.request("get", set="counted")["values"]["x"]) > 0, 120)
        samples = []
        while not wait(senders, timeout=1).done:
            assert client.status()["store"]["ok"]
            client.manage("busy").snapshot(f"soak-{random.randrange(8)}")
            samples.append((resident_mib(served), open_files(served)))
        tried, handed_over, refused, growth_kib = np.array([sender.result() for sender in senders]).T
        status = client.manage("counted").status()
        assert status["params"]["x"]["value"] == (handed_over - refused).tolist()
        assert status["steps"] + sum(status["refused"].values()) == handed_over.sum()
        assert served.stop() == 0
    with Served(folder, config) as served, served.connect(timeout=60) as client:
        assert client.manage("counted").status()["params"]["x"]["value"] == (handed_over - refused).tolist()
    memory, files = np.array(samples[len(samples) // 5 :]).T
    assert memory.max() - memory[0] < MOST_GROWTH_MIB and files.max() <= files[0], (memory, files)
    assert growth_kib.max() < MOST_CLIENT_GROWTH_KIB, growth_kib
    return {
        "seconds": options.soak_seconds,
        "senders": options.senders,
        "pushes": int(tried.sum()),
        "push returned False": int((tried - handed_over).sum()),
        "steps": status["steps"],
        "refused": status["refused"],
        "resident MiB": {"after a fifth": memory[0], "most": memory.max(), "at the end": memory[-1]},
        "most growth of a client, KiB": {
            "ZeroMQ": int(growth_kib[::2].max()),
            "shared memory": int(growth_kib[1::2].max(initial=0)),
        },
        "open files": {"after a fifth": int(files[0]), "most": int(files.max())},
        "store MiB": round(sum(path.stat().st_size for path in served.state.iterdir()) / 2**20, 1),
    }
