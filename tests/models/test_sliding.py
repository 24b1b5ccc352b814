import numpy as np
import pytest

from adaptd.models import Arm
from tests.models import gantry


def test_stiction_in_one_joint_does_not_spoil_a_payload_while_the_others_move(client):
    """The screen cannot see this stop, since the other joints keep the stuck one's regressor varying."""
    arm, joint = Arm(gantry.urdf(), payload_of=gantry.true_values(Arm(gantry.urdf(true=True)))), 3
    t = np.arange(1200) / 100
    q, dq, ddq = gantry.motion(t)
    stop = next(k for k in range(400, t.size) if dq[k, joint] * dq[k + 1, joint] <= 0)
    q[stop:, joint], dq[stop:, joint], ddq[stop:, joint] = q[stop, joint], 0, 0
    torque = gantry.torques(q, dq, ddq, 1.2) + np.random.default_rng(0).normal(0, gantry.NOISE, q.shape)
    torque[stop:, joint] += 0.8 * gantry.DRY[joint]

    opened = client.create("payload", {**arm.spec(100), "clock": "steps"})
    path = [opened.fit(*rows) for sample in zip(t, q, dq, torque, strict=True) if (rows := arm.rows(*sample))]
    assert [p["payload_kg"] for p in path[stop:]] == pytest.approx([1.2] * len(path[stop:]), rel=0.01)
