"""A worker that is an actor on a Ray cluster."""

import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import GetTimeoutError, RayError

from adaptd.protocol.errors import AdaptdError, quoted
from adaptd.tuning.workers.pool import ONE_THREAD, WorkerLost
from adaptd.tuning.workers.rollout import FunctionName, RolloutRunner

_REACH_SECONDS = 5.0


class RayWorker:
    def __init__(self, function_name: FunctionName) -> None:
        actor_class: Any = ray.remote(num_cpus=1)(RolloutRunner)
        # No folder is given: `cluster` has sent the module along with the job.
        self._actor = actor_class.remote("", function_name.module, function_name.function)

    def call(self, request: bytes, timeout: float | None) -> bytes:
        try:
            return ray.get(self._actor.answer.remote(request), timeout=timeout)
        except GetTimeoutError:
            raise WorkerLost(f"it took more than {timeout:g} s") from None
        except RayError as error:
            raise WorkerLost(f"its actor died: {quoted(str(error).strip().splitlines()[-1])}") from None

    def kill(self) -> None:
        ray.kill(self._actor)


@contextmanager
def cluster(address: str, function_name: FunctionName) -> Iterator[int]:
    """Joins a cluster, sends it the rollout's own file or package, and yields how many CPUs it has."""
    top = Path(function_name.folder, function_name.module.partition(".")[0])
    own = [str(path) for path in (top, top.with_name(f"{top.name}.py")) if path.exists()]
    environment = {"env_vars": ONE_THREAD, **({"py_modules": own} if own else {})}
    with redirect_stdout(sys.stderr):  # Ray prints news of the cluster, which must stay out of --json
        try:
            _require_listener(address)
            ray.init(address, runtime_env=environment, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, ValueError, RuntimeError, RayError) as error:
            raise AdaptdError(f"cannot use the Ray cluster at {quoted(address)}: {quoted(error)}") from None
        try:
            yield int(ray.cluster_resources().get("CPU", 0))
        finally:
            ray.shutdown()


def _require_listener(address: str) -> None:
    """Where nothing listens, Ray would go on trying for minutes, and ignore Ctrl-C."""
    parts = urlsplit(address if "//" in address else f"//{address}")
    if parts.port:
        socket.create_connection((parts.hostname, parts.port), _REACH_SECONDS).close()
