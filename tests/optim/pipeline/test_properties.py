"""Under any sequence of input and commands, the output is finite, inside its bounds and within its rate."""

import math
import os

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from adaptd.optim.commands.apply import CommandKind
from adaptd.protocol.frames import Reason
from adaptd.schema.changes import configured
from adaptd.schema.optimizers import OPTIMIZERS
from tests.optim.support import Driven, not_finite

numbers = st.floats(-10, 10) | st.floats() | st.sampled_from([0.0, 1e-30, 1e14, -1e14, 1e70, 1e149])
vectors = st.lists(numbers, min_size=3, max_size=3)
names = st.sampled_from([(), ("a",), ("b",)])
pauses = st.sampled_from([1e-7, 1e-4, 0.01, 0.3, 5.0])


@st.composite
def specs(draw):
    rule = draw(st.sampled_from(list(OPTIMIZERS)))
    optimizer = {
        "name": rule,
        "lr": draw(st.sampled_from([0, 1e-3, 1] if rule in ("nlms", "rls", "adamw") else [0, 1, 1e6])),
    }
    if rule == "rls":
        optimizer["forgetting"] = draw(st.sampled_from([0.01, 0.99, 1, None, None]))
    scales, rates = st.sampled_from([1.0, 1e-12, 0.3, 1e12]), st.sampled_from([math.inf, 0.1, 50.0])
    a = {"init": 0.1, "min": -0.3, "max": 0.1, "scale": draw(scales), "max_rate": draw(rates)}
    b = {"init": [1.0, -2.0], "min": draw(st.sampled_from([-7.0, [-1.0, -2.0], -math.inf])), "max": math.inf}
    optional = {
        "dtype": st.just("float32"),
        "batch": st.just(1 if rule in ("nlms", "rls") else 3),
        "clip_norm": st.just(0.5),
        "screen": st.just(False),
        "dead_zone": st.just(0.1),
        "leak": st.sampled_from([0.5, 1e9]),
        "guard": st.just({"max_loss": 3.0, "ratio": 2.0, "smooth_s": 0.01, "for_s": 0.02}),
    }
    params = {"a": a, "b": {**b, "scale": draw(scales), "max_rate": draw(rates)}}
    return {
        "rate_hz": 100,
        "optimizer": optimizer,
        "params": params,
        **draw(st.fixed_dictionaries({}, optional=optional)),
    }


actions = st.one_of(
    st.tuples(st.just("step"), vectors, numbers),
    st.tuples(st.just("step"), st.lists(st.floats(-10, 10), min_size=3, max_size=3), st.floats(0, 5)),
    st.tuples(st.just("observe"), vectors, numbers),
    st.tuples(
        st.just("command"),
        st.sampled_from([CommandKind.FREEZE, CommandKind.RESUME, CommandKind.RESUME, CommandKind.RESET]),
        names,
    ),
    st.tuples(st.just("assign"), st.lists(st.floats(-9, 9), min_size=3, max_size=3), names),
    st.tuples(st.just("configure"), st.sampled_from([{"lr": 0.1}, {"optimizer": "adam"}, {"leak": 0}]), st.none()),
)
EXAMPLES = 400 if os.environ.get("ADAPTD_TEST_EVERYTHING") else 100


def learned_bytes(s):
    """A frozen set refuses inputs, but shows monitors their loss."""
    shown = ("progress", "stamps") if s.progress["frozen"] else ()
    return {name: array.tobytes() for name, array in s.learner.state.arrays.items() if name not in shown}


@settings(
    max_examples=EXAMPLES, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(specs(), st.lists(st.tuples(pauses, actions), min_size=10, max_size=30))
def test_the_envelope_holds(table, sequence):
    s = Driven(table)
    low, high, rate = (
        np.concatenate([np.broadcast_to(param[key], np.size(param["init"])) for param in table["params"].values()])
        for key in ("min", "max", "max_rate")
    )
    previous, version = s.output, s.record("ramp")["version"]
    for pause, (action, first, second) in sequence:
        s.wait(pause)
        between, state = s.output, learned_bytes(s)
        if action in ("step", "observe") and getattr(s, action)(first, second) != Reason.ACCEPTED:
            assert learned_bytes(s) == state or "guard" in table  # which sees refused inputs too
        elif action == "command":
            s.command(first, *second, clear_guard=True)
        elif action == "assign":
            s.command(CommandKind.ASSIGN, *second, values=first)
        elif action == "configure":
            s.adopt(configured(s.learner.spec, first))

        output, learned = s.output.astype(float), s.learner.state
        assert not_finite(learned) == []
        assert np.all((low <= output) & (output <= high))
        # Time too short for a tick is carried over, and a point on a straight line is rounded.
        rounding = np.spacing(np.abs(s.output))
        tick = s.learner._tables["follower"]["tick"][0] * 1e-9
        assert np.all(np.abs(output - previous) <= rate * (pause + 2 * tick) * (1 + 1e-6) + rounding)
        unchanged = np.array_equal(previous, between) and np.array_equal(between, output)
        assert (s.record("ramp")["version"] == version) == unchanged
        previous, version = output, s.record("ramp")["version"]
