import math

import numpy as np

from adaptd.client.tracking.windows import Windows, pieces


def cut(rows):
    windows = Windows(inputs=1)
    return [piece for row in rows for piece in windows.add(np.array(row, float))] + windows.take()


def test_a_log_breaks_at_a_gap_and_where_a_stamp_goes_back():
    t = np.concatenate([np.arange(50), 70 + np.arange(50), 100 + np.arange(50)]) / 100
    assert pieces(t) == [slice(0, 50), slice(50, 100), slice(100, 150)]


def test_a_gap_after_the_very_first_sample_is_one_too():
    assert pieces(np.append(0.0, 60 + np.arange(20) / 100)) == [slice(0, 1), slice(1, 21)]


def test_jitter_a_lost_sample_and_two_sensors_close_together_are_no_gaps():
    jittery = np.delete(np.arange(500) + np.random.default_rng(0).uniform(0, 0.9, 500), [100, 200, 201])
    paired = np.sort(np.concatenate([np.arange(200), np.arange(200) + 0.001]))
    assert len(pieces(jittery)) == len(pieces(paired)) == 1


def test_windows_hold_every_sample_once_and_say_where_the_stream_broke():
    t = np.concatenate([np.arange(300), 1000 + np.arange(300)]) / 1000
    windows = cut([(stamp, 0, 0) for stamp in t])
    assert np.array_equal(np.concatenate([samples.t for samples, _ in windows]), t)
    assert [samples.t[0] for samples, follows in windows if not follows] == [0.0, 1.0]
    assert max(np.ptp(samples.t) for samples, _ in windows) <= 0.1


def test_samples_with_one_stamp_are_merged():
    ((samples, _),) = cut([(0, 1, 5, math.nan), (0, 2, math.nan, 6), (1, 3, 7, math.nan)])
    assert samples.inputs.tolist() == [[2], [3]]
    assert np.array_equal(samples.outputs, [[5, 6], [7, math.nan]], equal_nan=True)
