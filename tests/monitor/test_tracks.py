import numpy as np

from adaptd.monitor.tracks import PARAM_KEYS, Tracks, lines

SECONDS, ROWS_PER_SECOND, FIRST_PARAMS = 20, 5, 12
SCALAR_BYTES = SECONDS * ROWS_PER_SECOND * (1 + len(PARAM_KEYS)) * 8


def new_tracks(**options):
    return Tracks(SECONDS, ROWS_PER_SECOND, FIRST_PARAMS, **options)


def add(tracks, name, entry, now, run="first"):
    tracks.note({"run": run, "sets": {name: entry}, "names": [name]}, now)


def entry(value=0.0, names="x", late=None, unit=None):
    param = dict.fromkeys(("value", "effective_lr", "min", "max"), value) | {"unit": unit, "shape": np.shape(value)}
    figures = {
        "loss": None,
        "candidate_loss": None,
        "gradient_norm": 1.0,
        "step_norm": 1.0,
        "lateness": {"p50": late, "p99": late},
    }
    return {**figures, "interval": 0.1, "params": dict.fromkeys(names, param)}


def kept(tracks, name, param, now=0.0, value=0.0):
    return tracks.of_param(name, param, entry(value)["params"]["x"], now).rows()


def test_old_rows_make_way_for_new_ones():
    tracks, ticks = new_tracks(), (SECONDS + 50) * 10
    for tick in range(ticks):
        add(tracks, "a", entry(float(tick)), tick / 10 + 0.01)
    times, values = kept(tracks, "a", "x").T[:2]
    assert len(times) == SECONDS * ROWS_PER_SECOND
    assert np.allclose(np.diff(times), 1 / ROWS_PER_SECOND) and values[-1] == ticks - 2


def test_silence_breaks_the_line():
    tracks = new_tracks()
    for time in (1.0, 2.0, 10.0):
        add(tracks, "a", entry(1.0), time)
    assert np.isnan(kept(tracks, "a", "x")[:, 1]).tolist() == [False, False, True, False]
    assert np.isnan(tracks.of_set("a").rows(9.9)[0, 1:]).all()


def test_a_restart_breaks_the_line_however_quick_it_is():
    tracks = new_tracks()
    add(tracks, "a", entry(1.0, late=0.25), 1.0)
    add(tracks, "a", entry(1.0), 1.3, run="second")
    np.testing.assert_equal(kept(tracks, "a", "x")[:, 1], [1.0, np.nan, 1.0])
    np.testing.assert_equal(tracks.of_set("a").rows()[:, -1], [0.25, np.nan, np.nan])


def test_a_parameter_with_a_new_unit_starts_afresh():
    tracks = new_tracks()
    add(tracks, "a", entry(1.5, unit="kg"), 1.0)
    add(tracks, "a", entry(9.0), 2.0)
    assert kept(tracks, "a", "x")[:, 1].tolist() == [9.0]


def test_a_spike_of_lateness_between_two_rows_is_kept():
    tracks = new_tracks()
    for time, late in ((1.01, 1e-6), (1.11, 0.5), (1.21, None), (1.41, 1e-6)):
        add(tracks, "a", entry(late=late), time)
    assert tracks.of_set("a").rows()[:, -1].tolist() == [1e-6, 0.5, 1e-6]


def test_thinning_keeps_the_worst_loss():
    tracks = new_tracks()
    for tick, loss in enumerate([-1.0, 1e7, 4.0, None, -3.0, -2.0, -5.0]):
        add(tracks, "a", entry() | {"loss": loss}, 1.01 + tick / 10)
    assert tracks.of_set("a").rows()[:, 1].tolist() == [-1.0, 1e7, -3.0, -2.0]


def test_a_slow_sets_lateness_holds_until_its_next_publication():
    tracks = new_tracks()
    for time, late in ((1.0, None), (1.5, 0.25), (2.0, None), (2.5, 0.5)):
        add(tracks, "a", entry(late=late), time)
    np.testing.assert_equal(tracks.of_set("a").rows()[:, -1], [np.nan, 0.25, 0.25, 0.5])


def test_past_the_budget_what_is_looked_at_replaces_what_is_not():
    tracks = new_tracks(budget=2 * SCALAR_BYTES)
    add(tracks, "a", entry(names="xyz"), 1.0)
    assert len(kept(tracks, "a", "x", now=1.0)) == 1
    assert len(kept(tracks, "a", "z", now=2.0)) == 0
    add(tracks, "a", entry(names="xyz"), 3.0)
    assert [len(kept(tracks, "a", name, now=3.0)) for name in "xzy"] == [2, 1, 0]


def test_a_deleted_set_gives_its_room_back():
    tracks = new_tracks(budget=SCALAR_BYTES)
    add(tracks, "a", entry(), 1.0)
    add(tracks, "b", entry(), 2.0)
    assert len(kept(tracks, "b", "x")) == 1


def test_later_parameters_are_kept_once_looked_at():
    tracks, names = new_tracks(), [str(index) for index in range(FIRST_PARAMS + 1)]
    add(tracks, "a", entry(names=names), 1.0)
    assert [len(kept(tracks, "a", name)) for name in names[-2:]] == [1, 0]
    add(tracks, "a", entry(names=names), 2.0)
    assert len(kept(tracks, "a", names[-1])) == 1


def test_a_parameter_with_a_new_shape_starts_afresh():
    tracks = new_tracks()
    add(tracks, "a", entry(1.0), 1.0)
    add(tracks, "a", entry([2.0, 3.0]), 2.0)
    assert kept(tracks, "a", "x", value=[0.0, 0.0])[:, :3].tolist() == [[2.0, 2.0, 3.0]]


def test_long_lists_become_three_lines():
    assert lines([float(number) for number in range(20, -1, -1)]) == [0.0, 10.0, 20.0]
