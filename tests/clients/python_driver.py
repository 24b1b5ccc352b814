"""Makes the Python client's calls for the tests, as cpp/driver.cpp makes the C++ client's."""

import atexit
import multiprocessing
import os
import socket

import numpy as np

import adaptd
from adaptd.client import reconnector
from adaptd.protocol import wire

QUICK_RECONNECTION = 0.04  # seconds between the client's questions to the daemon, which many tests wait for


def shown(p):
    candidate = {"candidate": p.candidate.values.tolist(), "candidate_version": p.candidate.version}
    return {
        "values": p.values.tolist(),
        **candidate,
        **{key: getattr(p, key) for key in ("version", "age", "stale", "mode", "since_step")},
    }


class Calls:
    def __init__(self):
        self.many = []

    def connect(self, endpoint, shared_memory, key, timeout):
        self.client = adaptd.connect(endpoint, key or None, timeout=timeout, shared_memory=shared_memory)

    def open(self, name, fallback=None):
        self.set = self.client.open(name, fallback)

    def open_another(self, name):
        self.many.append(self.client.open(name))

    def count_live(self):
        return sum(not opened.latest().stale for opened in self.many)

    def sets(self):
        return self.client.sets()

    def remove(self, name):
        self.client.delete(name)

    def latest(self):
        return shown(self.set.latest())

    def step(self, numbers):
        return shown(self.set.step(numbers))

    def fit(self, numbers, residual, at):
        return shown(self.set.fit(numbers, residual=residual, at=at))

    def begin_trial(self, values, for_s):
        self.trial = self.set.trial(values, for_s)
        return self.trial.wait()

    def trial_result(self):
        return list(self.trial.result)

    def trust(self):
        p = self.set.latest()
        stds = {name: None if std is None else np.ravel(std).tolist() for name, std in p.std.items()}
        return {"std": stds, "trusted": dict(p.trusted), "candidate_trusted": dict(p.candidate.trusted)}

    def expect_change(self, params=()):
        return self.set.expect_change(*params)

    def leave_trial_running(self):
        """Python's handle ends a trial only as a context manager."""

    def push(self, numbers):
        return self.set.push(numbers)

    def flood(self, numbers, count):
        while count:
            count -= self.set.push(numbers) or (self.set.latest() and 0)

    def refusals(self):
        return [self.set.refused, self.set.last_refusal.reason if self.set.last_refusal else "none"]

    def problem(self):
        return str(self.set.last_refusal or "")

    def freeze(self, params=()):
        self.set.freeze(*params)

    def configure(self, changes):
        self.set.configure(**changes)

    def is_refused_in_a_child(self, gradient):
        if child := os.fork():
            return os.waitpid(child, 0)[1] == 0
        reasons = []
        try:
            for call in (lambda: self.set.push(gradient), lambda: self.set.step(gradient), self.client.sets):
                try:
                    call()
                except adaptd.Refused as error:
                    reasons.append(error.reason)
            self.client.close()
        finally:
            os._exit(reasons != ["forked"] * 3)


def serve(requests, answers):
    calls = Calls()
    while length := int.from_bytes(requests.read(8), "little"):
        call = wire.unpack(requests.read(length))
        try:
            answer = {"result": getattr(calls, call.pop("op"))(**call)}
        except adaptd.AdaptdError as error:
            reason = [error.reason] if isinstance(error, adaptd.Refused) else []
            answer = {"type": type(error).__name__, "arguments": [str(error), *reason]}
        message = wire.pack(answer)
        answers.write(len(message).to_bytes(8, "little") + message)
        answers.flush()


def _main(connection, environment, log):
    os.environ.clear()
    os.environ.update(environment)
    with open(log, "w") as file:
        os.dup2(file.fileno(), 2)
    reconnector._INTERVAL = QUICK_RECONNECTION
    serve(connection.makefile("rb"), connection.makefile("wb"))
    atexit._run_exitfuncs()  # closes the client, as the end of a program does


class PythonProcess:
    """What `Driver` needs of `subprocess.Popen`. It is forked from the server of tests/forking.py, to skip imports."""

    def __init__(self, log):
        log.touch()
        self._connection, far_end = socket.socketpair()
        with far_end:
            arguments = far_end, dict(os.environ), log
            self._process = multiprocessing.get_context("forkserver").Process(target=_main, args=arguments)
            self._process.start()
        self.stdin, self.stdout = self._connection.makefile("wb"), self._connection.makefile("rb")
        self.pid, self.kill = self._process.pid, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.returncode

    def communicate(self, timeout):
        for end in (self.stdin, self.stdout, self._connection):
            end.close()
        self.wait(timeout)
