"""Booting without the daemon, and what a controller reads across gaps and restarts."""

import math
import time

import numpy as np
import pytest

import adaptd
from adaptd.client.clock import RoundTrip
from adaptd.client.layout_map import LayoutMap
from adaptd.client.reader import Reader
from adaptd.protocol.frames import OUTPUT_HEADER
from tests.support import spec, until


def table(**params):
    return {**spec(), "params": {name: {"init": init, "min": -99, "max": 99} for name, init in params.items()}}


@pytest.fixture
def endpoint(folder):
    return f"ipc://{folder}/run"


@pytest.fixture
def node(endpoint, shared_memory):
    with adaptd.connect(endpoint, shared_memory=shared_memory, timeout=20) as client:
        yield client


def fresh(opened):
    return until(lambda: not (p := opened.latest()).stale and p)


@pytest.mark.slow
def test_a_lost_daemon_is_not_blamed_on_an_earlier_refusal(serve):
    served = serve()
    with served.connect(timeout=1.0) as client:
        opened = client.create("s", spec(param={"max_rate": 0.01}))
        opened.assign([50, 0, 0])
        opened.latest()
        until(lambda: opened.push([1, 1, 1]) and opened.refused)
        assert opened.last_refusal.reason == "settling"
        served.stop()

        def complaint():
            with pytest.raises(adaptd.AdaptdError) as raised:
                opened.step([1, 1, 1])
            return "cannot be reached" in str(raised.value) and str(raised.value)

        assert until(complaint).endswith("no daemon")


def test_without_a_daemon_open_says_how_to_start_one(endpoint):
    with adaptd.connect(endpoint, timeout=0.1) as client, pytest.raises(adaptd.Unavailable) as error:
        client.open("arm")
    assert str(error.value) == f'no daemon answers at {endpoint}; start one with "adaptd serve"'


@pytest.mark.parametrize("fallback", [{"a": 1.0, "b": [2, 3]}, [1, 2, 3]])
def test_a_fallback_serves_until_the_daemon_appears(node, endpoint, fallback):
    opened = node.open("s", fallback=fallback)
    p = opened.latest()
    assert (p.values.tolist(), p.stale, p.mode, p.age) == ([1, 2, 3], True, "fallback", math.inf)
    assert not opened.push([1, 1, 1])
    assert not opened.observe([1, 1, 1], 1.0)
    with adaptd.Daemon({"sets": {"s": table(a=4.0, b=[5, 6])}}, endpoint):
        assert fresh(opened) == {"a": 4, "b": [5, 6]}
        assert opened.latest().version != p.version
        with pytest.raises(adaptd.Refused, match="outdated"):
            opened.step([1, 1, 1], at=p)
        assert opened.step([1, 1, 1]).values.tolist() == [3, 4, 5]


def test_a_fallback_must_be_finite(node):
    with pytest.raises(adaptd.Invalid, match="finite"):
        node.open("s", fallback={"a": math.nan})


def test_the_opened_order_outlasts_a_restart_with_another(node, endpoint):
    with adaptd.Daemon({"sets": {"s": table(a=1.0, b=[2, 3])}}, endpoint):
        opened = node.open("s")
    until(lambda: opened.latest().stale)
    with adaptd.Daemon({"sets": {"s": {**table(new=9.0, b=[5, 6], a=4.0), "dtype": "float32"}}}, endpoint):
        p = fresh(opened)
        assert (p.values.tolist(), p["new"]) == ([4, 5, 6], 9)
        assert opened.step([1, 2, 3]) == {"a": 3, "b": [3, 3], "new": 9}
        assert opened.step({"a": 1, "b": [0, 0], "new": 2}) == {"a": 2, "b": [3, 3], "new": 7}
        opened.assign([10, 20, 30])
        assert node.open("s").latest().values.tolist() == [7, 20, 30, 10]


def test_a_layout_that_no_longer_fits_is_never_read(node, endpoint):
    with adaptd.Daemon({"sets": {"s": table(a=1.0, b=[2, 3])}}, endpoint):
        opened = node.open("s")
    with adaptd.Daemon({"sets": {"s": table(a=[7, 8], b=9.0)}}, endpoint):
        assert '"a" has shape (2,), not ()' in str(until(lambda: opened.last_refusal))
        until(lambda: opened.latest().stale)
        assert (opened.latest().values.tolist(), opened.push([1, 1, 1])) == ([1, 2, 3], False)
    with adaptd.Daemon({"sets": {"s": table(a=4.0, b=[5, 6])}}, endpoint):
        assert fresh(opened).values.tolist() == [4, 5, 6]


def test_the_controller_sees_no_jump_from_fallback_to_daemon(node, endpoint):
    opened = node.open("s", fallback={"x": [0.0]})
    with adaptd.Daemon({"sets": {"s": spec(1, param={"init": [1.0], "max_rate": 4.0})}}, endpoint):
        start, previous, seen = time.monotonic(), opened.latest(), set()
        while previous["x"][0] < 1:
            time.sleep(0.001)  # the loop's own pace
            before, p = time.monotonic(), opened.latest()
            assert 0 <= p["x"][0] - previous["x"][0] <= 4 * (time.monotonic() - start)
            assert (p.version == previous.version) == (p == previous)
            start, previous = before, p
            seen.add(p["x"][0])
        assert len(seen) > 3


def test_an_immediate_command_ends_the_ramp_of_its_own_parameters_only(node, endpoint):
    opened, slow = node.open("s", fallback={"a": 50.0, "b": 50.0}), {"init": 0, "min": 0, "max": 99, "max_rate": 0.01}
    with adaptd.Daemon({"sets": {"s": {**spec(), "params": {"b": slow, "a": slow}}}}, endpoint):
        fresh(opened)
        with pytest.raises(adaptd.Refused, match="outdated"):
            opened.step([1, 1])
        opened.assign({"a": 1.0}, immediate=True)
        p = until(lambda: (p := opened.latest())["a"] == 1 and p)
        assert 49 < p["b"] < 50


class Fed:
    """A reader at 1 kHz with max_rate 1, on clocks that the test moves. The daemon's is a day ahead."""

    MS, AHEAD = 10**6, 86_400 * 10**9

    def __init__(self, dtype="float64", start=0.0):
        params = [{"name": "x", "shape": [], "unit": None, "max_rate": 1.0}]
        self.now, self.dtype, self.version = 10**12, dtype, 0
        self.reader = Reader(self.now)
        layout_map = LayoutMap({"set_id": 1, "params": params, "dtype": dtype, "clock": "wall"})
        self.reader.follow(layout_map, RoundTrip(self.now, self.now + self.AHEAD, self.now))
        self.tick(start)

    def tick(self, value=None, ms=1, queued_ms=0, jumped=False):
        self.now += round(ms * self.MS)
        if value is not None:
            self.version += 1
            stamp = self.now + self.AHEAD - queued_ms * self.MS
            header = (0, 0, 0, 0, 1, 0, 0, 0, self.version, stamp, 0, stamp - 1 if jumped else 0, self.MS, int(jumped))
            self.reader.take(header, OUTPUT_HEADER.pack(*header) + np.array(value, self.dtype).tobytes(), self.now)
        return self.reader.read(self.now)


def test_values_are_stale_after_100_ms_and_time_in_a_queue_counts():
    fed = Fed()
    assert [fed.tick(ms=ms).stale for ms in (99, 2)] == [False, True]
    p = fed.tick(0.0, ms=5000, queued_ms=3000)
    assert (p.stale, p.age) == (True, pytest.approx(3, abs=0.01))


def test_a_gap_closes_at_max_rate():
    fed = Fed()
    for _ in range(2000):
        fed.tick()
    path = [fed.tick(0.0035)["x"] for _ in range(5)]
    assert path == pytest.approx([0.001, 0.002, 0.003, 0.0035, 0.0035])


def test_values_that_are_catching_up_count_as_that_much_older():
    fed = Fed()
    for _ in range(20):
        fed.tick()
    for count in range(21, 2000):
        p = fed.tick(count / 1000)
    assert fed.now + fed.AHEAD - p.basis[2] == pytest.approx(20 * fed.MS, rel=1e-6)


def test_a_float32_gap_closes_however_fast_the_loop_reads():
    fed = Fed("float32", 1000.0)
    for _ in range(200):
        fed.tick()
    path = [fed.tick(1000.5, ms=0.01)["x"] for _ in range(1000)]
    assert path[-1] == pytest.approx(1000.01, abs=1e-4)


def test_a_slow_reader_and_an_immediate_command_need_no_ramp():
    assert Fed().tick(2.0, ms=2000)["x"] == 2
    fed = Fed()
    for _ in range(500):
        fed.tick()
    assert fed.tick(7.0, jumped=True)["x"] == 7


def test_parameters_that_were_not_opened_keep_their_names_across_a_restart(node, endpoint):
    a, friction = {"init": 0.0, "min": -1, "max": 1}, {"init": 0.5, "min": 0, "max": 1, "max_rate": 0.01}
    stiffness = {"init": 500.0, "min": 0, "max": 1000, "max_rate": 0.01}
    opened = node.open("s", fallback={"a": 0.0})
    with adaptd.Daemon({"sets": {"s": spec(params={"a": a, "friction": friction, "stiffness": stiffness})}}, endpoint):
        fresh(opened)
    until(lambda: opened.latest().stale)
    params = {"new": a, "a": a, "stiffness": {**stiffness, "init": 900.0}, "friction": friction}
    with adaptd.Daemon({"sets": {"s": spec(params=params)}}, endpoint):
        p = fresh(opened)
        assert (p["friction"], p["stiffness"]) == (0.5, pytest.approx(500, abs=1))
