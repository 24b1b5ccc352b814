import math

import numpy as np
import pytest

from adaptd.optim.commands.apply import CommandKind, CommandResult
from adaptd.optim.guard.trips import Trip
from adaptd.protocol.frames import Reason
from tests.optim.support import pair

QUICK = {"smooth_s": 0.05, "for_s": 0.2}


def run(s, seconds, loss, gradient=(0, 0)):
    """At 100 Hz. Returns the seconds until the guard tripped, if it did."""
    for step in range(round(seconds * 100)):
        assert s.step(gradient, loss(step / 100) if callable(loss) else loss, after=0.01) == Reason.ACCEPTED
        if s.tripped:
            return step / 100
    return None


@pytest.mark.parametrize("clock", ["wall", "steps"])
@pytest.mark.parametrize(("limit", "cause"), [({"max_loss": 5.0}, Trip.MAX_LOSS), ({"ratio": 5.0}, Trip.RATIO)])
def test_it_goes_back_to_good_values_and_stays_frozen_until_cleared(limit, cause, clock):
    s = pair(guard={**limit, **QUICK}, clock=clock)
    assert run(s, 2, 1.0, [-0.01, 0]) is None
    assert 0.19 <= run(s, 2, 100.0, [-0.5, 0]) <= 0.25
    assert s.tripped == cause
    assert 1.7 <= s.output[0] <= 2.0
    assert s.step([0, 0], 1.0) == Reason.FROZEN
    assert s.command(CommandKind.RESUME) == CommandResult.GUARD_TRIPPED
    assert s.command(CommandKind.RESUME, clear_guard=True) == CommandResult.DONE
    assert run(s, 1, 1.0) is None


def test_the_way_back_keeps_to_max_rate():
    s = pair(a={"max_rate": 10.0}, guard={"max_loss": 5.0, **QUICK})
    run(s, 1, 1.0)
    run(s, 1, 100.0, [-1, 0])
    worst = s.output[0]
    assert worst > 1.5
    assert s.wait(0.1)[0] == pytest.approx(worst - 1)
    assert s.wait(1)[0] == 0


def test_a_slow_drift_does_not_pass_for_good_values():
    s = pair(guard={"max_loss": 50.0, **QUICK})
    run(s, 1, 1.0)
    assert run(s, 10, lambda t: 1 + 10 * t, [-0.1, 0]) > 4.9
    assert s.output[0] < 2


def test_what_was_learned_after_a_disturbance_counts_as_good():
    s = pair(guard={"max_loss": 5.0, **QUICK})
    run(s, 1, 1e-6)
    assert run(s, 0.05, 20.0, [-1, 0]) is None
    run(s, 1, 0.1)
    assert run(s, 1, 100.0, [-1, 0])
    assert s.output[0] == 5


def test_a_short_spike_or_one_outlier_after_a_pause_does_not_trip_it():
    s = pair(guard={"max_loss": 5.0, "ratio": 5.0, "smooth_s": 0.02, "for_s": 0.3})
    run(s, 1, 1.0)
    assert run(s, 0.1, 50.0) is None
    assert run(s, 1, 1.0) is None
    s.step([0, 0], 50.0, after=60)
    assert run(s, 1, 1.0) is None


def test_a_loss_that_starts_at_zero_or_is_negative_does_not_trip_the_ratio():
    assert run(pair(guard={"ratio": 3.0, **QUICK}), 3, lambda t: min(t * 50, 1.0)) is None
    assert run(pair(guard={"ratio": 3.0, **QUICK}), 3, lambda t: -5 + 0.1 * math.sin(40 * t)) is None


@pytest.mark.parametrize("loss", [math.nan, math.inf])
def test_it_needs_a_finite_loss(loss):
    assert pair(guard={"max_loss": 1.0}).step([1, 1], loss) == Reason.NO_LOSS


def test_an_assignment_is_the_new_baseline():
    s = pair(guard={"max_loss": 5.0, **QUICK})
    run(s, 2, 1.0, [-0.01, 0])
    s.command(CommandKind.ASSIGN, "a", values=[40, 0])
    assert run(s, 1, 100.0, [-0.1, 0])
    assert s.output[0] == 40


def test_a_parameter_that_was_frozen_by_hand_stays_where_it_is():
    s = pair(guard={"max_loss": 5.0, **QUICK})
    run(s, 0.1, 100.0, [-1, -1])
    s.command(CommandKind.FREEZE, "b")
    run(s, 1, 100.0, [-1, -1])
    assert s.output.tolist() == [0, 10]


@pytest.mark.parametrize("clock", ["wall", "steps"])
@pytest.mark.parametrize(
    ("gradient", "loss"), [([1, 1], math.inf), ([1, 1], math.nan), ([math.nan, 1], 1.0), ([1e200, 1], 1.0)]
)
def test_a_loop_that_has_diverged_trips_it_although_its_inputs_are_refused(gradient, loss, clock):
    s = pair(guard={"max_loss": 5.0, **QUICK}, clock=clock)
    run(s, 1, 1.0)
    run(s, 0.05, 4.0, [-1, 0])
    reasons = [s.step(gradient, loss, after=0.01) for _ in range(25)]
    assert 19 <= reasons.index(Reason.FROZEN) <= 21 and Reason.ACCEPTED not in reasons
    assert s.tripped == Trip.NOT_FINITE and s.output[0] == 0


@pytest.mark.parametrize("limit", [{"max_loss": 5.0}, {"ratio": 5.0}])
@pytest.mark.parametrize("timing", [{}, QUICK])
@pytest.mark.parametrize("outlier", [1e9, 1e200, math.inf])
def test_one_huge_loss_does_not_trip_it(limit, timing, outlier):
    s = pair(guard={**limit, **timing})
    run(s, 5, 1.0)
    s.step([0, 0], outlier, after=0.01)
    assert run(s, 5, lambda t: 1 + 0.9 * math.sin(30 * t)) is None


def test_huge_losses_that_keep_coming_trip_it():
    s = pair(guard={"max_loss": 5.0})
    assert run(s, 60, lambda t: 1e4 if round(100 * t) % 20 == 0 else 0.1)


@pytest.mark.parametrize("timing", [{}, QUICK])
@pytest.mark.parametrize("at_rest", [0.0, 1e-6, 0.05])
def test_work_after_a_rest_does_not_trip_the_ratio_but_worse_work_does(timing, at_rest):
    s = pair(guard={"ratio": 3.0, **timing})
    for working_s in (5, 3.3, 4.6, 3.9):
        assert run(s, working_s, lambda t: 1 + 0.2 * math.sin(30 * t)) is None
        assert run(s, 10, at_rest) is None
    assert run(s, 10, 5.0)


def test_a_loss_that_learning_brought_down_is_the_new_good_level():
    s = pair(guard={"ratio": 3.0})
    run(s, 20, lambda t: math.exp(-t / 3), [-0.01, 0])
    assert run(s, 10, 0.1)


@pytest.mark.parametrize("limit", [{"max_loss": 5.0}, {"ratio": 5.0}])
def test_after_a_rest_it_goes_back_to_values_that_were_proved_in_motion(limit):
    s = pair(guard=limit)
    run(s, 10, 1.0)
    run(s, 60, 1e-4, [-0.002, 0])
    assert s.output[0] == pytest.approx(12)
    assert run(s, 10, 100.0)
    assert s.output[0] == 0


@pytest.mark.parametrize("working_s", [2, 5, 8])
def test_a_rest_while_the_loss_is_still_falling_does_not_trip_the_ratio(working_s):
    s = pair(guard={"ratio": 3.0})
    run(s, working_s, lambda t: 1 + 30 * math.exp(-t / 2))
    assert run(s, 10, 1e-4) is None and run(s, 10, 1.0) is None


@pytest.mark.parametrize("working_s", [0, 3, 5])
def test_a_rest_that_the_rows_show_does_not_trip_the_ratio(working_s):
    s, random = pair("rls", guard={"ratio": 4.0}), np.random.default_rng(0)
    for seconds, moving in ((working_s, 1), (10, 0), (10, 1)):
        for t in np.arange(100 * seconds) / 100:
            row = [moving * math.sin(2 * t), 1.0]
            assert (
                s.observe(row, 3 * row[0] + 1 + random.normal(0, 0.005 + 0.1 * moving), after=0.01) == Reason.ACCEPTED
            )
