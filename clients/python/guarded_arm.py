"""A bug flips the sign of the gradient. The guard brings the arm back; without it, the arm stays wrong.

python clients/python/guarded_arm.py
"""

import math

import numpy as np

import adaptd
from adaptd.sim.arm import LAP_STEPS, RATE_HZ, Arm
from adaptd.sim.demo.node import DRY_FRICTION, KD, KP

SPEC = {
    "rate_hz": RATE_HZ,
    "clock": "steps",
    # Adam's memory, 1 / (1 - beta2) steps, outlasts a change, so its steps shrink as the error does.
    "optimizer": {"name": "adam", "lr": 2e-4, "beta2": 0.9999},
    "params": {
        "payload_kg": {"init": 0.0, "min": 0.0, "max": 5.0, "scale": 5.0, "max_rate": 2.0},
        "friction": {"init": [0.5, 0.5, 0.5], "min": 0.0, "max": 4.0, "scale": 4.0},
    },
}
# A new payload takes the error above 5 mrad too, but learning brings it back in less than `for_s`.
GUARD = {"max_loss": 0.005**2, "smooth_s": 0.25, "for_s": 5.0}
PAYLOAD_KG, PICK_UP_S, BUG_S, END_S = 2.0, 1, 8, 21
RUNS = {"guard, no bug": (GUARD, math.inf), "bug, no guard": (None, BUG_S), "bug and guard": (GUARD, BUG_S)}


def run(client: adaptd.Client, guard: dict | None, bug_s: float) -> dict:
    learner = client.create("arm", {**SPEC, "guard": guard})
    arm, p, losses, tripped_s = Arm(dry_friction=DRY_FRICTION), learner.latest(), [], None
    for step in range(END_S * RATE_HZ):
        if step == PICK_UP_S * RATE_HZ:
            arm.set_payload(PAYLOAD_KG)
        want = arm.target
        error = want.position - arm.position
        feedback = KP * error + KD * (want.velocity - arm.velocity)
        arm.step(want.torque + want.regressor @ p.values + feedback)
        losses.append(error @ error / error.size)

        gradient = -want.regressor.T @ feedback
        if step >= bug_s * RATE_HZ:
            gradient = -gradient
        if p.mode != "frozen":
            p = learner.step(gradient, loss=losses[-1])
            tripped_s = step / RATE_HZ if p.mode == "frozen" else None

    client.delete("arm")
    rms_error = np.sqrt(np.mean(losses[-LAP_STEPS:]))
    return {"rms_error": rms_error, "payload_kg": p["payload_kg"], "tripped_s": tripped_s}


def main() -> None:
    print(f"The arm picks up {PAYLOAD_KG:g} kg at {PICK_UP_S} s. The bug starts at {BUG_S} s. At {END_S} s:\n")
    with adaptd.Daemon() as daemon, adaptd.connect(daemon.endpoint) as client:
        for name, (guard, bug_s) in RUNS.items():
            result = run(client, guard, bug_s)
            trip = f"; tripped at {result['tripped_s']:.1f} s" if result["tripped_s"] else ""
            print(f"{name}: error {1e3 * result['rms_error']:5.2f} mrad, payload {result['payload_kg']:.2f} kg{trip}")


if __name__ == "__main__":
    main()
