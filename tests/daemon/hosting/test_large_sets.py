"""Status and commands of a set that is too large to copy for each."""

import numpy as np
from pytest import approx

from adaptd.protocol.long_messages import LONG_BYTES
from tests.support import spec

SIZE = LONG_BYTES // 4


def test_status_has_exact_extremes_and_a_median_near_the_true_one(client):
    table = spec(SIZE, {"name": "sgd", "lr": 0.5}, rate_hz=1)
    table["params"]["gain"] = {"init": [[1.0, 2.0]], "min": 0.0, "max": 9.0, "scale": [[1.0, 3.0]]}
    opened, values = client.create("s", table), np.linspace(-1, 1, SIZE)
    opened.assign({"x": values})
    brief, full = (opened.status(full)["params"] for full in (False, True))
    assert brief["x"]["value"] == {"min": -1, "median": approx(0, abs=0.03), "max": 1}
    assert brief["x"]["effective_lr"] == {"min": 0.5, "median": 0.5, "max": 0.5}
    assert brief["gain"] == full["gain"] and np.array_equal(full["x"]["value"], values)


def test_a_handle_that_reads_no_values_is_sent_them_only_once(client, monkeypatch):
    opened, managed, framed = client.create("s", spec(SIZE, rate_hz=1)), client.manage("s"), []

    def request(op, request=client.request, **body):
        framed.append("frame" in (reply := request(op, **body)))
        return reply

    monkeypatch.setattr(client, "request", request)
    trial = managed.trial(np.ones(SIZE))
    assert trial.wait() and trial.keep()["saved"] is not None
    assert framed == [True, False, False]
    assert np.all(opened.status(full=True)["params"]["x"]["value"] == 1)
