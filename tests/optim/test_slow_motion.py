import numpy as np

from tests.optim.support import Driven
from tests.support import spec


def test_a_slow_move_after_brisk_ones_is_no_rest_though_noise_hides_it():
    s, random = Driven(spec(2, "rls", rate_hz=100, clock="steps")), np.random.default_rng(0)

    def rests_during(angles):
        before = s.screened.get("rest", 0)
        for angle in angles:
            row = np.array([np.cos(angle), np.sin(angle)])
            s.observe(row, row @ [3, 8] + random.normal(0, 0.5))
        return s.screened.get("rest", 0) - before

    rests_during(0.03 * np.arange(1000))
    assert rests_during(30 + 0.0005 * np.arange(1000)) < 100
    assert rests_during(30.5 + random.normal(0, 1e-3, 1000)) > 750
