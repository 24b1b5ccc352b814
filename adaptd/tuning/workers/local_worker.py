"""A worker that is a process on this machine."""

import os
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Pipe

from adaptd.tuning.workers.pool import ONE_THREAD, WorkerLost
from adaptd.tuning.workers.rollout import FunctionName


class LocalWorker:
    def __init__(self, function_name: FunctionName) -> None:
        self._pipe, theirs = Pipe()
        self._killing = threading.Lock()
        with theirs:
            # In its own session, Ctrl-C does not reach it, and killing it takes any simulator that it started.
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-m", "adaptd.tuning.workers.rollout", str(theirs.fileno()), *function_name],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a rollout prints must stay out of --json
                pass_fds=[theirs.fileno()],
                env={**ONE_THREAD, **os.environ},
                start_new_session=True,
            )

    def call(self, request: bytes, timeout: float | None) -> bytes:
        try:
            self._pipe.send_bytes(request)
            if not self._pipe.poll(timeout):
                raise WorkerLost(f"it took more than {timeout:g} s")
            return self._pipe.recv_bytes()
        except (EOFError, OSError):
            self.kill()
            code = self._process.returncode
            raise WorkerLost(f"its process died: {signal.strsignal(-code) if code < 0 else f'exit {code}'}") from None

    def kill(self) -> None:
        with self._killing:
            if self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
