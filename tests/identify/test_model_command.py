"""`adaptd identify` with a Python file or an MJCF file."""

import re

import mujoco
import numpy as np
import pytest
from rosbags.rosbag2 import Writer
from scipy.signal import lfilter

import adaptd
from adaptd.client.transfer import import_values
from adaptd.identify.logs.bag_fields import read_fields
from adaptd.models import DiffDrive, MuJoCo
from benchmarks.tracking import leg
from tests.identify.logs import JOINT_STATE, TYPES
from tests.support import ROOT

(HEATER,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/identify.md").read_text(), re.M | re.S)
SCALE = """from adaptd.models import Equation
params = {name: {"init": 1.0, "min": -5.0, "max": 5.0} for name in ("gain", "offset", "unused")}
scale = Equation(lambda u, p: p["gain"] * u[0] + p["offset"], params)
"""
SIGNALS = ("--inputs", "power", "--outputs", "temperature")
T = np.arange(1200.0)
POWER = np.repeat(np.random.default_rng(0).uniform(0, 100, 20), 60)


def write(path, header, *columns):
    np.savetxt(path, np.column_stack(columns), "%.9g", ",", header=header, comments="")


@pytest.fixture
def heater(folder):
    """The example of docs/identify.md. The log's first 100 s are from a loose sensor."""
    (folder / "heater.py").write_text(HEATER)
    fine = np.repeat(POWER, 100)
    for rate, gain in ((0.02, 0.008), (1 / 12, 1 / 12)):
        fine = lfilter([0, gain / 100], [1, rate / 100 - 1], fine)
    measured = 20 + fine[::100] + np.random.default_rng(1).normal(0, 0.05, T.size)
    write(
        folder / "log.csv",
        "time (s),Power (%),Temperature (°C)",
        T + 500,
        POWER,
        measured * (T >= 100),
    )


def test_a_python_model_gives_values_that_a_daemon_takes_and_a_plot(command, folder, heater):
    found = command("heater.py:heater", "log.csv", *SIGNALS, "--from", 100)
    assert {name: param["value"] for name, param in found["params"].items()} == pytest.approx(
        {"gain": 0.008, "loss": 0.02, "lag": 12.0}, rel=0.02
    )
    assert found["outputs"]["Temperature"]["rms_error"]["after"] == pytest.approx(0.05, rel=0.2)
    assert found["samples"]["learned"] == 1100 and 100 < found["samples"]["checked"] < 400
    assert found["warnings"] == found["unidentified"] == found["worse"] == [] and found["stretch_s"] is None
    assert (folder / "identified/simulation.png").read_bytes().startswith(b"\x89PNG")
    with adaptd.Daemon(folder / "identified/set.toml") as daemon, adaptd.connect(daemon.endpoint) as client:
        assert import_values(client, "heater", folder / "identified/values.json")["left"] == []
        lag = client.manage("heater").status()["params"]["lag"]
        assert lag["value"] == pytest.approx(12.0, rel=0.02) and lag["std"] < 1


@pytest.mark.slow
def test_the_report_warns_of_a_delay_and_of_a_value_at_its_bound(command, folder, heater):
    (folder / "heater.py").write_text(HEATER.replace('"max": 60.0', '"max": 9.0'))
    report = command("heater.py", "log.csv", *SIGNALS, "--from", 100, as_json=False)
    assert re.search(r"^Temperature +[\d.]+ °C +[\d.]+ °C$", report, re.M) and '"lag" is at its bound' in report

    t, inputs, outputs, _ = leg.swing(seed=1, seconds=4)
    write(folder / "leg.csv", "t,u1,u2,q1,q2,dq1,dq2", t[:-2], inputs[2:], outputs[:-2])
    (warning,) = command(leg.FILE, "leg.csv", "--params", ",".join(leg.PARAMS), "--force")["warnings"]
    assert float(re.search(r"the inputs act about (\S+) s later", warning)[1]) == pytest.approx(0.004, rel=0.2)


@pytest.mark.slow
def test_a_model_that_does_not_explain_the_log_saves_nothing_but_noise_is_no_reason(command, folder):
    (folder / "scale.py").write_text(SCALE)
    load, noise = np.sin(T / 20), np.random.default_rng(0).normal(0, 1, T.size)
    write(folder / "log.csv", "t,load,noisy,other,random", T, load, 2 * load + 1.2 * noise, np.sin(T / 7), noise)
    for signals in (("load", "other"), ("random", "load")):
        assert "Nothing was saved" in command("scale.py", "log.csv", "--inputs", signals[0], "--outputs", signals[1])
    write(folder / "still.csv", "t,load,reading", T, 0 * T, 0 * T)
    (folder / "gain.py").write_text(SCALE.replace(' + p["offset"]', ""))
    assert "tells nothing" in command("gain.py", "still.csv", "--inputs", "load", "--outputs", "reading")
    assert not (folder / "identified").exists()
    found = command("scale.py", "log.csv", "--inputs", "load", "--outputs", "noisy", "--validate", "log.csv")
    assert found["params"]["gain"]["value"] == pytest.approx(2, abs=0.15) and found["unidentified"] == ["unused"]


AXES = """from adaptd.models import Equation
axes = Equation(lambda u, p: p["gain"] * u, {"gain": {"init": 1.0, "min": 0.0, "max": 5.0}})
"""


@pytest.mark.parametrize("noise", [0.01, 0.0])
def test_outputs_that_stand_still_neither_spoil_a_good_fit_nor_hide_a_bad_one(command, folder, noise):
    (folder / "axes.py").write_text(AXES)
    driven, still = np.sin(T / 20), np.random.default_rng(0).normal(0, noise, (T.size, 6))
    write(folder / "log.csv", "t,u,zero,y,other,s1,s2,s3,s4,s5,s6", T, driven, 0 * T, 2 * driven, np.sin(T / 7), still)
    signals = "axes.py", "log.csv", "--inputs", "u" + ",zero" * 6, "--outputs"
    assert "Nothing was saved" in command(*signals, "other,s1..s6")
    found = command(*signals, "y,s1..s6")
    assert found["params"]["gain"]["value"] == pytest.approx(2) and found["percent_error"]["after"] < 0.1
    assert found["still"] == [f"s{n}" for n in range(1, 7)] and not found["warnings"]


def test_a_sensors_dropouts_are_left_out_but_the_response_to_a_short_pulse_is_not(command, folder):
    (folder / "axes.py").write_text(AXES)
    pulses = 1.0 * (T % 100 > 95) + (T >= 240)
    measured = np.random.default_rng(0).normal(2 * pulses, 0.01)
    measured[240:244], measured[1150:1152] = -9999, 85
    write(folder / "log.csv", "t,u,y", T, pulses, measured)
    found = command("axes.py", "log.csv", "--inputs", "u", "--outputs", "y")
    assert found["params"]["gain"]["value"] == pytest.approx(2, rel=0.005) and not found["warnings"]


def test_rows_that_share_a_coarse_stamp_bias_nothing_and_are_reported(command, folder):
    (folder / "axes.py").write_text(AXES)
    write(folder / "log.csv", "t,u,y", T // 10, 1 + POWER / 100, np.random.default_rng(0).normal(2 + POWER / 50, 0.1))
    found = command("axes.py", "log.csv", "--inputs", "u", "--outputs", "y")
    assert found["params"]["gain"]["value"] == pytest.approx(2, rel=0.01)
    assert found["warnings"] == ["90% of the measurements were left out, since they share a stamp; log a finer time"]


def test_signals_with_the_stamps_of_different_clocks_are_named(command, folder):
    (folder / "axes.py").write_text(AXES)
    inputs = np.append(np.nan * T, POWER)  # as in a bag, where a command without a header has the time of its recording
    write(folder / "log.csv", "t,u,y", np.append(T, T + 1.8e9), inputs, np.append(2 * POWER, np.nan * T))
    complaint = command("axes.py", "log.csv", "--inputs", "u", "--outputs", "y")
    assert '"u" begins 1.8e+09 s after "y" ends; give them stamps of one clock' in complaint


def test_a_time_in_the_wrong_unit_shows_in_the_complaint_and_in_the_report(command, folder, heater):
    complaint = command("heater.py", "log.csv", *SIGNALS, "--columns", "time (ms)=time")
    assert "log.csv, read as samples 0.001 s apart: " in complaint
    assert "1,100 samples, 1 s apart." in command("heater.py", "log.csv", *SIGNALS, "--from", 100, as_json=False)


@pytest.mark.slow
def test_a_wheeled_robot_is_learned_though_its_heading_wraps_and_not_with_its_wheels_swapped(command, folder):
    (folder / "robot.py").write_text("from adaptd.models import DiffDrive\nbase = DiffDrive(0.04, 0.2)\n")
    t, true = np.arange(2000) / 20, [0.041, 0.0395, 0.21, 0.0]
    angles = np.column_stack([2 * t + 4 * np.sin(t / 5), 3 * t + 3 * np.cos(t / 3)])
    poses = DiffDrive(0.04, 0.2).simulate(t, angles, true).outputs + np.random.default_rng(0).normal(0, 1e-3, (2000, 3))
    write(folder / "log.csv", "t,left,right,x,y,heading", t, angles, poses[:, :2], np.angle(np.exp(1j * poses[:, 2])))
    assert "Nothing was saved" in command("robot.py", "log.csv", "--inputs", "right,left", "--outputs", "x,y,heading")
    found = command("robot.py", "log.csv", "--inputs", "left,right", "--outputs", "x,y,heading")
    assert [param["value"] for param in found["params"].values()][:3] == pytest.approx(true[:3], rel=1e-3)


def test_an_mjcf_file_is_learned_from_columns_with_its_own_names_and_written_back(command, folder):
    t, inputs, outputs, true = leg.swing(seed=0, seconds=4)
    header = "t,knee.ctrl,hip.ctrl,hip.position (deg),knee.position"
    write(folder / "log.csv", header, t, inputs[:, ::-1], np.degrees(outputs[:, 0]), outputs[:, 1])
    params = "body.*.mass,joint.*.damping,joint.*.frictionloss,joint.*.armature,actuator.knee.gain=0.5:1.5"
    found = command(leg.FILE, "log.csv", "--params", params)
    assert list(found["outputs"]) == ["hip.position", "knee.position"] and found["percent_error"]["after"] < 0.5
    written = mujoco.MjModel.from_xml_path(str(folder / "identified/identified.xml"))
    arrays = written.body_mass[1:], written.dof_damping, written.dof_frictionloss, written.dof_armature
    np.testing.assert_allclose(np.append(arrays, written.actuator_gainprm[1, 0]), true[0], rtol=0.03)

    usual = command(leg.FILE, "log.csv", "--force", "--inputs", "hip.ctrl,knee.ctrl", "--outputs", ",knee.position,,")
    assert list(usual["params"]) == list(leg.PARAMS)[:8] and list(usual["outputs"]) == ["knee.position"]


@pytest.mark.skipif(not hasattr(mujoco.MjModel, "nactuator"), reason="this MuJoCo has one input for each actuator")
def test_an_actuator_with_several_inputs(command, folder):
    (folder / "wheel.xml").write_text(
        '<mujoco><worldbody><body><joint name="axle" damping="1"/><geom size=".2"/></body></worldbody>'
        '<actuator><pid name="drive" joint="axle" kp="50" kv="1"/></actuator></mujoco>'
    )
    model = MuJoCo(folder / "wheel.xml", {"joint.axle.damping": {"min": 0, "max": 9}})
    t, controls = T / 500, np.column_stack([np.sin(T / 30), np.cos(T / 50)])
    write(folder / "log.csv", "t,ctrl0,ctrl1,axle.q,axle.dq", t, controls, model.simulate(t, controls, [2.0]).outputs)
    found = command("wheel.xml", "log.csv", "--params", "joint.*.damping")
    assert found["params"]["joint.axle.damping"]["value"] == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py:heater", "log.csv"], "absent.py: No such file"),
        (["heater.py:oven", "log.csv"], 'it has no model "oven"; put a colon and one of "heater"'),
        (["log.csv", "heater.py"], "give the model first, and then the log"),
        (["broken.py", "log.csv"], "broken.py:2: ZeroDivisionError"),
        (["heater.py", "log.csv"], 'with --inputs and --outputs; it has "time (s)", "Power (%)"'),
        (["heater.py", "log.csv", "--outputs", "heat"], 'log.csv: no column is named "heat"'),
        (
            ["heater.py", "log.csv", "--outputs", "temperature"],
            "do not fit the model: change(x, u, p) raised IndexError",
        ),
        (["heater.py", "log.csv", *SIGNALS[:3], "temperature,power"], "has 1 outputs, but the log gives 2"),
        (["heater.py", "log.csv", *SIGNALS, "--from", "2000"], "it lasts 1199 s, and has nothing between --from"),
        (["heater.py", "log.csv", *SIGNALS, "--to", "3"], "it has no 8 samples in a row"),
        (["heater.py", "log.csv", "--scale", "2"], "--scale does not apply to a Python model"),
        ([leg.FILE, "log.csv"], 'it has no column "hip.ctrl"'),
        ([leg.FILE, "log.csv", "--params", "body.foot.mass"], 'no body "foot"'),
        ([leg.FILE, "log.csv", "--params", "*.colour"], '"*.colour" matches none of "body.thigh.mass"'),
        ([leg.FILE, "log.csv", "--params", "body.shin.mass=2:1"], "--params needs NAME=MIN:MAX"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(command, folder, heater, arguments, message):
    (folder / "broken.py").write_text("import math\nmath.pi / 0\n")
    complaint = command(*arguments)
    assert message in complaint and complaint.count("\n") == 1 and not (folder / "identified").exists()


def test_a_bags_fields_are_read_by_their_paths(folder):
    def message(kind, t, **fields):
        stamp = TYPES.types["builtin_interfaces/msg/Time"](t, 0)
        return TYPES.serialize_cdr(TYPES.types[kind](TYPES.types["std_msgs/msg/Header"](stamp, ""), **fields), kind)

    pose_type, turned = "geometry_msgs/msg/QuaternionStamped", TYPES.types["geometry_msgs/msg/Quaternion"]
    with Writer(folder / "bag", version=8) as writer:
        joints = writer.add_connection("/joint_states", JOINT_STATE, typestore=TYPES)
        poses = writer.add_connection("/robot/pose", pose_type, typestore=TYPES)
        writer.write(poses, 1, message(pose_type, 3, quaternion=turned(0.0, 0.0, np.sin(1.2), np.cos(1.2))))
        for t, names in ((1, ["left", "right"]), (2, ["right", "arm"])):
            state = {"position": np.array([t, 10.0 * t]), "velocity": np.zeros(0), "effort": np.zeros(0)}
            writer.write(joints, 1 + t, message(JOINT_STATE, t, name=names, **state))
    names = [
        "/joint_states/left/position",
        "joint_states/right/position",
        "/joint_states/position[1]",
        "/robot/pose/quaternion/yaw",
    ]
    times, table = read_fields(folder / "bag", names)
    np.testing.assert_allclose(times, [1, 2, 3])
    np.testing.assert_allclose(table, [[1, 10, 10, np.nan], [np.nan, 2, 20, np.nan], [np.nan, np.nan, np.nan, 2.4]])
    for name, complaint in {
        "/odom/x": 'starts with none of its topics, "/joint_states" and "/robot/pose"',
        "/robot/pose/quaternion/roll": 'has no "roll"; there, the message has "x", "y", "z", "w" and "yaw"',
        "/joint_states/position": "is not one number; there, the message has a list",
    }.items():
        with pytest.raises(adaptd.Invalid, match=complaint):
            read_fields(folder / "bag", [name])
