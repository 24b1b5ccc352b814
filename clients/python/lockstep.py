"""A simulator in lockstep with the daemon: as fast as it can go, and the same to the last bit on every run.

python clients/python/lockstep.py
"""

import hashlib

import adaptd
from adaptd.sim.arm import Arm

SPEC = {
    "rate_hz": 1000,
    "clock": "steps",  # each gradient counts as a millisecond, however long it really took
    "optimizer": {"name": "adam", "lr": 5e-4, "beta2": 0.9999},
    "params": {
        "payload_kg": {"init": 0.0, "min": 0.0, "max": 5.0, "scale": 5.0, "max_rate": 1.0},
        "friction": {"init": [0.5, 0.5, 0.5], "min": 0.0, "max": 4.0, "scale": 4.0},
    },
}
PAYLOAD_KG, STEPS = 1.5, 6000
KP, KD = 400.0, 30.0


def main() -> None:
    arm, checksum = Arm(PAYLOAD_KG), hashlib.sha256()
    with adaptd.Daemon() as daemon, adaptd.connect(daemon.endpoint) as client:
        learner = client.create("arm", SPEC)
        p = learner.latest()
        for _ in range(STEPS):
            want = arm.target
            feedback = KP * (want.position - arm.position) + KD * (want.velocity - arm.velocity)
            arm.step(want.torque + want.regressor @ p.values + feedback)
            p = learner.step(-want.regressor.T @ feedback)  # waits for this very gradient's result
            checksum.update(p.values.tobytes())
    print(f"payload {p['payload_kg']:.6f} kg, true {PAYLOAD_KG}")
    print(f"checksum of every value at every step: {checksum.hexdigest()[:16]}")


if __name__ == "__main__":
    main()
