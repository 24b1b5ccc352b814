"""What `latest` plus `push` cost a Python loop that is paced at 1 kHz."""

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.loop_calls import bare_calls, handed_over, report_tails
from benchmarks.harness.timing import paced


def measure(bench: Bench) -> None:
    served = bench.serve({"arm": work.spec()})
    client = bench.connect(served)
    handles = {"shared memory": bench.connect(served, shared_memory=True).open("arm"), "ipc": client.open("arm")}
    loops = {name: (arm.latest, handed_over(arm.push, work.gradients())) for name, arm in handles.items()}
    times = paced({**loops, "bare": bare_calls(bench, client, "arm")}, 1000, 20, bench.scaled(200))
    work.steps(client, "arm")
    for name, better in (("shared memory", 2), ("ipc", None)):
        report_tails(bench, f"`latest` + `push`, {name}", times[name].sum(axis=1), times["bare"].sum(axis=1), better)
