"""The time that `adaptd tune` adds to its rollouts. It needs a quiet machine."""

import tempfile
import time
from pathlib import Path

import numpy as np

from adaptd.schema.config import load_config
from adaptd.tuning.options import Options
from adaptd.tuning.runs.session import Tuning
from adaptd.tuning.workers.rollout import FunctionName

ROOT = Path(__file__).parents[2]
BUSY_SECONDS = 0.05


def busy(p):
    end = time.perf_counter() + BUSY_SECONDS
    while time.perf_counter() < end:
        pass
    return float(np.sum(np.log(1 + (p["kd"] - 30.0) ** 2)) + np.sum((p["friction"] - 1) ** 4))


def measure(workers):
    """Returns the rollouts, the share that tuning adds to their time, and the seconds to start and stop.

    The share is from the end of the first rollout to the end of the last, against workers that are never idle.
    """
    spec, target = (
        load_config(ROOT / "configs" / "arm_gains.toml").sets["gains"],
        FunctionName(str(ROOT), __name__, "busy"),
    )
    times, started = [], time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        tuning = Tuning("gains", spec, target, Options(), 400, Path(folder), workers=workers)
        count = len(tuning.tune(on_progress=lambda _: times.append(time.perf_counter())).search.record)
    fixed = time.perf_counter() - times[-1] + times[0] - started - BUSY_SECONDS
    return count, (times[-1] - times[0]) / ((count - 1) * BUSY_SECONDS / workers) - 1, fixed
