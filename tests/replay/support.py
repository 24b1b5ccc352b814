import numpy as np

from adaptd.replay.playback import play
from adaptd.replay.report import report
from adaptd.schema.recordings import write_dump
from tests.support import spec


def dumped(client, folder, name="s"):
    path = folder / "dump.mcap"
    with path.open("wb") as file:
        write_dump(file, name, client.request("dump", set=name))
    return path


def replayed(path, settings=None, name=None):
    return report(play(path, settings, name))


def fitting(size=3, **settings):
    return spec(size, **{"optimizer": {"name": "rls", "forgetting": 0.999}, "screen": False, **settings})


def fit_rows(opened, count, truth=(1.0, 2.0, 3.0), seed=0, noise=0.01):
    """Returns the last values."""
    random = np.random.default_rng(seed)
    for row in random.normal(size=(count, len(truth))):
        values = opened.fit(row, row @ truth + noise * random.normal())
    return values
