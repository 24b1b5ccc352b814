"""A rollout for `adaptd tune`: how well thirteen gains keep the MuJoCo arm on its path.

adaptd tune configs/arm_gains.toml gains clients/python/arm_rollout.py:cost
"""

import numpy as np

from adaptd.sim.arm import LAP_STEPS, RATE_HZ, Arm

PAYLOAD_KG, FRICTION, DRY_FRICTION = 2.0, (1.5, 2.5, 0.8), 0.5  # which the controller is not told
POSITION_NOISE, VELOCITY_NOISE = 5e-4, 0.02  # rad, rad/s
PUSH = 5.0  # N·m on each joint, one way or the other, from a third of the way through


def cost(p, seed, steps=1000):
    """RMS error in milliradians, plus the RMS jitter of the torque in N·m, which high gains raise."""
    random = np.random.default_rng(seed)
    arm = Arm(PAYLOAD_KG, FRICTION, DRY_FRICTION, start_step=int(random.integers(LAP_STEPS)))
    noise = random.normal(0.0, [[POSITION_NOISE], [VELOCITY_NOISE]], (steps, 2, 3))
    push = np.outer(np.arange(steps) > steps / 3, random.choice([-PUSH, PUSH], 3))
    kp, ki, kd, model = p["kp"], p["ki"], p["kd"], np.r_[p["payload_kg"], p["friction"]]
    errors, torques, integral = np.empty((steps, 3)), np.empty((steps, 3)), np.zeros(3)
    for step in range(steps):
        want = arm.target
        errors[step] = want.position - arm.position
        error, velocity_error = errors[step] + noise[step, 0], want.velocity - arm.velocity + noise[step, 1]
        integral += error / RATE_HZ
        feedback = kp * error + ki * integral + kd * velocity_error
        torques[step] = want.torque + want.regressor @ model + feedback
        arm.step(torques[step] + push[step])
    return 1000 * np.sqrt(np.mean(errors**2)) + np.sqrt(np.mean(np.diff(torques, axis=0) ** 2))
