"""`step()` against the echo server and the daemons that one would write in Python."""

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.timing import medians


def measure(bench: Bench) -> None:
    served = bench.serve({"arm": work.spec()})
    calls = {
        "ipc": work.fed(bench.connect(served).open("arm").step, work.gradients()),
        "shared": work.fed(bench.connect(served, shared_memory=True).open("arm").step, work.gradients()),
        "echo": work.echo_call(bench, work.start_echo(bench)),
        "numpy": work.peer_step(bench, work.start_peer(bench, "numpy")),
    }
    with bench.if_installed("`step()` against torch"):
        import torch  # noqa: F401

        calls["torch"] = work.peer_step(bench, work.start_peer(bench, "torch"))
    took = medians(calls, bench.scaled(8.0))
    bench.report("`step()` against the floor", took["ipc"], "s", work.ECHO, took["echo"], within=1.2)
    bench.report("`step()` against NumPy", took["ipc"], "s", "pyzmq daemon on NumPy", took["numpy"], better=1.5)
    if "torch" in took:
        bench.report("`step()` against torch", took["ipc"], "s", "pyzmq daemon on torch", took["torch"], better=3)
    bench.report("`step()` over shared memory", took["shared"], "s", work.ECHO, took["echo"], better=10)
