import numpy as np
import pytest

from adaptd.models.angles import Angles

RAMP = np.linspace(0, 20, 300)


@pytest.mark.parametrize(
    ("signal", "turn"),
    [
        ((RAMP + np.pi) % (2 * np.pi) - np.pi, 2 * np.pi),
        (-RAMP % (2 * np.pi), 2 * np.pi),
        (np.where(np.arange(300) % 3, np.nan, np.degrees(RAMP) % 360), 360),
        (np.where(np.arange(300) == 50, 1e6, RAMP % (2 * np.pi)), 2 * np.pi),
        (RAMP, 0),
        (3 * np.sign(np.sin(RAMP + 1)) + 0.01 * np.sin(RAMP), 0),
        (np.random.default_rng(0).uniform(-3.1, 3.1, 300), 0),
        (RAMP % (2 * np.pi) + 5, 0),
    ],
    ids=["about 0", "from 0", "degrees", "glitch", "unwrapped", "square wave", "scattered", "sawtooth elsewhere"],
)
def test_only_an_output_that_wraps_is_taken_for_an_angle(signal, turn):
    angles = Angles(1)
    for piece in np.array_split(signal, 100):
        angles.watch(piece[:, None])
    assert angles.wrapped(np.array([(turn or 2 * np.pi) + 0.1])) == pytest.approx([0.1 if turn else 2 * np.pi + 0.1])
