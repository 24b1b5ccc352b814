import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import adaptd
from adaptd.models import Arm
from tests.models import gantry

TRUE = gantry.urdf(true=True)
MOTION = gantry.motion(np.linspace(0, 9, 20))


def torques(arm, values, motion=MOTION):
    return np.array([arm.torque(values, *at) for at in zip(*motion, strict=True)])


def test_torque_is_mujocos_inverse_dynamics_with_friction():
    arm = Arm(TRUE)
    assert arm.joints == gantry.JOINTS
    np.testing.assert_allclose(torques(arm, gantry.true_values(arm)), gantry.torques(*MOTION), atol=1e-4)


def test_joints_may_come_in_any_order_or_by_name():
    order, names = [2, 0, 3, 1], ["elbow", "rail", "telescope", "turret"]
    arm, wanted = Arm(TRUE, joints=names), gantry.torques(*MOTION)[:, order]
    values = gantry.true_values(arm)
    np.testing.assert_allclose(torques(arm, values, [part[:, order] for part in MOTION]), wanted, atol=1e-4)
    named = [dict(zip(gantry.JOINTS, part[0], strict=True), other=1.0) for part in MOTION]
    np.testing.assert_allclose(arm.torque(values, *named), wanted[0], atol=1e-4)
    held = Arm(TRUE, values, joints=names)
    assert held.payload_link == "rod"
    np.testing.assert_allclose(held.torque(held.nominal, *named), wanted[0], atol=1e-4)


def test_locked_joints_stand_where_they_are_said_to():
    q, dq, ddq = (part.copy() for part in MOTION)
    q[:, 2], dq[:, 2], ddq[:, 2] = 0.7, 0, 0
    arm = Arm(TRUE, locked={"elbow": 0.7, "grip": 0.3, "grip_2": 0.3})
    found = torques(arm, arm.nominal, [part[:, [0, 1, 3]] for part in (q, dq, ddq)])
    np.testing.assert_allclose(found, gantry.rigid_torques(TRUE, q, dq, ddq, grip=0.3)[:, [0, 1, 3]], atol=1e-4)


def test_gravity_stands_in_for_a_mount_that_the_urdf_lacks():
    down = 9.81 * np.array([np.sin(0.3), -np.cos(0.3) * np.sin(1.1), -np.cos(0.3) * np.cos(1.1)])
    arm = Arm(TRUE.replace("1.1 0.3 0", "0 0 0"), gravity=down)
    np.testing.assert_allclose(torques(arm, arm.nominal), gantry.rigid_torques(TRUE, *MOTION), atol=1e-4)


def test_the_set_has_names_units_and_the_urdfs_values(client):
    arm = Arm(TRUE.replace('<axis xyz="0 0 1"/>', '<axis xyz="0 0 1"/><dynamics damping="0.3" friction="0.2"/>'))
    p = client.create("arm", arm.spec(100)).latest()
    assert (p["boom.mass"], p["turret.viscous_friction"], p["turret.dry_friction"]) == (3.0, 0.3, 0.2)
    assert p["rod.mass"] == pytest.approx(1.1)  # with the tool and the fingers
    units = {name: param["unit"] for name, param in arm.spec(100)["params"].items()}
    assert [units[name] for name in ("rail.dry_friction", "turret.dry_friction", "boom.moment")] == ["N", "N·m", "kg·m"]
    np.testing.assert_array_equal(arm.flat(p), p.values)


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        (
            '"mount" type="fixed"',
            '"mount" type="floating"',
            {},
            'joint "mount" is "floating"; an arm needs a fixed base',
        ),
        ('"rail" type="prismatic"', '"rail" type="planar"', {}, 'joint "rail" is "planar"'),
        ('<axis xyz="0 0.6 0.8"/>', '<mimic joint="turret"/>', {}, '"elbow" and "turret" move together'),
        ('value="3"', 'value="3,5"', {}, 'link "boom" has <mass value="3,5">'),
        ('value="3"', 'value="-3"', {}, 'link "boom" has a negative mass'),
        ("inertial>", "unknown>", {}, "no <inertial>"),
        ("</robot>", "", {}, "not valid XML"),
        ("<!-- kept -->", '<xacro:include xmlns:xacro="http://www.ros.org/wiki/xacro"/>', {}, "expand them first"),
        ('<parent link="boom"/>', '<parent link="bom"/>', {}, "not a valid URDF"),
        ("", "", {"joints": ["rail", "wrist"]}, 'no movable joint "wrist"; it has "rail", "turret"'),
        ("", "", {"joints": ["rail", "rail"]}, "each named once"),
        ("", "", {"joints": ["rail", "grip_2"]}, "move together"),
        ("<!-- kept -->", "<xacro:include/>", {}, "expand them first"),
        ('value="3"', 'value="${mass}"', {}, "expand them first"),
        ('"0.35 0 0"', '"${reach} 0 0"', {}, 'joint "elbow" has <origin xyz=.*expand them first'),
        ('"boom"', '"$(arg prefix)boom"', {}, "expand them first"),
        ('<link name="tool">', '<link name="boom">', {}, 'it has 2 links named "boom"'),
        ('rpy="1.1 0.3 0"', 'quat_xyzw="0 0 0 1"', {}, 'which ROS ignores without <robot version="1.1">'),
        pytest.param("<!-- kept -->", "<a>" * 2000 + "</a>" * 2000, {}, "nested past the limit", id="deep"),
        ("", "", {"gravity": [0, 0]}, "gravity needs three finite numbers"),
        ("", "", {"payload_of": {"payload_kg": 1.0}}, 'payload_of lacks "carriage.mass"'),
        ("", "", {"payload_of": "absent.json"}, "absent.json: No such file"),
        ('<mimic joint="grip"/>', "", {"payload_of": np.zeros(90)}, 'ends in "grip" and "grip_2"'),
    ],
)
def test_what_cannot_be_modelled_is_refused(old, new, options, message):
    with pytest.raises(adaptd.Invalid, match=message):
        Arm(TRUE.replace(old, new), **options)


def with_quaternions(text):
    def quaternion(found):
        numbers = Rotation.from_euler("xyz", np.array(found[1].split(), float)).as_quat()
        return f'quat_xyzw="{" ".join(map(str, 2 * numbers))}"'  # parsers normalise it

    return re.sub('rpy="([^"]*)"', quaternion, text).replace("<robot ", '<robot version="1.1" ')


BALANCER = """<link name="cylinder"/><joint name="balancer" type="continuous"><parent link="boom"/>
    <child link="cylinder"/><mimic joint="elbow" multiplier="-0.25"/></joint></robot>"""
TILTED = gantry.urdf().replace('rpy="0 1.2 0"', f'rpy="0.4 {np.pi / 2} 0.9"')  # where roll and yaw are one axis
PLAIN = Arm(TILTED)
FORMS = {
    "a link named as its joint": TILTED.replace('"sleeve"', '"elbow"').replace('"finger"', '"grip"').encode(),
    "quaternions": with_quaternions(TILTED).encode(),
    "limits of 1.2": re.sub(' (effort|velocity)="[^"]*"', "", TILTED)
    .replace("<robot ", '<robot version="1.2" ')
    .encode(),
    "a balancer": TILTED.replace("</robot>", BALANCER).encode(),
    "an undeclared prefix": TILTED.replace("<!-- kept -->", "<gazebo><sensor:camera/></gazebo>").encode(),
    "Latin-1": f'<?xml version="1.0" encoding="ISO-8859-1"?>{TILTED.replace("kept", "Müller")}'.encode("latin-1"),
    "moments below 0": TILTED.replace(
        '<link name="load">',
        '<link name="load">'
        + ('<inertial><mass value="0"/><inertia ixx="-5e-20" ixy="0" ixz="0" iyy="0" iyz="0" izz="0"/></inertial>'),
    ).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_urdf_as_makers_write_it(folder, form):
    (folder / "robot.urdf").write_bytes(FORMS[form])
    arm = Arm(folder / "robot.urdf")
    np.testing.assert_allclose(torques(arm, arm.nominal), torques(PLAIN, PLAIN.nominal), atol=1e-9)
    np.testing.assert_allclose(arm.urdf.inertia("boom").inertia, PLAIN.urdf.inertia("boom").inertia)


def test_a_balancer_may_be_locked_and_its_leader_named():
    arm = Arm(FORMS["a balancer"].decode(), joints=gantry.JOINTS, locked={"balancer": 0.1})
    np.testing.assert_allclose(torques(arm, arm.nominal), torques(PLAIN, PLAIN.nominal), atol=1e-9)


def test_a_huge_file_or_one_in_an_undeclared_encoding_is_refused(folder):
    with (folder / "huge.urdf").open("wb") as file:
        file.truncate(5 * 10**9)
    with pytest.raises(adaptd.Invalid, match="past the limit of 16 MiB"):
        Arm(folder / "huge.urdf")
    (folder / "latin.urdf").write_bytes(TRUE.replace("kept", "Müller").encode("latin-1"))
    with pytest.raises(adaptd.Invalid, match="line 1.*save it as UTF-8"):
        Arm(folder / "latin.urdf")


def test_a_sample_of_the_wrong_size_names_the_joints():
    with pytest.raises(
        adaptd.Invalid, match='q needs one number for each of "rail", "turret", "elbow" and "telescope"'
    ):
        Arm(TRUE).rows(0.0, np.zeros(6), None, np.zeros(4))
