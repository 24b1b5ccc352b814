"""Builds the C++ programs once a run, and calls the client in driver.cpp as if it were a Python object."""

import fcntl
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from adaptd.protocol import errors, wire
from tests.clients.python_driver import PythonProcess
from tests.support import ROOT, missing

CLIENT = ROOT / "clients/cpp"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@cache
def has_headers(*headers):
    source = "".join(f"#if !__has_include(<{header}>)\n#error\n#endif\n" for header in headers)
    return subprocess.run(["g++", "-E", "-xc++", "-"], input=source, capture_output=True, text=True).returncode == 0


def need_compiler(*headers):
    if not (shutil.which("g++") and shutil.which("cmake") and has_headers("zmq.h", "msgpack.hpp", *headers)):
        missing("a C++ compiler, CMake and the libraries of .ci/install-system")


def configure(source, build, *options):
    run("cmake", "-S", source, "-B", build, "-DCMAKE_CXX_COMPILER=g++", *options)


def built(tmp_path_factory, target):
    """A target of this folder's CMakeLists.txt. pytest's workers share one build."""
    need_compiler()
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    build = shared / f"cpp-{target}"
    with (shared / f"cpp-{target}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (build / target).exists():
            assert not build.exists(), f"the build of {target} has failed; the first test that needed it says why"
            configure(Path(__file__).parent, build, f"-DROOT={ROOT}")
            run("cmake", "--build", build, "--target", target)
    return build / target


class Driver:
    """`driver.step(numbers=[1, 2])` makes that call in C++, and raises what it threw."""

    def __init__(self, command, log):
        """Without a `command`, the client is Python's."""
        self._log = log
        if command is None:
            self.process = PythonProcess(log)
            return
        with log.open("w") as errors_out:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors_out)

    @property
    def log(self):
        return self._log.read_text()

    def connect(self, endpoint, shared_memory=False, key="", timeout=30):
        self._call("connect", endpoint=endpoint, shared_memory=shared_memory, key=str(key), timeout=timeout)

    def __getattr__(self, op):
        return lambda **arguments: self._call(op, **arguments)

    def _call(self, op, **arguments):
        message = wire.pack({"op": op, **arguments})
        self.process.stdin.write(len(message).to_bytes(8, "little") + message)
        self.process.stdin.flush()
        length = int.from_bytes(self.process.stdout.read(8), "little")
        assert length, f"the driver ended with {self.process.wait()}: {self.log}"
        answer = wire.unpack(self.process.stdout.read(length))
        if "type" in answer:
            raise getattr(errors, answer["type"])(*answer["arguments"])
        return answer["result"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Ending cleanly is part of every test. ThreadSanitizer reports through the exit code."""
        try:
            self.process.communicate(timeout=30)
        finally:
            self.process.kill()
        assert self.process.returncode == 0, self.log
