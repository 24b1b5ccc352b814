"""Self-tuning `rls` on an arm's six rows, and a 1 kHz set beside the largest observations."""

import threading

import numpy as np

from adaptd.protocol.frames import INPUT_BYTES
from adaptd.protocol.limits import MAX_SMALL_FRAME_BYTES, SMALL_RLS_ELEMENTS
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.subscriber import PERIOD, listen, subscribe
from benchmarks.harness.timing import medians

ARM_ELEMENTS, JOINTS = 84, 6


def _spec(size: int) -> dict:
    return {"rate_hz": 1000, "optimizer": "rls", "params": {"x": {"init": [0.0] * size, "min": -5.0, "max": 5.0}}}


def _rows(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    regressors = random.normal(size=shape)
    return regressors, regressors.sum(axis=-1) + random.normal(0, 0.1, shape[:-1])


def measure(bench: Bench) -> None:
    served = bench.serve({"arm": work.spec(), "links": _spec(ARM_ELEMENTS), "bulk": _spec(SMALL_RLS_ELEMENTS)})
    client = bench.connect(served)
    links, samples = client.open("links"), list(zip(*_rows(2000, JOINTS, ARM_ELEMENTS), strict=True))
    took = medians({"fit": work.fed(lambda sample: links.fit(*sample), samples)}, bench.scaled(2.0))
    bench.report(f"`fit`, {JOINTS} rows of {ARM_ELEMENTS}, over ipc", took["fit"], under=1e-3)

    bulk, done = client.open("bulk"), threading.Event()
    largest = _rows((MAX_SMALL_FRAME_BYTES - INPUT_BYTES) // 8 // (SMALL_RLS_ELEMENTS + 1), SMALL_RLS_ELEMENTS)

    def feed() -> None:
        while not done.wait(0.02):
            bulk.fit(*largest)

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        made = listen(subscribe(bench, served, "arm"), bench.scaled(8.0))[1]
    finally:
        done.set()
        feeder.join()
    measure = f"p99 lateness beside observations of {len(largest[1]):,} rows, as the frame is made"
    bench.report(measure, float(np.percentile(made, 99)), under=PERIOD * 1e-9)
