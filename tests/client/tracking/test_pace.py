import numpy as np
import pytest

from adaptd.client.tracking.pace import Pace

CLOCK = np.arange(300) / 100


@pytest.mark.parametrize(
    ("stamps", "unit"),
    [
        (950 * CLOCK, "milliseconds"),
        (1e9 * (CLOCK + 1.8e9), "nanoseconds"),
        (CLOCK, None),
        (CLOCK / 20, None),
        (4000 * CLOCK, None),
        (CLOCK + 500 * (CLOCK > 2.2), None),
    ],
    ids=["milliseconds", "nanoseconds", "seconds", "slow simulation", "quick replay", "one leap"],
)
def test_on_the_wall_clock_only_the_lasting_pace_of_another_unit_is_reported(stamps, unit):
    pace = Pace(is_wall=True)
    for stamp, clock_s in zip(stamps, CLOCK, strict=True):
        pace.add(stamp, clock_s)
    assert [unit in finding.message for finding in pace.findings] == [True] * bool(unit)
