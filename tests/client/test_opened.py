import contextlib
import gc
import math
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import adaptd
from tests.support import spec, until

ARM = {
    "rate_hz": 200,
    "optimizer": {"name": "sgd", "lr": 1.0},
    "params": {
        "mass": {"init": 1.0, "min": -50, "max": 50},
        "gains": {"init": [[1, 2, 3], [4, 5, 6]], "min": -50, "max": 50},
    },
}


def refusal(call, *arguments, **keywords):
    with pytest.raises(adaptd.Refused) as caught:
        call(*arguments, **keywords)
    return caught.value


def test_values_by_name_and_flat(client):
    p = client.create("arm", ARM).latest()
    assert p.values.tolist() == [1, 1, 2, 3, 4, 5, 6]
    assert isinstance(p["mass"], float)
    assert p["gains"].shape == (2, 3)
    assert (list(p), p.mode, p.version, p.since_step) == (["mass", "gains"], "learning", 0, math.inf)
    assert "mas" not in p and "mass" in p and (p.get("mas"), p.get("mass")) == (None, 1)
    assert not isinstance(p, Mapping) and p == dict(p) == p and p == dict(p.items()) and len(p) == 2
    with pytest.raises(KeyError, match='no parameter "mas"; this set has "mass" and "gains"'):
        p["mas"]


@pytest.mark.parametrize("size", [3, 20_000])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_values_never_change_after_they_are_returned(client, size, dtype):
    opened = client.create("s", spec(size, dtype=dtype, rate_hz=50, max_age=math.inf))
    readings = [opened.wait(), *(opened.step(np.ones(size)) for _ in range(4))]
    opened.wait()
    assert [set(p.values.tolist()) for p in readings] == [{-count} for count in range(5)]
    assert [p.version for p in readings] == [0, 1, 2, 3, 4]
    assert readings[-1].values.dtype == dtype
    with pytest.raises(ValueError, match="read-only"):
        readings[0]["x"][0] = 1


@pytest.mark.parametrize(
    "gradient",
    [
        list(range(7)),
        np.arange(7, dtype="float32"),
        np.arange(7.0).astype(">f8"),
        np.arange(14.0)[::2] / 2,
        np.frombuffer(np.arange(7.0).tobytes()),
        np.arange(7.0).reshape(7, 1),
        {"gains": np.arange(1.0, 7).reshape(2, 3), "mass": 0},
        {"mass": np.float32(0), "gains": np.asfortranarray(np.arange(1.0, 7).reshape(2, 3))},
    ],
)
def test_a_gradient_in_any_form(client, gradient):
    assert client.create("arm", ARM).step(gradient, loss=np.float32(2)).values.tolist() == [1, 0, 0, 0, 0, 0, 0]


def test_values_serve_wherever_numbers_by_name_do(client):
    arm = client.create("arm", ARM)
    p = arm.latest()
    assert arm.step(p).values.tolist() == [0] * 7
    arm.snapshot("first", p)
    assert client.open("arm", fallback=p).opened_layout.fields.keys() == p.keys()
    arm.assign(p)
    assert arm.latest() == p


def test_mistakes_in_a_gradient_are_named(client):
    arm = client.create("arm", ARM)
    assert 'it lacks "gains"' in str(refusal(arm.push, {"mass": 1.0}))
    assert "has shape (2, 3), not (3, 2)" in str(refusal(arm.push, {"mass": 1.0, "gains": np.ones((3, 2))}))
    assert "must be a number" in str(refusal(arm.push, ["1"] * 7))
    assert "must be a number" in str(refusal(arm.push, np.ones(7, complex)))
    assert "loss must be one number" in str(refusal(arm.push, np.ones(7), loss=np.ones(2)))
    assert arm.status()["steps"] == 0


def test_a_refusal_is_never_silent(client, caplog):
    opened = client.create("s", spec(dtype="float32"))
    assert (opened.refused, opened.last_refusal) == (0, None)
    for count, (gradient, reason) in enumerate(
        [
            ([1, math.nan, 1], "non_finite"),
            ([1, 1], "wrong_size"),
            (np.ones(10**6), "wrong_size"),
            ([1e20] * 3, "too_large"),
        ]
    ):
        until(lambda gradient=gradient: opened.push(gradient))
        until(lambda count=count: opened.refused == 2 * count + 1)
        assert opened.last_refusal.reason == refusal(opened.step, gradient).reason == reason
    assert opened.status()["refused"] == {"non_finite": 2, "wrong_size": 4, "too_large": 2}
    until(lambda: "as non_finite" in caplog.text)


def test_a_flood_of_refusals_is_counted_whole_and_does_not_confuse_a_step(client):
    opened = client.create("s", spec(max_age=math.inf))
    for _ in range(5000):
        until(lambda: opened.push([math.nan] * 3))
    assert opened.step([1, 1, 1]).version == 1
    assert opened.refused == 5000


def test_a_gradient_is_stale_only_once_its_values_are_both_old_and_changed(client):
    opened = client.create("s", spec(max_age=0.05))
    old, start = opened.latest(), opened.wait().basis[2]
    until(lambda: opened.wait().basis[2] - start > 0.1e9)
    opened.step([1, 1, 1], at=old)
    assert refusal(opened.step, [1, 1, 1], at=old).reason == "stale"
    opened.configure(max_age=math.inf)
    assert opened.step([1, 1, 1], at=old).version == 2


def test_a_sender_that_never_reads_is_never_stale(client):
    sender, watcher = client.create("s", spec(max_age=0.5, param={"min": -1e9})), client.open("s")
    start = watcher.latest().basis[2]
    while watcher.wait().basis[2] - start < 1e9:
        sender.push([1, 1, 1])
        sender.observe([1e-3, 0, 0], 0.0)
    assert sender.refused == 0


@pytest.mark.parametrize("clock", ["wall", "steps"])
def test_input_from_before_someone_elses_assignment_is_refused(client, clock):
    opened = client.create("s", spec(clock=clock))
    before = opened.latest()
    client.manage("s").assign([5, 5, 5])
    assert refusal(opened.step, [1, 1, 1]).reason == "outdated"
    assert refusal(opened.step, [1, 1, 1], at=before).reason == "outdated"
    until(lambda: opened.latest().version)
    assert opened.step([1, 1, 1]).values.tolist() == [4, 4, 4]


def test_a_loop_sees_its_own_commands_at_once(client):
    opened = client.create("s", spec(rate_hz=0.1))
    opened.step([1, 1, 1])
    opened.assign({"x": [5, 6, 7]})
    assert opened.step([1, 1, 1]).values.tolist() == [4, 5, 6]
    opened.freeze()
    assert opened.latest().mode == "frozen"
    opened.reset()
    assert opened.latest().values.tolist() == [0, 0, 0]


def test_an_assignment_from_another_thread_outdates_the_loops_gradient(client):
    opened = client.create("s", spec())
    opened.latest()
    operator = threading.Thread(target=opened.assign, args=([5, 5, 5],))
    operator.start()
    operator.join()
    assert refusal(opened.step, [1, 1, 1]).reason == "outdated"


def test_an_assignment_settles_unless_it_is_immediate(client):
    opened = client.create("s", spec(param={"max_rate": 0.01}))
    opened.assign([50, 0, 0])
    assert (opened.latest().mode, refusal(opened.step, [1, 1, 1]).reason) == ("settling", "settling")
    assert 0 < opened.wait()["x"][0] < 1
    opened.assign([-50, 0, 0], immediate=True)
    assert (opened.latest()["x"][0], opened.latest().mode) == (-50, "learning")


def test_values_that_do_not_fit_are_not_assigned_at_all(client):
    arm = client.create("arm", ARM)
    assert (
        str(refusal(arm.assign, {"gains": np.zeros((2, 3)), "mass": 51})) == 'parameter "mass": 51.0 is above max 50.0'
    )
    assert "nan is not a finite float64" in str(refusal(arm.assign, {"mass": math.nan}))
    assert "has 7 elements, not 2" in str(refusal(arm.assign, [1, 2]))
    assert 'no parameter "mas"' in str(refusal(arm.freeze, "mas"))
    assert arm.wait().version == 0


def test_observations(client):
    opened = client.create("s", spec(2, {"name": "rls", "forgetting": 1}))
    until(lambda: opened.observe([[1, 0], [1, 0]], [1, 4], weights=[2, 1]))
    np.testing.assert_allclose(opened.fit([0, 1], 3).values, [2, 3], atol=0.02)  # init has a little weight
    assert opened.status()["loss"] == pytest.approx(9)
    assert len(opened.status()["params"]["x"]["std"]) == 2
    assert "past the limit of 43,688" in str(refusal(opened.observe, np.ones((50_000, 2)), np.ones(50_000)))
    np.testing.assert_allclose(opened.fit(np.ones((43_688, 2)), np.full(43_688, 5)).values, [2, 3], atol=0.02)


def test_wait_gives_the_next_publication_or_times_out(client):
    opened = client.create("s", spec(rate_hz=500))
    stamps = [opened.wait(30).basis[2] for _ in range(20)]
    assert stamps == sorted(set(stamps))
    client.delete("s")
    with pytest.raises(TimeoutError):
        for _ in range(3):
            opened.wait(0.05)


def test_a_deleted_set_goes_stale_and_comes_back_when_it_is_created_again(client):
    opened = client.create("s", spec())
    last = opened.step([1, 1, 1])
    client.delete("s")
    until(lambda: opened.latest().stale and opened.last_refusal)
    assert (opened.latest(), opened.push([1, 1, 1]), opened.last_refusal.reason) == (last, False, "unknown_set")
    client.create("s", spec(param={"init": [7.0] * 3}))
    until(lambda: not opened.latest().stale)
    assert opened.latest().version > last.version
    assert opened.step([1, 1, 1]).values.tolist() == [6, 6, 6]


def test_creating_again_keeps_what_was_learned(client):
    client.create("s", spec()).step([1, 1, 1])
    again = client.create("s", spec(param={"init": [9, 9, 9]}))
    assert again.latest().values.tolist() == [-1, -1, -1]
    again.reset()
    assert again.latest().values.tolist() == [9, 9, 9]
    assert "rate_hz is 200.0, not 5.0" in str(refusal(client.create, "s", spec(rate_hz=5)))


def test_an_unknown_set_lists_the_known_ones(client):
    client.create("arm", ARM), client.create("base", ARM)
    assert str(refusal(client.open, "amr")) == 'no parameter set "amr"; this daemon has "arm" and "base"'
    assert client.sets() == ["arm", "base"]


def test_what_was_pushed_just_before_closing_arrives(daemon, client):
    opened = client.create("s", spec(max_age=math.inf))
    for _ in range(50):
        until(lambda: opened.push([1, 1, 1]))
    client.close()
    with adaptd.connect(daemon.endpoint) as other:
        until(lambda: other.manage("s").status()["steps"] == 50)
    assert opened.latest().values.size == 3
    assert opened.push([1, 1, 1]) is False
    assert "closed" in str(refusal(opened.step, [1, 1, 1]))


@pytest.mark.parametrize("call", ["push", "step", "wait"])
def test_closing_under_another_threads_loop_ends_it_with_an_error_of_ours(daemon, shared_memory, call):
    for _ in range(5):
        client = adaptd.connect(daemon.endpoint, shared_memory=shared_memory, timeout=30)
        opened, calls = client.create("s", spec(max_age=math.inf, rate_hz=2000)), []

        def loop(opened=opened, calls=calls):
            with contextlib.suppress(adaptd.AdaptdError):
                while not opened.last_refusal:
                    calls.append(opened.wait() if call == "wait" else getattr(opened, call)([0, 0, 0]))

        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(loop)
            until(lambda calls=calls, running=running: len(calls) > 20 or running.done())
            client.close()
            running.result(30)
        assert opened.last_refusal.reason == "closed"


def test_dropped_handles_give_back_their_descriptors(client):
    client.create("s", spec())
    opened, count = client.open("s"), lambda: len(os.listdir("/proc/self/fd"))
    opened.wait()
    before = count()
    for _ in range(20):
        client.open("s").step([0, 0, 0])
    gc.collect()
    until(lambda: count() <= before + 4)


def test_a_handle_keeps_its_client_alive(daemon, shared_memory):
    opened = adaptd.connect(daemon.endpoint, shared_memory=shared_memory).create("s", spec())
    gc.collect()
    assert opened.step([1, 1, 1]).version == 1


def test_the_client_imports_neither_numba_nor_pydantic_and_exits_without_closing(daemon):
    with adaptd.connect(daemon.endpoint) as client:
        client.create("s", spec())
    program = f"""
import sys, adaptd
opened = adaptd.connect({daemon.endpoint!r}).open("s")
opened.step([1, 1, 1]), opened.status()
assert not {{"numba", "pydantic"}} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_read_takes_all_that_has_arrived(client):
    opened, other = client.create("s", spec(rate_hz=1000)), client.open("s")
    for _ in range(20):
        first = opened.latest().basis[2]
        until(lambda first=first: other.latest().basis[2] > first + 10e6)
        opened.status()
        assert opened.latest().basis[2] > first + 5e6
