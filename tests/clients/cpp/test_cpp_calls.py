"""The C++ client's calls against a running daemon, on both transports."""

import math

import numpy as np
import pytest

from adaptd.protocol.errors import Invalid, Refused, Unavailable
from tests.support import spec, until

DTYPES = pytest.mark.parametrize("dtype", ["float64", "float32"])


@DTYPES
def test_steps_pushes_and_reads(connected, dtype):
    connected.create(name="s", spec=spec(dtype=dtype))
    first = connected.latest()
    assert (first["values"], first["mode"], first["since_step"]) == ([0, 0, 0], "learning", math.inf)
    assert connected.wait()["version"] == first["version"]
    stepped = connected.step(numbers=[1, 2, 3], loss=0.25)
    assert (stepped["values"], stepped["version"]) == ([-1, -2, -3], first["version"] + 1)
    assert 0 <= stepped["age"] <= stepped["since_step"] < 30
    assert connected.latest()["values"] == [-1, -2, -3]
    assert connected.status()["loss"] == 0.25
    until(lambda: connected.push(numbers=[0.5, 0, 0], as_floats=True))
    until(lambda: connected.latest()["values"] == [-1.5, -2, -3])
    assert connected.refusals() == [0, "none"]


def test_finds_parameters_by_name(connected):
    limits = {"min": -math.inf, "max": math.inf}
    params = {"mass": {"init": 2.0, "unit": "kg", **limits}, "gain": {"init": [[1, 2, 3], [4, 5, 6]], **limits}}
    connected.create(name="s", spec=spec(params=params))
    assert connected.param(name="mass") == [0, [], "kg", [2]]
    assert connected.param(name="gain") == [1, [2, 3], "", [1, 2, 3, 4, 5, 6]]
    with pytest.raises(Invalid, match='no parameter "mas"; this set has "mass" and "gain"'):
        connected.param(name="mas")
    with pytest.raises(Refused, match='no parameter set "t"; this daemon has "s"'):
        connected.open(name="t")


@DTYPES
def test_observes_as_python_does(connected, client, dtype):
    table = spec(optimizer={"name": "rls", "forgetting": 1.0}, dtype=dtype, clock="steps")
    connected.create(name="cpp", spec=table)
    python, rng = client.create("python", table), np.random.default_rng(0)
    for rows, weights in ((1, None), (4, None), (3, [1.0, 0.5, 2.0]), (2, 3.0)):
        regressor, target = rng.normal(size=(rows, 3)), rng.normal(size=rows)
        call = {"numbers": regressor, "target": target, **({"weights": weights} if weights else {})}
        until(lambda call=call: connected.observe(**call))
        python.fit(regressor, target, weights)
        assert connected.fit(**call)["values"] == python.fit(regressor, target, weights).values.tolist()


def test_a_residual_is_taken_at_the_values_last_read(connected):
    connected.create(name="s", spec=spec(2, {"name": "nlms", "lr": 1.0}, {"init": [3.0, 5.0]}))
    assert not connected.observe(numbers=[1, 0], residual=[1])
    assert connected.refusals() == [1, "nothing_read"]
    with pytest.raises(Invalid, match="call latest"):
        connected.fit(numbers=[1, 0], residual=[1])
    connected.latest()
    until(lambda: connected.observe(numbers=[2, 0], residual=[2]))
    assert connected.fit(numbers=[0, 2], residual=[-2])["values"] == pytest.approx([4, 4], abs=1e-3)
    assert connected.fit(numbers=[0, 2], residual=[2], at=[0, 7])["values"] == pytest.approx([4, 8], abs=1e-3)
    with pytest.raises(Invalid, match="needs a residual at 2 values, not 1"):
        connected.fit(numbers=[0, 2], residual=[2], at=[7])


@pytest.mark.parametrize(("size", "dtype", "count"), [(3, "float32", 50_000), (300_001, "float32", 7)])
def test_loses_nothing_while_the_ring_wraps(connected, size, dtype, count):
    table = spec(size, param={"min": -1e7, "max": 1e7}, dtype=dtype, max_age=math.inf, rate_hz=20)
    connected.create(name="s", spec=table)
    gradient = np.arange(size) % 7 + 1.0
    connected.flood(numbers=gradient, count=count)
    assert np.array_equal(connected.step(numbers=gradient)["values"], -(count + 1) * gradient)
    connected.assign(values={"x": gradient})
    assert np.array_equal(connected.latest()["values"], gradient)
    assert np.array_equal(connected.status(full=True)["params"]["x"]["value"], gradient)


def test_delivers_what_was_pushed_just_before_closing(connected, client):
    connected.create(name="s", spec=spec(max_age=math.inf))
    connected.flood(numbers=[1, 0, 0], count=20, then_close=True)
    until(lambda: client.manage("s").status()["steps"] == 20)
    until(lambda: client.status()["shared_memory_channels"] == 0)


def test_no_refusal_is_silent(connected):
    connected.create(name="s", spec=spec(dtype="float32", rate_hz=1))
    assert connected.push(numbers=[1e300, 0, 0])
    until(lambda: connected.refusals() == [1, "non_finite"])
    assert not connected.push(numbers=[1, 2])
    assert not connected.observe(numbers=[1, 2, 3, 4], target=[1])
    assert not connected.observe(numbers=[1, 2, 3], target=[1], weights=[1, 1])
    assert not connected.observe(numbers=np.ones(3 * 70_000), target=np.ones(70_000))
    until(lambda: connected.refusals() == [5, "wrong_size"])
    with pytest.raises(Invalid, match='set "s" needs a gradient of 3 numbers, not 0'):
        connected.step(numbers=[])
    connected.freeze()
    with pytest.raises(Refused, match="the set is frozen; resume it") as caught:
        connected.step(numbers=[1, 2, 3])
    assert (caught.value.reason, connected.refusals()) == ("frozen", [7, "frozen"])
    assert connected.status()["refused"] == {"non_finite": 1, "wrong_size": 5, "frozen": 1}
    assert connected.latest()["values"] == [0, 0, 0]


def test_a_gradient_names_the_values_that_it_came_from(connected, client):
    connected.create(name="s", spec=spec())
    before = connected.latest()
    client.manage("s").assign({"x": [1, 1, 1]})
    until(lambda: client.manage("s").status()["mode"] == "learning")
    with pytest.raises(Refused, match="outdated"):
        connected.step(numbers=[1, 0, 0])
    until(lambda: connected.latest()["values"] == [1, 1, 1])
    with pytest.raises(Refused, match="outdated"):
        connected.step(numbers=[1, 0, 0], at=before["basis"])
    assert connected.step(numbers=[1, 0, 0])["values"] == [0, 1, 1]


def test_a_command_shows_in_the_next_read(connected):
    connected.create(name="s", spec=spec(rate_hz=0.1, param={"max_rate": 1e-3}))
    connected.latest()
    assert "frame" not in connected.assign(values={"x": [1, 2, 3]}, immediate=True)
    connected.step(numbers=[0, 0, 0])  # not outdated, since this thread gave the command
    assert connected.latest()["values"] == [1, 2, 3]
    connected.snapshot(name="tool")
    connected.reset(immediate=True)
    assert connected.latest()["values"] == [0, 0, 0]
    connected.restore(name="tool", params=["x"])
    assert connected.latest()["mode"] == "settling"
    connected.freeze()
    assert connected.latest()["mode"] == "frozen"
    connected.resume(set="s")
    connected.configure(changes={"lr": 0.5, "clip_norm": None})
    assert connected.spec()["optimizer"]["lr"] == 0.5
    assert "resume" in [entry["action"] for entry in connected.history()["history"]]
    with pytest.raises(Invalid, match="above max"):
        connected.assign(values={"x": [1, 2, 300]})
    with pytest.raises(Unavailable, match="not published in time"):
        for _ in range(5):
            connected.wait(timeout=0.01)


def test_a_trial_ends_with_its_handle_unless_it_is_kept(connected):
    connected.create(name="s", spec=spec(param={"max_rate": 100.0}))
    tried = {"values": {"x": [1, 2, 3]}, "for_s": 60}
    assert connected.begin_trial(**tried) and connected.trial_ended() == ""
    assert connected.step(numbers=[1, 1, 1])["values"] == [1, 2, 3]
    connected.drop_trial()
    until(lambda: connected.latest()["values"] == [0, 0, 0])

    assert not connected.begin_trial(values={"x": [99, 0, 0]}, for_s=0.01) and connected.trial_ended() == "time"
    with pytest.raises(Refused, match="its time was up"):
        connected.keep_trial()
    connected.begin_trial(**tried)
    connected.keep_trial()
    connected.drop_trial()
    assert connected.status()["params"]["x"]["estimate"] == [1, 2, 3]


def test_a_shadow_sets_candidate_is_tried_and_promoted(connected):
    connected.create(name="s", spec=spec(shadow=True))
    assert connected.fit(numbers=[1, 0, 0], target=[1])["values"] == [0, 0, 0]
    with pytest.raises(Refused, match="belongs to the published values"):
        connected.step(numbers=[1, 1, 1])
    for ending, value in ((connected.end_trial, 0), (connected.keep, 2)):
        assert connected.begin_trial(for_s=60) and connected.latest()["values"] == [2, 0, 0]
        ending()
        assert connected.latest()["values"] == [value, 0, 0]
    connected.drop_trial()
    connected.fit(numbers=[0, 1, 0], target=[1])
    connected.promote()
    assert connected.latest()["values"] == [2, 2, 0]


def test_an_opened_set_outlives_its_client(connected):
    connected.create(name="s", spec=spec())
    assert connected.sets() == ["s"]
    connected.drop_client()
    assert connected.step(numbers=[1, 0, 0])["values"] == [-1, 0, 0]


def test_follows_a_set_that_is_deleted_and_made_again(connected, client):
    connected.create(name="s", spec=spec())
    connected.step(numbers=[1, 0, 0])
    connected.push(numbers=[])
    until(lambda: connected.refusals() == [1, "wrong_size"])
    connected.remove(name="s")
    until(lambda: connected.refusals() == [1, "unknown_set"])
    assert not connected.push(numbers=[1, 0, 0])
    assert connected.latest()["values"] == [-1, 0, 0]
    client.create("s", spec(param={"init": [5.0] * 3}))
    until(lambda: connected.latest()["values"] == [5, 5, 5])
    connected.push(numbers=[])
    until(lambda: connected.refusals() == [2, "wrong_size"])
    assert connected.problem() == ""
