"""What both clients say of a value's worth, and how they announce a change."""

import math
import signal

import numpy as np
import pytest
from pytest import approx

from adaptd.monitor.wording import notes
from tests.support import until

PARAMS = {"payload": {"init": 0.5, "min": 0.0, "max": 5.0}, "friction": {"init": [1.0, 1.0], "min": 0.0, "max": 4.0}}
ARM = {"rate_hz": 20, "clock": "steps", "optimizer": "rls", "params": PARAMS}
NONE, BOTH = dict.fromkeys(PARAMS, False), dict.fromkeys(PARAMS, True)


def teach(opened, calls=80, truth=(1.0, 2.0, 3.0)):
    random = np.random.default_rng(calls)
    for row in random.normal(size=(calls, 3)):
        p = opened.fit(row, float(row @ truth + 0.01 * random.normal()))
    return p


def sees(node, trusted):
    return until(lambda: (p := node.trust())["trusted"] == trusted and p)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_trust_and_an_expected_change_go_by_name(node, daemon, client, shared_memory, dtype):
    operator = client.create("s", {**ARM, "dtype": dtype})
    node.connect(daemon.endpoint, shared_memory)
    node.open(name="s", fallback={"friction": [1.0, 1.0], "payload": 0.5})
    assert until(lambda: (p := node.trust())["std"]["payload"] and p)["trusted"] == NONE
    teach(operator)
    status = operator.status()["params"]
    until(lambda: node.trust()["std"]["friction"] == approx(status["friction"]["std"], rel=0.2))
    sees(node, BOTH)

    with operator.trial({"payload": 1.01}):
        sees(node, NONE)
    sees(node, BOTH)
    until(lambda: node.expect_change(params=["payload"]))
    assert sees(node, {"payload": False, "friction": True})["std"]["payload"] == approx([1.25])
    assert teach(operator, 4, (3.0, 2.0, 3.0)).values == approx([3, 2, 3], abs=0.03)
    until(node.expect_change)
    sees(node, NONE)


def test_an_expected_change_marks_just_the_elements_of_a_long_parameter(node, daemon, client):
    sizes = {"a": 200, "b": 400, "c": 30}
    params = {name: {"init": 0.0, "shape": [size], "min": -1.0, "max": 1.0} for name, size in sizes.items()}
    operator = client.create("s", {**ARM, "optimizer": "sgd", "params": params})
    node.connect(daemon.endpoint, True)
    node.open(name="s", fallback={name: [0.0] * sizes[name] for name in "cba"})
    until(lambda: node.expect_change(params=["b"]))
    until(lambda: operator.status()["accepted"] == 1)
    marks = np.repeat([0.0, 1.0, 0.0], list(sizes.values()))
    assert marks.tobytes() in client.request("dump", set="s")["entries"]


def test_stale_values_are_not_trusted(node, serve):
    served = serve({"s": ARM})
    node.connect(served.endpoint, False)
    node.open(name="s")
    for row in np.random.default_rng(0).normal(size=(80, 3)).tolist():
        node.fit(numbers=row, residual=[sum(row)], at=[0.0] * 3)
    sees(node, BOTH)
    served.process.send_signal(signal.SIGKILL)
    assert sees(node, NONE)["std"]["payload"] and node.latest()["stale"]


def test_in_shadow_the_candidate_has_its_own_trust(node, daemon, client):
    teach(client.create("s", {**ARM, "shadow": True}))
    node.connect(daemon.endpoint, False)
    node.open(name="s")
    assert node.trust()["trusted"] == NONE and node.trust()["candidate_trusted"] == BOTH


def test_a_gradient_rule_knows_no_uncertainty(node, daemon, client):
    operator = client.create("s", {**ARM, "optimizer": "adam"})
    node.connect(daemon.endpoint, False)
    node.open(name="s")
    until(node.expect_change)
    until(lambda: operator.status()["accepted"] == 1)
    assert node.trust() == {"std": dict.fromkeys(PARAMS), "trusted": NONE, "candidate_trusted": NONE}
    assert operator.status()["steps"] == 0


def test_since_step_and_activity_count_simulated_time(node, daemon, client, shared_memory):
    operator = client.create("s", ARM)
    node.connect(daemon.endpoint, shared_memory)
    node.open(name="s")
    assert node.latest()["since_step"] == math.inf
    assert teach(operator).since_step == 0
    until(lambda: operator.status()["activity"] == "learning")
    for _ in range(30):
        operator.fit([0.0] * 3, 0.0, weights=0.0)
    assert operator.status()["activity"] == "waiting"
    until(lambda: node.latest()["since_step"] == approx(1.5))
    teach(operator, 1)
    assert operator.status()["activity"] == "learning"


def test_a_trial_reports_the_loss_before_and_during_it(node, daemon, client):
    operator = client.create("s", {**ARM, "optimizer": "sgd", "max_age": math.inf})

    def send(*losses):
        for loss in losses:
            operator.step([0.0] * 3, loss, at=until(lambda: (p := operator.wait()).mode == "learning" and p))

    for _ in range(3):  # 15 s, of which only the end counts
        loss = 4.0 if operator.status()["steps"] else 1e6
        for _ in range(100):
            operator.step([0.0] * 3, loss)
    node.connect(daemon.endpoint, False)
    node.open(name="s")
    assert node.begin_trial(values={"payload": 2.0}, for_s=600) and node.trial_result() == [4.0, None]
    operator.wait()
    send(1.0, 2.0)
    shown = operator.status()["trial"]
    assert node.trial_result() == [4.0, 1.5] == [shown["loss_before"], shown["loss_during"]]
    assert any("The mean loss is 1.5, and was 4 before." in note.text for note in notes(operator.status()))

    second = operator.trial({"payload": 3.0}, for_s=600)
    send(7.0)
    second.keep()
    assert node.trial_result() == [4.0, 1.5] and second.result == (4.0, 7.0)
    assert operator.trial({"payload": 1.0}).result == (7.0, None)


def test_a_frame_with_every_section_is_as_long_as_promised(client):
    trial = client.create("s", {**ARM, "shadow": True}).trial({"payload": 2.0}, for_s=600)
    frame = client.request("trial", set="s", trial=trial.id, sections=True)["frame"]
    assert len(frame) == client.request("open", set="s")["max_frame_bytes"]


def test_python_refuses_what_would_mislead(client):
    opened = client.create("s", ARM)
    with pytest.raises(TypeError, match="name a parameter"):
        bool(opened.latest().trusted)
    with pytest.raises(KeyError, match='no parameter "mass"'):
        opened.latest().std["mass"]
    with pytest.raises(ValueError, match='no parameter "mass"'):
        until(lambda: opened.expect_change("mass"))
    with pytest.raises(ValueError, match="an argument of its own"):
        until(lambda: opened.expect_change(["payload"]))
