import math
import re
import threading
import time

import msgpack
import numpy as np
import pytest
import zmq

import adaptd
from adaptd.client.telemetry import Telemetry
from adaptd.daemon.store.history import HistoryEntry
from adaptd.daemon.telemetry.measuring.stream import RecentEvents
from adaptd.daemon.telemetry.measuring.tally import Pace
from adaptd.protocol.endpoints import Port
from adaptd.schema.optimizers import OPTIMIZERS
from tests.daemon.telemetry.support import entry_where, message_where
from tests.support import ROOT, spec, until

LEAST_SQUARES = ("nlms", "rls")


def after(telemetry, steps):
    return entry_where(telemetry, "a", lambda entry: entry["steps"] == steps)


@pytest.mark.parametrize("rule", OPTIMIZERS)
def test_the_effective_rate_gives_the_step_really_taken(client, telemetry, rule):
    optimizer = {"name": rule, "lr": 0.05, **({"forgetting": 0.9} if rule == "rls" else {})}
    schedule, scale = {"name": "inverse_sqrt", "steps": 3.0}, np.array([0.5, 1.0, 4.0])
    a = client.create("a", spec(3, optimizer, {"scale": scale.tolist()}, schedule=schedule, clock="steps"))
    random, mean = np.random.default_rng(1), np.zeros(3)
    for steps in range(1, 7):
        before, gradient = a.latest().values, random.normal(size=3)
        if rule in LEAST_SQUARES:
            # One element at a time, so that RLS's covariance is diagonal. It keeps what lr leaves of a move.
            regressor = np.eye(3)[steps % 3] * gradient
            if rule == "rls":
                a.assign(before)
            a.observe(regressor, 1.0)
            gradient = 2 * (regressor @ before - 1.0) * regressor
            until(lambda before=before: (a.latest().values != before).any())
        else:
            a.step(gradient)
        coasting = 0.9 * mean
        if rule in ("momentum", "nesterov"):
            mean = coasting + 0.05 / math.sqrt(1 + (steps - 1) / 3) * scale**2 * gradient
        else:
            mean = coasting + 0.1 * gradient

    entry = after(telemetry, 6)
    x, lr = entry["params"]["x"], entry["scheduled_lr"]
    assert (entry["lr"], lr) == (0.05, pytest.approx(0.05 / math.sqrt(1 + 5 / 3)))
    others = {"momentum": coasting, "nesterov": 0.9 * coasting, "adamw": before * lr * 0.01}.get(rule, 0.0)
    if rule in ("adam", "adamw", "amsgrad"):
        assert (x["bias_correction1"], x["bias_correction2"]) == pytest.approx((1 - 0.9**6, 1 - 0.999**6))
        assert x["moments"]["m"] == pytest.approx(mean * scale)
        gradient = mean / x["bias_correction1"]
    assert before - x["value"] == pytest.approx(x["effective_lr"] * gradient + others, rel=1e-6)
    assert ("std" in x) == (rule == "rls")


def test_any_subscriber_can_read_it_and_every_key_is_documented(client):
    client.create("a", spec(2, "adam", guard={"ratio": 2.0}))
    client.create("b", spec(2, {"name": "rls", "forgetting": 0.99}, shadow=True))
    with client.dialer.dial(zmq.SUB, Port.TELEMETRY, subscribe=b"") as socket:
        message = until(lambda: len((m := msgpack.unpackb(socket.recv()))["sets"]) == 2 and m)
    a, b = message["sets"]["a"], message["sets"]["b"]
    maps = [message, message["daemon"], a, a["lateness"], a["guard"], a["params"]["x"], b["params"]["x"]]
    documented = re.findall(r"`(\w+)`", (ROOT / "docs/protocol.md").read_text())
    assert {key for table in maps for key in table} <= set(documented)
    assert message["time"] == pytest.approx(time.time(), abs=60)


def test_intervals_add_up_to_what_happened(client, telemetry):
    a = client.create("a", spec(2, param={"min": [-100.0, 0.0]}, clock="steps"))
    entry_where(telemetry, "a")
    for _ in range(10):
        a.step([3.0, 4.0], loss=2.0)
    a.push([math.nan, 0.0])
    entries = []
    entry_where(telemetry, "a", lambda entry: entries.append(entry) or entry["refused"])
    assert sum(entry["newly_refused"].get("non_finite", 0) for entry in entries) == 1
    busy = next(entry for entry in entries if entry["steps"])
    assert (busy["loss"], busy["gradient_norm"], busy["step_norm"]) == (2.0, 5.0, 3.0)
    assert [busy["params"]["x"][key] for key in ("at_bound", "at_rate", "gradient_norm")] == [0.5, 0.0, 5.0]
    assert busy["steps_per_s"] > 0
    late = entry_where(telemetry, "a", lambda entry: entry["lateness"]["mean"] is not None)["lateness"]
    assert 0 < late["p50"] <= late["p99"] <= late["max"] <= late["worst"]
    assert late["mean"] <= late["max"]
    entry_where(telemetry, "a", lambda entry: entry["steps_per_s"] == 0)


def test_figures_end_when_they_are_no_longer_measured(client, telemetry):
    a = client.create("a", spec(1))
    entry_where(telemetry, "a")
    a.step([1.0], loss=2.0)
    entry_where(telemetry, "a", lambda entry: (entry["loss"], entry["step_norm"]) == (2.0, 1.0))
    entry_where(telemetry, "a", lambda entry: a.push([0.0], math.nan) and entry["loss"] is None)
    entry_where(telemetry, "a", lambda entry: entry["gradient_norm"] is entry["step_norm"] is None)


def test_a_slow_senders_figures_stand_until_the_next_is_overdue():
    pace = Pace()
    for now in (0.0, 5.0, 10.0):
        pace.note(1, now)
    assert pace.is_current(16.0) and not pace.is_current(21.0)


def test_a_frozen_set_shows_the_loss_that_it_is_sent(client, telemetry):
    a, b = client.create("a", spec(1)), client.create("b", spec(1, "rls"))
    a.step([0.0], loss=1e-6)
    for opened in (a, b):
        opened.freeze()
        opened.assign([3.0])
    entry_where(telemetry, "a", lambda entry: a.push([1.0], 342.0) and entry["loss"] == 342.0)
    entry_where(telemetry, "b", lambda entry: b.observe([2.0], 1.0) and entry["loss"] == 25.0)
    b.observe([math.nan], 1.0)
    for opened, loss in ((a, 342.0), (b, 25.0)):
        status = opened.status()
        assert (status["loss"], status["params"]["x"]["value"], list(status["refused"])) == (loss, [3.0], ["frozen"])


def test_a_shadow_set_has_its_candidate_and_both_mean_losses(client, telemetry):
    a = client.create("a", spec(1, {"name": "sgd", "lr": 0.5}, shadow=True))
    entry_where(telemetry, "a")
    for _ in range(2):  # the first takes the candidate all the way
        a.fit([1.0], 2.0)
    entry = after(telemetry, 2)
    assert [entry["params"]["x"][key] for key in ("value", "estimate", "candidate")] == [[0.0], [0.0], [2.0]]
    assert entry["loss"] == 4.0 and entry["candidate_loss"] in (0.0, 2.0)  # as they fell in two intervals, or one
    entry_where(telemetry, "a", lambda entry: entry["loss"] is entry["candidate_loss"] is None)


def test_a_restart_brings_the_configs_edits_and_no_figures_of_the_old_run(folder):
    with (
        adaptd.Daemon({"sets": {"a": spec(1)}}, state=folder / "state") as daemon,
        adaptd.connect(daemon.endpoint) as client,
    ):
        client.open("a").step([1.0], loss=2.0)
    edited = {"sets": {"a": spec(1, {"name": "sgd", "lr": 0.5})}}
    with (
        adaptd.Daemon(edited, state=folder / "state") as daemon,
        adaptd.connect(daemon.endpoint) as client,
        Telemetry(daemon.endpoint) as telemetry,
    ):
        (event,) = message_where(telemetry, lambda message: message["events"])["events"]
        entries = entry_where(telemetry, "a"), client.manage("a").status()
    assert (event["action"], event["detail"]) == ("edit", "optimizer.lr: 1.0 -> 0.5")
    for entry in entries:
        assert [entry[key] for key in ("steps", "loss", "gradient_norm", "step_norm")] == [1, None, None, None]


def test_a_flood_of_one_action_does_not_push_out_another():
    events = RecentEvents()
    for action in ["freeze", *["assign"] * 1000]:
        events.add(HistoryEntry(0.0, "a", "me", action, ""))
    kept = events.to_send(True)
    assert (len(kept), kept[0]["action"], kept[-1]["id"]) == (256, "freeze", 1001)


def test_one_huge_loss_does_not_blind_the_mean(client, telemetry):
    a = client.create("a", spec(1, clock="steps"))
    for steps, loss in enumerate((1e100, 0.25), 1):
        a.step([0.0], loss=loss)
        assert after(telemetry, steps)["loss"] == loss


def test_a_large_parameter_is_sampled_and_a_small_one_beside_it_is_not(client, telemetry):
    large = {"init": np.linspace(0, 1, 10**6).reshape(1000, 1000), "min": -1.0, "max": math.inf}
    params = {"w": large, "b": {"init": [1.0, 2.0], "min": 0.0, "max": 5.0}, "g": {"init": 3.0, "min": 0.0, "max": 5.0}}
    client.create("a", {**spec(optimizer="adam", rate_hz=1, persist=False), "params": params})
    w, b, g = entry_where(telemetry, "a")["params"].values()
    assert w["value"] == pytest.approx({"min": 0.0, "median": 0.5, "max": 1.0}, abs=0.05)
    assert (w["sampled"], w["shape"], w["max"]["median"]) == (True, [1000, 1000], math.inf)
    assert (b["sampled"], b["value"], g["value"]) == (False, [1.0, 2.0], 3.0)


def test_every_set_gets_its_turn_beside_a_heavy_one():
    heavy = {**spec(rate_hz=1), "params": {f"p{i}": {"init": 0.0, "min": 0.0, "max": 1.0} for i in range(4096)}}
    sets = {"heavy": heavy, **{f"s{i}": spec(rate_hz=1) for i in range(300)}}
    with adaptd.Daemon({"sets": sets}) as daemon, Telemetry(daemon.endpoint) as telemetry:
        message_where(telemetry, lambda _: list(telemetry.sets) == list(sets))
        assert len(telemetry.sets["heavy"]["params"]) == 4096


def test_a_large_engine_that_is_busy_does_not_hold_up_the_other_sets(daemon, client, telemetry, monkeypatch):
    client.create("large", spec(20_000, rate_hz=1))
    a = client.create("a", spec(1))
    engine, asked, free = daemon._engines.large, threading.Event(), threading.Event()
    run = engine.run
    monkeypatch.setattr(engine, "run", lambda commands: (asked.set(), free.wait(90), run(commands))[-1])
    try:
        until(asked.is_set)
        a.step([1.0])
        assert after(telemetry, 1)["params"]["x"]["value"] == [-1.0]
    finally:
        free.set()


def test_new_settings_and_deletion_show(client, telemetry):
    a = client.create("a", spec())
    entry_where(telemetry, "a")
    a.configure(params={"x": {"max": 7.0}})
    entry_where(telemetry, "a", lambda entry: entry["params"]["x"]["max"] == [7.0] * 3)
    client.delete("a")
    message_where(telemetry, lambda message: message["names"] == [])
    assert telemetry.sets == {}


def test_actions_and_trips_come_once_each_even_to_a_late_subscriber(daemon, client):
    a = client.create("a", spec(guard={"max_loss": 1.0, "smooth_s": 0.0, "for_s": 0.0}))
    a.configure(lr=0.5)
    events = []
    with Telemetry(daemon.endpoint) as telemetry:
        message_where(telemetry, lambda message: events.extend(message["events"]) or events)
        a.step([0.0, 0.0, 0.0], loss=5.0)
        message_where(telemetry, lambda message: events.extend(message["events"]) or len(events) >= 3)
        assert message_where(telemetry, lambda _: True)["events"] == []
    assert [event["action"] for event in events] == ["create", "configure", "trip"]
    assert [{key: event[key] for key in event if key != "id"} for event in events] == a.history()
