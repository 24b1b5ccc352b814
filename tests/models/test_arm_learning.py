import numpy as np
import pytest

import adaptd
from adaptd.models import Arm
from adaptd.sim import arm as simulated
from tests.models import gantry
from tests.support import ROOT

UNSEEN = gantry.motion(np.linspace(0, 20, 200), seed=9)


def create(client, name, arm, rate_hz):
    return client.create(name, {**arm.spec(rate_hz), "clock": "steps"})


def feed(arm, opened, samples):
    return [opened.fit(*rows) for sample in samples if (rows := arm.rows(*sample))]


def error(arm, values, payload_kg=0.0):
    true = gantry.torques(*UNSEEN, payload_kg)
    found = np.array([arm.torque(values, *at) for at in zip(*UNSEEN, strict=True)])
    return np.linalg.norm(found - true) / np.linalg.norm(true)


@pytest.mark.parametrize("has_velocity", [True, False])
def test_the_gantry_is_learned_and_is_never_much_worse_than_its_urdf(client, has_velocity):
    arm, (t, q, dq, torque) = Arm(gantry.urdf()), gantry.record(30)
    path = feed(
        arm, create(client, "arm", arm, 100), zip(t, q, dq if has_velocity else [None] * t.size, torque, strict=True)
    )
    before = error(arm, arm.nominal)
    assert before > 0.15 and error(arm, path[-1]) < 0.01
    assert max(error(arm, values) for values in path[:300:10]) < 1.1 * before
    for term, true in (("viscous_friction", gantry.VISCOUS), ("dry_friction", gantry.DRY)):
        np.testing.assert_allclose([path[-1][f"{name}.{term}"] for name in arm.joints], true, rtol=0.1)


def test_a_payload_is_weighed_held_through_a_rest_and_missed_when_it_goes(client):
    arm = Arm(gantry.urdf(), payload_of=gantry.true_values(Arm(gantry.urdf(true=True))))
    opened, loaded = create(client, "payload", arm, 100), list(zip(*gantry.record(8, payload_kg=1.2), strict=True))
    p = feed(arm, opened, loaded)[-1]
    assert p["payload_kg"] == pytest.approx(1.2, rel=0.01)
    np.testing.assert_allclose(p["payload_moment"] / p["payload_kg"], gantry.PAYLOAD_AT, atol=0.005)
    assert error(arm, p, 1.2) < 0.01
    _, q, _, torque = loaded[-1]
    stuck = [(10 + k / 100, q, np.zeros(4), torque + 0.8 * gantry.DRY) for k in range(500)]
    assert feed(arm, opened, stuck)[-1]["payload_kg"] == pytest.approx(p["payload_kg"], rel=1e-3)
    assert feed(arm, opened, zip(*gantry.record(4, seed=1), strict=True))[-1]["payload_kg"] < 0.05


def test_the_mujoco_arm_tracks_better_as_it_learns_and_then_weighs_what_it_picks_up(client):
    urdf, robot = ROOT / "configs/arm.urdf", simulated.Arm(dry_friction=0.4)

    def lap(arm, tracker, learns=True):
        errors = []
        for _ in range(simulated.LAP_STEPS):
            want = robot.target
            errors.append(want.position - robot.position)
            torque = arm.torque(tracker.latest(), *want[:3]) + 60 * errors[-1] + 6 * (want.velocity - robot.velocity)
            if learns:
                tracker.add(robot.steps / 1000, torque, (robot.position, robot.velocity))
            robot.step(torque)
        return np.sqrt(np.mean(np.square(errors))), tracker.flush()

    arm = Arm(urdf)
    tracker = client.track("arm", arm, rate_hz=1000, clock="steps")
    before, _ = lap(arm, tracker, learns=False)
    lap(arm, tracker)
    after, p = lap(arm, tracker)
    assert after < before / 10
    np.testing.assert_allclose([p[f"{name}.viscous_friction"] for name in arm.joints], simulated.FRICTION, rtol=0.1)
    np.testing.assert_allclose([p[f"{name}.dry_friction"] for name in arm.joints], 0.4, rtol=0.15)

    hand = Arm(urdf, payload_of=p)
    robot.set_payload(1.5)
    tracker = client.track("payload", hand, rate_hz=1000, clock="steps")
    assert lap(hand, tracker)[1]["payload_kg"] == pytest.approx(1.5, rel=0.03)


def test_a_tracker_learns_in_its_own_process_from_samples_by_name_without_velocities(client):
    arm = Arm(gantry.urdf(), payload_of=gantry.true_values(Arm(gantry.urdf(true=True))))
    with client.track("payload", arm) as tracker:
        for t, q, _, torque in zip(*gantry.record(4, payload_kg=1.2), strict=True):
            tracker.add(
                t, dict(zip(gantry.JOINTS, torque, strict=True)), (dict(zip(gantry.JOINTS, q, strict=True)), None)
            )
        assert tracker.flush()["payload_kg"] == pytest.approx(1.2, rel=0.03) and tracker.findings == []
        with pytest.raises(adaptd.Invalid, match=r"outputs are the pair \(q, dq\)"):
            tracker.add(5.0, torque, q)


def test_friction_that_grows_with_the_load_is_learned_and_is_not_taken_for_payload(client):
    urdf, lost = gantry.urdf(true=True), np.array([0.04, 0.08, 0.08, 0.0])

    def samples(seconds, payload_kg):
        t, *measured, torque = gantry.record(seconds, payload_kg=payload_kg)
        true = gantry.motion(t)
        load = gantry.rigid_torques(gantry.urdf(True, payload_kg), *true)
        return zip(t, *measured, torque + lost * np.abs(load) * np.sign(true[1]), strict=True)

    arm = Arm(urdf)
    p = feed(arm, create(client, "arm", arm, 100), samples(30, 0.0))[-1]
    np.testing.assert_allclose([p[f"{name}.load_friction"] for name in arm.joints], lost, atol=0.015)
    hand = Arm(urdf, payload_of=p)
    assert feed(hand, create(client, "hand", hand, 100), samples(4, 1.2))[-1]["payload_kg"] == pytest.approx(
        1.2, rel=0.02
    )
