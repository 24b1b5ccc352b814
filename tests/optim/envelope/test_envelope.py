import math

import numpy as np
import pytest
from pytest import approx

from adaptd import Invalid
from adaptd.optim import Optimizer
from adaptd.optim.commands.apply import CommandKind, CommandResult
from adaptd.protocol.frames import Reason
from adaptd.schema.changes import configured
from tests.optim.support import Driven, not_finite, pair
from tests.support import spec

MOMENTUM = {"name": "momentum", "lr": 1, "momentum": 0.5}


def test_momentum_is_zeroed_at_a_bound_and_only_there():
    s = pair(MOMENTUM, a={"max": 1.0})
    s.step([-4, -4])
    s.step([0.25, 0.25])
    assert s.output.tolist() == [0.75, 5.75]


def test_momentum_survives_the_rate_limit():
    s = pair(MOMENTUM, a={"max_rate": 100.0, "max": 3.0}, clock="steps")
    s.step([-4, 0])
    s.step([0, 0])
    assert s.output[0] == approx(2.0)


def test_float32_values_stay_inside_the_bounds_as_written():
    x = Optimizer(np.zeros(2, "float32"), "sgd", lr=1, min=-0.1, max=0.1).step([1, -1])
    assert -0.1 <= float(x[0]) < -0.0999999
    assert 0.0999999 < float(x[1]) <= 0.1


@pytest.mark.parametrize("rule", ["sgd", "adam", "adadelta"])
def test_scale_is_a_change_of_units(rule):
    scale = np.array([100.0, 0.01])
    declared, unit = Optimizer(scale.copy(), rule, scale=scale), Optimizer(np.ones(2), rule)
    for g in np.random.default_rng(0).normal(size=(20, 2)):
        np.testing.assert_allclose(declared.step(g / scale), unit.step(g) * scale, rtol=1e-12)


def test_clip_norm_shortens_the_scaled_gradient_of_what_is_not_frozen():
    s = pair(a={"scale": 3.0}, b={"scale": 4.0}, clip_norm=1.0)
    s.step([1, 1])
    assert s.output == approx([-3 * 0.6, -4 * 0.8])
    s.command(CommandKind.FREEZE, "b")
    s.step([-0.1, 1e6])
    assert s.output == approx([-1.8 + 0.9, -3.2])


def test_a_dead_zone_holds_the_value_its_moments_and_its_count():
    s = pair({"name": "adamw", "lr": 0.1}, a={"init": 1.0}, b={"dead_zone": 0.0}, dead_zone=0.5, leak=1.0)
    s.step([1, 1], after=0.01)
    value, moment = s.output[0], s.learner.state.arrays["first"][0]
    s.step([0.4, 0.4], after=0.01)
    assert (s.output[0], s.learner.state.arrays["first"][0]) == (value, moment)
    assert s.learner.state.arrays["ages"]["t"].tolist() == [1, 2]


def test_leak_pulls_towards_init_by_time_and_a_pause_counts_as_a_second():
    s = pair(a={"init": 10.0}, leak=0.5)
    s.step([-4, 0])
    s.step([0, 0], after=0.2)
    assert s.output[0] == approx(10 + 4 * math.exp(-0.1))
    assert s.wait(60)[0] == approx(10 + 4 * math.exp(-0.1))
    s.step([0, 0])
    assert s.output[0] == approx(10 + 4 * math.exp(-0.6))


@pytest.mark.parametrize(("pause", "lead"), [(0.001, 0.02), (0.25, 0.5), (30, 2.0)])
def test_a_step_leads_the_output_by_the_time_since_the_last(pause, lead):
    s = pair(a={"max_rate": 2.0})
    s.wait(pause)
    s.step([-50, -50])
    assert s.estimate == approx([lead, 50])
    assert s.wait(lead / 4) == approx([lead / 2, 50])
    assert s.wait(10) == approx([lead, 50])


def test_a_second_sender_does_not_cancel_the_lead_of_the_first():
    s = pair(a={"max_rate": 2.0})
    s.wait(0.5)
    s.step([-50, 0])
    s.step([0, 0], after=1e-6)
    s.step([-50, 0], after=1e-6)
    assert s.wait(10)[0] == approx(1.0)


def test_a_float32_ramp_arrives_far_out_in_an_unbounded_range():
    s = pair(a={"max": math.inf, "max_rate": 0.005}, dtype="float32")
    s.command(CommandKind.ASSIGN, values=[2000, 0], immediate=True)
    s.command(CommandKind.ASSIGN, values=[2000.001, 0])
    assert [s.wait(0.01)[0] for _ in range(40)][-1] == np.float32(2000.001)


def test_time_spent_frozen_does_not_leak():
    s = pair(leak=0.5)
    s.step([-10, 0])
    s.command(CommandKind.FREEZE)
    s.wait(5)
    s.command(CommandKind.RESUME)
    s.step([0, 0])
    assert s.output[0] == 10


def test_gradients_in_the_dead_zone_do_not_use_up_the_schedule():
    s = pair(dead_zone=0.5, schedule={"name": "cosine", "steps": 10})
    for _ in range(20):
        s.step([0.1, 0.1])
    assert s.record("stamps")["stepped_at"] == 0
    s.step([-1, 0])
    assert s.output[0] == 1


def test_a_new_scale_restarts_only_that_parameters_moments():
    changed, steady = (pair("adam", schedule={"name": "exponential", "half_life": 1}) for _ in range(2))
    for s in (changed, steady):
        s.step([1, 2])
    changed.adopt(configured(changed.learner.spec, {"params": {"b": {"scale": 2.0}}}))
    for s in (changed, steady):
        s.step([3, -1])
    assert changed.output[0] == steady.output[0]
    assert changed.learner.state.arrays["ages"]["t"].tolist() == [2, 1]


def test_a_flood_of_float32_steps_neither_stalls_nor_hurries_the_output():
    s = pair(a={"init": 64.0, "max_rate": 0.1}, dtype="float32")
    for _ in range(20_000):
        s.step([-1, 0], after=5e-6)
    assert 0.5 * 0.01 <= s.output[0] - 64 <= 0.01


def test_the_version_changes_only_with_the_values():
    s = pair(a={"max": 1.0})
    versions = []
    for g in ([0, 0], [-5, 0], [-5, 0], [0, 1e-3]):
        s.step(g)
        versions.append(s.record("ramp")["version"])
    s.command(CommandKind.ASSIGN, values=s.output)
    assert [*versions, s.record("ramp")["version"]] == [0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("dtype", "gradient", "reason"),
    [
        ("float64", [1, math.nan], Reason.NON_FINITE),
        ("float32", [-math.inf, 1], Reason.NON_FINITE),
        ("float32", [2e15, 0], Reason.TOO_LARGE),
        ("float32", [0, 2e13], Reason.TOO_LARGE),
        ("float64", [2e150, 0], Reason.TOO_LARGE),
        ("float64", [1e308, 1e308], Reason.TOO_LARGE),
    ],
)
def test_a_refused_gradient_changes_nothing(dtype, gradient, reason):
    s = pair("adam", b={"scale": 100.0}, dtype=dtype, clip_norm=1.0, batch=2)
    s.step([1, 1], loss=1)
    before = s.learner.state.block.tobytes()
    assert s.step(gradient, loss=2, after=0.1) == reason
    assert s.learner.state.block.tobytes() == before


def test_freezing_stops_steps_decay_and_leak_and_resuming_clears_momentum():
    s = pair(MOMENTUM, leak=1.0)
    s.step([-1, -1])
    s.command(CommandKind.FREEZE, "a")
    s.step([-1, -1], after=0.5)
    assert s.output[0] == 1
    s.command(CommandKind.FREEZE)
    assert s.step([1, 1]) == Reason.FROZEN
    held = s.output
    s.command(CommandKind.RESUME)
    s.step([0, 0])
    assert s.output.tolist() == held.tolist()


def test_freezing_stops_an_output_that_was_catching_up():
    s = pair(a={"max_rate": 1.0})
    s.wait(1)
    s.step([-50, 0])
    s.wait(0.25)
    s.command(CommandKind.FREEZE)
    assert s.wait(5)[0] == approx(0.25)


def test_an_assignment_takes_a_straight_line_and_gradients_are_refused_until_it_arrives():
    s = pair(MOMENTUM, a={"max_rate": 2.0})
    s.step([-1, -1], after=100)
    s.command(CommandKind.ASSIGN, values=[3, 7])
    assert s.output.tolist() == [0, 1]
    assert s.wait(0.25) == approx([0.5, 2])
    assert s.step([0, 0]) == Reason.SETTLING
    assert s.step([0, 0], after=2) == Reason.ACCEPTED
    assert s.output.tolist() == [3, 7]


def test_a_frozen_set_still_ramps_to_assigned_values():
    s = pair(a={"max_rate": 2.0})
    s.command(CommandKind.FREEZE)
    s.command(CommandKind.ASSIGN, values=[3, 0])
    assert s.wait(2)[0] == 3


@pytest.mark.parametrize(("names", "expected"), [((), [1, 2]), (("a",), [1, 6]), (("b",), [3, 2])])
def test_freezing_stops_an_assignment_on_its_way(names, expected):
    s = pair(a={"max_rate": 2.0})
    s.command(CommandKind.ASSIGN, values=[3, 6])
    s.wait(0.5)
    s.command(CommandKind.FREEZE, *names)
    assert s.wait(5) == approx(expected)


def test_a_parameter_that_is_frozen_while_another_settles_stops_catching_up():
    s = pair(a={"max_rate": 1.0}, b={"max_rate": 1.0})
    s.step([0, -50], after=1)
    s.command(CommandKind.ASSIGN, "a", values=[1, 0])
    s.wait(0.25)
    s.command(CommandKind.FREEZE, "b")
    assert s.wait(5) == approx([1, 0.25])


def test_single_elements_can_be_frozen_and_resumed():
    s = Driven(spec(4, MOMENTUM, {"shape": [2, 2]}, clip_norm=10.0))
    s.command(CommandKind.FREEZE, "x[0, 1]", "x[1]")
    s.step([-1, -1e6, -1, -1])
    assert s.output.tolist() == [1, 0, 0, 0]
    s.command(CommandKind.RESUME, "x[1, 0]")
    s.step([0, -1, -1, -1])
    assert s.output.tolist() == [1.5, 0, 1, 0]
    s.command(CommandKind.FREEZE, "x[0,0]", "x[1,0]")
    assert s.step([1, 1, 1, 1]) == Reason.FROZEN
    with pytest.raises(Invalid, match=r'no element "x\[2\]"; "x" has shape \(2, 2\)'):
        s.command(CommandKind.FREEZE, "x[2]")


@pytest.mark.parametrize("rule", ["momentum", "nesterov"])
@pytest.mark.parametrize("share", [0, 0.1])
def test_a_lower_lr_slows_the_velocity_too(rule, share):
    slowed, steady = (pair({"name": rule, "lr": 1e-3}) for _ in range(2))
    for s in (slowed, steady) * 100:
        s.step([-1, -1])
    start = slowed.output
    slowed.adopt(configured(slowed.learner.spec, {"lr": 1e-3 * share}))
    for s in (slowed, steady) * 20:
        s.step([-1, -1])
    assert slowed.output - start == approx(share * (steady.output - start))


@pytest.mark.parametrize("clock", ["wall", "steps"])
def test_a_slow_sender_moves_its_element_as_if_alone_beside_a_fast_one_that_sends_zeros_for_it(clock):
    s = Driven(spec(2, param={"max_rate": 0.2}, rate_hz=1000, clock=clock))
    for tick in range(1, 5001):
        s.step([0, -0.1] if tick % 500 == 0 else [-1e-5, 0], after=1e-3)
    assert s.estimate == approx([0.0499, 1.0], rel=0.01)


def test_reading_the_output_changes_no_later_bit():
    ends = []
    for reads in (0, 7):
        s, random = pair("adam", a={"max_rate": 0.01}, b={"max_rate": 0.3}, leak=0.2), np.random.default_rng(0)
        for step, gradient in enumerate(random.normal(1, 1, (200, 2))):
            arrival = s.now + int(random.integers(10**6, 10**8))
            for moment in np.linspace(s.now, arrival, reads, dtype=int).tolist():
                s.now = moment
                s.wait(0)
            s.now = arrival
            s.command(CommandKind.ASSIGN, "a", values=[0.003, 0]) if step % 50 == 0 else s.step(gradient)
        ends.append((s.wait(0.01).tolist(), s.learner.state.block.tobytes()))
    assert ends[0] == ends[1]


@pytest.mark.parametrize(("settings", "flags"), [({}, {"immediate": True}), ({"clock": "steps"}, {})])
def test_an_assignment_acts_at_once_if_immediate_or_on_the_steps_clock(settings, flags):
    s = pair(a={"max_rate": 2.0}, **settings)
    s.command(CommandKind.ASSIGN, "a", values=[3, 9], **flags)
    assert s.output.tolist() == [3, 0]
    assert s.step([0, 0]) == Reason.ACCEPTED


def test_an_assignment_drops_a_partial_batch():
    s = pair(batch=2)
    s.step([50, 50])
    s.command(CommandKind.ASSIGN, "a", values=[1, 0])
    s.step([1, 1])
    s.step([1, 1])
    assert s.output.tolist() == [0, -1]


@pytest.mark.parametrize("rule", ["adam", "amsgrad", "adadelta", "adagrad"])
def test_after_a_reset_the_set_learns_as_a_new_one(rule):
    used, new = (pair(rule, schedule="inverse_sqrt") for _ in range(2))
    for g in ([9, -3], [1, 1]):
        used.step(g)
    used.command(CommandKind.RESET)
    for s in (used, new):
        s.step([1, 2])
        s.step([-3, 1])
    assert used.output.tolist() == new.output.tolist()


def test_the_steps_clock_ignores_real_time():
    paths = []
    for pause in (1e-6, 3.0):
        s = pair(a={"max_rate": 2.0}, leak=0.3, clock="steps")
        paths.append([(s.step([-1, -1], after=pause), s.wait(pause).tolist()) for _ in range(5)])
    assert paths[0] == paths[1]
    assert paths[0][-1][1][0] == approx(0.1)


def test_new_settings_carry_on_from_the_old():
    changed, steady = pair("adam"), pair("adam")
    for s in (changed, steady):
        s.step([1, 2])
    assert changed.adopt(configured(changed.learner.spec, {"params": {"a": {"max_rate": 1e3}}})) == CommandResult.DONE
    for s in (changed, steady):
        s.step([3, -1], after=0.1)
    assert changed.wait(0.01).tolist() == steady.output.tolist()


def test_new_bounds_may_not_make_the_output_jump():
    s = pair()
    s.step([-5, 0])
    assert s.adopt(configured(s.learner.spec, {"params": {"a": {"max": 4.0}}})) == CommandResult.OUTSIDE_BOUNDS
    assert s.output[0] == 5


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_infinite_bounds_still_keep_values_finite(dtype):
    limits = {"min": -math.inf, "max": math.inf, "scale": 1e12}
    s = Driven(spec(1, {"name": "nesterov", "lr": 1e6}, limits, dtype=dtype))
    for _ in range(50):
        assert s.step([900.0 if dtype == "float32" else 9e137]) == Reason.ACCEPTED
    assert not_finite(s.learner.state) == []
