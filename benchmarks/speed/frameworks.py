"""`step` against the same NumPy step in a Ray actor, and in an rclpy node.

The node has one topic each way, on Fast DDS. This group runs in a network namespace that has only loopback.
"""

import os
import socket
import subprocess

import numpy as np

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.processes import ROOT, NotInstalled
from benchmarks.harness.timing import Burst, burst_medians, timed

ROS_PYTHON = ROOT / ".venv-ros" / "bin" / "python"


def measure(bench: Bench) -> None:
    if [name for _, name in socket.if_nameindex() if _is_up(name)] != ["lo"]:
        raise RuntimeError('this group may see only loopback; run it as "python -m benchmarks frameworks"')
    arm = CheckedSet(bench, bench.serve({}), work.spec())
    ours = timed(arm.stepping())
    for name, start in (("rclpy node", _ros), ("Ray actor", _ray)):
        with bench.scope(), bench.if_installed(f"`step` against the {name}"):
            took = burst_medians({"ours": ours, name: start(bench)}, bench.scaled(2.0))
            arm.check()
            bench.report(f"`step` against the {name}", took["ours"], "s", f"{name} on NumPy", took[name])


def _is_up(interface: str) -> bool:
    return bool(subprocess.check_output(["ip", "link", "show", interface, "up"]))


def _ros(bench: Bench) -> Burst:
    if not ROS_PYTHON.exists():
        raise NotInstalled("ROS 2, from .ci/install-ros2")
    environment = {**os.environ, "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_HOME": str(bench.path("ros"))}
    command = [ROS_PYTHON, "-O", "-m", "benchmarks.peers.ros_node"]  # -O drops the messages' type checks
    bench.start([*command, "serve", work.SIZE], env=environment)
    client, _ = bench.start([*command, "ask", work.SIZE], env=environment, stdin=subprocess.PIPE)

    def burst(count: int) -> list[int]:
        assert client.stdin and client.stdout
        print(count, file=client.stdin, flush=True)
        return [int(word) for word in client.stdout.readline().split()]

    return burst


def _ray(bench: Bench) -> Burst:
    # Despite its name, the second variable keeps Ray on Linux from looking for an outside address.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    from benchmarks.peers.ray_actor import AdamActor

    options = {"include_dashboard": False, "log_to_driver": False, "logging_level": "error"}
    ray.init("local", num_cpus=1, object_store_memory=2**27, _temp_dir=str(bench.path("r")), **options)
    bench.at_end(ray.shutdown)
    step = AdamActor.remote(work.SIZE).step  # type: ignore[attr-defined]
    gradients = [(gradient,) for gradient in work.gradients()]
    return timed(work.fed(lambda gradient: np.frombuffer(ray.get(step.remote(gradient.tobytes()))), gradients))
