"""Runs the calls that wait for the daemon, so that the executor goes on relaying inputs."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rclpy.executors import Executor
from rclpy.task import Future

import adaptd


class Worker(ThreadPoolExecutor):
    """One thread, so that commands act in the order in which they came."""

    def __init__(self, executor: Executor, patience: float) -> None:
        super().__init__(1)
        self._executor, self._patience = executor, patience

    async def run(self, call: Callable[[], Any]) -> Any:
        deadline, done = time.monotonic() + self._patience, Future(executor=self._executor)

        def in_time() -> Any:
            # A command that queued while the daemon was away must not move the robot when it returns.
            if time.monotonic() > deadline:
                raise adaptd.Unavailable("not sent, because earlier requests waited too long for the daemon")
            return call()

        def wake(_: object) -> None:
            done.set_result(None)
            self._executor.wake()

        work = self.submit(in_time)
        work.add_done_callback(wake)
        await done
        return work.result()
