"""The C++ client's promises to a real-time thread and to a build. The folder cpp/ tests its behaviour."""

import math
import os
import re
import subprocess

import pytest

import adaptd
from tests.clients.cpp.driving import CLIENT, Driver, built, configure, need_compiler, run
from tests.support import ROOT, spec, until

SIZE = 501
COMPILE = ["g++", "-std=c++17", "-Wall", f"-I{CLIENT}/include"]


def live_through_everything(cpp, endpoint, shared_memory):
    """Commands from another thread, a trial in shadow, a new order and type, and a restart, all while the loop runs."""

    def keeps_learning():
        start = cpp.status()["steps"]
        until(lambda: cpp.status()["steps"] > start + 200)

    table = spec(SIZE, {"name": "sgd", "lr": 0.01}, {"max_rate": 100.0}, rate_hz=1000, max_age=math.inf)
    cpp.connect(endpoint, shared_memory)
    cpp.open(name="s", fallback={"x": [1.0] * SIZE})
    cpp.start_loop()
    with adaptd.Daemon(endpoint=endpoint), adaptd.connect(endpoint) as client:
        client.request("create", set="s", spec=table)
        keeps_learning()
        cpp.freeze()
        until(lambda: cpp.counts()["refused"])
        cpp.assign(values={"x": [5.0] * SIZE}, immediate=True)
        until(lambda: cpp.counts()["value"] == 5)
        cpp.configure(changes={"params": {"x": {"max_rate": 50.0}}})
        cpp.resume()
        keeps_learning()
        cpp.configure(changes={"shadow": True})
        client.manage("s").trial([9.0] * SIZE, for_s=600)
        until(lambda: cpp.counts()["value"] == 9)
    until(lambda: cpp.counts()["stale"] and cpp.counts()["value"] < 8)
    table["params"] = {"new": {"init": 0.0, "min": -1.0, "max": 1.0}, **table["params"]}
    with adaptd.Daemon(endpoint=endpoint), adaptd.connect(endpoint) as client:
        client.request("create", set="s", spec={**table, "dtype": "float32"})
        keeps_learning()
        counts = cpp.counts()
        cpp.stop_loop()
        cpp.wait()
        cpp.step(numbers=[0.0] * SIZE)
    return counts


def test_the_loop_never_allocates_locks_or_enters_the_kernel(tmp_path_factory, folder, shared_memory):
    with Driver([built(tmp_path_factory, "driver")], folder / "log") as cpp:
        counts = live_through_everything(cpp, f"ipc://{folder}/run", shared_memory)
        assert [counts[name] for name in ("allocations", "locks", "system_calls", "torn")] == [0, 0, 0, 0]
        cpp.start_loop(misbehaves=True)  # the counters do count
        until(lambda: all(cpp.counts()[name] for name in ("allocations", "locks", "system_calls")))


@pytest.mark.slow
def test_thread_sanitizer_finds_no_race(tmp_path_factory, folder, shared_memory, monkeypatch):
    # libzmq is not instrumented, so the sanitizer cannot see how its own threads synchronise.
    monkeypatch.setenv("TSAN_OPTIONS", f"suppressions={folder}/ignored")
    (folder / "ignored").write_text("called_from_lib:libzmq.so\n")
    with Driver([built(tmp_path_factory, "driver_tsan")], folder / "log") as cpp:
        assert live_through_everything(cpp, f"ipc://{folder}/run", shared_memory)["torn"] == 0
    assert "ThreadSanitizer" not in cpp.log


@pytest.mark.slow
def test_the_example_builds_on_an_install_and_learns_both_tools(folder):
    need_compiler()
    configure(CLIENT, folder / "client")
    run("cmake", "--install", folder / "client", "--prefix", folder / "prefix")
    configure(CLIENT / "example", folder / "example", f"-DCMAKE_PREFIX_PATH={folder}/prefix")
    run("cmake", "--build", folder / "example")

    with adaptd.Daemon(CLIENT / "example/joint.toml") as daemon:
        printed = run(folder / "example/controller", env={**os.environ, "ADAPTD_ENDPOINT": daemon.endpoint})
    rows = re.findall(r"payload ([\d.]+) kg, friction ([\d.]+), (\w+)", printed)
    assert [float(row[0]) for row in rows[1:]] == pytest.approx([1, 2.8, 3, 3, 3], abs=0.08), printed
    assert [float(row[1]) for row in rows[1:]] == pytest.approx([0.8] * 5, abs=0.1), printed
    assert [row[2] for row in rows[-2:]] == ["frozen", "learning"]


def compiler_errors(*arguments):
    return subprocess.run([*COMPILE, "-fsyntax-only", *arguments], capture_output=True, text=True).stderr


def test_no_eigen_type_is_misread(folder):
    need_compiler("eigen3/Eigen/Core")
    source = ROOT / "tests/clients/cpp/eigen.cpp"
    run(*COMPILE, source, "-o", folder / "eigen")
    assert run(folder / "eigen").split(";") == ["1 2 3 ", "1 2 3 4 5 6 ", "4 5 6 ", "2 5 ", "1 4 2 5 3 6 ", "", ""]
    errors = re.findall(r"error: (.*)", compiler_errors("-DMISREAD", source))
    assert len(errors) == 3 and all("pass an Eigen vector or a RowMajor matrix" in each for each in errors)


def test_the_manual_and_the_benchmark_compile(folder):
    need_compiler()
    blocks = re.findall(r"```cpp\n(.*?)```", (ROOT / "docs/clients.md").read_text(), re.DOTALL)
    assert blocks
    (folder / "all.cpp").write_text("".join(blocks) + f'#include "{ROOT}/benchmarks/harness/cpp_client.cpp"\n')
    assert compiler_errors(folder / "all.cpp") == ""
