"""Compiles every kernel once, so that creating a set never makes the control plane wait for the compiler.

The work is done in other processes: that uses more cores, and the compiler's memory goes with them.
"""

import gc
import logging
import os
import struct
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import adaptd.engine.loop
import adaptd.optim.pipeline.kernels
from adaptd.native.cache import build_folder, is_cached
from adaptd.native.jit import KERNELS
from adaptd.protocol.errors import AdaptdError

log = logging.getLogger("adaptd")
_MOST_WORKERS = 4
_INDEX = struct.Struct("H")


def precompile(what: str = "the engine") -> None:
    folder = build_folder()
    missing = [name for name in KERNELS if not is_cached(folder / name)]
    if not missing:
        return
    log.warning("compiling %s for this machine; later starts reuse it from %s", what, folder)
    start = time.monotonic()
    count = min(len(os.sched_getaffinity(0)), _MOST_WORKERS, len(missing))
    path = os.pathsep.join([str(Path(adaptd.__file__).parents[1]), *map(os.path.abspath, filter(None, sys.path))])
    environment = {**os.environ, "ADAPTD_CACHE": str(folder.parent), "PYTHONPATH": path}
    with ExitStack() as stack:
        # Kernels differ tenfold in cost, so each worker takes the next index from a pipe that they share.
        indices, writing = os.pipe()
        stack.callback(os.close, indices)
        with open(writing, "wb") as pipe:
            pipe.write(b"".join(map(_INDEX.pack, range(len(missing)))))
        workers, command = [], [sys.executable, "-m", __name__, *missing]
        for _ in range(count):
            # "-m" imports from the working folder first, and the user's could hold anything.
            workers.append(
                subprocess.Popen(command, env=environment, cwd=folder, stdin=indices, stderr=subprocess.PIPE, text=True)
            )
            stack.enter_context(workers[-1])
            stack.callback(workers[-1].kill)
        for worker in workers:
            _, errors = worker.communicate()
            if worker.returncode:
                raise AdaptdError(f"compiling {what} failed: {errors.strip().rpartition(chr(10))[2]}")
    log.info("compiled in %.0f s", time.monotonic() - start)


def load_kernels() -> None:
    """Afterwards this process needs neither the cache nor the package's files, which may be deleted or upgraded."""
    precompile()
    for kernel in KERNELS.values():
        _ = kernel.loaded


if __name__ == "__main__":
    gc.set_threshold(200_000)  # the compiler keeps most of what it makes, so frequent collections only cost time
    while index := os.read(sys.stdin.fileno(), _INDEX.size):
        name = sys.argv[1 + _INDEX.unpack(index)[0]]
        if name in KERNELS:  # a kernel of another package, such as replay's, is skipped
            _ = KERNELS[name].loaded
