"""`client.track`, with a real daemon, and on the wall clock with its real worker process."""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from itertools import islice

import numpy as np
import pytest

import adaptd
from adaptd.client.tracking.model import Model, Observer, Rows
from adaptd.models import Dynamics, Equation
from tests.support import until

PARAMS = {"gain": {"init": 0.5, "min": 0.1, "max": 2.0}, "delay": {"init": 0.1, "min": 0.0, "max": 0.6}}
LAG = Dynamics(lambda x, u, p: (p["gain"] * u - x) / 0.5, PARAMS, [0.0], delay="delay")
SLOPE = {"slope": {"init": 1.0, "min": 0.0, "max": 5.0}}


@pytest.fixture
def client(daemon):
    """Only on the default transport, since the worker makes a connection of its own."""
    with adaptd.connect(daemon.endpoint) as connected:
        yield connected


def lagging(seconds=20):
    """20 Hz samples of LAG with a gain of 0.9 and a delay of 0.25 s."""
    t = np.arange(20 * seconds) / 20
    inputs = np.sin(t) + np.sin(2.7 * t)
    outputs = LAG.simulate(t, inputs, [0.9, 0.25]).outputs
    return zip(t, inputs, np.random.default_rng(0).normal(outputs, 0.01), strict=True)


class Line(Model):
    """output = slope * input, with nothing to compile. An input of 99 makes it wait for the file `gate`."""

    params = SLOPE

    def __init__(self, gate=None):
        self.gate = gate

    def observer(self):
        gate = self.gate

        class Rowwise(Observer):
            def rows(self, samples, values):
                until(lambda: 99 not in samples.inputs or gate.exists())
                return Rows(samples.inputs[:, None], samples.outputs, np.ones_like(samples.outputs))

            def restart(self):
                pass

        return Rowwise()


def feed_line(tracker, first, count, slope=3):
    for k in range(first, first + count):
        tracker.add(k / 1000, math.sin(k / 30), slope * math.sin(k / 30) + 0.01 * math.sin(k * k))


def test_a_lambda_is_learned_in_the_worker_process(client):
    with client.track("lag", LAG) as tracker:
        for k, sample in enumerate(lagging()):
            tracker.add(*sample)
            if k % 50 == 49:
                tracker.flush()  # stands in for the machine's pace
        assert tracker.flush().values == pytest.approx([0.9, 0.25], rel=0.02)
        assert tracker.status()["samples"] == 400 and not tracker.status()["skipped"] and not tracker.findings
    with pytest.raises(adaptd.Refused, match='tracker of set "lag" is closed'):
        tracker.add(99.0, 0.0, 0.0)
    assert tracker.latest()["gain"] == pytest.approx(0.9, rel=0.02)


def test_the_steps_clock_gives_the_same_bits_on_every_run(client):
    runs = []
    for name in "ab":
        tracker = client.track(name, LAG, clock="steps", rate_hz=20)
        for sample in lagging(10):
            tracker.add(*sample)
        runs.append(tracker.flush().values.tolist())
    assert runs[0] == runs[1] == pytest.approx([0.9, 0.25], rel=0.05)


@pytest.mark.parametrize("clock", ["wall", "steps"])
def test_an_announced_change_keeps_its_place_among_samples_that_still_wait(client, clock):
    with client.track("line", Line(), clock=clock, rate_hz=1000) as tracker:
        feed_line(tracker, 0, 390)
        tracker.expect_change("slope")
        feed_line(tracker, 390, 30, slope=2)
        assert tracker.flush()["slope"] == pytest.approx(2, rel=0.01) and not tracker.findings
        with pytest.raises(adaptd.Invalid, match='"slop"'):
            tracker.expect_change("slop")
        with pytest.raises(adaptd.Invalid, match="an argument of its own"):
            tracker.expect_change(["slope"])


def test_a_trial_of_wrong_values_shows_in_the_loss_and_trips_the_guard(client):
    tracker, samples = client.track("lag", LAG, clock="steps", rate_hz=20), lagging(60)

    def feed(count):
        for sample in islice(samples, count):
            tracker.add(*sample)

    feed(400)
    with tracker.opened.trial({"gain": 1.8}, for_s=600) as trial:
        feed(200)
        assert trial.result.loss_during > 100 * trial.result.loss_before
    tracker.opened.configure(guard={"max_loss": 10.0, "for_s": 1.0})
    feed(200)
    with tracker.opened.trial({"gain": 1.8}, for_s=600) as trial:
        feed(200)
    assert trial.ended == "guard" and not tracker.findings


def test_rows_that_the_daemon_refuses_are_counted(client):
    tracker = client.track("line", Line(), clock="steps")
    feed_line(tracker, 0, 10)
    tracker.add(0.01, 1.0, 1e300)
    feed_line(tracker, 11, 10)
    assert tracker.flush()["slope"] == pytest.approx(3, rel=0.05) and tracker.status()["unsent"] == 1
    assert [finding.kind for finding in tracker.findings] == ["unsent"]


def test_add_does_not_wait_for_work_that_is_stuck_and_the_skipped_samples_are_reported(client, folder, caplog):
    with client.track("line", Line(folder / "gate")) as tracker:
        tracker.add(-0.001, 99, 297)
        feed_line(tracker, 0, 100_000)  # more than the pipe and one read of it hold
        (folder / "gate").touch()
        tracker.flush()
        status = tracker.status()
        assert status["skipped"] > 0 and status["skipped"] + status["samples"] == 100_001
        # The last batch may be long enough for the finding to have lapsed again, but it was logged when it appeared.
        assert {finding.kind for finding in tracker.findings} <= {"skipped"} and "too slow" in caplog.text
        feed_line(tracker, 100_000, 200)
        assert tracker.flush()["slope"] == pytest.approx(3, rel=0.01)
        assert tracker.status()["samples"] == status["samples"] + 200


def test_a_worker_that_dies_is_reported_and_does_not_take_the_loop_with_it(client):
    with client.track("line", Line()) as tracker:
        os.kill(tracker._work._process.pid, signal.SIGKILL)
        until(lambda: [finding.kind for finding in tracker.findings] == ["stopped"])
        feed_line(tracker, 0, 30_000)
        with pytest.raises(adaptd.AdaptdError, match="process has ended"):
            tracker.flush()


def test_the_worker_ends_when_its_parent_is_killed(daemon):
    program = (
        "import adaptd, sys; from tests.client.tracking.test_tracker import Line\n"
        "client = adaptd.connect(sys.argv[1]); tracker = client.track('line', Line()); print(flush=True); input()"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", program, daemon.endpoint], stdin=pipe, stdout=pipe) as parent:
        assert parent.stdout.readline() == b"\n"
        parent.kill()
        assert parent.stdout.read() == b""  # which ends only once the worker has closed its copy


@pytest.mark.slow
def test_learning_goes_on_after_the_daemon_restarts(serve):
    served = serve()
    with served.connect(timeout=1.0) as client, client.track("line", Line()) as tracker:
        served.stop()
        feed_line(tracker, 0, 50)
        tracker.flush()
        assert [finding.kind for finding in tracker.findings] == ["unsent"] and tracker.status()["unsent"] == 50
        serve()
        firsts = iter(range(50, 10**6, 200))
        until(lambda: feed_line(tracker, next(firsts), 200) or abs(tracker.flush()["slope"] - 3) < 0.03)


@pytest.mark.parametrize("fault", ["raises", "diverges"])
def test_a_model_that_fails_costs_a_window_and_sends_nothing_wrong(client, fault):
    def change(x, u, p):
        if u[1] and fault == "raises":
            return {}["no such key"]
        return [p["slope"] * u[0] - x[0] + (1e300 * (1 + x[0] ** 2) if u[1] else 0)]

    model, t = Dynamics(change, SLOPE, [0.0]), np.arange(600) / 100
    inputs = np.column_stack([np.sin(5 * t), 0 * t])
    outputs = np.random.default_rng(0).normal(model.simulate(t, inputs, [3.0]).outputs, 0.001)
    inputs[555, 1] = 1
    tracker = client.track("faulty", model, clock="steps")
    for sample in zip(t, inputs, outputs, strict=True):
        tracker.add(*sample)
    assert tracker.flush()["slope"] == pytest.approx(3, rel=0.003)
    (finding,) = tracker.findings
    assert tracker.status()["failed"] == 1 and finding.kind == "failed"
    assert ("raised KeyError('no such key') at " + __file__ if fault == "raises" else "diverged") in finding.message


def test_a_frozen_set_stays_and_is_no_trouble(client):
    tracker = client.track("line", Line(), clock="steps")
    tracker.opened.freeze()
    feed_line(tracker, 0, 300)
    assert tracker.flush()["slope"] == 1 and not tracker.findings and tracker.status()["unsent"] == 300


@pytest.mark.parametrize(("kind", "sample"), [("stamps", (0.0, 1.0, 1.0)), ("lost", (0.0, math.nan, 1.0))])
def test_samples_that_can_teach_nothing_are_reported(client, kind, sample):
    tracker = client.track("lag", LAG, clock="steps")
    for _ in range(150):
        tracker.add(*sample)
    assert [finding.kind for finding in tracker.findings] == [kind]


@pytest.mark.parametrize(
    ("stamp", "kinds"),
    [
        (lambda k: k // 8 * 0.4 + k * 1e-5, ["stamps"]),
        (lambda k: k // 5 / 4, ["stamps"]),
        (lambda k: k / 20 + k // 100, []),
        (lambda k: k * 50, ["time_unit"]),
    ],
    ids=["on arrival, in bursts", "from a coarse clock", "with a rare gap", "in milliseconds"],
)
def test_stamps_that_spoil_the_values_are_reported(client, stamp, kinds):
    tracker = client.track("lag", LAG, clock="steps")
    for k, (_, *signals) in enumerate(lagging(12)):
        tracker.add(stamp(k), *signals)
    assert [finding.kind for finding in tracker.findings] == kinds


def test_stamps_in_milliseconds_are_reported_on_the_wall_clock(client):
    with client.track("line", Line()) as tracker:
        until(lambda: tracker.add(1e3 * time.monotonic(), [1.0], [3.0]) or tracker.findings)
        assert "milliseconds" in tracker.findings[0].message


def test_bounds_that_an_existing_set_ignores_are_named(client, caplog):
    client.create("line", {"rate_hz": 50, "optimizer": "rls", "clock": "steps", "params": SLOPE})
    client.track("line", model := Line())
    assert not caplog.text
    model.params = {"slope": {**SLOPE["slope"], "max": 2.0}}
    client.track("line", model)
    assert 'keeps its own "slope.max", and not the model\'s' in caplog.text


def test_a_set_that_exists_is_opened_if_it_has_the_models_parameters(client):
    client.create("line", {"rate_hz": 50, "optimizer": "rls", "clock": "steps", "params": SLOPE})
    assert client.track("line", Line()).opened.spec()["rate_hz"] == 50
    with pytest.raises(adaptd.Refused, match="exists, and rate_hz is 50"):
        client.track("line", Line(), rate_hz=20)
    with pytest.raises(adaptd.Invalid, match='exists with the parameters "slope", but the model needs "gain" and'):
        client.track("line", LAG)


def test_mistakes_are_named(client):
    with pytest.raises(adaptd.Invalid, match="track needs a model from adaptd.models"):
        client.track("a", lambda x, u, p: x)
    lock = threading.Lock()
    with pytest.raises(adaptd.Invalid, match="cannot be copied to the tracker's process"):
        client.track("a", Equation(lambda u, p: lock.locked(), SLOPE))
    tracker = client.track("b", LAG, clock="steps")
    with pytest.raises(adaptd.Invalid, match="the model has 1 outputs, but the sample has 2"):
        tracker.add(0.0, 1.0, [1.0, 2.0])
    tracker.add(0.0, 1.0, 1.0)
    for sample, message in [
        ((1.0, [1.0, 2.0], 1.0), "has 2 inputs and 1 outputs, but the first had 1 and 1"),
        ((math.nan, 1.0, 1.0), "t must be the sample's time"),
        (("now", 1.0, 1.0), "t must be the sample's time"),
        ((1.0, 1.0, [None]), "outputs must be a number or an array of numbers"),
    ]:
        with pytest.raises(adaptd.Invalid, match=message):
            tracker.add(*sample)


def test_connecting_and_naming_the_models_imports_no_compiler():
    program = "import adaptd, adaptd.models, sys; adaptd.connect(); sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
