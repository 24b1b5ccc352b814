"""Every finding, provoked in a real daemon that has no subscriber."""

import itertools
import math
import resource
import signal
import time

import pytest
import zmq

import adaptd
from adaptd.protocol.endpoints import Port
from tests.daemon.telemetry.support import Rehearsal, entry_where
from tests.support import cli, cli_json, missing, spec, until


def table(rule, lr, param=None, **settings):
    return spec(4, {"name": rule, "lr": lr}, param, **settings)


def faults():
    """Code: a set, what its sender makes of the values, and the parameter and setting to be named."""
    count = itertools.count()
    return {
        "no_gradients": (table("sgd", 1.0), None, None, None),
        "refused": (table("sgd", 1.0), lambda x: (x * math.nan, 1.0), None, None),
        "pinned": (table("sgd", 0.1, {"max": 0.5}), lambda x: (x - 1, 1.0), "x", "max"),
        "rate_limited": (table("sgd", 0.1, {"max_rate": 0.01}), lambda x: (x - 50, 1.0), "x", "max_rate"),
        "rate_collapsed": (table("adagrad", 1e-4), lambda x: (x - 50, 1.0), "x", "optimizer"),
        "dead_zone": (table("sgd", 0.1, dead_zone=100.0), lambda x: (x - 5, 6.25), "x", "dead_zone"),
        "zero_gradient": (table("sgd", 0.1), lambda x: (0 * x, 6.25), None, None),
        "rounded_away": (table("adam", 1e-7, {"init": 9.81}, dtype="float32"), lambda x: (x, 1.0), "x", "lr"),
        "oscillating": (table("sgd", 2.0), lambda x: (x - 1, 1.0), "x", "lr"),
        "loss_rising": (table("sgd", 0.0001), lambda x: (x - 1, 1.0 + next(count)), None, "lr"),
        "guard_tripped": (table("sgd", 0.1, guard={"max_loss": 0.5, "for_s": 0.1}), lambda x: (x, 1.0), None, "guard"),
    }


def of_its_own(findings):
    """A busy machine does miss deadlines."""
    return [finding for finding in findings if finding["code"] != "deadlines_missed"]


@pytest.mark.parametrize("clock", ["wall", "steps"])
def test_each_fault_is_named_in_status(client, clock):
    cases, found = faults(), {}
    opened = {code: client.create(code, {**case[0], "clock": clock}) for code, case in cases.items()}

    def all_found():
        for code in cases.keys() - found.keys():
            for _ in range(20 if cases[code][1] else 0):
                try:
                    opened[code].step(*cases[code][1](opened[code].latest().values))
                except adaptd.Refused as refusal:
                    assert refusal.reason in ("non_finite", "frozen", "stale")
            found.update((code, f) for f in opened[code].status()["diagnosis"] if f["code"] == code)
        return found.keys() == cases.keys()

    until(all_found, 150)
    assert {code: (f["set"], f["param"], f["setting"]) for code, f in found.items()} == {
        code: (code, *case[2:]) for code, case in cases.items()
    }
    assert "refused as non_finite" in found["refused"]["message"]


def test_a_set_is_no_longer_idle_from_its_first_input(client):
    a = client.create("a", spec())
    assert a.status()["activity"] == "idle"
    a.step([1.0, 1.0, 1.0])
    assert (status := a.status())["activity"] == "learning" or status["since_step"] > 2


def test_a_simulation_that_is_over_in_a_moment_is_judged_on_its_own_clock(client):
    a = client.create("a", spec(param={"min": -1.0}, clock="steps", rate_hz=10))
    for _ in range(200):
        a.step([1.0, 1.0, 1.0])
    until(lambda: "pinned" in [finding["code"] for finding in a.status()["diagnosis"]])


def test_findings_reach_the_stream_and_the_command_line_and_end_with_their_cause(daemon, client, telemetry):
    a = client.create("a", spec(guard={"max_loss": 1.0, "smooth_s": 0.0, "for_s": 0.0}))
    a.step([0.0, 0.0, 0.0], loss=5.0)
    (finding,) = of_its_own(entry_where(telemetry, "a", lambda entry: entry["mode"] == "frozen")["diagnosis"])
    assert finding["code"] == "guard_tripped"
    assert '"adaptd resume a --clear-guard"' in finding["message"]
    entry_where(telemetry, "a", lambda entry: entry["mode"] == "frozen" and entry["loss"] is None)
    assert of_its_own(cli_json("status", "-e", daemon.endpoint)["diagnosis"]) == [finding]
    assert f'- set "a": {finding["message"]}' in cli("status", "-e", daemon.endpoint).stdout
    assert f"- {finding['message']}" in cli("status", "a", "-e", daemon.endpoint).stdout
    a.resume(clear_guard=True)
    assert finding not in a.status()["diagnosis"]


def test_a_stalled_daemon_has_missed_deadlines(serve):
    served = serve({"a": spec()})
    with served.connect() as client:
        served.process.send_signal(signal.SIGSTOP)
        time.sleep(0.6)  # the fault itself
        served.process.send_signal(signal.SIGCONT)
        found = until(lambda: [f for f in client.status()["diagnosis"] if f["code"] == "deadlines_missed"])
    assert found[0]["setting"] == "rate_hz"


def test_a_failing_store_and_stray_frames_are_findings_about_the_daemon(serve):
    served = serve({"a": spec()})
    with served.connect() as client, client.dialer.dial(zmq.DEALER, Port.SMALL_IN) as socket:
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (0, 0))
        client.manage("a").freeze()

        def codes():
            socket.send(b"not a frame")
            return [finding["code"] for finding in client.status()["diagnosis"] if finding["set"] is None]

        until(lambda: codes() == ["store_failing", "refused"])


def test_the_demo_is_healthy():
    try:
        from adaptd.sim.demo import node
    except ImportError:
        missing("mujoco")
    run = Rehearsal(node.SPEC)

    class InLockstep:
        values = property(lambda self: run.driven.output)

        def latest(self):
            return self

        def fit(self, regressor, residual):
            run.traffic["answers"][run.driven.observe(regressor, regressor @ self.values + residual)] += 1
            run.send()
            return self

    arm = node.new_arm()
    for _ in range(2):
        trace = node.play(arm, InLockstep(), lockstep=True)
    assert trace.believed[-1] == pytest.approx(trace.true[-1], abs=0.2)
    assert run.first_seen == {}
