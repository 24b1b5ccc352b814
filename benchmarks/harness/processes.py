"""Other processes: naming, building, awaiting and pausing them."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]


class NotInstalled(Exception):
    """Its text names what is missing."""


def module(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", name, *map(str, arguments)]


def build(source: str) -> Path:
    """Compiles a C or C++ file under benchmarks/ against the system's libzmq."""
    path = ROOT / "benchmarks" / source
    program = ROOT / "build" / "benchmarks" / path.stem
    program.parent.mkdir(parents=True, exist_ok=True)
    cpp = path.suffix == ".cpp"
    compiler = ["c++", "-std=c++17", f"-I{ROOT}/clients/cpp/include"] if cpp else ["cc"]
    headers = "#include <zmq.h>\n" + "#include <msgpack/version.hpp>\n" * cpp
    probe = ["env", *compiler, "-E", "-x", "c++" if cpp else "c", "-"]
    if subprocess.run(probe, input=headers, text=True, capture_output=True).returncode:
        raise NotInstalled(f"{compiler[0]} and the headers of libzmq{' and msgpack-cxx' * cpp}")
    subprocess.run([*compiler, "-O2", "-pthread", path, "-o", program, "-lzmq"], check=True)
    return program


def until(condition: Callable[[], Any], timeout: float = 120.0) -> Any:
    """Returns the condition's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {timeout:g} s: {condition}")
        time.sleep(0.01)
    return result


def timed_run(command: list[str], check: bool = True) -> tuple[float, str]:
    """The seconds that a whole process takes, and what it prints."""
    start = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode and (check or not done.stdout):
        raise RuntimeError(f"{command} failed: {done.stderr}")
    return time.monotonic() - start, done.stdout


def resident_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def cpu_seconds(process: subprocess.Popen) -> float:
    """The processor time of all its threads. This clock counts nanoseconds, where /proc counts whole ticks."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def percent_of_a_core(process: subprocess.Popen, during: Callable[[], Any]) -> float:
    start, used = time.monotonic(), cpu_seconds(process)
    during()
    return 100 * (cpu_seconds(process) - used) / (time.monotonic() - start)


def pause(processes: Iterable[subprocess.Popen]) -> None:
    _signal(processes, signal.SIGSTOP)


def wake(processes: Iterable[subprocess.Popen]) -> None:
    _signal(processes, signal.SIGCONT)


def _signal(processes: Iterable[subprocess.Popen], number: int) -> None:
    for process in processes:
        if process.poll() is not None:  # a load that has died would flatter the figure
            raise RuntimeError(f"{process.args!r} ended with status {process.returncode}")
        process.send_signal(number)
