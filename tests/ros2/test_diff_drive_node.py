import contextlib
import json
import math
import runpy
import signal
import subprocess
from pathlib import Path

import pytest

from tests.ros2.conftest import ROS
from tests.support import ROOT, missing, until

WANTED = {
    "left_wheel_radius_multiplier": 1.02,
    "right_wheel_radius_multiplier": 0.98,
    "wheel_separation_multiplier": 1.1,
}


@pytest.fixture
def run(ros, folder):
    if not list(ROS.glob("lib/*/site-packages/numba")):
        missing("nav_msgs and Numba beside ROS 2; run .ci/install-ros2")
    enter = ["nsenter", "--target", str(ros.process.pid), "--user", "--preserve-credentials", "--net", "--mount"]
    with contextlib.ExitStack() as stack:

        def start(name, *command):
            with (folder / name).open("w") as log:
                process = subprocess.Popen([*enter, *command], env=ros.environment, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def start_node(run, ros, daemon):
    def start(**parameters):
        options = [
            word
            for item in {"endpoint": daemon.endpoint, **parameters}.items()
            for word in ("-p", "{}:={}".format(*item))
        ]
        return run("node.log", ros.folder / "install/adaptd_ros/lib/adaptd_ros/diff_drive", "--ros-args", *options)

    return start


def test_the_multipliers_are_learned_and_published(run, start_node, folder, client):
    run("robot.log", ROS / "bin/python", Path(__file__).with_name("diff_drive_probe.py"))
    node = start_node(wheel_radius=0.05, wheel_separation=0.3)

    def is_right():
        assert node.poll() is None, (folder / "node.log").read_text()
        lines = [line for line in (folder / "robot.log").read_text().split("\n")[:-1] if line.startswith("{")]
        return lines and json.loads(lines[-1]) == pytest.approx(WANTED, rel=0.003)

    until(is_right, 120)
    client.delete("wheels")  # as after a restart of a daemon that saves nothing
    until(lambda: client.status()["sets"].get("wheels", {}).get("steps"), 60)
    node.send_signal(signal.SIGINT)
    assert node.wait(30) == 0, (folder / "node.log").read_text()


def test_it_needs_the_nominal_sizes(start_node, folder):
    assert start_node(wheel_radius=0.05).wait(60) == 1
    assert 'adaptd_ros: parameter "wheel_separation" must be a number' in (folder / "node.log").read_text()


def test_a_late_pose_gets_the_angles_at_its_stamp_and_one_from_the_future_is_dropped():
    samples = runpy.run_path(str(ROOT / "clients/ros2/adaptd_ros/wheel_samples.py"))["WheelSamples"]()
    merged = []
    for k in range(30):
        samples.add_wheels(k / 10, [k, 2 * k])
        if k == 8:
            samples.add_pose(1e9, [9, 9, 9])
            samples.add_pose(0.25, [1, 2, 3])
        merged += samples.ready()
    assert [sample.t for sample in merged[:5]] == [0, 0.1, 0.2, 0.25, 0.3]
    assert [sample for sample in merged if not math.isnan(sample.pose[0])] == [
        (0.25, pytest.approx([2.5, 5]), [1, 2, 3])
    ]
