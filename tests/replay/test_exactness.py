"""A replay ends with the same bits as the live run."""

import time
from contextlib import suppress

import numpy as np
import pytest

import adaptd
from adaptd.daemon.recorder import rings
from adaptd.replay.playback import play
from tests.replay.support import dumped
from tests.support import until

OPTIMIZERS = [
    {"name": "adam", "lr": 0.05},
    {"name": "rls"},
    {"name": "sgd", "lr": 0.05},
    {"name": "rls", "forgetting": 0.99},
    {"name": "nlms", "lr": 0.5},
]
# What the output's readers and the monitors change, and no value depends on.
UNRECORDED = ("loss_sum", "candidate_loss_sum", "gradient_squares", "gradient_peak", "step_squares")


def table(seed, random):
    limits = {"min": -5.0, "max": 5.0, **({"max_rate": float(random.choice([20, 500]))} if seed % 4 else {})}
    return {
        "rate_hz": 1000,
        "optimizer": OPTIMIZERS[seed % len(OPTIMIZERS)],
        "dtype": "float32" if seed % 3 == 2 else "float64",
        "clock": "steps" if seed % 7 == 6 else "wall",
        "shadow": seed % 6 == 4,
        "leak": float(random.choice([0.0, 2.0])),
        "guard": {"max_loss": 200.0, "smooth_s": 0.002, "for_s": 0.002},
        "params": {
            "a": {"init": 0.5, **limits},
            "b": {"init": [0.0, 0.1], **limits},
            "c": {"init": 1.0, "min": 0.1, "max": 5.0, "log": bool(seed % 2)},
        },
    }


def use_at_random(opened, other, random, count):
    truth = np.array([1.0, -1.0, 2.0, 1.5])

    def observe(send, rows=1, error=0.0):
        x = random.normal(size=(rows, 4))
        send(x, x @ truth + 0.05 * random.normal(size=rows) + error, random.random(rows) if rows > 1 else None)

    def upset():
        for _ in range(12):
            observe(opened.fit, error=random.choice([300.0, np.nan], p=[0.8, 0.2]))
            time.sleep(0.0005)

    def some_values():
        return {"a": random.uniform(-2, 2), "b": random.uniform(-2, 2, 2)}

    def end_a_trial_early():
        with opened.trial(some_values(), for_s=10):
            upset() if coin() else observe(opened.fit)

    def coin():
        return bool(random.integers(2))

    inputs = [
        lambda: observe(opened.fit),
        lambda: observe(other.observe),
        lambda: observe(other.fit, int(random.integers(2, 50))),
        lambda: opened.step(random.normal(size=4), loss=random.random()),
        lambda: observe(opened.fit, error=random.choice([0.0, 10.0, np.inf], p=[0.9, 0.05, 0.05])),
    ]
    commands = [
        upset,
        lambda: opened.expect_change(*[["a"], ["b", "c"], []][random.integers(3)]),
        lambda: opened.freeze(*[["a"], ["b[1]"], []][random.integers(3)]),
        *[lambda: opened.resume(clear_guard=True)] * 4,
        opened.resume,
        lambda: opened.assign(some_values(), immediate=coin()),
        lambda: opened.reset(*["b"][: random.integers(2)], immediate=coin()),
        lambda: opened.snapshot(f"at{random.integers(3)}"),
        lambda: opened.restore(f"at{random.integers(3)}", immediate=True),
        lambda: opened.configure(leak=random.random(), clip_norm=random.uniform(1, 100)),
        lambda: opened.configure(params={"a": {"max_rate": random.uniform(50, 500), "max": random.uniform(0.6, 5)}}),
        lambda: opened.configure(optimizer=OPTIMIZERS[random.integers(len(OPTIMIZERS))]),
        lambda: opened.configure(shadow=coin()),
        lambda: opened.promote(immediate=coin()),
        lambda: opened.promote(for_s=random.uniform(0.001, 0.02)),
        *[lambda: opened.trial(some_values(), for_s=random.uniform(0.001, 0.02))] * 2,
        lambda: opened.trial(some_values(), for_s=0.01).keep(),
        end_a_trial_early,
        lambda: time.sleep(0.005),
    ]
    for _ in range(count):
        choices = commands if random.random() < 0.04 else inputs
        with suppress(adaptd.Refused):
            choices[random.integers(len(choices))]()


# The first seven seeds have every setting of `table` among them.
@pytest.mark.parametrize("seed", [*range(7), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(7, 14))])
def test_a_replay_ends_with_the_bits_of_the_live_run(seed, daemon, client, folder, monkeypatch):
    if wraps := seed % 2:  # so that the replay starts from a checkpoint in mid-run
        monkeypatch.setattr(rings, "_MOST_WANTED", 2**18)
    random = np.random.default_rng(seed)
    opened = client.create("s", table(seed, random))
    with adaptd.connect(daemon.endpoint, shared_memory=False) as second:
        other = second.open("s")
        use_at_random(opened, other, random, 2000)
        with suppress(adaptd.Refused):
            other.step(np.zeros(4), loss=0.0)  # after all that it has pushed
    opened.freeze()
    until(lambda: not daemon._registry.get("s").learner.state.record("ramp")["trailing"])
    run = play(dumped(client, folder)).actual

    live = daemon._registry.get("s").capture().state
    assert run.is_exact and run.learner.state.output.tobytes() == client.open("s").latest().values.tobytes()
    del live.arrays["origin"]  # nothing reads it once the output has arrived, and readings decide what it is left with
    for name, part in live.arrays.items():
        for field in [field for field in part.dtype.names or [...] if field not in UNRECORDED]:
            assert run.learner.state.arrays[name][field].tobytes() == part[field].tobytes(), (name, field)
    status = opened.status()
    sent = status["accepted"] + sum(status["refused"].values())
    assert 100 < run.timeline.inputs < sent if wraps else run.timeline.inputs == sent
    assert status["accepted"] > 200


def test_a_dump_in_the_middle_of_a_ramp_and_a_flood_is_exact(daemon, client, folder, monkeypatch):
    monkeypatch.setattr(rings, "_MOST_WANTED", 2**18)
    random = np.random.default_rng(0)
    opened = client.create("s", table(5, random))
    for _ in range(10):
        for gradient in random.normal(size=(900, 4)):
            opened.push(gradient, loss=1.0)
        assert play(dumped(client, folder)).actual.is_exact
