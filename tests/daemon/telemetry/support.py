import numpy as np

from adaptd.daemon.hosting.jobs import Capture
from adaptd.daemon.telemetry.set_telemetry import SetTelemetry
from adaptd.engine.records import SET
from adaptd.optim.state.parts import State
from tests.optim.support import Driven
from tests.support import until


class Rehearsal:
    """A real learner and its diagnosis on a clock that the test moves, so that a minute takes a moment."""

    def __init__(self, table, seed=0):
        self.driven, self.random = Driven(table), np.random.default_rng(seed)
        self.traffic = np.zeros(1, SET)[0]
        self.rate, self.ticks, self.seconds = table["rate_hz"], 0, 0.0
        self.watched = SetTelemetry(None, 0.0, True)
        self.findings, self.first_seen, self.changes = [], {}, []

    def noise(self, size=1.0):
        return size * self.random.standard_normal(self.driven.learner.spec.layout.size)

    def run(self, seconds, sender=None, every=1):
        """`sender(x)` gives a gradient, or that and a loss, on one period in `every`. Returns the last codes."""
        for _ in range(round(seconds * self.rate)):
            sent = sender(self.driven.output) if sender and self.ticks % every == 0 else ()
            self.send(*(sent if isinstance(sent, tuple) else [sent]))
        return [finding["code"] for finding in self.findings]

    def send(self, *gradient_and_loss):
        """One period passes."""
        self.ticks += 1
        self.seconds = self.ticks / self.rate
        self.driven.now += round(1e9 / self.rate)
        if gradient_and_loss:
            self.traffic["answers"][self.driven.step(*gradient_and_loss)] += 1
        if self.ticks % (self.rate // 2) == 0:
            self.look()

    def observing(self, rows):
        """A sender for `run`, from `rows()`, which gives a regressor and a target."""

        def sender(_):
            self.traffic["answers"][self.driven.observe(*rows())] += 1
            return ()

        return sender

    def look(self):
        learner = self.driven.learner
        capture = Capture("a", learner, State(learner.state_layout, learner.state.block.copy()), self.traffic.copy())
        self.capture = capture
        learner.state.progress["loss_sum"] = learner.state.progress["candidate_loss_sum"] = 0
        for drained in ("gradient_squares", "step_squares"):
            learner.state.tallies[drained] = 0
        with np.errstate(all="ignore"):
            self.watched.look(capture, self.seconds, False)
        self.changes += [change.detail for change in self.watched.take_changes()]
        self.activity, self.findings = self.watched.diagnosis.verdict(capture).values()
        for finding in self.findings:
            self.first_seen.setdefault(finding["code"], self.seconds)


def message_where(telemetry, condition):
    return until(lambda: (message := telemetry.receive(0.1)) and condition(message) and message, 60)


def entry_where(telemetry, name, condition=lambda entry: True):
    return message_where(telemetry, lambda m: name in m["sets"] and condition(m["sets"][name]))["sets"][name]
