import pytest

import adaptd
from tests.support import spec, until


def test_refused_inputs_are_logged_unless_the_set_is_frozen(client, caplog):
    frozen, learning = client.create("frozen", spec()), client.create("learning", spec())
    frozen.freeze()
    for opened, gradient in ((frozen, [1, 1, 1]), (learning, [1, 1, float("nan")])):
        with pytest.raises(adaptd.Refused):
            opened.step(gradient)
    until(lambda: 'set "learning" refused 1 input(s) as non_finite' in caplog.text)
    assert "as frozen" not in caplog.text
