"""Tunes thirteen gains of the MuJoCo arm from cost alone, then exports them into the set that a robot reads.

python clients/python/tune_arm.py
"""

import tempfile
from pathlib import Path

from arm_rollout import cost

import adaptd
from adaptd.client.transfer import export_values, import_values

CONFIG = Path(__file__).parents[2] / "configs" / "arm_gains.toml"
ROLLOUTS = 100
UNSEEN_SEED = 1


def main():
    with adaptd.Daemon(CONFIG) as daemon, adaptd.connect(daemon.endpoint) as client:
        live = client.open("live")
        print(f"cost before: {cost(live.latest(), UNSEEN_SEED):.2f}")

        tuner = adaptd.Tuner(client.open("gains"))
        for _ in range(ROLLOUTS):
            trial = tuner.ask()
            tuner.tell(trial, cost(trial, trial.seed))

        # As "adaptd export gains gains.json" and "adaptd import live gains.json" would, even between machines.
        with tempfile.TemporaryDirectory() as folder:
            export_values(client, "gains", f"{folder}/gains.json")
            import_values(client, "live", f"{folder}/gains.json")
        while live.wait().mode == "settling":  # the robot's values arrive within max_rate
            pass
        print(f"cost after: {cost(live.latest(), UNSEEN_SEED):.2f}")


if __name__ == "__main__":
    main()
