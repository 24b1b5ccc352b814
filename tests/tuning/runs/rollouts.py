"""Rollout functions for the tests of `adaptd tune`. Faults are switched on by files in $FAULTS."""

import math
import os
import signal
import time
from pathlib import Path

import numpy as np

GOAL = np.array([1.0, -2.0, 0.5])


def bowl(p, seed):
    return float(np.sum((p["x"] - GOAL) ** 2)) + 0.01 * np.random.default_rng(seed).random()


def unseeded(p, duration=1.0):
    print("chatter")
    return duration * float(np.sum((p["x"] - GOAL) ** 2)) + 0.01 * np.random.random()


def with_gradient(p):
    return np.sum((p["x"] - GOAL) ** 2), {"x": 2 * (p["x"] - GOAL)}


def short_gradient(p):
    return 1.0, [1.0]


def unreliable(p, seed):
    if seed % 10 == 0:
        raise RuntimeError("the solver [bold]diverged\x1b[0m")
    return math.nan if seed % 10 == 1 else bowl(p, seed)


def exact(p):
    return float(np.sum((p["x"] - GOAL) ** 2))


def flat(p):
    return 7.0


def line(p):
    """Only the sum of the last two shows."""
    times = np.linspace(0, 1, 50)
    return (p["x"][0] - 1) * times + p["x"][1] + p["x"][2] - 2 + np.random.default_rng(0).normal(0, 0.01, 50)


def in_company(p):
    """No trial ends before four workers have had one."""
    faults = Path(os.environ["FAULTS"])
    (faults / str(os.getpid())).touch()
    while p["x"].any() and len(list(faults.glob("*"))) < 4:
        time.sleep(0.01)
    return exact(p)


def always_dies(p, seed):
    if p["x"][1] > 0.5:
        os.kill(os.getpid(), signal.SIGKILL)
    return bowl(p, seed)


def faulty(p, seed):
    """`bowl`, but for an outage, or one crash or hang once the values are well on their way."""
    faults = Path(os.environ["FAULTS"])
    if (faults / "outage").exists():
        raise ConnectionError("no licence")
    if abs(p["x"][1]) > 1.0:
        if _claim(faults / "crash"):
            os._exit(3)
        if _claim(faults / "hang"):
            (faults / "pid").write_text(f"{os.getpid()} {os.getppid()}\n")
            time.sleep(600)
    return bowl(p, seed)


def on_two_nodes(p, seed):
    """`faulty`, where each node has its own $FAULTS. No trial ends before both nodes are at work."""
    faults = Path(os.environ["FAULTS"])
    (faults / "working").touch()
    while p["x"].any() and len(list(faults.parent.glob("*/working"))) < 2:
        time.sleep(0.01)
    return faulty(p, seed)


def _claim(path):
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    return True
