import numpy as np
import pytest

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
        ("", "", {"joints": ["rail", "grip"]}, "move together"),
        ("", "", {"gravity": [0, 0]}, "gravity needs three finite numbers"),
        ("", "", {"payload_of": {"payload_kg": 1.0}}, 'payload_of lacks "carriage.mass"'),
        ("", "", {"payload_of": "absent.json"}, "absent.json: No such file"),
        ('<mimic joint="grip"/>', "", {"payload_of": np.zeros(90)}, 'ends in "grip" and "grip_2"'),
    ],
)
def test_what_cannot_be_modelled_is_refused(old, new, options, message):
    with pytest.raises(adaptd.Invalid, match=message):
        Arm(TRUE.replace(old, new), **options)


def test_a_sample_of_the_wrong_size_names_the_joints():
    with pytest.raises(
        adaptd.Invalid, match='q needs one number for each of "rail", "turret", "elbow" and "telescope"'
    ):
        Arm(TRUE).rows(0.0, np.zeros(6), None, np.zeros(4))
