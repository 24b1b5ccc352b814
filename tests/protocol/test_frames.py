"""Holds the code, the golden frames and docs/protocol.md to one another."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

from adaptd.protocol import frames
from adaptd.protocol.observations import observation_payload
from adaptd.protocol.sections import SECTION, SectionKind
from tests.support import ROOT

GOLDEN = {frame["name"]: frame for frame in json.loads(Path(__file__).with_name("golden_frames.json").read_text())}
SPEC = (ROOT / "docs/protocol.md").read_text()


def section(title):
    return SPEC.split(f"### {title}\n")[1].split("\n#")[0]


@pytest.mark.parametrize("golden", GOLDEN.values(), ids=GOLDEN)
def test_both_views_of_a_header_match_the_golden_frame(golden):
    is_input = "loss" in golden["fields"]
    header, record = (
        (frames.INPUT_HEADER, frames.INPUT_RECORD) if is_input else (frames.OUTPUT_HEADER, frames.OUTPUT_RECORD)
    )
    fields = [math.nan if golden["fields"][name] is None else golden["fields"][name] for name in record.names]
    payload = np.array(golden["payload"], golden["dtype"]).tobytes()
    assert (header.pack(*fields) + payload).hex() == golden["hex"]
    assert (np.array([tuple(fields)], record).tobytes() + payload).hex() == golden["hex"]


def test_an_observation_is_regressors_then_targets_then_weights():
    payload, rows = observation_payload([[1, 2], [3, 4]], [5, 6], [0.5, 0.25], 2, np.dtype(float))
    assert (payload.tolist(), rows) == (GOLDEN["weighted_observation"]["payload"], 2)


def test_the_topic_is_the_start_of_a_values_frame():
    assert frames.topic(GOLDEN["values"]["fields"]["set_id"]).hex() == GOLDEN["values"]["hex"][:32]


@pytest.mark.parametrize(("title", "record"), [("Input", frames.INPUT_RECORD), ("Output", frames.OUTPUT_RECORD)])
def test_the_docs_give_each_field(title, record):
    documented = re.findall(r"^\| (\d+) \| (\w+) \| `(\w+)`", section(title), re.M)
    assert documented == [(str(offset), kind.name, name) for name, (kind, offset) in record.fields.items()]


def test_the_docs_give_each_reason():
    documented = re.findall(r"^\| (\d+) \| `(\w+)`", section("Reasons"), re.M)
    assert documented == [(str(int(reason)), reason.name.lower()) for reason in frames.EXPLANATIONS]
    assert len(documented) == len(frames.Reason) - 1


def test_the_docs_give_each_operation(client):
    with pytest.raises(Exception, match="no operation") as refusal:
        client.request("?")
    served = set(re.findall(r'"(\w+)"', str(refusal.value)))
    cells = re.findall(r"^\| (`[\w`, ]+`) \|[^+\n]*\| (?:monitor|node|operator) \|$", SPEC, re.M)
    assert set(re.findall(r"\w+", " ".join(cells))) == served


def test_the_docs_give_each_section():
    fields = re.findall(r"^\| (\d+) \| (\w+) \| `(\w+)`", section("Sections"), re.M)
    assert fields == [(str(offset), kind.name, name) for name, (kind, offset) in SECTION.fields.items()]
    kinds = re.findall(r"^\| (\d+), `(\w+)`", section("Sections"), re.M)
    assert kinds == [(str(int(kind)), kind.name.lower()) for kind in SectionKind]
