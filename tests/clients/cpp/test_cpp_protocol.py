"""Holds the C++ client to the golden frames, and to what Python defines."""

import json
import random

import numpy as np
import pytest

from adaptd.client import reader
from adaptd.client.arrangement import Arrangement, fallback_layout
from adaptd.protocol.channel import geometry
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.errors import Invalid
from adaptd.protocol.frames import (
    EXPLANATIONS,
    MAGIC,
    MODE_NAMES,
    OUTPUT_HEADER,
    PROTOCOL,
    WANTS_REPLY,
    Kind,
    max_input_bytes,
)
from tests.support import ROOT

GOLDEN = json.loads((ROOT / "tests/protocol/golden_frames.json").read_text())
MILLISECOND = 1_000_000


def description(set_id, dtype, params):
    """`params` gives each name's size and max_rate."""
    listed = [{"name": name, "shape": [size], "unit": None, "max_rate": rate} for name, (size, rate) in params.items()]
    fixed = {"set": "s", "revision": 0, "generation": 0, "stamp": 0, "large": False, "may_send": True, "clock": "wall"}
    return {**fixed, "set_id": set_id, "dtype": dtype, "params": listed}


@pytest.mark.parametrize("golden", GOLDEN, ids=lambda golden: golden["name"])
def test_golden_frames(cpp, golden):
    fields, payload, frame = golden["fields"], golden["payload"], bytes.fromhex(golden["hex"])
    described = description(fields["set_id"], golden["dtype"], {"x": (2, None)})
    if fields["kind"] in (Kind.GRADIENT, Kind.OBSERVATION):
        rows = fields["rows"]
        cut = 2 * max(rows, 1)
        parts = {"vectors": payload[:cut], "targets": payload[cut : cut + rows], "weights": payload[cut + rows :]}
        made = cpp.encode(description=described, wants_reply=bool(fields["flags"] & WANTS_REPLY), **parts, **fields)
        assert made == {"hex": golden["hex"], "bytes": len(frame)}
        return
    assert cpp.decode(frame=frame) == fields
    if payload:
        events = [{"now": 0, "description": described, "offset": 0}, {"now": 1, "frame": frame}, {"now": 2}]
        (p,) = cpp.replay(events=events, fallback=[])
        assert (p["values"], p["version"], p["mode"]) == (payload, fields["version"], MODE_NAMES[fields["mode"]])


def test_channels_have_pythons_geometry(cpp):
    for size in (1, 3, 16, 65_528, 65_529, 131_064, 131_065, 262_131, 1_000_001, 2**24):
        for itemsize in (4, 8):
            expected = [*geometry(size, itemsize), max_input_bytes(size, itemsize)]
            assert cpp.sizes(size=size, itemsize=itemsize) == expected


def test_reasons_have_pythons_words(cpp):
    for reason, explanation in EXPLANATIONS.items():
        assert cpp.wording(code=int(reason)) == [reason.name.lower(), explanation]
    assert cpp.wording(code=max(EXPLANATIONS) + 1)[0] == "other"


def test_endpoints_name_pythons_sockets(cpp):
    for text in ("", "ipc:///a/b/", "ipc://near", "ipc://~/x", "tcp://localhost:7000", "tcp://[::1]:65530/"):
        assert cpp.addresses(endpoint=text) == [Endpoint.parse(text).address(port) for port in Port]
    mistakes = (
        "a",
        "ipc://",
        "tcp://",
        "tcp://a",
        "tcp://a:",
        "tcp://:1",
        "tcp://a:65531",
        "tcp://a:1x",
        "tcp://a;b:1",
    )
    for text in (*mistakes, "tcp://a:99999999999", "tcp://::1:5"):
        with pytest.raises(Invalid, match="must look like"):
            cpp.addresses(endpoint=text)
    with pytest.raises(Invalid, match="at most 97 bytes"):
        cpp.addresses(endpoint="ipc:///" + "x" * 97)


def rough_life(rng):
    """A client's events, with late and lost frames, pauses, jumps, and restarts in another order on another clock."""
    now, params = 10**12, {"a": (2, 50.0), "b": (1, None), "c": (2, np.array([20.0, 200.0]))}
    for set_id in range(1, 5):
        order = rng.sample(list(params), 3) if set_id > 1 else params
        skew, version, stepped_at, jumped_at = rng.randrange(10**11), rng.randrange(3), 0, 0
        values = np.array([rng.uniform(-1, 1) for _ in range(5)])
        described = description(set_id, "float64", {name: params[name] for name in order})
        yield {"now": now, "description": described, "offset": skew + rng.randrange(MILLISECOND)}
        for _ in range(300):
            now += rng.choices([MILLISECOND, 20 * MILLISECOND, 150 * MILLISECOND], [96, 3, 1])[0]
            stamp = now - skew - rng.randrange(2 * MILLISECOND)
            if rng.random() < 0.5:
                values, version, stepped_at = values + rng.uniform(-0.3, 0.3), version + 1, stamp
                jumped_at = stamp if rng.random() < 0.03 else jumped_at
            if rng.random() < 0.7:
                times = (stamp, stepped_at, jumped_at, MILLISECOND, jumped_at % 4)
                header = (MAGIC, PROTOCOL, Kind.VALUES, 0, set_id, 0, rng.randrange(3), 0, version, *times)
                yield {"now": now, "frame": OUTPUT_HEADER.pack(*header) + values.tobytes()}
            if rng.random() < 0.9:
                yield {"now": now}


@pytest.mark.parametrize("seed", range(4))
def test_reads_what_python_reads(cpp, monkeypatch, seed):
    events = list(rough_life(random.Random(seed)))
    now, expected = events[0]["now"], []
    monkeypatch.setattr(reader, "monotonic_ns", lambda: now)
    layout, fallback = fallback_layout({"a": [9.0, 9.0], "b": [9.0], "c": [9.0, 9.0]})
    python = reader.Reader(layout, fallback)
    for event in events:
        now = event["now"]
        if described := event.get("description"):
            python.relink(Arrangement(described, layout), described["set_id"], event["offset"])
        elif frame := event.get("frame"):
            python.take(OUTPUT_HEADER.unpack_from(frame), frame, now)
        else:
            expected.append(python.read(now))
    for got, p in zip(cpp.replay(events=events, fallback=fallback), expected, strict=True):
        assert [got[name] for name in ("version", "stale", "mode", "basis")] == [p.version, p.stale, p.mode, [*p.basis]]
        assert [*got["values"], got["age"], got["since_step"]] == pytest.approx([*p.values, p.age, p.since_step])
