"""Runs `adaptd` or a script in real processes that start in milliseconds, by forking a server that has imported all."""

import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.preloaded"])


def start_server():
    multiprocessing.forkserver.ensure_running()


def is_script(arguments):
    return bool(arguments) and arguments[0].endswith(".py")


def _run(arguments, environment, folder, stdout, stderr):
    from adaptd.cli import main

    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    for descriptor, path in ((1, stdout), (2, stderr)):
        with open(path, "w") as file:
            os.dup2(file.fileno(), descriptor)
    if is_script(arguments):
        sys.argv, sys.path = arguments, [os.path.dirname(os.path.abspath(arguments[0])), *sys.path]
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        sys.argv = ["adaptd", *arguments]
        main()


class Forked:
    """The part of `subprocess.Popen` that tests use. `stdout` and `stderr` are paths."""

    def __init__(self, arguments, stdout, stderr):
        self.args = arguments
        self._process = _CONTEXT.Process(target=_run, args=(arguments, dict(os.environ), os.getcwd(), stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()
