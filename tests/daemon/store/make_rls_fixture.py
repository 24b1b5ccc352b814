"""Made `rls-of-format-2`, with the last release that wrote format 2. It is never made again.

The folder holds a store, an export and a recording of sets that have learned well, and what `status` said of them.
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from adaptd.client.transfer import export_values
from adaptd.schema.recordings import write_dump
from tests.daemon.store.helpers import running

FOLDER = Path(__file__).with_name("rls-of-format-2")
TRUE = np.array([26.0, 80.0, 0.3, 0.3])
PARAMS = {
    "mass": {"init": 20.0, "min": 10.0, "max": 60.0},
    "friction": {"init": 30.0, "min": 1.0, "max": 200.0, "log": True},
    "twins": {"init": [0.0, 0.0], "min": -2.0, "max": 2.0},  # only their sum shows
}
CONFIG = {
    name: {"rate_hz": 100, "clock": "steps", "optimizer": optimizer, "params": PARAMS}
    for name, optimizer in (("default", "rls"), ("fixed", {"name": "rls", "forgetting": 0.999}))
}


def move(opened, count):
    t, random = np.arange(count) / 100, np.random.default_rng(0)
    for row in np.column_stack([9.81 + 2 * np.cos(3 * t), 0.6 * np.sin(3 * t), *[5 * np.sin(7 * t)] * 2]):
        opened.fit(row, row @ TRUE + random.normal(0, 1))


def main():
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as scratch, mock.patch("adaptd.client.control._caller", lambda: "fixture"):
        with running(Path(scratch), CONFIG) as client:
            for name in CONFIG:
                move(client.open(name), 600)
            with (FOLDER / "default.mcap").open("wb") as file:
                write_dump(file, "default", client.request("dump", set="default"))
            export_values(client, "default", FOLDER / "default.json")
            known = {name: described(client.manage(name).status()) for name in CONFIG}
        shutil.copy(Path(scratch, "state", "state.db"), FOLDER)
    (FOLDER / "known.json").write_text(json.dumps(known) + "\n")


def described(status):
    found = {key: np.hstack([param[key] for param in status["params"].values()]).tolist() for key in ("value", "std")}
    return {**found, "unidentified": status["unidentified"]}


if __name__ == "__main__":
    main()
