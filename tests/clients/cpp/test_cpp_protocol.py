"""Holds the C++ client to the golden frames, and to what Python defines."""

import json

import pytest

from adaptd.protocol.channel import geometry
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.errors import Invalid
from adaptd.protocol.frames import (
    EXPLANATIONS,
    MODE_NAMES,
    WANTS_REPLY,
    Kind,
    max_input_bytes,
)
from adaptd.protocol.sections import max_frame_bytes
from tests.support import ROOT

GOLDEN = json.loads((ROOT / "tests/protocol/golden_frames.json").read_text())


def description(set_id, dtype, params):
    """`params` gives each name's size and max_rate."""
    listed = [{"name": name, "shape": [size], "unit": None, "max_rate": rate} for name, (size, rate) in params.items()]
    fixed = {"set": "s", "revision": 0, "generation": 0, "stamp": 0, "large": False, "may_send": True, "clock": "wall"}
    return {**fixed, "set_id": set_id, "dtype": dtype, "rate_hz": 1000.0, "max_frame_bytes": 1000, "params": listed}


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
        events = [{"now": 0, "description": described, "trip": [0, 0, 0]}, {"now": 1, "frame": frame}, {"now": 2}]
        (p,) = cpp.replay(events=events, fallback={})
        assert (p["values"], p["version"], p["mode"]) == (payload, fields["version"], MODE_NAMES[fields["mode"]])


def test_channels_have_pythons_geometry(cpp):
    for size in (1, 3, 16, 65_528, 65_529, 131_064, 131_065, 262_131, 1_000_001, 2**24):
        for itemsize in (4, 8):
            longest = max_frame_bytes(size, itemsize)
            expected = [*geometry(size, itemsize, longest), max_input_bytes(size, itemsize)]
            assert cpp.sizes(size=size, itemsize=itemsize, max_frame_bytes=longest) == expected


def test_a_copy_that_the_writer_overtakes_is_made_again(cpp, shared_memory):
    assert cpp.overtaken_copy(is_shared=shared_memory) == [3, 3, 3]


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
        "tcp://a b:5",
        "tcp://-a:5",
        "tcp://u@a:5",
        "tcp://ä:5",
        "tcp://[a]:5",
    )
    for text in (*mistakes, "tcp://a:99999999999", "tcp://::1:5"):
        with pytest.raises(Invalid, match="must look like"):
            cpp.addresses(endpoint=text)
        with pytest.raises(Invalid, match="must look like"):
            Endpoint.parse(text)
    with pytest.raises(Invalid, match="at most 97 bytes"):
        cpp.addresses(endpoint="ipc:///" + "x" * 97)
