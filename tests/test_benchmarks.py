import numpy as np
import pytest

import adaptd
from adaptd.optim import Optimizer
from benchmarks.harness import docs, results, work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.rows import Row
from benchmarks.harness.subscriber import lateness_of
from benchmarks.peers.numpy_adam import NumpyAdam
from benchmarks.peers.settings import CLIP_NORM, LR, RATE_HZ
from benchmarks.speed import GROUPS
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


def test_the_pages_show_the_headlines_every_method_and_what_is_missing():
    rows = [Row("quick", 1e-6, "s", "p", 3e-5, better=10, headline=True), Row("slow", 2.0, under=1)]
    groups = {"rules": results.Group("a machine (x86_64)", rows)}
    blocks = {"headlines": docs.headlines(groups), "missed": docs.misses(groups)}
    page = docs.filled((ROOT / "docs" / "performance.md").read_text(), blocks)
    assert docs.filled(page, blocks) == page
    assert "|quick|1 µs|p: 30 µs|10× better|" in page and "|slow|" not in page
    assert "1 of 2 targets are met. Missed, by group: `rules` 1. Not measured in full: `round_trip`" in page
    tables = docs.results_page(groups)
    assert all(row.markdown() in tables for row in rows)
    assert tables.count("Not measured.") == len(GROUPS) - 1
    assert "The echo server does no work." in tables


@pytest.fixture
def checked(folder):
    bench = Bench("test", folder, quick=True, only="")
    with adaptd.Daemon() as daemon, bench.scope():
        yield CheckedSet(bench, Served(None, daemon.endpoint), work.spec())


def test_the_benchmarks_gradients_all_take_a_step(checked):
    step = checked.stepping()
    for _ in range(600):
        step()
    checked.check()
    assert checked.steps() == checked.sent + 600


def test_inputs_that_the_screen_holds_back_fail_the_check(checked):
    spike = checked.fed(checked.open().step, work.with_losses([1e12 * work.gradients()[0]]))
    for _ in range(10):
        spike()
    with pytest.raises(RuntimeError, match="spike"):
        checked.check()


def test_the_numpy_peer_takes_adaptds_steps():
    ours, peer = Optimizer(np.zeros(16), lr=LR, rate_hz=RATE_HZ, clip_norm=CLIP_NORM, **work.LIMITS), NumpyAdam(16)
    for gradient in np.random.default_rng(0).normal(0, 0.25, (100, 16)):
        ours.step(gradient)
        peer.step(gradient)
    assert not peer.step(np.full(16, np.nan))
    np.testing.assert_allclose(peer.values, ours.x, rtol=1e-9)
