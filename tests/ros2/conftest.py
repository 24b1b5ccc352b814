"""Real ROS 2 processes, in a network namespace that has only loopback. They reach daemons over ipc."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT, missing, until

ROS = ROOT / ".venv-ros"
UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]
# DDS also talks through /dev/shm, which a network namespace does not hide.
ISOLATE = 'PATH="$PATH:/usr/sbin:/sbin" && ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@"'
ISOLATED = [*UNSHARE, "sh", "-c", ISOLATE, "sh"]
_numbers = itertools.count()


class Ros:
    """Its unknown methods are those of probe.py, whose process holds the namespace."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "PYTHONPATH": os.pathsep.join(map(str, [ROOT, *folder.glob("install/adaptd_ros/lib/*/site-packages")])),
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        }
        command = [*ISOLATED, ROS / "bin/python", Path(__file__).with_name("probe.py")]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, env=self.environment, stdin=pipe, stdout=pipe, text=True)
        assert self.process.stdout.readline() == "ready\n"

    def __getattr__(self, call):
        def remote(*arguments, **keywords):
            print(json.dumps([call, arguments, keywords]), file=self.process.stdin, flush=True)
            return json.loads(self.process.stdout.readline())

        return remote

    def run(self, *command, **popen):
        enter = ["nsenter", "--target", str(self.process.pid), "--user", "--preserve-credentials", "--net", "--mount"]
        return subprocess.Popen([*enter, *command], env=self.environment, **popen)

    def run_bridge(self, *arguments, **popen):
        return self.run(self.folder / "install/adaptd_ros/lib/adaptd_ros/bridge", "--ros-args", *arguments, **popen)


class Bridge:
    def __init__(self, ros, endpoint, **parameters):
        self.ros, self.node = ros, f"bridge{next(_numbers)}"
        reliable = {
            f"qos_overrides./{self.node}/{topic}.subscription.reliability": "reliable"
            for topic in ("gradient", "observation")
        }
        parameters = {"set": "arm", "endpoint": endpoint, "diagnostics_period": 0.05, **reliable, **parameters}
        ros.watch(self.node)
        options = [word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")]
        self.process = ros.run_bridge("-r", f"__node:={self.node}", *options)

    def heard(self, topic, start=0):
        assert self.process.poll() is None
        return self.ros.since(self.node, topic, start)

    def next(self, topic, condition=bool):
        """The first message from now on that meets the condition."""
        start = len(self.heard(topic))
        return until(lambda: next(filter(condition, self.heard(topic, start)), None), 60)

    def ready(self):
        until(lambda: self.ros.is_heard(self.node), 60)
        self.next("diagnostics", lambda report: report["level"] == 0)
        return self.next("values")

    def send(self, data, **layout):
        self.ros.send(self.node, data, **layout)

    def observe(self, data, shape=()):
        self.ros.observe(self.node, data, shape)

    def expect_change(self, name):
        self.ros.expect_change(self.node, name)

    def call(self, service, arguments=None):
        return tuple(self.ros.answer(self.ros.ask(self.node, service, arguments)))


@pytest.fixture(scope="session")
def ros(tmp_path_factory):
    """Builds the package with colcon, as a user would."""
    if not (ROS / ".complete").exists():
        missing("ROS 2; run .ci/install-ros2")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        missing("permission to make a network namespace")
    folder = tmp_path_factory.mktemp("ros")
    shutil.copytree(ROOT / "clients/ros2", folder / "src")
    subprocess.run([*ISOLATED, ROS / "bin/colcon", "build"], cwd=folder, check=True)
    running = Ros(folder)
    with running.process:
        yield running
        running.process.kill()


@pytest.fixture
def bridge(ros):
    with contextlib.ExitStack() as stack:

        def start(endpoint, **parameters):
            started = Bridge(ros, endpoint, **parameters)
            stack.enter_context(started.process)
            stack.callback(started.process.kill)
            return started

        yield start
