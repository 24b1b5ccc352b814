"""When a value is trusted, and what the word to expect a change does."""

import math

import numpy as np
import pytest
from pytest import approx

from adaptd.optim.commands.apply import CommandKind
from adaptd.protocol.errors import Invalid
from adaptd.protocol.frames import Reason
from benchmarks.population import trust
from benchmarks.population.problems import draw
from tests.optim.support import Driven

RATE_HZ, NOISE = 200, 0.05


class Arm(Driven):
    """A payload and a friction, whose regressors are smooth and far from independent."""

    def __init__(self, payload=None, **settings):
        params = {"payload": {"init": 0.5, "min": 0.0, "max": 5.0, **(payload or {})}}
        params["friction"] = {"init": 1.0, "min": 0.0, "max": 4.0}
        super().__init__({"rate_hz": RATE_HZ, "optimizer": "rls", "params": params, **settings})
        self.random, self.t = np.random.default_rng(0), 0.0

    trusted = property(lambda self: self.learner.state.arrays["verdicts"]["is_trusted"].tolist())
    published_std = property(lambda self: self.learner.state.arrays["stds"])

    def run(self, seconds, payload=1.0, friction=2.0, noise=NOISE):
        """Returns the output and the flags after each row."""
        outputs, flags = [], []
        for _ in range(round(seconds * RATE_HZ)):
            self.t += 1 / RATE_HZ
            row = np.array([3 + 2 * math.sin(5 * self.t), 1 + math.cos(3 * self.t)])
            self.observe(row, float(row @ [payload, friction] + noise * self.random.normal()), after=1 / RATE_HZ)
            outputs.append(self.output)
            flags.append(self.trusted)
        return np.array(outputs), np.array(flags)

    def expect_change(self, *marks):
        payload = np.array(marks, self.learner.dtype)
        assert self.submit(payload, 0, 1) == Reason.ACCEPTED


def test_trust_comes_once_and_only_for_values_within_their_tolerance():
    arm = Arm()
    assert arm.trusted == [False, False] and arm.published_std == approx([1.25, 1.0])
    outputs, flags = arm.run(20)
    assert flags[5 * RATE_HZ :].all() and (np.diff(flags, axis=0).sum(axis=0) == 1).all()
    assert (np.abs(outputs - [1, 2]) <= [0.25, 0.2])[flags].all()


def test_each_parameter_has_its_own_tolerance_which_can_be_changed():
    arm = Arm({"tolerance": 1e-5})
    arm.run(5)
    assert arm.trusted == [False, True]
    arm.adopt(Arm().learner.spec)
    assert arm.trusted == [False, True] and arm.run(1.1)[1][-1].all()
    arm.adopt(Arm({"tolerance": 1e-5}).learner.spec)
    assert arm.trusted == [False, True]


@pytest.mark.parametrize("tolerance", [0.0, -1.0, math.inf])
def test_a_senseless_tolerance_is_refused(tolerance):
    with pytest.raises(Invalid, match="tolerance"):
        Arm({"tolerance": tolerance})


@pytest.mark.parametrize("payload", [1.0, 5.1])
def test_the_published_std_is_that_of_status(payload):
    arm = Arm()
    arm.run(6, payload)
    assert arm.published_std == approx(arm.std, rel=0.2)


def test_a_value_pinned_at_its_bound_is_not_trusted_but_a_truth_on_the_bound_is():
    pinned, on_bound = Arm(), Arm()
    assert not pinned.run(10, payload=5.1)[1][:, 0].any()
    assert on_bound.run(10, payload=0.0)[1][5 * RATE_HZ :].all()


def test_a_value_that_max_rate_holds_back_is_not_trusted():
    outputs, flags = Arm({"max_rate": 0.3}).run(12, payload=3.0)
    assert flags[-1, 0] and outputs[flags[:, 0], 0].min() >= 2.75


def test_an_unannounced_change_ends_trust_within_two_blocks():
    arm = Arm()
    arm.run(10.1)
    outputs, flags = arm.run(10, payload=3.0)
    wrongly_trusted = flags[:, 0] & (np.abs(outputs[:, 0] - 3) > 0.25)
    assert not wrongly_trusted[RATE_HZ // 2 :].any() and flags[-1].all()


def test_a_frozen_or_assigned_value_is_not_trusted_until_rows_have_checked_it():
    arm = Arm()
    arm.run(5)
    arm.command(CommandKind.FREEZE, "payload")
    assert not arm.run(2)[1][:, 0].any() and arm.trusted[1]
    arm.command(CommandKind.RESUME)
    assert arm.run(2)[1][-1].all()
    arm.command(CommandKind.ASSIGN, "payload", values=[4.0, 0.0])
    assert arm.trusted == [False, True]


def test_after_a_restart_the_std_is_kept_but_trust_waits_for_rows():
    before, after = Arm(), Arm()
    before.run(5)
    after.learner.load(before.learner.spec, before.learner.state, before.learner.spec.params)
    after.learner.settle()
    assert after.trusted == [False, False] and after.published_std == approx(before.published_std)
    assert after.run(0.6)[1][-1].all()


@pytest.mark.parametrize("declared", [{}, {"std": 0.01, "init": 1.0}, {"min": 0.1, "log": True}], ids=str)
def test_an_expected_payload_is_learned_in_a_fifth_of_a_second_and_the_friction_stays(declared):
    arm = Arm(declared)
    before = arm.run(10.1)[0][-1]
    arm.expect_change(1, 0)
    assert arm.trusted == [False, True] and arm.published_std[0] > 0.5 and (arm.output == before).all()
    outputs, flags = arm.run(5, payload=3.0)
    assert outputs[RATE_HZ // 5 :, 0] == approx(3.0, abs=0.02)
    assert outputs[:, 1] == approx(before[1], abs=0.01) and flags[:, 1].all() and flags[-1, 0]


def test_an_expected_payload_is_learned_in_a_rest_too_and_the_stiction_is_not():
    arm, random = Arm(), np.random.default_rng(0)
    arm.run(10)

    def park(seconds, payload):
        for noise in random.normal(0, 0.05, round(seconds * RATE_HZ)):
            arm.observe([9.81, 0.0], 9.81 * payload + 8.0 + noise)

    park(5, 1.0)
    arm.expect_change(1, 0)
    park(0.2, 1.5)
    assert arm.output == approx([1.5, 2.0], abs=0.03)


def test_a_change_that_is_expected_in_vain_or_while_frozen_does_no_harm():
    arm = Arm()
    arm.run(5)
    arm.expect_change(1, 0)
    assert arm.run(2)[0][:, 0] == approx(1.0, abs=0.1)
    arm.command(CommandKind.FREEZE)
    before = arm.output
    arm.expect_change(1, 0)
    assert (arm.run(1, payload=3.0)[0] == before).all()
    arm.command(CommandKind.RESUME)
    assert arm.run(0.2, payload=3.0)[0][-1] == approx([3.0, 2.0], abs=0.03)


def test_trust_is_mostly_right_over_a_population():
    found = trust.mean([trust.shares(draw(seed)) for seed in range(30)])
    assert found.rightly_trusted > 0.97 and found.recognised > 0.8
