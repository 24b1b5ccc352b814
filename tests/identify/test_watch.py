"""What the ROS 2 node does with its messages, without ROS."""

import numpy as np
import pytest

import adaptd
from adaptd.identify.arm.watch import Watch
from adaptd.models import Arm
from tests.identify.logs import messages
from tests.models import gantry

TRUE = gantry.urdf(true=True)
*MOTION, TORQUE = RECORDING = gantry.record(9, payload_kg=2.0)


def payload_watch():
    return Watch(Arm(TRUE, gantry.true_values(Arm(TRUE))), Arm(TRUE), [1.0])


def feed(watch, recording):
    sent = messages(recording, [(0, 1), (2, 3)])
    return (
        rows for each in sent if (rows := watch.rows(each.header.stamp.sec + each.header.stamp.nanosec / 1e9, each))
    )


@pytest.mark.parametrize("scale", [10, -1])
def test_currents_or_reversed_efforts_give_no_row(scale):
    with pytest.raises(adaptd.Invalid, match="are not torques.*-p scale:="):
        next(feed(payload_watch(), (*MOTION, TORQUE / scale)))


@pytest.mark.parametrize(("kg", "is_good"), [(2.0, True), (5.0, False)])
def test_values_are_judged_on_the_rows_that_follow(kg, is_good):
    watch = payload_watch()
    watch.values = np.array([kg, *np.multiply(kg, gantry.PAYLOAD_AT), *[0.0] * 6])
    assert len(list(feed(watch, RECORDING))) > 600
    assert (watch.fault is None) == (watch.worse == []) == is_good


def test_a_joint_that_is_left_out_must_stand_where_it_is_taken_to():
    watch = Watch(Arm(TRUE, joints=["rail", "elbow", "telescope"]), None, [1.0])
    assert list(feed(watch, RECORDING)) == [] and '"turret" is at' in watch.lacking
