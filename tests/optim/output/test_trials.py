"""Trials and shadow sets in the learner alone, on a clock that the test moves."""

import math

import numpy as np
import pytest
from pytest import approx

from adaptd.optim.commands import Command
from adaptd.optim.commands.apply import CommandKind, CommandResult
from adaptd.optim.output.trial import Ending
from adaptd.optim.state.parts import State
from adaptd.protocol.frames import Reason
from adaptd.schema.changes import configured
from tests.optim.support import pair

SLOW = {"max_rate": 10.0}
GUARD = {"ratio": 3.0, "smooth_s": 0.05, "for_s": 0.05}


def assignment(s, values):
    return s.learner.assign_command((), np.array(values, s.learner.dtype))


def begin(s, values, seconds=5.0):
    return s.learner.apply(assignment(s, values).but(trial_id=1, trial_ns=round(seconds * 1e9)), s.now)


def ending(s):
    return Ending(s.record("trial")["ending"])


def feed(s, truth, count, seed=0):
    rng = np.random.default_rng(seed)
    for row in rng.normal(size=(count, 2)):
        s.wait(0.01)
        reason = s.observe(row, row @ truth + 0.01 * rng.normal())
    return reason


def configure(s, **changes):
    return s.adopt(configured(s.learner.spec, changes))


@pytest.mark.parametrize("optimizer", ["rls", {"name": "adam", "lr": 0.01}])
@pytest.mark.parametrize("shadow", [False, True])
def test_going_back_restores_all_that_was_known(optimizer, shadow):
    s = pair(optimizer, shadow=shadow, guard={"max_loss": 1e9})
    feed(s, [1, 2], 100)
    before = State(s.learner.state_layout, s.learner.state.block.copy())
    begin(s, [7, -7])
    assert feed(s, [3, 3], 100) == Reason.ACCEPTED and s.output.tolist() == [7, -7]
    s.wait(4.0)
    assert ending(s) == Ending.TIME
    changed = {name for name, part in before.arrays.items() if part.tobytes() != s.learner.state.arrays[name].tobytes()}
    assert changed <= {"progress", "stamps", "ramp", "origin", "trial", "trial_levels", "before_trial"}


def test_a_resume_during_a_trial_teaches_the_estimator_none_of_its_values():
    tried, untried = pair("rls"), pair("rls")
    for s in (tried, untried):
        feed(s, [1, 2], 100)
        s.command(CommandKind.FREEZE, "b")
    begin(tried, [7, tried.output[1]], 1.0)
    for s in (tried, untried):
        s.command(CommandKind.RESUME)
        s.wait(2.0)
        feed(s, [1, 2], 5, seed=1)
    assert tried.output.tolist() == untried.output.tolist() and tried.std.tolist() == untried.std.tolist()


def test_it_travels_in_a_straight_line_and_turns_back_at_its_deadline_whenever_that_is_noticed():
    watched, unwatched = (pair(a=SLOW, b=SLOW) for _ in range(2))
    for s in (watched, unwatched):
        begin(s, [10, 2], 2.0)
    path = np.array([watched.wait(0.05) for _ in range(50)])
    assert path[:, 1] == approx(path[:, 0] / 5) and path[30].tolist() == [10, 2] and path[-1] == approx([5, 1])
    unwatched.wait(2.5)
    assert watched.learner.state.block.tobytes() == unwatched.learner.state.block.tobytes()


@pytest.mark.parametrize("after", [0.5, 2.0, 5.5])
def test_a_freeze_never_stops_on_a_trials_values(after):
    s = pair(a=SLOW, b=SLOW)
    begin(s, [10, 2])
    s.wait(after)
    s.command(CommandKind.FREEZE)
    assert s.wait(2.0).tolist() == [0, 0] and s.progress["frozen"]


def test_the_guard_judges_a_trial_by_the_sets_own_level_even_on_the_way_there():
    s = pair("rls", SLOW, SLOW, guard=GUARD)
    feed(s, [1, 2], 300)
    own, std = s.estimate, s.std
    begin(s, [90, 2], 60.0)
    assert feed(s, [1, 2], 50) == Reason.FROZEN and ending(s) == Ending.GUARD and s.output[0] < 5
    assert s.wait(1.0).tolist() == own.tolist() and s.std.tolist() == std.tolist()
    assert begin(s, [1, 1]) == CommandResult.GUARD_TRIPPED


def test_a_good_trial_teaches_the_guard_nothing():
    s = pair(guard=GUARD)
    for loss, values in ((1.0, None), (0.6, [5, 5]), (1.0, None)):
        if values:
            begin(s, values, 1.0)
        for _ in range(99):
            s.step([0, 0], loss, after=0.01)
        s.wait(0.02)
    assert s.record("levels")["good_level"] == approx(1) and not s.learner.state.arrays["good"].any()


def test_failures_add_up_over_short_trials():
    s = pair(guard=GUARD)
    for _ in range(14):
        begin(s, [5, 5])
        s.step([0, 0], math.nan, after=0.01)
        s.learner.apply(Command(CommandKind.END_TRIAL, ending=Ending.CLIENT), s.now)
    assert s.tripped and s.output.tolist() == [0, 0]


def test_settings_that_change_on_the_way_back_take_none_of_a_trials_values():
    s = pair("rls", SLOW, SLOW)
    begin(s, [10, 2], 2.0)
    s.wait(2.1)
    configure(s, shadow=True, guard=GUARD)
    assert s.wait(1.0).tolist() == s.learner.state.arrays["good"].tolist() == [0, 0]


@pytest.mark.parametrize("optimizer", ["rls", "nlms", {"name": "sgd", "lr": 0.05}])
@pytest.mark.parametrize("limit", [{}, {"max_rate": 0.1}])
def test_a_shadow_set_learns_as_a_live_one_without_a_rate_limit_and_publishes_none_of_it(optimizer, limit):
    shadow, live = pair(optimizer, limit, limit, shadow=True), pair(optimizer)
    for s in (shadow, live):
        feed(s, [1, 2], 200)
    assert shadow.learner.state.candidate == approx(live.output) and live.output == approx([1, 2], abs=0.05)
    assert shadow.output.tolist() == [0, 0] and shadow.record("ramp")["version"] == 0


def test_both_losses_are_of_the_same_rows_before_learning_from_them():
    s = pair({"name": "sgd", "lr": 0.5}, shadow=True)
    losses = []
    for target in (2.0, 3.0):
        s.observe([1, 0], target)
        losses.append((s.progress["loss"], s.progress["candidate_loss"]))
    assert losses == [(4, 4), (9, 1)]
    assert (s.progress["loss_sum"], s.progress["candidate_loss_sum"]) == (13, 5)


@pytest.mark.parametrize("clock", ["wall", "steps"])
@pytest.mark.parametrize("limit", [{}, {"max_rate": 1.0}])
def test_leaving_shadow_goes_straight_to_the_candidate_with_all_that_is_known(limit, clock):
    s = pair("rls", limit, limit, shadow=True, clock=clock)
    feed(s, [1, 2], 100)
    candidate, std = s.estimate, s.std
    configure(s, shadow=False)
    assert s.wait(0.5) == approx(candidate * 0.5 / candidate[1] if limit and clock == "wall" else candidate)
    assert s.wait(2.0).tolist() == candidate.tolist() and s.std.tolist() == std.tolist()
    assert s.record("ramp")["version"] > 0


def test_in_shadow_the_guard_lets_the_candidate_learn_a_change_and_undoes_a_bad_promotion():
    s = pair("rls", shadow=True, guard=GUARD)
    feed(s, [0, 0], 100)
    feed(s, [1, 2], 600)
    assert not s.tripped and s.estimate == approx([1, 2], abs=0.05)
    s.learner.apply(s.learner.promote_command(()), s.now)
    assert s.output == approx([1, 2], abs=0.05)
    feed(s, [-5, -5], 50)
    assert s.tripped and s.output.tolist() == [0, 0] and s.estimate.any()


def test_a_candidate_can_be_tried_although_a_change_has_made_the_published_values_bad():
    s = pair("rls", {"max_rate": 1.0}, {"max_rate": 1.0}, shadow=True, guard={**GUARD, "smooth_s": 0.5, "for_s": 0.5})
    feed(s, [0, 0], 300)
    feed(s, [1, 2], 600)
    s.learner.apply(s.learner.promote_command(()).but(trial_id=1, trial_ns=10**10), s.now)
    feed(s, [1, 2], 300)
    assert ending(s) == Ending.NONE and s.output == approx([1, 2], abs=0.05)
