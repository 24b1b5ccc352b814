import numpy as np

from adaptd.monitor.dashboard.history import ROWS_PER_SECOND, SECONDS, UNASKED_PARAMS, History, Track, lines
from tests.monitor.dashboard.helpers import rows


def entry(value=0.0, names="x", late=None):
    param = dict.fromkeys(("value", "effective_lr", "min", "max"), value)
    figures = {"loss": None, "gradient_norm": 1.0, "step_norm": 1.0, "lateness": {"p50": late, "p99": late}}
    return {**figures, "interval": 0.1, "params": dict.fromkeys(names, param)}


def kept(history, name, param, now=0.0, value=0.0):
    return rows(history.of_param(name, param, entry(value)["params"]["x"], now).after(-1))


def test_old_rows_make_way_for_new_ones():
    history, ticks = History(), (SECONDS + 50) * 10
    for tick in range(ticks):
        history.add("a", entry(float(tick)), tick / 10 + 0.01)
    times, values = kept(history, "a", "x").T[:2]
    assert len(times) == SECONDS * ROWS_PER_SECOND
    assert np.allclose(np.diff(times), 1 / ROWS_PER_SECOND) and values[-1] == ticks - 2


def test_silence_breaks_the_line():
    history = History()
    for time in (1.0, 2.0, 10.0):
        history.add("a", entry(1.0), time)
    assert np.isnan(kept(history, "a", "x")[:, 1]).tolist() == [False, False, True, False]
    assert np.isnan(rows(history.of_set("a").after(9.9))[0, 1:]).all()


def test_a_spike_of_lateness_between_two_rows_is_kept():
    history = History()
    for time, late in ((1.01, 1e-6), (1.11, 0.5), (1.21, None), (1.41, 1e-6)):
        history.add("a", entry(late=late), time)
    assert rows(history.of_set("a").after(0))[:, -1].tolist() == [1e-6, 0.5, 1e-6]


def test_a_slow_sets_lateness_holds_until_its_next_publication():
    history = History()
    for time, late in ((1.0, None), (1.5, 0.25), (2.0, None), (2.5, 0.5)):
        history.add("a", entry(late=late), time)
    np.testing.assert_equal(rows(history.of_set("a").after(0))[:, -1], [np.nan, 0.25, 0.25, 0.5])


def test_past_the_budget_what_is_looked_at_replaces_what_is_not():
    history = History(budget=2 * Track.bytes_for(4))
    history.add("a", entry(names="xyz"), 1.0)
    assert len(kept(history, "a", "x", now=1.0)) == 1
    assert len(kept(history, "a", "z", now=2.0)) == 0
    history.add("a", entry(names="xyz"), 3.0)
    assert [len(kept(history, "a", name, now=3.0)) for name in "xzy"] == [2, 1, 0]


def test_a_deleted_set_gives_its_room_back():
    history = History(budget=Track.bytes_for(4))
    history.add("a", entry(), 1.0)
    history.keep_only([])
    history.add("b", entry(), 2.0)
    assert len(kept(history, "b", "x")) == 1


def test_later_parameters_are_kept_once_looked_at():
    history, names = History(), [str(index) for index in range(UNASKED_PARAMS + 1)]
    history.add("a", entry(names=names), 1.0)
    assert [len(kept(history, "a", name)) for name in names[-2:]] == [1, 0]
    history.add("a", entry(names=names), 2.0)
    assert len(kept(history, "a", names[-1])) == 1


def test_a_parameter_with_a_new_shape_starts_afresh():
    history = History()
    history.add("a", entry(1.0), 1.0)
    history.add("a", entry([2.0, 3.0]), 2.0)
    assert kept(history, "a", "x", value=[0.0, 0.0])[:, :3].tolist() == [[2.0, 2.0, 3.0]]


def test_long_lists_become_three_lines():
    assert lines([float(number) for number in range(20, -1, -1)]) == [0.0, 10.0, 20.0]
