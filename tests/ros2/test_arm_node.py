import contextlib
import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from adaptd.models import Arm
from tests.models import gantry
from tests.ros2.conftest import ROS
from tests.support import until


@pytest.fixture
def start(ros, folder):
    """Starts the driver of a gantry that carries 1.2 kg and reports currents, and gives a way to start the node."""
    enter = ["nsenter", "--target", str(ros.process.pid), "--user", "--preserve-credentials", "--net", "--mount"]
    *motion, torque = gantry.record(20, payload_kg=1.2)
    table = np.column_stack([*motion, torque / [10, 2, 2, 5]])
    np.savez(folder / "recording.npz", urdf=gantry.urdf(), joints=gantry.JOINTS, table=table)
    with contextlib.ExitStack() as stack:

        def run(name, *command):
            with (folder / name).open("w") as log:
                process = subprocess.Popen([*enter, *command], env=ros.environment, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def node(**parameters):
            options = [word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")]
            return run("node.log", ros.folder / "install/adaptd_ros/lib/adaptd_ros/arm", "--ros-args", *options)

        run("driver.log", ROS / "bin/python", Path(__file__).with_name("arm_probe.py"), folder / "recording.npz")
        yield node


def test_the_payload_is_learned_in_shadow_and_published(start, folder, daemon, client):
    (folder / "values.json").write_text(json.dumps(gantry.true_values(Arm(gantry.urdf(true=True)))))
    node = start(endpoint=daemon.endpoint, values=folder / "values.json", scale="[10,2,2,5]")

    def is_right():
        assert node.poll() is None, (folder / "node.log").read_text()
        lines = [line for line in (folder / "driver.log").read_text().split("\n")[:-1] if line.startswith('["')]
        link, kg, centre = json.loads(lines[-1]) if lines else ("", 0, 0)
        return link == "rod" and abs(kg - 1.2) < 0.02 and np.allclose(centre, gantry.PAYLOAD_AT, atol=0.005)

    until(is_right, 90)
    opened = client.open("payload")
    assert opened.latest()["payload_kg"] == 0
    opened.promote()
    until(lambda: abs(opened.latest()["payload_kg"] - 1.2) < 0.05)
    client.delete("payload")  # as after a restart of a daemon that saves nothing
    until(lambda: client.status()["sets"].get("payload", {}).get("steps"))
    node.send_signal(signal.SIGINT)
    assert node.wait(30) == 0, (folder / "node.log").read_text()


def test_the_whole_arm_can_be_learned_instead(start, daemon, client):
    start(endpoint=daemon.endpoint, learn="arm", scale="[10.0,2.0,2.0,5.0]")
    until(lambda: "arm" in client.sets(), 60)
    until(lambda: abs(client.manage("arm").status()["params"]["rail.dry_friction"]["candidate"] - 6.0) < 0.3, 90)


def test_a_wrong_parameter_ends_it_with_one_line(start, folder, daemon):
    assert start(endpoint=daemon.endpoint, scale="[1,2]").wait(60) == 1
    assert (
        'adaptd_ros: parameter "scale" needs a number other than 0 for each of "rail"'
        in (folder / "node.log").read_text()
    )


def test_currents_end_it_before_anything_is_learned(start, folder, daemon, client):
    assert start(endpoint=daemon.endpoint).wait(90) == 1
    assert "times the URDF's torque. -p scale:=\"[" in (folder / "node.log").read_text()
    assert client.manage("payload").status()["accepted"] == 0
