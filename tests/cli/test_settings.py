import pytest

from adaptd import Invalid
from adaptd.cli.settings import parse_settings, parse_values


def test_a_name_may_hold_equals_signs_and_dots():
    assert parse_values(["a=b=1.5", "c.d = [1, 2]"]) == {"a=b": 1.5, "c.d": [1, 2]}
    given = ["params.a=b.max=2", 'params.c.d.unit="x=y"', "params.e={min=0.5, max=1}", "guard=none"]
    params = {"a=b": {"max": 2}, "c.d": {"unit": "x=y"}, "e": {"min": 0.5, "max": 1}}
    assert parse_settings(given) == {"params": params, "guard": None}


def test_one_limit_of_an_alarm_is_set_as_a_config_writes_it():
    given = ["params.c.d.alarm.max=2", "params.c.d.alarm.min=none", "params.alarm.max=3"]
    assert parse_settings(given) == {"params": {"c.d": {"alarm": {"max": 2, "min": None}}, "alarm": {"max": 3}}}


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([".=1"], "must name a setting"),
        (["lr.=1"], "must name a setting"),
        (["params..max=1"], "must name a setting"),
        (["lr"], "must look like"),
        (["lr=1", "lr.a.b=2"], "overlaps"),
        (["lr.a.b=2", "lr=1"], "overlaps"),
        (["lr=1", "lr=2"], "twice"),
        (["lr=" + "[" * 30_000 + "]" * 30_000], "nested too deeply"),
    ],
)
def test_a_setting_that_cannot_be_read_is_refused(texts, cause):
    with pytest.raises(Invalid, match=cause):
        parse_settings(texts)
