import math
import re
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import adaptd
from adaptd.client.transfer import export_values
from tests.support import ROOT, spec, until

OK, WARN, ERROR = range(3)
MASS = {"init": 1.0, "min": 0.0, "max": 5.0, "unit": "kg"}
GAINS = {"init": [[0.0, 0.0]], "min": -9.0, "max": 9.0}


def arm(**settings):
    return spec(**{"params": {"mass": MASS, "gains": GAINS}, "rate_hz": 50, "max_age": math.inf, **settings})


def shows(bridge, data):
    return bridge.next("values", lambda values: values["data"] == data)


def reports(bridge, start, level, text):
    """Warnings pass, so this looks at every report from `start` on."""
    return until(
        lambda: [r for r in bridge.heard("diagnostics", start) if r["level"] == level and text in r["message"]]
    )


def test_gradients_go_in_and_values_come_out(bridge, daemon, client):
    opened = client.create("arm", arm(dtype="float32"))
    node = bridge(daemon.endpoint)
    assert node.ready()["data"] == [1.0, 0.0, 0.0]
    params = [
        {"name": "mass", "start": 0, "shape": [], "unit": "kg"},
        {"name": "gains", "start": 1, "shape": [1, 2], "unit": None},
    ]
    assert until(lambda: node.heard("layout")) == [{"set": "arm", "size": 3, "params": params}]
    node.send([0.5, 1.0, 2.0])
    label = shows(node, [0.5, -1.0, -2.0])["label"]
    node.send([0.25, -1.0, 0.0, 0.0], offset=1, label=label)
    shows(node, [1.5, -1.0, -2.0])
    assert opened.status()["loss"] == 0.25
    report = node.next("diagnostics", lambda report: report.get("steps") == "2")
    assert (report["level"], report["message"], report["received"], report["refused"]) == (OK, "learning", "2", "0")

    for data, layout, text in [
        ([1.0, 1.0], {}, "refused the input (wrong_size)"),
        ([], {}, "refused the input (wrong_size)"),
        ([math.nan, 0.0, 0.0], {}, "refused the input (non_finite)"),
        ([1.0] * 5, {"offset": 2}, "data_offset must be 0"),
        ([], {"offset": 1}, "data_offset must be 0"),
        ([1.0] * 3, {"label": f"adaptd:1:{2**63}:1"}, "label must be a copy"),
    ]:
        start = len(node.heard("diagnostics"))
        node.send(data, **layout)
        reports(node, start, WARN, text)
    assert opened.status()["steps"] == 2
    node.process.send_signal(signal.SIGINT)
    assert node.process.wait(60) == 0


def test_trust_comes_out_and_an_expected_change_goes_in(bridge, daemon, client):
    opened = client.create("arm", arm(optimizer="rls", clock="steps"))
    node = bridge(daemon.endpoint)
    node.ready()
    until(lambda: node.heard("trusted") == [[0, 0]] and node.heard("std") == [[1.25, 4.5, 4.5]])
    for row in np.random.default_rng(0).normal(size=(200, 3)):
        opened.fit(row, float(row.sum()))
    until(lambda: node.heard("trusted")[-1] == [1, 1])
    node.expect_change("mass")
    until(lambda: node.heard("trusted")[-1] == [0, 1] and node.heard("std")[-1][0] > 1)
    node.expect_change("weight")
    reports(node, 0, WARN, 'no parameter "weight"')
    client.delete("arm")
    until(lambda: node.heard("trusted")[-1] == [0, 0])


def test_old_gradients_are_refused(bridge, daemon, client):
    opened = client.create("arm", arm())
    node = bridge(daemon.endpoint)
    label = node.ready()["label"]
    opened.assign({"mass": 2.0})
    shows(node, [2.0, 0.0, 0.0])
    node.send([1.0, 0.0, 0.0], label=label)
    until(lambda: opened.status()["refused"] == {"outdated": 1})

    # Without a label, one that waited in a queue is still known to predate the command.
    node.process.send_signal(signal.SIGSTOP)
    until(lambda: Path(f"/proc/{node.process.pid}/stat").read_text().split()[2] == "T")
    node.send([1.0, 0.0, 0.0])
    opened.assign({"mass": 3.0})
    node.process.send_signal(signal.SIGCONT)
    until(lambda: opened.status()["refused"] == {"outdated": 2})

    newer = shows(node, [3.0, 0.0, 0.0])["label"]
    opened.step([0.0, 1.0, 0.0], at=opened.latest())
    opened.configure(max_age=0.001)
    shows(node, [3.0, -1.0, 0.0])
    node.send([1.0, 0.0, 0.0], label=newer)
    until(lambda: opened.status()["refused"] == {"outdated": 2, "stale": 1})
    assert opened.status()["steps"] == 1


def test_observations_teach_a_shadow_set_whose_candidate_is_tried_and_kept(bridge, daemon, client):
    opened = client.create("arm", arm(shadow=True, screen=False))
    node, done = bridge(daemon.endpoint, timeout=30), (True, "")
    node.ready()
    node.observe([1.0, 0.0, 0.0, 2.0, 0.0, 1.0, 0.0, 3.0])
    node.observe([0.0, 0.0, 1.0, 4.0, 0.5], [1, 5])
    report = node.next("diagnostics", lambda report: report.get("steps") == "2")
    assert (report["message"], report["candidate_loss"]) == ("learning in shadow", "8.0")
    for data, shape in (([1.0] * 5, []), ([], []), ([1.0] * 8, [1, 4]), ([1.0] * 6, [1, 6])):
        start = len(node.heard("diagnostics"))
        node.observe(data, shape)
        reports(node, start, WARN, "an observation is rows of 4 numbers, or of 5 with weights")

    assert not node.call("trial", {"mass": 4.0})[0]
    assert node.call("trial", {"mass": 4.0, "for_s": 60}) == done
    shows(node, [4.0, 0.0, 0.0])
    node.next("diagnostics", lambda report: report["message"] == "on trial")
    assert node.call("end_trial") == done and "a client ended it" in node.call("keep")[1]
    assert node.call("promote_params", {"params": ["mass"]}) == done
    shows(node, [2.0, 0.0, 0.0])
    assert node.call("trial", {"for_s": 60.0}) == node.call("keep") == done and opened.status()["trial"] is None
    shows(node, [2.0, 3.0, 4.0])
    node.observe([1.0, 0.0, 0.0, 2.5])
    until(lambda: opened.status()["steps"] == 3)
    assert node.call("promote") == done
    shows(node, [3.0, 3.0, 4.0])


def test_a_layers_row_ends_with_a_target_for_each_output(bridge, daemon, client):
    truth, random = np.array([[1.0, -2.0, 0.5], [3.0, 0.0, -1.0]]), np.random.default_rng(0)
    params = {"w": {"init": 0.0, "shape": [2, 3], "min": -5.0, "max": 5.0}}
    opened = client.create("arm", arm(params=params, optimizer={"name": "rls", "outputs": 2}, clock="steps"))
    node = bridge(daemon.endpoint)
    node.ready()
    for features in random.normal(size=(20, 2, 3)):
        rows = np.c_[features, features @ truth.T + 1e-3 * random.normal(size=(2, 2))]
        node.observe(rows.ravel().tolist())
        node.observe([*rows[0].tolist(), 1.0, *[9.0] * 5, 0.0], [2, 6])  # the second row has no weight
    until(lambda: opened.status()["accepted"] == 40 and opened.latest()["w"] == pytest.approx(truth, abs=0.01))
    start = len(node.heard("diagnostics"))
    node.observe([1.0] * 7)
    reports(node, start, WARN, "an observation is rows of 5 numbers, or of 6 with weights")


def test_the_manuals_node_learns(ros, bridge, daemon, client):
    (program,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/ros2.md").read_text(), re.DOTALL)
    opened = client.create("arm", spec(4, {"name": "sgd", "lr": 0.1}, rate_hz=50, max_age=math.inf))
    node = bridge(daemon.endpoint)
    with ros.run(ROOT / ".venv-ros/bin/python", "-c", program.replace("/adaptd/", f"/{node.node}/")) as learner:
        try:
            until(lambda: opened.latest().values[0] == pytest.approx(1.5, abs=0.05), 60)
        finally:
            learner.kill()


def test_the_services(bridge, daemon, client):
    opened = client.create("arm", arm(guard={"max_loss": 1.0, "smooth_s": 0.0, "for_s": 0.0}))
    node = bridge(daemon.endpoint, timeout=30)
    node.ready()
    done = (True, "")

    assert node.call("freeze") == done
    assert node.next("diagnostics", lambda report: report["message"] == "frozen")["level"] == OK
    assert node.call("resume") == done and opened.status()["mode"] == "learning"
    assert node.call("freeze_params", {"params": ["mass"]}) == done
    assert [param["frozen"] for param in opened.status()["params"].values()] == [True, False]
    assert node.call("resume_params", {"params": ["mass"]}) == done
    assert not opened.status()["params"]["mass"]["frozen"]

    assert node.call("assign", {"mass": 2, "gains": [3.0, 4.0]}) == done
    shows(node, [2.0, 3.0, 4.0])
    assert node.call("snapshot", {"snapshot": "tool"}) == done
    assert node.call("reset") == done
    shows(node, [1.0, 0.0, 0.0])
    assert node.call("restore", {"snapshot": "tool", "params": ["gains"]}) == done
    shows(node, [1.0, 3.0, 4.0])
    opened.configure(params={"mass": {"max_rate": 1e-6}})
    assert node.call("restore", {"snapshot": "tool", "immediate": True}) == done
    shows(node, [2.0, 3.0, 4.0])
    assert node.call("assign", {"mass": 5.0, "immediate": True}) == done
    shows(node, [5.0, 3.0, 4.0])
    assert node.call("reset_params", {"params": ["mass"], "immediate": True}) == done
    shows(node, [1.0, 3.0, 4.0])

    for service, arguments, text in [
        ("assign", {"gains": [0.0, 0.0], "mass": 6.0}, "6.0 is above max 5.0"),
        ("assign", {"mas": 1.0}, 'no parameter "mas"'),
        ("assign", {"mass": "1"}, "must be a number"),
        ("assign", {"mass": None}, "needs a type"),
        ("assign", {}, "no values to assign"),
        ("restore", {"snapshot": "other"}, '"other"'),
        ("restore", {"name": "tool"}, 'takes "snapshot", "params" and "immediate"'),
        ("reset_params", {"params": "mass"}, "must be an array of strings"),
        ("reset_params", {}, '"params" is required'),
    ]:
        success, reason = node.call(service, arguments)
        assert not success and text in reason
    shows(node, [1.0, 3.0, 4.0])

    until(lambda: node.send([9.0, 0.0, 0.0, 0.0], offset=1) or opened.status()["guard"]["tripped"])
    reports(node, 0, ERROR, "the guard has tripped")
    assert not node.call("resume")[0]
    assert node.call("clear_guard") == done and not opened.status()["guard"]["tripped"]


def test_a_daemon_that_is_absent_and_restarts(bridge, folder):
    def daemon(table):
        return adaptd.Daemon({"sets": {"arm": table}}, f"ipc://{folder}/run")

    node = bridge(f"ipc://{folder}/run", timeout=1)
    reports(node, 0, ERROR, "no daemon answers")
    calls = [node.ros.ask(node.node, "freeze", None) for _ in range(4)]
    answers = [node.ros.answer(call) for call in calls]
    assert not any(success for success, _ in answers) and "no daemon answers" in answers[0][1]
    assert not node.heard("values")

    with daemon(arm()):
        label = node.ready()["label"]
    node.next("diagnostics", lambda report: report["level"] == ERROR)
    node.send([1.0, 0.0, 0.0])
    node.next("diagnostics", lambda report: report.get("dropped.no_daemon") == "1")
    published = len(node.heard("values"))
    node.next("diagnostics")
    assert not node.heard("values", published)

    # The flat order stays what it was, and a rate-limited value makes no jump.
    reordered = arm(params={"gains": GAINS, "mass": MASS | {"init": 2.0, "max_rate": 2.0}})
    with daemon(reordered) as running, adaptd.connect(running.endpoint) as client:
        shows(node, [2.0, 0.0, 0.0])
        assert 1.0 <= node.heard("values", published)[0]["data"][0] < 2.0
        status = client.manage("arm").status
        until(lambda: node.send([0.0, 1.0, 1.0], label=label) or status()["refused"].get("outdated"))
        assert status()["steps"] == 0
        node.send([0.0, 1.0, 2.0])
        shows(node, [2.0, -1.0, -2.0])

    with daemon(arm(params={"mass": MASS | {"unit": "g"}, "gains": GAINS})):
        reports(node, 0, ERROR, '"mass" is in "g", not "kg"')
        node.process.send_signal(signal.SIGTERM)
        assert node.process.wait(60) == 0


def test_publishing_can_be_thinned(bridge, daemon, client):
    client.create("arm", arm(rate_hz=500))
    started = time.monotonic()
    node = bridge(daemon.endpoint, publish_hz=10)
    until(lambda: len(node.heard("values")) >= 10, 60)
    stamps = [int(values["label"].rpartition(":")[2]) * 1e-9 for values in node.heard("values")]
    assert len(stamps) <= 10 * (stamps[-1] - started) + 2
    assert np.median(np.diff(stamps)) > 0.04


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "name the set to bridge"), (["-p", "set:=arm", "-p", "publish_hz:=fast"], '"publish_hz" must be a number')],
)
def test_a_wrong_parameter_is_named(ros, arguments, message):
    with ros.run_bridge(*arguments, stderr=subprocess.PIPE, text=True) as process:
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and message in errors and "Traceback" not in errors


def test_the_launch_file_is_installed_and_starts_what_is(ros):
    install = ros.folder / "install/adaptd_ros"
    assert (install / "share/ament_index/resource_index/packages/adaptd_ros").exists()
    launch = ElementTree.parse(install / "share/adaptd_ros/launch/bridge.launch.xml")
    node = launch.find("node")
    assert (install / "lib" / node.get("pkg") / node.get("exec")).exists()
    used = {node.get("name"), *(param.get("value") for param in node)}
    assert used == {f"$(var {argument.get('name')})" for argument in launch.iter("arg")}
    # Without a type, launch reads a value as YAML, and 007 is 7.
    assert {param.get("name") for param in node if param.get("type") == "str"} == {"set", "endpoint", "key"}


def test_a_name_that_looks_like_a_number_is_kept_or_refused(ros, bridge, daemon, client):
    client.create("007", arm())
    assert bridge(daemon.endpoint, set="'007'").ready()
    with ros.run_bridge("-p", "set:=007", stderr=subprocess.PIPE, text=True) as process:
        assert 'ROS read parameter "set" as 7; quote it' in process.communicate(timeout=60)[1]


def test_reports_go_on_while_simulated_time_stands_still(bridge, daemon, client):
    client.create("arm", arm())
    assert bridge(daemon.endpoint, use_sim_time="true").ready()


def test_rclpy_loads_an_exported_parameter_file(ros, client, folder):
    values = {
        "small": 1e-05,
        "whole": 2.0,
        "large": 1e22,
        "mixed": [0.0, 1.0, 1e-05, -3e16, 0.1 + 0.2],
        "one": [1.0],
        "joint.1.kp": -0.5,
        "größe: #1": 3.0,
        "true": 4.0,
        "7": 5.0,
    }
    inits = values | {"matrix": [[1.0, 2.0], [3.0, 4.0]], "subnormal": [5e-324, 1.0]}
    params = {name: {"init": init, "min": -math.inf, "max": math.inf} for name, init in inits.items()}
    client.create("arm", spec(params=params))
    flat = values | {"matrix": [1.0, 2.0, 3.0, 4.0], "subnormal": [0.0, 1.0]}
    expected = {name: ["DOUBLE_ARRAY" if np.ndim(value) else "DOUBLE", value] for name, value in flat.items()}

    export_values(client, "arm", folder / "all.yaml")
    assert ros.load(str(folder / "all.yaml"), "any", "/").items() >= expected.items()
    export_values(client, "arm", folder / "one.yaml", node="/arm/controller")
    assert ros.load(str(folder / "one.yaml"), "controller", "/arm").items() >= expected.items()
    assert "small" not in ros.load(str(folder / "one.yaml"), "other", "/arm")


def test_the_way_back_from_a_trial_is_published_after_the_daemon_has_died(bridge, serve):
    served = serve({"arm": arm(params={"mass": {**MASS, "max_rate": 10.0}})})
    node = bridge(served.endpoint)
    node.ready()
    with served.connect() as client:
        client.manage("arm").trial({"mass": 4.0}, for_s=600, immediate=True)
    shows(node, [4.0])
    start = len(node.heard("values"))
    served.kill()
    until(lambda: node.heard("values")[-1]["data"] == [1.0], 10)
    path = [values["data"][0] for values in node.heard("values", start)]
    assert path == sorted(path, reverse=True) and any(1 < mass < 4 for mass in path)
