"""Where each finding begins and ends, on a clock that the test moves."""

import math
import re

import numpy as np
import pytest

from adaptd.daemon.hosting.status import overview
from adaptd.optim.commands.apply import CommandKind
from adaptd.protocol.frames import Reason
from adaptd.schema.advice import advice
from adaptd.schema.changes import configured
from tests.daemon.telemetry.support import Rehearsal
from tests.support import spec


def rehearsal(name="adam", lr=0.01, size=3, param=None, **settings):
    return Rehearsal(spec(size, {"name": name, "lr": lr}, {"min": -2.0, "max": 2.0, **(param or {})}, **settings))


def bowl(run, noise=0.0, target=1.0):
    def sender(x):
        gradient = x - target + run.noise(noise)
        return gradient, float(gradient @ gradient)

    return sender


def only(run):
    (finding,) = run.findings
    return finding


HEALTHY = {"sgd": 0.01, "momentum": 0.002, "nesterov": 0.002, "adagrad": 0.1, "rmsprop": 0.003, "adadelta": 1.0}
HEALTHY |= dict.fromkeys(("adam", "adamw", "amsgrad"), 0.003)


@pytest.mark.parametrize("noise", [0.0, 0.2])
@pytest.mark.parametrize("rule", HEALTHY)
def test_converging_and_staying_there_raises_nothing(rule, noise):
    run = rehearsal(rule, HEALTHY[rule])
    run.run(25, bowl(run, noise))
    assert run.driven.output == pytest.approx(1.0, abs=0.15)
    assert run.first_seen == {}


@pytest.mark.parametrize("optimizer", ["nlms", "rls", {"name": "rls", "forgetting": 0.99}])
def test_least_squares_on_noisy_observations_raises_nothing(optimizer):
    run = Rehearsal(spec(3, optimizer))
    run.run(20, run.observing(lambda: (regressor := run.noise(), regressor.sum() + run.noise(0.1)[0])))
    assert run.driven.output == pytest.approx(1.0, abs=0.15)
    assert run.first_seen == {}


def test_a_parked_robot_is_waiting_for_motion_and_that_is_no_fault():
    run = Rehearsal(spec(3, "rls"))
    assert run.run(3) == ["no_gradients"] and run.activity == "idle"
    assert "no observations have arrived yet" in only(run)["message"]
    stiction = 2.0
    moving = run.observing(lambda: (regressor := run.noise(), regressor.sum() + run.noise(0.1)[0]))
    parked = run.observing(lambda: (1 + run.noise(1e-4), 3 + stiction + run.noise(0.1)[0]))
    for sender, activity in ((moving, "learning"), (parked, "waiting"), (moving, "learning")):
        assert (run.run(8, sender), run.activity) == ([], activity)
    run.run(3)
    assert run.activity == "idle"


@pytest.mark.parametrize(("every", "expected"), [(1.5, ["oscillating"]), (5, [])])
def test_noticed_changes_are_a_fault_only_when_they_never_end(every, expected):
    run, activities = Rehearsal(spec(1, "rls")), set()

    def rows():
        activities.add(run.activity)
        return (regressor := run.noise()), regressor[0] * (1 + run.seconds // every % 2) + run.noise(0.01)[0]

    run.run(1, run.observing(lambda: (regressor := run.noise(), regressor[0] + run.noise(0.01)[0])))
    run.run(30, run.observing(rows))
    assert [code for code in run.first_seen if code != "misfit"] == expected and run.driven.progress["changes"] > 4
    assert activities == {"learning"}  # errors that are held back as spikes are no rest


def test_a_shadow_set_is_judged_by_its_candidate():
    run = Rehearsal(spec(1, {"name": "sgd", "lr": 0.2}, shadow=True, screen=False))
    run.run(
        20, run.observing(lambda: (regressor := 1 + run.noise(0.1), regressor[0] * run.seconds + run.noise(0.1)[0]))
    )
    assert run.first_seen == {}  # although the loss of the live values climbs


@pytest.mark.parametrize("rule", ["adam", "sgd"])
def test_noise_alone_is_no_fault(rule):
    run = rehearsal(rule, 3e-3)
    run.run(15, lambda x: run.noise())
    assert (run.first_seen, run.activity) == ({}, "learning")


def test_following_a_world_that_changes_raises_nothing():
    run = rehearsal(param={"max_rate": 1.0})
    for target in (1.0, -0.5, 1.5, 0.0, *(1.0, 0.0) * 4):
        run.run(5, bowl(run, 0.05, target))
    assert run.first_seen == {}


def test_an_optimum_that_lies_on_its_bound_is_not_pinned():
    run = rehearsal("sgd", 0.03, size=7, param={"max": 1.0})
    run.run(20, bowl(run, 0.3))
    assert run.first_seen == {}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_pinned_names_the_element_and_clears_when_the_push_ends(dtype):
    run = rehearsal(param={"max": [2.0, 0.3, 2.0]}, dtype=dtype)
    assert run.run(4, bowl(run, 0.2)) == ["pinned"]
    assert only(run)["message"].startswith('"x" (element 1) is pinned at its max of 0.3,')
    assert run.run(3, bowl(run, 0.2, target=0.0)) == []


def test_a_large_parameter_is_pinned_only_where_much_of_it_is():
    for pushed, expected in ((3, []), (1000, ["pinned"])):
        run = rehearsal("sgd", 1.0, size=2000, rate_hz=20)
        assert run.run(4, lambda x, pushed=pushed: 1.0 * (np.arange(2000) < pushed)) == expected
    assert "% of its elements) is pinned at its min" in only(run)["message"]


def test_many_parameters_with_one_fault_are_counted_rather_than_listed():
    params = {f"p{i}": {"init": 0.0, "min": 0.0, "max": 1.0} for i in range(50)}
    run = Rehearsal({**spec(rate_hz=20), "params": params})
    assert run.run(4, lambda x: np.ones(50)) == ["pinned"] * 5
    assert run.findings[-1]["message"].endswith("likewise 45 more of its parameters)")


def test_the_rate_limit_of_one_element():
    run = rehearsal("sgd", 0.1, param={"max_rate": [0.05, 9.0, 9.0]})
    assert run.run(4, bowl(run, 0.1)) == ["rate_limited"]
    assert only(run)["message"].startswith('"x" (element 0) is held back by its max_rate of 0.05')


@pytest.mark.parametrize("rule", ["adam", "amsgrad"])
@pytest.mark.parametrize(("screen", "expected"), [(True, []), (False, ["rate_collapsed"])])
def test_one_spike_collapses_the_rate_only_without_the_screen(rule, screen, expected):
    run = rehearsal(rule, 1e-4, screen=screen)
    run.run(1, bowl(run, 0.1))
    run.driven.step([1e5] * 3)
    assert run.run(5, bowl(run, 0.1)) == expected


@pytest.mark.parametrize(("rule", "gradient", "setting"), [("adagrad", 1.0, "optimizer"), ("adam", 1e-11, "eps")])
def test_a_collapse_names_its_cause(rule, gradient, setting):
    run = rehearsal(rule, 0.001)
    assert run.run(6, lambda x: np.full(3, gradient)) == ["rate_collapsed"]
    assert (only(run)["param"], only(run)["setting"]) == ("x", setting)


def test_a_schedule_that_has_ended_but_not_a_warm_up():
    run = rehearsal(lr=1e-4, schedule={"name": "cosine", "steps": 200, "warmup": 2000})
    run.run(10, bowl(run))
    assert run.first_seen == {}
    assert run.run(2, bowl(run)) == ["rate_collapsed"]
    assert only(run)["setting"] == "schedule"


@pytest.mark.parametrize("sent", [([5.0], 6.25), ([5.0],), ([5.0, -5.0], 6.25)])
def test_a_steady_push_inside_the_dead_zone(sent):
    run = rehearsal(size=len(sent[0]), dead_zone=100.0)
    assert run.run(4, lambda x: (sent[0] + run.noise(0.1), *sent[1:])) == ["dead_zone"]
    assert "inside its dead_zone of 100" in only(run)["message"]
    run.driven.adopt(configured(run.driven.learner.spec, {"dead_zone": 0.0}))
    assert run.run(4, bowl(run)) == []


def test_observations_inside_the_dead_zone():
    run = Rehearsal(spec(1, "rls", dead_zone=100.0))
    assert run.run(4, run.observing(lambda: (regressor := run.noise(), regressor.sum()))) == ["dead_zone"]


@pytest.mark.parametrize(("init", "noise"), [(0.0, 0.0), (0.0, 0.02), (1.0, 0.02)])
def test_a_dead_zone_that_does_its_job_raises_nothing(init, noise):
    run = rehearsal("sgd", 0.01, param={"init": init}, dead_zone=0.2, screen=False)
    run.run(15, bowl(run, noise))
    assert run.first_seen == {}


def test_zeros_are_a_fault_only_while_the_loss_is_high():
    run = rehearsal("sgd", 0.1)
    assert run.run(4, lambda x: (0 * x, 6.25)) == ["zero_gradient"]
    assert run.run(4, bowl(run)) == []
    assert run.run(4, lambda x: (0 * x, 0.0)) == []
    assert run.run(4, lambda x: (0 * x, 0.05)) == ["zero_gradient"]


@pytest.mark.parametrize(("dtype", "expected"), [("float32", ["rounded_away"]), ("float64", [])])
def test_steps_below_the_gap_between_floats_are_found_and_foreseen(dtype, expected):
    run = rehearsal(lr=1e-6, size=1, param={"init": 9.81, "min": 9.7, "max": 9.9, "scale": 0.2}, dtype=dtype)
    assert run.run(4, bowl(run, target=9.75)) == expected
    assert ["lost in rounding" in note for note in advice("a", run.driven.learner.spec)] == [True] * len(expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("init", "floor"), [(0.0, 0.0), (0.0, 5.0), (1.1 + 1e-7, 0.0)])
@pytest.mark.parametrize("lr", [0.05, 0.2])
def test_a_set_that_has_converged_to_its_last_digit_raises_nothing(dtype, init, floor, lr):
    run = rehearsal("sgd", lr, size=1, param={"init": init}, dtype=dtype)
    run.run(15, lambda x: (error := x.astype(float) - 1.1, floor + error[0] ** 2))
    assert run.first_seen == {}


def test_a_long_delay_in_the_loop_swings_slowly():
    run, seen = rehearsal(lr=0.005, size=1), [np.zeros(1)] * 300

    def late(x):
        seen.append(x)
        return seen.pop(0) - 0.5 + run.noise(0.05)

    assert run.run(40, late) == ["oscillating"]
    assert re.search(r"every [5-8] s", only(run)["message"])


@pytest.mark.parametrize("period", [2.5, 4, 10, 20])
@pytest.mark.parametrize("top", [2.0, 0.5])
def test_a_slow_swing_oscillates_until_it_ends(period, top):
    run = rehearsal("sgd", 0.1, size=1, param={"max": top}, rate_hz=100)
    swing = lambda x: x - math.sin(2 * math.pi * run.seconds / period) + run.noise(0.05)  # noqa: E731
    assert "oscillating" in run.run(max(18, 3.5 * period), swing)
    assert run.run(period + 4, bowl(run, 0.05, 0.0)) == []


@pytest.mark.parametrize("seed", range(10, 14))
def test_wandering_about_the_optimum_on_heavy_noise_is_no_swing(seed):
    run = Rehearsal(spec(3, {"name": "sgd", "lr": 0.01}, {"min": -2.0, "max": 2.0}, rate_hz=100), seed)
    run.run(60, bowl(run, 1.0))
    assert run.first_seen == {}


def test_a_slow_swing_that_dies_down_raises_nothing():
    run = rehearsal("sgd", 0.1, size=1, rate_hz=100)
    run.run(30, lambda x: x - math.exp(-run.seconds / 6) * math.sin(2 * run.seconds))
    assert run.first_seen == {}


def test_a_set_that_was_frozen_on_purpose_has_no_finding():
    run = rehearsal()
    run.driven.command(CommandKind.FREEZE)
    assert (run.run(3, bowl(run)), run.activity) == ([], "frozen")


def test_a_trip_gives_the_limit_and_the_good_level_each_under_its_own_name():
    run = rehearsal(guard={"ratio": 4.0})
    run.run(10, lambda x: (x - 1, 0.5))
    assert run.run(5, lambda x: (x - 1, 50.0)) == ["guard_tripped"] and run.activity == "tripped"
    limit, level = map(float, re.search(r"above ([\d.]+), .* good level of ([\d.]+)", only(run)["message"]).groups())
    assert (limit, level) == pytest.approx((2.0, 0.5), rel=0.05)


@pytest.mark.parametrize(
    ("guard", "loss"), [({"ratio": 4.0}, 0.5), ({"ratio": 2.0}, -3.0), ({"ratio": 9.0, "max_loss": 2.0}, 0.5)]
)
def test_the_guards_limit_is_the_one_at_which_it_then_trips(guard, loss):
    run = rehearsal(guard=guard)
    run.run(10, lambda x: (x - 1, loss))
    watching = overview(run.capture)["guard"]["limit"]
    assert run.run(5, lambda x: (x - 1, 50.0)) == ["guard_tripped"]
    assert watching == pytest.approx(run.driven.record("trip")["limit"], abs=0.05)


@pytest.mark.parametrize("lr", [2.0, 2.5])
def test_a_step_too_long_oscillates(lr):
    run = rehearsal("sgd", lr)
    assert run.run(6, bowl(run)) == ["oscillating"]
    assert f"turns every step; lower lr (now {lr:g})" in only(run)["message"]


def test_a_delay_in_the_loop_oscillates():
    run, seen = rehearsal(lr=0.05, size=1), [np.zeros(1)] * 20

    def late(x):
        seen.append(x)
        return seen.pop(0) - 1 + run.noise(0.05)

    assert run.run(5, late) == ["oscillating"]


@pytest.mark.parametrize(
    ("loss", "rising"),
    [
        (lambda t: 1 + 0.1 * t, True),
        (lambda t: math.exp(t), True),
        (lambda t: t - 8, True),
        (lambda t: 1.1 + math.cos(t), False),
        (lambda t: 1 + 50 * math.exp(6 - t) * (t > 6), False),
        (lambda t: 1.0 if t < 1 else 1e-30 * math.exp(t), False),
    ],
    ids=["linear", "exponential", "negative", "periodic", "disturbance", "rounding"],
)
def test_only_a_steady_climb_is_a_rising_loss(loss, rising):
    run = rehearsal(rate_hz=20)
    run.run(20, lambda x: (x - 1, loss(run.seconds)))
    assert list(run.first_seen) == ["loss_rising"] * rising


def test_a_slow_sender_is_not_silent_but_one_that_stops_is():
    run = rehearsal(rate_hz=20)
    run.run(15, bowl(run), every=100)
    run.first_seen.clear()
    run.run(20, bowl(run), every=100)
    assert run.first_seen == {}
    assert run.run(16) == ["no_gradients"]
    run.driven.command(CommandKind.FREEZE)
    assert run.run(1) == []


@pytest.mark.parametrize("reason", [Reason.STALE, Reason.OUTDATED])
def test_refusals_that_normal_use_causes_count_only_when_they_are_many_and_last(reason):
    run = rehearsal()
    run.run(2, bowl(run))
    run.traffic["answers"][reason] += 5
    assert run.run(1, bowl(run)) == []
    for _ in range(8):
        run.traffic["answers"][reason] += 100
        run.run(0.5, bowl(run))
    assert f"refused as {reason.name.lower()}" in only(run)["message"]
    assert run.run(6, bowl(run)) == []


def test_a_few_missed_deadlines_are_not_a_finding():
    run = rehearsal()
    run.traffic["missed"] += 10
    assert run.run(1, bowl(run)) == []
    run.traffic["missed"] += 100
    assert run.run(1, bowl(run)) == ["deadlines_missed"]
    assert run.run(6, bowl(run)) == []


@pytest.mark.parametrize("seed", range(3))
def test_steady_noise_on_a_slow_set_is_no_rising_loss(seed):
    run = Rehearsal(spec(1, {"name": "sgd", "lr": 0.01}, rate_hz=10, screen=False), seed)
    for _ in range(60):  # a command drops the windows, and the first few are the easiest to mistake for a climb
        run.driven.command(CommandKind.ASSIGN, "x", values=[0.0])
        run.run(6, bowl(run, 0.1, target=0.0))
    assert "loss_rising" not in run.first_seen


def test_a_climb_shows_through_noise():
    run = rehearsal(rate_hz=100)
    run.run(20, lambda x: (x - 1, math.exp(run.seconds / 5) * run.noise()[0] ** 2))
    assert list(run.first_seen) == ["loss_rising"]


def garbled(run, is_garbage):
    def rows():
        regressor = run.noise()
        return regressor, regressor.sum() + run.noise(0.1)[0] + is_garbage() * run.random.uniform(-1e4, 1e4)

    return run.observing(rows)


@pytest.mark.parametrize("optimizer", ["rls", "nlms"])
@pytest.mark.parametrize("share", [0.05, 0.4])
def test_a_sensor_that_goes_bad_is_named_until_it_is_repaired(optimizer, share):
    run = Rehearsal(spec(3, optimizer, {"min": -5.0, "max": 5.0}))
    assert run.run(5, garbled(run, lambda: False)) == []
    assert "bad_sensor" in run.run(4, garbled(run, lambda: run.random.random() < share))
    for _ in range(20):
        assert "bad_sensor" in run.run(0.5, garbled(run, lambda: run.random.random() < share))
    assert run.driven.output == pytest.approx(1.0, abs=0.15)
    assert share / 3 < run.watched.recent.means["screened_share"]["spike"] < 1.5 * share
    assert run.run(15, garbled(run, lambda: False)) == []
    assert "spike" not in run.watched.recent.means["screened_share"]


def test_a_rare_spike_or_one_burst_is_no_bad_sensor():
    run = Rehearsal(spec(3, "nlms", {"min": -5.0, "max": 5.0}))
    run.run(20, garbled(run, lambda: run.ticks % 600 == 599 or 2090 < run.ticks < 2110))
    assert "bad_sensor" not in run.first_seen and run.driven.screened["spike"] > 5
