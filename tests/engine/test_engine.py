import contextlib
import ctypes
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import zmq
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import adaptd
from adaptd.protocol.frames import OUTPUT_BYTES, WANTS_REPLY, WITH_SECTIONS, Kind, Reason
from adaptd.protocol.sections import SECTION_BYTES, SectionKind, find_section
from tests.support import ROOT, spec, until

COUNT_ALLOCATIONS = """
import json, numba, numpy as np, adaptd
from numba.core.runtime import rtsys
from tests.support import spec, until

busy = {"param": {"max_rate": 5.0}, "batch": 2, "clip_norm": 1.0, "guard": {"max_loss": 9}, "max_age": float("inf")}
sets = {"adam": spec(16, "adam", **busy), "rls": spec(4, "rls", max_age=float("inf"))}
with adaptd.Daemon({"sets": sets}) as daemon, adaptd.connect(daemon.endpoint, shared_memory=False) as client:
    with adaptd.connect(daemon.endpoint, shared_memory=True) as near:
        adam, rls, gradient = client.open("adam"), near.open("rls"), np.ones(16)
        allocate = numba.njit(lambda: np.ones(3).sum())
        allocate()
        counts = [rtsys.get_allocation_stats().alloc]
        for count in range(50_000):
            until(lambda: adam.push(gradient, 1.0))
            until(lambda: rls.observe(gradient[:4], 1.0))
        until(lambda: adam.status()["accepted"] + rls.status()["accepted"] == 100_000)
        adam.push(gradient * np.nan), adam.freeze(), adam.reset(), adam.configure(lr=0.1), adam.wait()
        counts.append(rtsys.get_allocation_stats().alloc)
        allocate()
        print(json.dumps([*counts, rtsys.get_allocation_stats().alloc]))
"""


def test_numbas_allocation_counters_stand_still_across_100_000_messages():
    environment = {**os.environ, "NUMBA_NRT_STATS": "1"}
    output = subprocess.check_output([sys.executable, "-c", COUNT_ALLOCATIONS], env=environment, cwd=ROOT)
    before, after, after_allocating = json.loads(output)
    assert before == after < after_allocating


def test_each_set_is_published_on_its_own_grid_and_to_its_own_subscribers(client, raw):
    rates = {"arm": 100, "arm2": 2000, "fast": 10_000}
    for name, rate in rates.items():
        client.create(name, spec(rate_hz=rate))
    for name, rate in rates.items():
        socket = raw.subscribe(name)
        headers = np.array([raw.receive(socket)[0] for _ in range(30)][3:])
        assert set(headers["set_id"]) == {client.request("open", set=name)["set_id"]}
        assert set(headers["period"]) == {10**9 // rate}
        assert np.all(np.diff(headers["stamp"] // headers["period"]) >= 1)
        socket.close()


@pytest.mark.parametrize(("size", "optimizer"), [(1, "sgd"), (32, "rls"), (32, {"name": "rls", "forgetting": 1})])
def test_other_sets_are_published_in_the_middle_of_the_largest_observation(client, raw, size, optimizer):
    client.create("other", spec(rate_hz=10_000))
    client.create("s", spec(size, optimizer))
    rows = (2**20 - 48) // 8 // (size + 1)
    regressors, socket = np.random.default_rng(0).normal(size=(rows, size)), raw.subscribe("other")
    payload, sender = [*regressors.ravel(), *regressors.sum(axis=1)], raw.socket(zmq.DEALER)
    raw.receive(socket)

    def is_published_meanwhile():
        sender.send(raw.frame("s", payload, kind=Kind.OBSERVATION, rows=rows))
        answer, stamps = raw.receive(sender)[0], [0]
        while stamps[-1] < answer["stamp"]:
            stamps.append(raw.receive(socket)[0]["stamp"])
        return answer["stepped_at"] and sum(answer["stepped_at"] < stamp < answer["stamp"] for stamp in stamps) >= 3

    until(is_published_meanwhile)


def test_missed_deadlines_are_counted_and_not_made_up(serve, raw):
    served = serve({"s": spec(rate_hz=1000)})
    with served.connect() as raw.client:
        opened, socket = raw.client.open("s"), raw.subscribe("s")
        raw.receive(socket)
        served.process.send_signal(signal.SIGSTOP)
        until(lambda: opened.latest().age > 0.3)
        served.process.send_signal(signal.SIGCONT)
        stamps = [raw.receive(socket)[0]["stamp"]]
        while len(stamps) < 50 or stamps[-40] - stamps[0] < 0.25e9:
            stamps.append(raw.receive(socket)[0]["stamp"])
        assert np.all(np.diff(np.array(stamps[2:]) // 10**6) >= 1)
        assert opened.status()["missed"] >= 250


def test_a_slow_set_is_published_at_once_for_a_new_subscriber_and_after_a_command(client, raw):
    client.create("slow", spec(rate_hz=0.1))
    socket = raw.subscribe("slow")
    socket.rcvtimeo = 4000
    for value in range(1, 4):
        raw.receive(socket)
        client.manage("slow").assign([value] * 3)
    until(lambda: raw.receive(socket)[1][0] == 3)


def test_the_engine_serves_while_python_holds_the_gil(client, raw):
    client.create("s", spec(rate_hz=1000))
    before = client.manage("s").status()["published"]
    libc = ctypes.PyDLL(None)
    libc.usleep(500_000)  # a PyDLL call keeps the GIL
    assert client.manage("s").status()["published"] - before > 50


def test_several_nodes_feed_one_set_and_none_is_lost(daemon, client, shared_memory):
    client.create("s", spec(param={"min": -1e9}, max_age=float("inf")))

    def feed(index):
        with adaptd.connect(daemon.endpoint, shared_memory=shared_memory) as node:
            opened = node.open("s")
            for _ in range(2000):
                until(lambda: opened.push(np.eye(3)[index]))
            opened.step(np.zeros(3))

    nodes = [threading.Thread(target=feed, args=(index,)) for index in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for node in nodes:
            action(node)
    assert client.request("get", set="s")["values"]["x"] == [-2000] * 3


def test_sets_come_change_and_go_while_another_keeps_its_stream(client, raw):
    client.create("steady", spec(rate_hz=100))
    socket = raw.subscribe("steady")
    first = raw.receive(socket)[0]["sequence"]
    for size in (3, 20_000, 5):
        other = client.create("other", spec(size))
        other.configure(rate_hz=50, lr=0.5)
        assert other.step(np.ones(size)).values.tolist() == [-0.5] * size
        client.delete("other")
    assert [raw.receive(socket)[0]["sequence"] for _ in range(20)] == list(range(first + 1, first + 21))


def test_a_frame_for_a_deleted_set_does_not_reach_the_next_one_in_its_slot(client, raw):
    client.create("s", spec())
    frame, socket = raw.frame("s", [1, 1, 1]), raw.socket(zmq.DEALER)
    client.delete("s")
    client.create("s", spec())
    socket.send(frame)
    assert raw.receive(socket)[0]["reason"] == Reason.UNKNOWN_SET


def test_no_answer_is_dropped_when_the_engine_is_preempted_after_each_one():
    """It then finds the next step waiting every time, and hears late that its short queue has room again."""
    cpus, size = os.sched_getaffinity(0), 16_400
    os.sched_setaffinity(0, {min(cpus)})
    try:
        config = {"sets": {"s": spec(size, rate_hz=0.1, dtype="float32")}}
        with (
            adaptd.Daemon(config) as daemon,
            adaptd.connect(daemon.endpoint, timeout=20, shared_memory=False) as client,
        ):
            opened, gradient = client.open("s"), np.zeros(size, "float32")
            engine = next(thread for thread in threading.enumerate() if thread.name == "adaptd-large")
            os.setpriority(os.PRIO_PROCESS, engine.native_id, 19)
            for _ in range(1000):
                opened.step(gradient)
            assert opened.status()["accepted"] == 1000
    finally:
        os.sched_setaffinity(0, cpus)


def test_a_msgpack_step_is_the_same_step(client):
    framed = client.create("framed", spec(optimizer="adam"))
    client.create("packed", spec(optimizer="adam"))
    for gradient in ([1.0, -2.0, 3.0], {"x": [0.5, 0.5, 0.5]}):
        reply = client.request("step", set="packed", gradient=gradient)
        assert reply["values"]["x"] == framed.step(gradient).values.tolist()
    client.manage("packed").reset()
    with pytest.raises(adaptd.Refused, match="outdated"):
        client.request("step", set="packed", gradient=[1, 1, 1], at={key: reply[key] for key in ("version", "stamp")})


values = st.lists(st.floats(-1, 2), min_size=3, max_size=3)
actions = st.one_of(
    st.tuples(st.sampled_from(["step", "push"]), st.lists(st.floats() | st.floats(-9, 9), min_size=2, max_size=4)),
    st.tuples(st.sampled_from(["step", "assign"]), values),
    st.tuples(st.sampled_from(["freeze", "resume", "reset", "wait"])),
)


@settings(max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(["sgd", "nesterov", "adam"]), st.lists(actions, min_size=15, max_size=30))
def test_what_is_published_keeps_to_the_envelope(client, raw, rule, sequence):
    limits = {"min": -1.0, "max": 2.0, "max_rate": 200.0}
    opened = client.create("s", spec(3, {"name": rule, "lr": 1.0}, limits, rate_hz=1000))
    with raw.subscribe("s") as socket:
        published = [raw.receive(socket)]
        for action, *arguments in sequence:
            with contextlib.suppress(adaptd.Refused):
                getattr(opened, action)(*arguments)
        end = client.request("get", set="s")["stamp"]
        while published[-1][0]["stamp"] < end:
            published.append(raw.receive(socket))
    client.delete("s")
    stamps, path = np.array([header["stamp"] for header, _ in published]), np.array([row for _, row in published])
    assert np.all((path >= -1) & (path <= 2))
    assert np.all(np.abs(np.diff(path, axis=0)) <= 200e-9 * np.diff(stamps)[:, None] + 1e-12)


def test_real_time_requests_say_whether_they_were_granted(serve):
    cpu = min(os.sched_getaffinity(0))
    served = serve(None, "--cpu", cpu, "--priority", 5, "--lock-memory")
    with served.connect() as client:
        grants = client.status()["realtime"]
    threads = [int(task) for task in os.listdir(f"/proc/{served.process.pid}/task")]
    assert grants["cpu"]["granted"]
    assert any(os.sched_getaffinity(thread) == {cpu} for thread in threads)
    assert grants["priority"]["granted"] == any(os.sched_getscheduler(thread) == os.SCHED_FIFO for thread in threads)
    with open(f"/proc/{served.process.pid}/status") as status:
        assert grants["lock_memory"]["granted"] == (int(status.read().split("VmLck:")[1].split()[0]) > 0)
    with adaptd.Daemon(cpu=8000) as daemon:
        assert [(grant.what, grant.granted) for grant in daemon.grants] == [("cpu", False)]


def test_only_a_peer_that_asks_for_sections_gets_them(raw, client):
    opened = client.create("s", spec(shadow=True, max_age=math.inf))
    trial, plain_bytes = opened.trial([1, 2, 3], 60), OUTPUT_BYTES + 3 * 8
    longest = plain_bytes + 2 * (SECTION_BYTES + 3 * 8)
    assert longest <= client.request("open", set="s")["max_frame_bytes"]
    subscriber, sender = raw.subscribe("s"), raw.socket(zmq.DEALER)
    assert {len(subscriber.recv()) for _ in range(3)} == {plain_bytes}
    for asks, length in ((False, plain_bytes), (True, longest)):
        flags = WANTS_REPLY | (WITH_SECTIONS if asks else 0)
        sender.send(raw.frame("s", [1, 1, 1, 6], kind=Kind.OBSERVATION, rows=1, flags=flags))
        frame = sender.recv()
        assert len(frame) == len(client.request("trial", set="s", sections=asks)["frame"]) == length
    own, candidate = (find_section(frame, plain_bytes, k) for k in (SectionKind.OWN_VALUES, SectionKind.CANDIDATE))
    assert (own[1], candidate[1]) == (plain_bytes + SECTION_BYTES, longest - 3 * 8)
    assert (own[0] - time.monotonic_ns()) * 1e-9 == pytest.approx(trial.seconds_left, abs=5)
