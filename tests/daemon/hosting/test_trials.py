"""Trials and shadow sets as a user meets them."""

import json
import signal

import numpy as np
import pytest
from pytest import approx

import adaptd
from adaptd.client.transfer import export_values
from tests.support import cli, cli_json, spec, until

TRIED = [4.0, 5.0, 6.0]
LIMITS = pytest.mark.parametrize("param", [{}, {"max_rate": 100.0}], ids=["free", "limited"])


def arrives(opened, values):
    return until(lambda: opened.latest().values.tolist() == list(values) and opened.latest().mode != "settling")


def reason(call, *arguments, **options):
    with pytest.raises(adaptd.Refused) as caught:
        call(*arguments, **options)
    return caught.value.reason


def teach(opened, truth):
    rows = np.random.default_rng(0).normal(size=(30, 3))
    for row in rows:
        opened.fit(row, row @ truth)
    return opened.status()["params"]["x"]["candidate"]


@LIMITS
def test_a_trial_pauses_learning_and_goes_back_with_its_block(client, param):
    opened = client.create("s", spec(param=param))
    with opened.trial(TRIED, for_s=60) as trial:
        assert trial.wait() and trial.ended is None and 0 < trial.seconds_left < 60
        assert opened.latest().values.tolist() == opened.step([1, 1, 1], loss=2.5).values.tolist() == TRIED
        status = opened.status()
        assert (status["loss"], status["steps"]) == (2.5, 0) and 0 < status["trial"]["seconds_left"] < 60
    assert trial.ended == "client" and opened.status()["trial"] is None
    arrives(opened, [0, 0, 0])
    opened.step([1, 1, 1])
    assert opened.status()["steps"] == 1


@pytest.mark.parametrize("settings", [{}, {"clock": "steps"}, {"rate_hz": 0.1}], ids=str)
def test_the_daemon_goes_back_without_the_client(daemon, client, settings):
    opened = client.create("s", spec(**settings))
    with adaptd.connect(daemon.endpoint) as other:
        other.manage("s").trial(TRIED, for_s=0.05)
    until(lambda: opened.history()[-1]["detail"] == "its time was up")
    arrives(opened, [0, 0, 0])
    assert reason(opened.keep) == "trial_over"


def test_a_gradient_from_a_trials_values_is_not_learned_afterwards(client):
    opened = client.create("s", spec(rate_hz=0.1))
    trial = opened.trial(TRIED, for_s=0.3)
    tried = opened.latest()
    with pytest.raises(adaptd.Refused, match="outdated"):
        until(lambda: opened.step([1, 1, 1], at=tried) is None)
    assert trial.ended == "time" and opened.status()["steps"] == 0


def test_keep_is_an_assign_with_its_uncertainty(client):
    opened = client.create("s", spec(optimizer="rls"))
    with opened.trial(TRIED, uncertainty={"std": {"x": [0.1] * 3}}) as trial:
        assert opened.status()["params"]["x"]["std"] == approx([50] * 3)
        trial.keep()
    assert trial.ended == "kept" and opened.latest().values.tolist() == TRIED
    assert opened.status()["params"]["x"]["std"] == approx([0.1] * 3)


@LIMITS
@pytest.mark.parametrize(
    ("command", "ending", "values"),
    [
        (lambda s: s.freeze(), "freeze", [0, 0]),
        (lambda s: s.freeze("b"), "freeze", [0, 0]),
        (lambda s: s.assign({"b": 1}), "command", [0, 1]),
        (lambda s: s.reset("b"), "command", [0, 0]),
        (lambda s: s.configure(lr=0.5), "command", [0, 0]),
        (lambda s: s.trial({"b": 1}, 60), "replaced", [0, 1]),
        (lambda s: s.keep(), "kept", [5, 0]),
    ],
)
def test_the_operator_ends_a_trial(client, param, command, ending, values):
    params = {name: {"init": 0.0, "min": -9.0, "max": 9.0, **param} for name in "ab"}
    opened = client.create("s", {**spec(), "params": params})
    with opened.trial({"a": 5}, 60) as trial:
        trial.wait()
        command(client.manage("s"))
        assert trial.ended == ending and not trial.wait() and reason(trial.keep) == "trial_over"
    arrives(opened, values)


def gain_and_payload(client, max_rate=1.0):
    param = {"init": 1.0, "min": 0.0, "max": 9.0}
    return client.create("s", {**spec(), "params": {"gain": {**param, "max_rate": max_rate}, "payload": param}})


def own_values(client):
    return {name: float(value) for name, value in client.request("own_values", set="s")["values"].items()}


@pytest.mark.parametrize("move", ["assign", "restore", "kept trial"])
def test_a_move_on_the_way_back_outlasts_a_freeze_and_the_trials_values_do_not(client, move):
    opened = gain_and_payload(client, max_rate=0.01)
    opened.snapshot("heavy", {"payload": 3})
    trial = opened.trial({"gain": 4}, 60, immediate=True)
    if move == "kept trial":
        opened.trial({"payload": 3}, 60).keep()
    else:
        trial.end()
        opened.assign({"payload": 3}) if move == "assign" else opened.restore("heavy")
    opened.freeze()
    assert opened.latest()["gain"] > 3 and own_values(client) == {"gain": 1, "payload": 3}
    opened.configure(params={"gain": {"max_rate": 1000.0}})
    arrives(opened, [1, 3])


@pytest.mark.parametrize("max_rate", [1.0, np.inf])
def test_new_bounds_must_hold_the_sets_own_values_and_a_refusal_leaves_the_trial_running(client, max_rate):
    opened = gain_and_payload(client, max_rate)
    trial = opened.trial({"gain": 5}, 60, immediate=True)
    with pytest.raises(adaptd.Invalid, match="assign one inside them first"):
        opened.configure(params={"gain": {"min": 3.0, "init": 3.0}})
    assert trial.ended is None and opened.latest()["gain"] == 5 and own_values(client)["gain"] == 1
    if max_rate == np.inf:
        opened.configure(params={"gain": {"max": 3.0}})
        assert trial.ended == "command" and opened.latest()["gain"] == 1
    else:
        with pytest.raises(adaptd.Invalid, match="wait until the values are back"):
            opened.configure(params={"gain": {"max": 3.0}})
        assert trial.ended is None


def test_a_trial_is_refused_where_the_operator_has_said_no(client):
    opened = client.create("s", spec())
    opened.configure(params={"x": {"max": 5.5}})
    assert reason(opened.trial, TRIED) == "out_of_bounds"
    assert {reason(opened.trial, [1, 1, 1], for_s) for for_s in (0, -1, None, np.inf, np.nan)} == {"invalid"}
    opened.freeze("x[1]")
    assert reason(opened.trial, [1, 1, 1]) == "frozen"
    opened.trial([1, 0, 1]).end()
    opened.freeze()
    assert reason(opened.trial, [0, 0, 0]) == "frozen" and opened.latest().values.tolist() == [0, 0, 0]


def test_the_history_has_each_ending_in_its_place(client):
    opened = client.create("s", spec())
    opened.trial(TRIED, 60)
    opened.trial(TRIED, 30).keep()
    history = opened.history()[1:]
    assert [entry["action"] for entry in history] == ["assign", "end_trial", "assign", "keep"]
    assert "on trial for 60 s" in history[0]["detail"] and history[1]["detail"] == "another trial took its place"


def test_a_trip_ends_a_trial(client):
    opened = client.create("s", spec(guard={"max_loss": 1.0, "smooth_s": 0.0, "for_s": 0.0}))
    own = opened.step([1, 1, 1], loss=0.5).values.tolist()
    with opened.trial(TRIED, 60) as trial:
        assert opened.step([0, 0, 0], loss=2.0).values.tolist() == own and trial.ended == "guard"
    assert reason(opened.trial, TRIED) == "guard"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_that_is_stored_takes_a_trials_values(serve, folder, stop):
    config = {name: spec(param={"max_rate": 0.1}) for name in ("running", "returning")} | {"free": spec()}
    served = serve(config)
    with served.connect() as client:
        trials = {}
        for name in config:
            managed = client.manage(name)
            managed.assign([1, 1, 1], immediate=True)
            trials[name] = managed.trial(TRIED, 600, immediate=True)
            if name == "returning":
                trials[name].end()
            managed.snapshot("during")
            assert managed.resume()["saved"]
            export_values(client, name, folder / f"{name}.json")
            assert json.loads((folder / f"{name}.json").read_text())["params"]["x"]["value"] == [1, 1, 1]
            assert client.request("snapshot_values", set=name, name="during")["values"]["x"].tolist() == [1, 1, 1]
        served.stop(stop)
        serve(config)
        assert trials["running"].ended == "restart"
        for name in config:
            assert client.request("get", set=name)["values"]["x"] == [1, 1, 1]
            client.manage(name).rollback(0, immediate=True)
            assert client.request("get", set=name)["values"]["x"] == [1, 1, 1]


@LIMITS
def test_a_shadow_set_publishes_only_what_is_promoted(client, param):
    opened = client.create("s", spec(optimizer="rls", param=param, shadow=True))
    candidate, status = teach(opened, [1, 2, 3]), opened.status()
    assert candidate == approx([1, 2, 3], abs=0.01) and opened.latest().values.tolist() == [0, 0, 0]
    assert status["shadow"] and status["candidate_loss"] < 1e-3 * status["loss"]
    assert reason(opened.step, [1, 1, 1]) == "shadow"
    opened.snapshot("live")
    assert client.request("snapshot_values", set="s", name="live")["uncertainty"]["std"]["x"] == approx(
        [1, 2, 3], abs=0.02
    )

    opened.promote(for_s=60)
    arrives(opened, candidate)
    opened.end_trial()
    arrives(opened, [0, 0, 0])
    opened.promote(for_s=60)
    opened.keep()
    arrives(opened, candidate)
    assert opened.status()["params"]["x"]["std"] == status["params"]["x"]["std"]

    newer = teach(opened, [1.001, 2, 3])
    assert newer != candidate == opened.latest().values.tolist()
    opened.configure(shadow=False)
    arrives(opened, newer)
    assert reason(opened.promote) == "not_shadow" and opened.status()["candidate_loss"] is None


def test_shadow_state_survives_a_restart_and_the_config_can_end_it(folder):
    def started(shadow):
        return adaptd.Daemon({"sets": {"s": spec(optimizer="rls", shadow=shadow)}}, state=folder / "state")

    with started(True) as daemon, adaptd.connect(daemon.endpoint) as client:
        candidate = teach(client.open("s"), [1, 2, 3])
    for shadow, value in ((True, [0, 0, 0]), (False, candidate)):
        with started(shadow) as daemon, adaptd.connect(daemon.endpoint) as client:
            x = client.manage("s").status()["params"]["x"]
            assert x["value"] == value and x.get("candidate") == (candidate if shadow else None)


def test_the_command_line_tries_and_keeps(daemon, client, folder, monkeypatch):
    monkeypatch.setenv("ADAPTD_ENDPOINT", daemon.endpoint)
    opened = client.create("s", spec(optimizer="rls", shadow=True))
    opened.snapshot("ones", {"x": [1, 1, 1]})
    export_values(client, "s", folder / "ones.json", snapshot="ones")
    candidate = teach(opened, [1, 2, 3])
    for arguments in (("assign", "s", "x=[1,1,1]"), ("import", "s", folder / "ones.json"), ("restore", "s", "ones")):
        assert cli_json(*arguments, "--for", "5m")["trial"] == opened.status()["trial"]["id"]
        arrives(opened, [1, 1, 1])
    cli("end-trial", "s")
    assert "is over: a client ended it" in cli("keep", "s", check=False).stderr
    assert "goes back in 300 s" in cli("promote", "s", "--for", "5m").stdout
    cli("keep", "s")
    assert opened.status()["trial"] is None and arrives(opened, candidate)
