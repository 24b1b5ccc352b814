"""Makes the fixture of the present store format: python -m tests.daemon.store.make_fixture

Run it once, when the format changes. A fixture of an earlier format is never made again.
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import adaptd
from adaptd.daemon.store.database import FILE_NAME, FORMAT
from adaptd.schema.optimizers import OPTIMIZERS
from tests.daemon.store.helpers import running
from tests.support import spec

ARM = {
    "rate_hz": 100,
    "clock": "steps",
    "optimizer": {"name": "amsgrad", "lr": 0.01},
    "batch": 3,
    "schedule": {"name": "exponential", "half_life": 20.0, "warmup": 2},
    "guard": {"ratio": 100.0, "smooth_s": 0.01, "for_s": 0.01},
    "clip_norm": 9.0,
    "leak": 0.1,
    "params": {
        "payload": {"init": 1.0, "min": 0.0, "max": 5.0, "unit": "kg", "persist": False},
        "gains": {"init": [[1.0, 2.0], [3.0, 4.0]], "min": 0.0, "max": [[5.0, 6.0], [7.0, 8.0]], "max_rate": 0.5},
        "Dämpfung": {"init": 0.5, "min": -float("inf"), "max": float("inf"), "scale": 0.1, "dead_zone": 0.01},
    },
}
CONFIG = {"arm": ARM, "tripped": spec(guard={"max_loss": 1.0, "smooth_s": 0.0, "for_s": 0.0})}


def learn(opened, rows):
    size = opened.latest().values.size
    for row in range(rows):
        opened.fit([(row * 7 + column * 3) % 5 - 1.5 for column in range(size)], 1.0)


def fill(folder):
    with running(folder, {"left": spec(), "arm": {**ARM, "params": {**ARM["params"], "old": spec()["params"]["x"]}}}):
        pass
    with running(folder, CONFIG) as client:
        arm = client.open("arm")
        arm.snapshot("start")
        arm.configure(lr=0.02, params={"gains": {"min": 0.5}})
        learn(arm, 10)
        arm.freeze("Dämpfung")
        client.open("tripped").step([1, 1, 1], loss=7.0)
        for rule in OPTIMIZERS:
            optimizer = {"name": rule, **({"forgetting": 0.9} if rule == "rls" else {})}
            learn(client.create(rule, spec(optimizer=optimizer)), 5)
        learn(client.create("self-tuning", spec(optimizer="rls", param={"min": 1e-3, "init": 1.0, "log": True})), 5)
        client.manage("self-tuning").snapshot("with uncertainty")
        client.manage("self-tuning").freeze("x[1]")
        judged = {"drift": 0.01, "tolerance": 0.1, "alarm": {"max": 4.0}}
        learn(client.create("judged", spec(optimizer="rls", param=judged, clock="steps", disturbance_s=0.1)), 200)
        learn(client.create("single", spec(param={"init": np.ones(3, np.float32)}, dtype="float32")), 5)


def contents(folder):
    """What a user sees of a store, by path. It changes the store."""
    found = {}
    with running(folder, CONFIG) as client:
        found["history"] = [[e["set"], e["action"], e["detail"]] for e in client.request("history")["history"]]
        for name in [*client.sets(), "left"]:
            for entry in client.manage(name).snapshots():
                for param, part in client.request("snapshot_values", set=name, name=entry["name"])["values"].items():
                    found[f"{name}/snapshots/{entry['name']}/{param}"] = np.ravel(part).tolist()
        for name in client.sets():
            opened = client.open(name)
            status = opened.status()
            found[f"{name}/status"] = [status["steps"], status["lr"], status["mode"], status["dtype"]]
            found[f"{name}/frozen"] = [param["frozen"] for param in status["params"].values()]
            found[f"{name}/values"] = opened.latest().values.tolist()
            try:
                learn(opened, 4)
            except adaptd.Refused:
                found[f"{name}/guard"] = [status["guard"]["reason"]]
            found[f"{name}/values four rows later"] = opened.latest().values.tolist()
    return found


def main():
    target = Path(__file__).with_name(f"format-{FORMAT}")
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch, mock.patch("adaptd.client.control._caller", lambda: "fixture"):
        fill(Path(scratch))
        shutil.copy(Path(scratch, "state", FILE_NAME), target)
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in contents(Path(scratch)).items()]
    (target / "contents.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
