from itertools import pairwise

import numpy as np

from adaptd.optim.check.rows import CHANNELS
from tests.optim.support import Driven
from tests.support import spec


def test_the_bits_do_not_depend_on_where_a_learners_arrays_were_allocated():
    """A replay's learner is at other addresses than the live one was."""
    random = np.random.default_rng(0)
    learners = [Driven(spec(4, "nlms", {"min": -3.3, "max": 4.1})) for _ in range(60)]
    for regressors in random.normal(size=(20, CHANNELS, 4)):
        for each in learners:
            each.observe(regressors, regressors.sum(axis=1))
        variances = [each.learner._scratch["rows"]["prior_variance"] for each in learners]
        assert all(np.array_equal(*pair) for pair in pairwise(variances))
    assert len({each.learner.state.block.tobytes() for each in learners}) == 1
