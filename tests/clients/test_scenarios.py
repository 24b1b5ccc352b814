"""What every client must do. Each scenario runs in Python and in C++, and most on both transports."""

import contextlib
import math
import os
import resource
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import adaptd
from tests.clients.relay import Relay
from tests.daemon.peers import open_files, resident_mib
from tests.support import spec, until


@pytest.fixture
def endpoint(folder):
    return f"ipc://{folder}/run"


@contextlib.contextmanager
def serving(endpoint, table):
    with adaptd.Daemon({"sets": {"s": table}}, endpoint), adaptd.connect(endpoint, timeout=30) as client:
        yield client.manage("s")


def slow(init, **more):
    """A parameter that takes minutes to catch up."""
    return {"init": init, "min": 0.0, "max": 100.0, "max_rate": 0.01, **more}


def live(node):
    return until(lambda: not (p := node.latest())["stale"] and p)["values"]


def moving(node):
    """Which elements move over the next few reads."""
    readings = [live(node) for _ in range(20) if not time.sleep(0.002)]
    return [len(set(path)) > 1 for path in zip(*readings, strict=True)]


def test_a_bound_comes_before_the_ramp(node, endpoint, shared_memory):
    node.connect(endpoint, shared_memory)
    node.open(name="s", fallback={"k": 50.0})
    with serving(endpoint, spec(params={"k": slow(1.0, max=10.0)})):
        assert 9 < live(node)[0] <= 10
    until(lambda: node.latest()["stale"])
    with serving(endpoint, spec(params={"k": slow(1.0, max=2.0)})) as operator:
        assert 1.5 < live(node)[0] <= 2
        node.configure(changes={"params": {"k": {"max": 1.5}}})
        assert 1.2 < live(node)[0] <= 1.5
        operator.configure(params={"k": {"max": 1.2}})
        until(lambda: 1 < live(node)[0] <= 1.2, 10)


def test_values_of_a_set_that_is_gone_are_stale_however_slow_it_was(node, endpoint):
    with serving(endpoint, spec(rate_hz=0.1)) as operator:
        node.connect(endpoint)
        node.open(name="s")
        operator._request("delete")
        until(node.problem)
        assert node.latest()["stale"]


def test_only_a_set_that_someone_else_deletes_is_warned_of(node, daemon, client):
    node.connect(daemon.endpoint, None)
    client.request("create", set="s", spec=spec())
    node.open(name="s")
    node.remove(name="s")
    until(node.problem)
    client.request("create", set="s", spec=spec())
    live(node)
    assert not node.log
    client.delete("s")
    until(lambda: "the last values stay in use" in node.log)


def test_a_freeze_stops_a_client_that_is_catching_up(node, endpoint, shared_memory):
    node.connect(endpoint, shared_memory)
    node.open(name="s", fallback={"a": 50.0, "b": 50.0})
    with serving(endpoint, spec(params={"b": slow(1.0), "a": slow(1.0)})) as operator:
        assert moving(node) == [True, True]
        node.freeze(params=["a"])
        assert moving(node) == [False, True]
        operator.resume()
        until(lambda: moving(node) == [True, True], 10)
        operator.freeze("b")
        until(lambda: moving(node) == [True, False], 10)
        operator.freeze()
        until(lambda: node.latest()["mode"] == "frozen")
        assert moving(node) == [False, False]
        operator.assign({"b": 1.0})  # no change for the daemon, but one for this client
        until(lambda: moving(node) == [False, True], 10)
        operator.snapshot("other", {"a": 2.0, "b": 1.0})
        operator.restore("other", "a")
        until(lambda: moving(node) == [True, True], 10)


def test_a_freeze_of_one_element_stops_only_that_one_catching_up(node, endpoint):
    node.connect(endpoint)
    node.open(name="s", fallback={"a": [50.0, 50.0]})
    with serving(endpoint, spec(params={"a": slow([1.0, 1.0])})) as operator:
        assert moving(node) == [True, True]
        operator.freeze("a[1]")
        until(lambda: moving(node) == [True, False], 10)
        operator.resume("a[1]")
        until(lambda: moving(node) == [True, True], 10)


def test_values_that_were_frozen_earlier_or_by_the_guard_arrive(node, endpoint):
    guard = {"max_loss": 1.0, "smooth_s": 0.0, "for_s": 0.0}
    with serving(endpoint, spec(params={"a": slow(1.0), "b": slow(1.0)}, guard=guard)) as operator:
        operator.freeze("a")
        node.connect(endpoint)
        node.open(name="s", fallback={"a": 50.0, "b": 50.0})
        assert moving(node) == [True, True]
        with contextlib.suppress(adaptd.Refused):
            operator._request("step", gradient=[0, 0], loss=9.0)
        until(lambda: node.latest()["mode"] == "frozen")
        until(lambda: moving(node) == [True, True], 10)


def test_another_protocol_is_refused(node, daemon, client, folder):
    client.create("s", spec())
    with Relay(daemon.endpoint, folder / "relay") as relay:
        node.connect(relay.endpoint)
        node.open(name="s")
        relay.hello = {"protocol": 2}
        with pytest.raises(adaptd.Refused, match="speaks protocol 2, not 1"):
            node.open(name="s")
        until(lambda: node.refusals()[1] == "protocol")
        assert node.latest()["stale"]
        relay.hello = {}
        assert live(node) == [0, 0, 0]


def test_reconnecting_outlasts_a_reply_that_makes_no_sense(node, daemon, client, folder):
    client.create("s", spec())
    with Relay(daemon.endpoint, folder / "relay") as relay:
        relay.hello = {"stamp": "noon"}
        node.connect(relay.endpoint)
        node.open(name="s", fallback={"x": [1.0] * 3})
        until(lambda: node.log)
        relay.hello = {}
        assert live(node) == [0, 0, 0]


def test_a_daemons_clock_that_loses_time_is_followed(node, daemon, client, folder):
    client.create("s", spec())
    with Relay(daemon.endpoint, folder / "relay") as relay:
        node.connect(relay.endpoint)
        node.open(name="s")
        for seconds in (0.3, 0.6):
            relay.clock_loss += int(seconds * 1e9)
            until(lambda count=relay.hellos: relay.hellos > count + 1)
            until(lambda: not node.latest()["stale"], 20)


@pytest.mark.parametrize(("size", "rate_hz"), [(3, 10_000), (100_000, 500)])
def test_a_reader_that_pauses_gets_the_newest_values(node, daemon, client, shared_memory, size, rate_hz):
    opened = client.create("s", spec(size, rate_hz=rate_hz))
    node.connect(daemon.endpoint, shared_memory)
    node.open(name="s")

    def await_publications(count):
        goal = opened.status()["published"] + count
        until(lambda: opened.status()["published"] > goal)

    await_publications(10 if shared_memory else 11_000 if size == 3 else 150)  # more than all the queues hold
    opened.assign({"x": [7.0] * size})
    await_publications(rate_hz // 4)
    assert node.latest()["values"][0] == 7


@pytest.mark.slow
def test_a_handle_that_never_reads_piles_nothing_up(node, daemon, client, folder, shared_memory):
    table, used = spec(400_000, param={"max_rate": 1.0}, rate_hz=1), []
    client.request("create", set="s", spec=table)
    with Relay(daemon.endpoint, folder / "relay") as relay:
        node.connect(relay.endpoint, shared_memory)
        node.open(name="s")
        for count in range(6):
            if count % 2:
                client.manage("s").configure(lr=count)
            else:
                client.delete("s"), client.request("create", set="s", spec=table)
            until(lambda count=relay.hellos: relay.hellos > count + 1)
            used.append((resident_mib(node), open_files(node)))
    memory, files = zip(*used, strict=True)
    # Queued frames and the allocator's spare blocks vary by over 20 MiB.
    assert min(files[-2:]) <= max(files[:2]) + 2 and min(memory[-2:]) < max(memory[:2]) + 40


def test_at_the_descriptor_limit_open_says_so_and_a_restart_loses_no_set(node, endpoint, shared_memory):
    node.connect(endpoint, shared_memory, timeout=2)
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (128, 128))
    with serving(endpoint, spec(rate_hz=20)):
        count = 0
        with pytest.raises(adaptd.AdaptdError, match=r'too many open files: this process may have 128.*"ulimit -n"'):
            while True:
                node.open_another(name="s")
                count += 1
    assert count > 15
    until(lambda: node.count_live() == 0)
    with serving(endpoint, spec(rate_hz=20)):
        until(lambda: node.count_live() == count)


def test_reconnecting_outlasts_a_time_without_descriptors(node, endpoint):
    node.connect(endpoint)
    with serving(endpoint, spec()):
        node.open(name="s")
    usual = resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (8, usual[1]))
    with serving(endpoint, spec(param={"init": [5.0] * 3})):
        until(lambda: "too many open files" in node.log)
        resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, usual)
        until(lambda: live(node) == [5, 5, 5])


def test_a_forked_child_is_refused_and_leaves_its_parent_alone(node, daemon, client, shared_memory):
    client.create("s", spec(max_age=math.inf))
    node.connect(daemon.endpoint, shared_memory)
    node.open(name="s")
    node.latest()
    assert node.is_refused_in_a_child(gradient=[9, 9, 9])
    node.flood(numbers=[1, 0, 0], count=3)
    assert node.step(numbers=[1, 0, 0])["values"] == [-4, 0, 0]


@pytest.mark.parametrize(("size", "count"), [(1, 50_000), (20_000, 300)])
def test_a_flood_of_refusals_is_counted_whole(node, serve, size, count):
    served = serve({"s": spec(size, dtype="float32", max_age=math.inf, rate_hz=50)})
    # On one core the engine answers a whole queue before ZeroMQ's thread gets to send any of it.
    for thread in os.listdir(f"/proc/{served.process.pid}/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), {min(os.sched_getaffinity(0))})
    node.connect(served.endpoint)
    node.open(name="s")
    node.flood(numbers=np.full(size, math.nan), count=count)
    assert node.step(numbers=np.ones(size))["values"][0] == -1
    assert node.refusals() == [count, "non_finite"]


def test_a_late_answer_does_not_pass_for_the_next(node, serve, shared_memory):
    served = serve({"s": spec(max_age=math.inf)})
    node.connect(served.endpoint, shared_memory, timeout=0.3)
    node.open(name="s", fallback={"x": [0.0] * 3})
    live(node)
    for count in (1, 2):  # the second time, the answer to the first step is waiting
        served.pause()
        with pytest.raises(adaptd.Unavailable, match="did not answer a step"):
            node.step(numbers=[1, 0, 0])
        served.process.send_signal(signal.SIGCONT)
        until(lambda count=count: live(node) == [-count, 0, 0])


def test_a_paused_daemon_is_told_from_an_absent_one(node, serve):
    served = serve({"s": spec()})
    served.pause()
    node.connect(served.endpoint, timeout=0.5)
    with pytest.raises(adaptd.Unavailable, match="is it paused"):
        node.sets()


def test_a_host_that_cannot_be_found_is_named(node):
    node.connect("tcp://a..b:5", timeout=0.01)  # no name at all, so no server is asked
    with pytest.raises(adaptd.Unavailable, match=r'cannot find host "a\.\.b"'):
        node.sets()


def test_a_host_with_only_an_ipv6_address_is_reached(node):
    if "ip6-localhost" not in Path("/etc/hosts").read_text() or " lo" not in Path("/proc/net/if_inet6").read_text():
        pytest.skip("needs IPv6 on the loopback, named ip6-localhost")
    with adaptd.Daemon({"sets": {"s": spec()}}, "tcp://[::1]:*") as daemon:
        node.connect(daemon.endpoint.replace("[::1]", "ip6-localhost"))
        node.open(name="s")
        assert node.step(numbers=[1, 0, 0])["values"] == [-1, 0, 0]
