"""The way to a real machine, on the simulated arm: shadow, replay, trial, live. See docs/tutorial.md.

python clients/python/going_live.py
"""

import json
import subprocess
import sys
import tempfile

import numpy as np

import adaptd
from adaptd.sim.arm import LAP_STEPS, RATE_HZ, Arm
from adaptd.sim.demo.node import DRY_FRICTION, KD, KP

SPEC = {
    "rate_hz": RATE_HZ,
    "clock": "steps",  # so that the simulator need not keep to real time
    "optimizer": "rls",
    "shadow": True,
    "guard": {"max_loss": 20.0**2, "smooth_s": 0.1, "for_s": 0.2},  # of the torque's error, in (N·m)²
    "params": {
        "payload_kg": {"init": 0.0, "min": 0.0, "max": 10.0, "max_rate": 2.0},
        "friction": {"init": [0.5, 0.5, 0.5], "min": 0.0, "max": 4.0, "max_rate": 2.0},
    },
}
PAYLOAD_KG, MISTYPED_KG, NEXT_PAYLOAD_KG = 1.5, 9.5, 2.0


def drive(arm: Arm, learner: adaptd.OpenedSet) -> str:
    """Runs the controller for a lap, or until the guard freezes the set, and says how its last second went."""
    p, errors = learner.latest(), []
    while len(errors) < LAP_STEPS and p.mode != "frozen":
        want = arm.target
        errors.append(want.position - arm.position)
        torque = want.regressor @ p.values + KP * errors[-1] + KD * (want.velocity - arm.velocity)
        arm.step(want.torque + torque)
        p = learner.fit(want.regressor, torque)
    return f"error {1e3 * np.sqrt(np.mean(np.square(errors[-RATE_HZ:]))):.2f} mrad after {len(errors) / RATE_HZ:.1f} s"


def replayed(endpoint: str, *settings: str) -> dict:
    """Runs what the flight recorder holds through the learner again: as it was, and with other settings."""
    command = [sys.executable, "-m", "adaptd"]
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/arm.mcap"
        subprocess.check_output([*command, "dump", "arm", file, "--endpoint", endpoint])
        return json.loads(subprocess.check_output([*command, "replay", file, *settings, "--no-plot", "--json"]))


def main() -> None:
    arm = Arm(PAYLOAD_KG, dry_friction=DRY_FRICTION)
    with adaptd.Daemon() as daemon, adaptd.connect(daemon.endpoint) as client:
        learner = client.create("arm", SPEC)

        outcome, payload = drive(arm, learner), learner.status()["params"]["payload_kg"]
        print(f"shadow: {outcome}; it runs on {payload['value']:.2f} kg, and has learned {payload['candidate']:.2f} kg")

        found = replayed(daemon.endpoint, "forgetting=0.9,0.999")
        others = "; ".join(f"{other['loss']:.3f} with {other['label']}" for other in found["what_if"])
        print(f"replay: {'exact' if found['exact'] else 'not exact'}; loss {found['loss']:.3f} as it was; {others}")

        with learner.trial({"payload_kg": MISTYPED_KG}, for_s=60) as trial:
            outcome = drive(arm, learner)
        print(f"bad trial: {outcome}; ended by the {trial.ended}, back at {learner.latest()['payload_kg']:.2f} kg")
        learner.resume(clear_guard=True)

        with learner.trial(for_s=60) as trial:  # of the candidate
            print(f"good trial: {drive(arm, learner)}")
            trial.keep()

        learner.configure(shadow=False)
        arm.set_payload(NEXT_PAYLOAD_KG)
        outcome, learned = drive(arm, learner), learner.latest()["payload_kg"]
        print(f"live: {outcome}; it now holds {NEXT_PAYLOAD_KG:.2f} kg, and runs on {learned:.2f} kg")


if __name__ == "__main__":
    main()
