import numpy as np
import pytest

from adaptd.sim.arm import LAP_STEPS, Arm


def worst_error(arm, believed):
    worst = 0.0
    for _ in range(LAP_STEPS + 500):
        want = arm.target
        error = want.position - arm.position
        arm.step(want.torque + want.regressor @ believed + 100 * error + 10 * (want.velocity - arm.velocity))
        worst = max(worst, np.abs(error).max())
    return worst


@pytest.mark.parametrize("start_step", [0, 1234])
def test_the_true_values_keep_the_arm_on_the_path(start_step):
    assert worst_error(Arm(2.0, [1.0, 2.0, 0.3], start_step=start_step), [2.0, 1.0, 2.0, 0.3]) < 1e-4


def test_changes_reach_the_physics_and_leave_the_state_alone():
    arm = Arm(1.0, start_step=700)
    before = arm.position.copy()
    arm.set_payload(3.0)
    arm.set_friction([2.0, 1.0, 1.5])
    assert np.array_equal(arm.position, before)
    assert worst_error(arm, [3.0, 2.0, 1.0, 1.5]) < 1e-4
    assert worst_error(arm, [1.0, 0.5, 0.5, 0.5]) > 0.05
