import math

import pytest
from prometheus_client.openmetrics import parser as open_metrics
from prometheus_client.parser import text_string_to_metric_families

import adaptd
from adaptd.monitor.dashboard import Dashboard
from tests.monitor.dashboard.helpers import MARKUP, fetch
from tests.support import ROOT, spec, until


def scrape(port):
    families = text_string_to_metric_families(fetch(port, "/metrics").text)
    return {(s.name, *(s.labels[key] for key in sorted(s.labels))): s.value for f in families for s in f.samples}


def test_metrics_say_what_the_daemon_did(client):
    opened = client.create(MARKUP, spec(2, {"name": "sgd", "lr": 0.5}, {"max": math.inf}))
    client.create("large", spec(1000, param={"init": 2.0}))
    opened.step([2.0, -4.0], loss=3.0)
    with pytest.raises(adaptd.Refused):
        opened.step([math.nan, 0.0])
    with Dashboard(client) as served:
        until(lambda: ("adaptd_steps_total", "large") in scrape(served.port))
        until(lambda: scrape(served.port).get(("adaptd_refused_total", "non_finite", MARKUP)) == 1)
        opened.freeze()
        found = until(
            lambda: opened.push([0, 0], 5.0) and (now := scrape(served.port)).get(("adaptd_loss", MARKUP)) == 5 and now
        )
        strict = fetch(served.port, "/metrics", Accept="application/openmetrics-text; version=1.0.0").text
    expected = {
        ("adaptd_up",): 1,
        ("adaptd_activity", "frozen", MARKUP): 1,
        ("adaptd_screened_total", "spike", MARKUP): 0,
        ("adaptd_steps_total", MARKUP): 1,
        ("adaptd_mode", "frozen", MARKUP): 1,
        ("adaptd_refused_total", "stale", MARKUP): 0,
        ("adaptd_param_value", "1", "x", MARKUP): 2,
        ("adaptd_param_value", "median", "x", "large"): 2,
        ("adaptd_param_upper_bound", "0", "x", MARKUP): math.inf,
        ("adaptd_param_effective_learning_rate", "0", "x", MARKUP): 0.5,
    }
    assert {key: found[key] for key in expected} == expected
    assert ("adaptd_loss", "large") not in found and ("adaptd_gradient_norm", "large") not in found
    assert 0 < found["adaptd_publish_lateness_seconds_count", MARKUP] <= found["adaptd_published_total", MARKUP]
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [f.name for f in open_metrics.text_string_to_metric_families(strict) if f"`{f.name}" not in manual] == []


def test_what_the_learner_knows_is_there_too(client):
    opened = client.create("a", spec(2, "rls", {"unit": "kg"}, shadow=True, clock="steps"))
    for x in range(1, 200):
        opened.fit([math.sin(x), 0.0], 2 * math.sin(x))
    with Dashboard(client) as served, opened.trial([3.0, 0.0], for_s=600):
        found = until(
            lambda: opened.observe([1, 0], 2) and ("adaptd_candidate_loss", "a") in (now := scrape(served.port)) and now
        )
    assert found["adaptd_param_candidate", "0", "x", "a"] == pytest.approx(2, abs=0.01)
    assert [found["adaptd_param_unidentified", element, "x", "a"] for element in "01"] == [0, 1]
    assert found["adaptd_param_std", "0", "x", "a"] < found["adaptd_param_std", "1", "x", "a"]
    assert 0 < found["adaptd_trial_remaining_seconds", "a"] <= 600
    assert found["adaptd_shadow", "a"] == found["adaptd_param_info", "x", "a", "kg"] == 1


def test_a_diagnosis_is_a_metric_and_a_daemon_that_is_gone_leaves_none(serve):
    daemon = serve({"a": spec(1)})
    with daemon.connect() as client, Dashboard(client) as served:
        opened = client.open("a")

        def diagnosed():
            opened.push([math.nan])
            return (found := scrape(served.port)).get(("adaptd_healthy", "a")) == 0 and found

        assert any(key[0] == "adaptd_diagnosis" and key[-1] == "a" for key in until(diagnosed))
        daemon.kill()
        until(lambda: scrape(served.port) == {("adaptd_up",): 0})


def test_an_alarm_and_the_machine_are_metrics():
    params = {name: {"init": 0.0, "min": -9.0, "max": 9.0, "alarm": {"max": 1.0}} for name in ("worn", "sound")}
    with (
        adaptd.Daemon(machine=MARKUP) as daemon,
        adaptd.connect(daemon.endpoint) as client,
        Dashboard(client) as served,
    ):
        opened = client.create(
            "a", spec(params={**params, "plain": {"init": 0.0, "min": 0.0, "max": 1.0}}, clock="steps", screen=False)
        )

        def alarmed():
            for _ in range(200):
                opened.step([-1.0, 0.0, 0.0])
            return (found := scrape(served.port)).get(("adaptd_param_alarm", "worn", "a")) and found

        found = until(alarmed)
    assert found["adaptd_param_alarm", "sound", "a"] == 0 and ("adaptd_param_alarm", "plain", "a") not in found
    assert found["adaptd_diagnosis", "alarm", "worn", "a"] == 1
    assert [key[1] for key in found if key[0] == "adaptd_info"] == [MARKUP]
