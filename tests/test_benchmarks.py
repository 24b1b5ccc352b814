import numpy as np
import pytest

from adaptd.optim import Optimizer
from benchmarks.__main__ import GROUPS
from benchmarks.harness import results, work
from benchmarks.harness.docs import filled
from benchmarks.harness.rows import Row
from benchmarks.harness.subscriber import lateness_of
from benchmarks.peers.numpy_adam import NumpyAdam
from benchmarks.peers.settings import CLIP_NORM, LR, RATE_HZ
from tests.support import ROOT


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        (Row("m", 2e-6, "s", "p", 3e-5, better=10), "2 µs | p: 30 µs | 15× better | 10× better | met"),
        (Row("m", 0.013, "s", "p", 0.01, within=1.2), "13 ms | p: 10 ms | 1.3× worse | within 1.2× | **missed**"),
        (
            Row("m", 1234e3, "/s", "p", 1e5, better=15),
            "1,230,000/s | p: 100,000/s | 12.3× better | 15× better | **missed**",
        ),
        (Row("m", 0.0, "MB", under=2), "0 MB |  |  | under 2 MB | met"),
    ],
)
def test_a_row_is_judged_in_its_units_direction(row, cells):
    assert row.markdown() == f"| m | {cells} |"


def test_a_skipped_publication_counts_as_late():
    stamps, arrivals = np.array([101, 350, 402]), np.array([110, 360, 405])
    assert lateness_of(np.array([100, 200, 300, 400]), stamps, arrivals).tolist() == [10, 160, 60, 5]


def test_rerunning_a_group_replaces_only_its_figures(folder):
    file = folder / "figures.json"
    for group, seconds in (("a", 1.0), ("b", 2.0), ("a", 3.0)):
        results.begin(file, group)
        results.add(file, group, Row("m", seconds))
    assert {name: group.rows for name, group in results.load(file).items()} == {
        "a": [Row("m", 3.0)],
        "b": [Row("m", 2.0)],
    }


def test_the_page_has_a_place_for_every_group():
    page = (ROOT / "docs" / "performance.md").read_text()
    blocks = {name: f"table of {name}." for name in (*GROUPS, "summary")}
    once = filled(page, blocks)
    assert all(block in once for block in blocks.values())
    assert filled(once, blocks) == once


def test_the_numpy_peer_takes_adaptds_steps():
    ours, peer = Optimizer(np.zeros(16), lr=LR, rate_hz=RATE_HZ, clip_norm=CLIP_NORM, **work.LIMITS), NumpyAdam(16)
    for gradient in np.random.default_rng(0).normal(0, 0.25, (100, 16)):
        ours.step(gradient)
        peer.step(gradient)
    assert not peer.step(np.full(16, np.nan))
    np.testing.assert_allclose(peer.values, ours.x, rtol=1e-9)
