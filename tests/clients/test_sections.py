"""What both clients make of a frame's sections: a shadow set's candidate, and a way out of a trial."""

import math
import signal
import struct
import time

import numpy as np
import pytest
from pytest import approx

from adaptd.client.clock import RoundTrip
from adaptd.client.layout_map import LayoutMap, fallback_vector
from adaptd.client.reader import Reader
from adaptd.protocol.frames import MAGIC, OUTPUT_HEADER, PROTOCOL, Kind, Mode
from adaptd.protocol.sections import SectionKind
from tests.clients.cpp.driving import Driver, built
from tests.support import spec, until

MILLISECOND = 1_000_000
OWN, TRIED = [1.0, 1.0, 1.0], [5.0, 3.0, 2.0]


def test_a_residual_at_the_candidate_learns_the_truth_in_shadow(node, daemon, client, shared_memory):
    client.request("create", set="s", spec=spec(1, "rls", {"init": [0.5], "min": 0.1}, shadow=True, dtype="float32"))
    node.connect(daemon.endpoint, shared_memory)
    node.open(name="s")
    p, rng = node.latest(), np.random.default_rng(0)
    for u in rng.uniform(-1, 1, 400).tolist():
        (x,), measured = p["candidate"], u * 0.9**2 + 0.01 * rng.normal()
        p = node.fit(numbers=[2 * u * x], residual=[measured - u * x**2], at=[x])
    assert p["values"] == [0.5] and p["candidate"] == approx([0.9], abs=0.01)  # at `values`, it would be 1.06
    assert p["candidate"] == client.manage("s").status()["params"]["x"]["candidate"] == node.latest()["candidate"]


@pytest.mark.parametrize("size", [3, 5_000, 140_000])
def test_the_candidate_is_published_only_in_shadow(node, daemon, client, shared_memory, size):
    operator = client.create("s", spec(size, {"name": "sgd", "lr": 0.5}, rate_hz=20, screen=False, max_age=math.inf))
    node.connect(daemon.endpoint, shared_memory)
    node.open(name="s")
    node.configure(changes={"shadow": True})
    before = node.latest()
    learned = operator.fit(np.eye(1, size, size - 1), 2.0).candidate
    assert learned.values[-1] == learned["x"][-1] == 2 and learned.candidate is learned
    p = until(lambda: (p := node.latest())["candidate"][-1] and p)
    assert np.array_equal(p["candidate"], learned.values) and not any(p["values"])
    assert p["candidate_version"] != before["candidate_version"] and p["version"] == before["version"]
    node.configure(changes={"shadow": False})
    p = node.latest()
    assert (np.array([p["candidate"], p["values"]]) == learned.values).all() and p["candidate_version"] == p["version"]


@pytest.mark.parametrize("fate", ["killed", "hung"])
def test_a_controller_leaves_a_trial_without_the_daemon(node, serve, shared_memory, fate):
    """The hung daemon publishes so seldom that its values are not stale by the deadline."""
    rate_hz, for_s = (200, 600) if fate == "killed" else (0.1, 1.0)
    served = serve({"s": spec(param={"init": OWN, "max_rate": 40.0}, rate_hz=rate_hz)})
    node.connect(served.endpoint, shared_memory)
    node.open(name="s")
    assert node.begin_trial(values={"x": TRIED}, for_s=for_s)
    node.leave_trial_running()
    path = [(time.monotonic(), node.latest()["values"])]
    served.process.send_signal(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
    until(lambda: path.append((time.monotonic(), node.latest()["values"])) or path[-1][1] == OWN)
    left_at = max(asked_at for asked_at, values in path if values == TRIED)
    assert time.monotonic() - left_at >= 0.1 and node.latest()["stale"] == (fate == "killed")


def described(set_id=1, names="abc"):
    rates = {"a": 100.0, "b": 100.0, "c": None, "d": 100.0}
    params = [{"name": name, "shape": [1], "unit": None, "max_rate": rates[name]} for name in names]
    fixed = {"set": "s", "revision": 0, "generation": 0, "stamp": 0, "large": False, "may_send": True, "clock": "wall"}
    rest = {"set_id": set_id, "dtype": "float32", "rate_hz": 1000.0, "max_frame_bytes": 1000, "params": params}
    return {"description": {**fixed, **rest}}


def frame(at, version, values, *sections, mode=Mode.LEARNING):
    header = (MAGIC, PROTOCOL, Kind.VALUES, 0, 1, 0, mode, 0, version, at * MILLISECOND, 0, 0, MILLISECOND, 0)
    data = OUTPUT_HEADER.pack(*header) + np.float32(values).tobytes()
    for kind, stamp, content in sections:
        data += bytes(-len(data) % 8) + struct.pack("<IIq", kind, 4 * len(content), stamp * MILLISECOND)
        data += np.float32(content).tobytes()
    return {"frame": data}


@pytest.fixture(params=["python", "c++"])
def readings(request, tmp_path_factory, folder):
    """Gives a reader events by the millisecond, and returns what it reads at each of `times`."""

    def read(happenings, times):
        fallback = {name: [1.0] for name in "abc"}
        events = [{"now": at * MILLISECOND, "trip": [at * MILLISECOND] * 3, **event} for at, event in happenings]
        events = sorted([*events, *({"now": at * MILLISECOND} for at in times)], key=lambda event: event["now"])
        if request.param == "c++":
            with Driver([built(tmp_path_factory, "driver")], folder / "log") as cpp:
                return dict(zip(times, cpp.replay(events=events, fallback=fallback), strict=True))
        vector, found = fallback_vector(fallback), {}
        reader = Reader(0, vector)
        for event in events:
            if "description" in event:
                reader.follow(LayoutMap(event["description"], vector[0]), RoundTrip(*event["trip"]))
            elif "frame" in event:
                reader.take(OUTPUT_HEADER.unpack_from(event["frame"]), event["frame"], event["now"])
            else:
                p = reader.read(event["now"])
                shown = {"values": p.values.tolist(), "candidate": p.candidate.values.tolist(), "version": p.version}
                found[event["now"] // MILLISECOND] = shown
        return found

    return read


def on_trial(deadline, mode=Mode.LEARNING):
    """A trial whose last frame comes at 2 ms, and goes stale 100 ms later. The way back takes 40 ms."""
    last = frame(2, 1, TRIED, (SectionKind.OWN_VALUES, deadline, OWN), mode=mode)
    return [(0, described()), (1, frame(1, 0, OWN)), (2, last)]


@pytest.mark.parametrize(
    ("deadline", "mode", "leaves_at"), [(50, Mode.LEARNING, 50), (9000, Mode.LEARNING, 102), (0, Mode.FROZEN, 102)]
)
def test_the_way_back_is_straight_and_starts_at_the_deadline_or_with_the_silence(readings, deadline, mode, leaves_at):
    times = [leaves_at + later for later in (-1, 10, 20, 41, 5000)]
    read = readings(on_trial(deadline, mode), [1, 2, *times])
    path = [read[at]["values"] for at in times]
    assert path == [TRIED, approx([4, 2.5, 1.75]), approx([3, 2, 1.5]), OWN, OWN]
    assert np.diff([read[at]["version"] for at in times]).astype(bool).tolist() == [True, True, True, False]


def test_a_daemon_that_was_only_silent_is_followed_again_within_max_rate(readings):
    again = (201, frame(201, 1, TRIED, (SectionKind.OWN_VALUES, 9000, OWN)))
    read = readings([*on_trial(9000), again], [1, 2, 200, 210, 250])
    assert [read[at]["values"] for at in (200, 210, 250)] == [OWN, approx([2, 2, 2]), TRIED]


def test_a_new_daemon_that_has_sent_nothing_yet_does_not_stop_the_way_back(readings):
    read = readings([*on_trial(50), (55, described(2, "dcba"))], [1, 2, 51, 70, 100])
    assert read[70]["values"] == approx([3, 2, 1.5], abs=0.01) and read[100]["values"] == OWN


def test_a_trial_that_was_kept_stays_when_the_daemon_goes(readings):
    assert readings([*on_trial(50), (3, frame(3, 1, TRIED))], [1, 2, 3, 5000])[5000]["values"] == TRIED


def test_the_candidate_has_the_opened_order_and_an_unknown_section_is_skipped(readings):
    sections = (99, 0, [7.0]), (SectionKind.CANDIDATE, 1, [4.0, 3.0, 2.0, 1.0])
    read = readings([(0, described(names="dcba")), (1, frame(1, 0, [1.0] * 4, *sections))], [1])
    assert read[1]["values"] == OWN and read[1]["candidate"] == [1, 2, 3]
