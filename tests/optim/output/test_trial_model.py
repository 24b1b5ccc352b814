"""Random commands before, during and after trials, against a model that knows only whose values are whose.

The set's own values are positive. A trial that will never be kept has negative ones, so any trace of it shows.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

from adaptd.optim.commands import Command
from adaptd.optim.commands.apply import CommandKind, CommandResult
from adaptd.optim.output.trial import Ending
from adaptd.optim.state.parts import State
from adaptd.protocol.frames import Reason
from adaptd.schema.changes import configured
from tests.optim.support import pair

NAMES, INIT, RATE, WIDEST = ("a", "b"), 3.0, 20.0, (-100.0, 100.0)
GUARD = {"max_loss": 1e6, "smooth_s": 0.0, "for_s": 0.0}


class Trial(NamedTuple):
    command: Command
    values: np.ndarray  # the whole goal
    deadline: int
    may_be_kept: bool


class Model:
    def __init__(self, seed, limits, **settings):
        params = ({"init": INIT, "min": WIDEST[0], "max": WIDEST[1], "max_rate": limit} for limit in limits)
        self.set, self.rng = pair({"name": "sgd", "lr": 0.1}, *params, **settings), np.random.default_rng(seed)
        self.rates = np.array(limits if settings.get("clock") != "steps" else [math.inf] * 2)
        self.own, self.frozen, self.bounds = np.full(2, INIT), np.zeros(2, bool), WIDEST
        self.trial, self.is_returning, self.may_jump = None, False, False
        self.output = self.set.output  # before the action under way

    @property
    def phase(self):
        return "on trial" if self.trial else "returning" if self.is_returning else "own"

    def names(self):
        chosen = np.array([(True, False), (False, True), (True, True)][self.rng.integers(3)])
        return [name for name, is_chosen in zip(NAMES, chosen, strict=True) if is_chosen], chosen

    def immediate(self):
        self.may_jump = self.rng.random() < 0.3
        return self.may_jump

    def apply(self, command, is_refused=False):
        before = self.set.learner.state.block.tobytes()
        assert (self.set.learner.apply(command, self.set.now) != CommandResult.DONE) == is_refused
        assert not is_refused or self.set.learner.state.block.tobytes() == before

    def way_back_takes_time(self):
        return np.any((self.output != self.own) & (self.rates < math.inf))

    def leave_trial(self):
        if self.trial:
            self.trial, self.is_returning = None, self.way_back_takes_time()

    def wait(self):
        self.set.wait(self.rng.choice([0.01, 0.1, 1.0]))
        if self.trial and self.set.now >= self.trial.deadline:
            self.trial, self.is_returning = None, True

    def assign(self):
        (names, chosen), values = self.names(), self.set.learner.inside(self.rng.uniform(1, 9, 2))
        self.apply(self.set.learner.assign_command(names, values, self.immediate()))
        self.leave_trial()
        self.own = np.where(chosen, values, self.own)

    def reset(self):
        names, chosen = self.names()
        self.apply(self.set.learner.reset_command(names, self.immediate()))
        self.leave_trial()
        self.own = np.where(chosen, INIT, self.own)

    def promote(self):
        if self.set.learner.spec.shadow:
            names, chosen = self.names()
            self.apply(self.set.learner.promote_command(names, self.immediate()))
            self.leave_trial()
            self.own = np.where(chosen, self.set.estimate, self.own)

    def begin(self):
        (names, chosen), may_be_kept, length = self.names(), self.rng.random() < 0.5, self.rng.choice([10**8, 10**10])
        values = self.set.learner.inside(self.rng.uniform(1, 9, 2) if may_be_kept else self.rng.uniform(-90, -50, 2))
        command = self.set.learner.assign_command(names, values, self.immediate()).but(trial_id=1, trial_ns=length)
        is_refused = self.frozen.all() or (self.frozen & chosen & (values != self.own)).any()
        self.apply(command, is_refused)
        if not is_refused:
            self.leave_trial()
            self.trial = Trial(command, np.where(chosen, values, self.own), self.set.now + length, may_be_kept)

    def keep(self):
        if not self.trial:
            self.apply(self.set.learner.assign_command((), -self.own).but(trial_id=1), is_refused=True)
        elif self.trial.may_be_kept:
            self.apply(self.trial.command.but(trial_ns=0, immediate=False))
            self.own, self.trial = self.trial.values, None

    def end(self):
        self.apply(Command(CommandKind.END_TRIAL, ending=Ending.CLIENT))
        self.leave_trial()

    def freeze(self):
        names, chosen = self.names()
        if self.phase == "own":
            self.own = np.where(chosen, self.set.output, self.own)
        self.apply(self.set.learner.hold_command(CommandKind.FREEZE, names))
        self.leave_trial()
        self.frozen |= chosen

    def resume(self):
        self.apply(self.set.learner.hold_command(CommandKind.RESUME, (), clear_guard=True))
        self.frozen[:] = False

    def configure_bounds(self):
        low, high = [WIDEST, WIDEST, (0.5, 100.0), (INIT, 100.0), (-100.0, 5.0)][self.rng.integers(5)]
        output, before = self.output, self.set.learner.state.block.tobytes()
        jumps_back = self.trial and not self.way_back_takes_time()
        must_fit = np.ravel([output] if self.phase == "own" else [self.own] if jumps_back else [self.own, output])
        changes = {"params": {name: {"min": low, "max": high} for name in NAMES}}
        result = self.set.adopt(configured(self.set.learner.spec, changes))
        assert (result == CommandResult.DONE) == (low <= must_fit.min() and must_fit.max() <= high)
        if result == CommandResult.DONE:
            self.leave_trial()
            self.bounds, self.own = (low, high), np.clip(self.own, low, high)
        else:
            assert self.set.learner.state.block.tobytes() == before

    def switch_guard(self):
        self.switch(guard=None if self.set.learner.spec.guard else GUARD)

    def switch_shadow(self):
        was_shadow, candidate = self.set.learner.spec.shadow, self.set.estimate
        is_stepping = self.phase == "own" and not self.set.record("ramp")["settling"]
        stays_at = self.set.output if is_stepping else self.own
        self.switch(shadow=not was_shadow)
        self.own = candidate if was_shadow else stays_at

    def switch(self, **changes):
        assert self.set.adopt(configured(self.set.learner.spec, changes)) == CommandResult.DONE
        self.leave_trial()

    def learn(self):
        reason = self.set.observe([1.0, 1.0], self.rng.uniform(8, 12))
        if self.phase == "returning":
            assert reason in (Reason.SETTLING, Reason.FROZEN)
        elif self.phase == "own" and not self.set.learner.spec.shadow:
            self.own = self.set.estimate

    def fail(self):
        was_tripped, spec = self.set.tripped, self.set.learner.spec
        if spec.guard:
            self.set.observe([0.0, 0.0], 1e4)
        if self.set.tripped and not was_tripped:
            if not self.trial:
                self.own = np.where(self.frozen, self.own, self.set.learner.state.arrays["good"])
            self.leave_trial()
            self.frozen[:] = True

    def check(self, seconds):
        state, output = self.set.learner.state, self.set.wait(0.0)
        goal = self.trial.values if self.trial else self.own
        self.is_returning &= output.tolist() != goal.tolist()
        assert state.goal.tolist() == goal.tolist() and state.record("trial")["running"] == bool(self.trial)
        assert self.bounds[0] <= output.min() and output.max() <= self.bounds[1]
        assert self.may_jump or np.all(np.abs(output - self.output) <= self.rates * (seconds + 1e-6))
        self.output, self.may_jump = output, False

        stored = State(self.set.learner.state_layout, state.block.copy())
        stored.undo_trial()
        assert stored.goal.tolist() == self.own.tolist()
        assert stored.output.tolist() == (output if self.phase == "own" else self.own).tolist()
        for part in stored.arrays.keys() & {"output", "goal", "estimate", "good", "on_probation"}:
            assert stored.arrays[part].min() > -10, part


ACTIONS = (
    *(Model.wait, Model.wait, Model.begin, Model.begin, Model.begin, Model.keep, Model.end, Model.end),
    *(Model.assign, Model.reset, Model.promote, Model.freeze, Model.resume, Model.resume, Model.learn, Model.fail),
    *(Model.configure_bounds, Model.switch_guard, Model.switch_shadow),
)


@pytest.mark.parametrize(
    ("limits", "clock"),
    [((RATE, RATE), "wall"), ((RATE, math.inf), "wall"), ((math.inf, math.inf), "wall"), ((RATE, RATE), "steps")],
)
def test_no_order_of_commands_leaves_anything_of_a_trial_behind(limits, clock, seeds=range(6)):
    met = Counter()
    for seed in seeds:
        model = Model(seed, limits, clock=clock, screen=False)
        for index in model.rng.integers(len(ACTIONS), size=200):
            now = model.set.now
            met[model.phase, ACTIONS[index]] += 1
            ACTIONS[index](model)
            model.check((model.set.now - now) * 1e-9)
        model.end()
        assert clock == "steps" or model.set.wait(100.0).tolist() == model.own.tolist()
    phases = ["own", "on trial", *(["returning"] if clock == "wall" and RATE in limits else [])]
    assert met.keys() == {(phase, action) for phase in phases for action in ACTIONS}
