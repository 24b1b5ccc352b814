import numpy as np
import pytest

from adaptd.client.tracking.model import Samples
from benchmarks.tracking.plants import PLANTS

PLANT = PLANTS["delayed"]


def last_regressor(first_values, samples, values, spare_s=np.inf, change_at=None):
    """Of the last window, from an observer that was given `first_values` for the first 80 samples."""
    observer = PLANT.model.observer()
    observer.spare_s = spare_s
    for first in range(0, len(samples.t), 8):
        if first == change_at:
            observer.expect_change()
        if first == 48:
            observer.restart()
        rows = observer.rows(samples.part(slice(first, first + 8)), first_values if first < 80 else values)
    assert len(rows.target) == 8
    return rows.regressor


@pytest.mark.parametrize(
    ("options", "is_forgotten"), [({}, True), ({"spare_s": 0.0}, False), ({"change_at": 80}, False)]
)
def test_a_poor_start_is_forgotten_unless_time_is_short_or_the_machine_has_changed(options, is_forgotten):
    *log, true = PLANT.run(seed=7, samples=136)
    started_well = last_regressor(true, Samples(*log), true)
    started_badly = last_regressor(true * [1.5, 2, 1], Samples(*log), true, **options)
    assert np.array_equal(started_badly, started_well) == is_forgotten
