"""Observations of a model that is not linear."""

import warnings

import numpy as np
import pytest

from adaptd.protocol.errors import Invalid
from adaptd.protocol.observations import linearised_target, observation_payload
from tests.support import spec, until

PROJECTING = spec(2, {"name": "nlms", "lr": 1.0}, {"init": [3.0, 5.0]})


def test_a_residual_is_taken_at_the_values_last_read_or_those_given(client):
    opened = client.create("s", PROJECTING)
    first = opened.latest()
    until(lambda: opened.observe([2, 0], residual=2))
    assert opened.fit([0, 2], residual=-2).values == pytest.approx([4, 4], abs=1e-3)
    assert opened.fit([[0, 2]], residual=[4]).values == pytest.approx([4, 6], abs=1e-3)
    assert opened.fit([0, 2], residual=4, at=first).values == pytest.approx([4, 7], abs=1e-3)
    assert opened.fit([0, 2], residual=4, at=[0, 10]).values == pytest.approx([4, 12], abs=1e-3)


def test_mistakes_are_named(client):
    opened = client.create("s", PROJECTING)
    mistakes = {
        "nothing has been read": {"residual": 1},
        "either a target or a residual": {},
        "not both": {"target": 1, "residual": 1},
        "a target needs none": {"target": 1, "at": [0, 0]},
        "for 3 values, the Jacobian needs shape": {"residual": 1, "at": [0, 0, 0]},
        "residual needs one number for each of 1 rows": {"residual": [1, 2], "at": [0, 0]},
    }
    for message, arguments in mistakes.items():
        for call in (opened.observe, opened.fit):
            with pytest.raises(Invalid, match=message):
                call([1, 0], **arguments)


def test_rows_of_no_weight_may_hold_anything():
    jacobian = np.array([[1, 2], [np.inf, -np.inf], [np.nan, 1e308]])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        target = linearised_target(jacobian, [1, np.inf, np.nan], np.float32([3, 5]))
        payload, _ = observation_payload(jacobian, target, [1, 0, 0], 2, np.dtype("float32"))
    assert (payload[6], *payload[-3:]) == (14, 1, 0, 0)
