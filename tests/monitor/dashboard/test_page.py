"""The page in headless Chromium."""

import re
import shutil

import pytest

from adaptd.monitor.dashboard import Dashboard
from tests.monitor.dashboard.helpers import MARKUP
from tests.support import missing, spec, until

# What the plots hold, read from BokehJS itself.
PLOTS = """() => Bokeh.documents.map((document) => document.roots()[0]).map((plot) => {
    const [bounds, actions, lines] = plot.renderers.map((renderer) => renderer.data_source.data);
    const newest = (data) => data.ys.map((line) => line.at(-1));
    return {log: plot.y_scale.type === "LogScale", lines: newest(lines), bounds: newest(bounds), actions: actions.text,
            range: [plot.y_range.start, plot.y_range.end], gaps: lines.ys.some((line) => line.some(Number.isNaN))};
})"""


@pytest.fixture(scope="module")
def browser():
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("playwright")
    if not (chromium := shutil.which("chromium")):
        missing("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """Any script error or warning, and any request to another origin, fails the test."""
    with browser.new_context(viewport={"width": 1400, "height": 1100}) as context:
        page, faults, origins = context.new_page(), [], set()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: said.type in ("warning", "error") and faults.append(said.text))
        context.on("request", lambda request: origins.update(re.findall(r"^\w+://[^/]+", request.url)))
        yield page
        assert [fault for fault in faults if "net::ERR_" not in fault] == []  # as when the server has stopped
        assert len(origins) == 1


def shows(page, selector, text):
    page.locator(selector).filter(has_text=text).first.wait_for()


def plot(page, **wanted):
    return until(lambda: next((each for each in page.evaluate(PLOTS) if wanted.items() <= each.items()), None), 60)


def test_it_plots_values_in_bounds_rates_and_actions(page, client):
    opened = client.create("arm", spec(2, {"name": "sgd", "lr": 0.5}))
    with Dashboard(client, token="sesame") as served:
        page.goto(served.url)
        opened.step([2.0, -4.0], loss=-3.0)
        low, high = plot(page, lines=[-1, 2], bounds=[-100, 100], log=False)["range"]
        assert low < -100 and high > 100
        plot(page, lines=[0.5, 0.5], log=True)
        # A log axis could not show this loss.
        until(
            lambda: opened.step([0.0, 0.0], loss=-3.0) and any(each["lines"] == [-3] for each in page.evaluate(PLOTS))
        )
        page.click("text=Zoom to values")
        until(lambda: plot(page, lines=[-1, 2])["range"][1] < 3)
        opened.assign({"x": [5.0, 6.0]})
        until(lambda: "assign" in plot(page, lines=[5, 6])["actions"])
        shows(page, ".action", "assign")
        assert "token" not in page.url
        page.reload()
        plot(page, lines=[5, 6])


def test_a_diagnosis_is_on_top_and_names_stay_text(page, client):
    table = spec(param={"unit": "<b>$$m$$</b>"})
    client.create("other", spec())
    opened = client.create(MARKUP, {**table, "params": {MARKUP: table["params"]["x"]}})
    opened.snapshot(MARKUP)
    with Dashboard(client) as served:
        page.goto(served.url)
        page.locator("nav a").filter(has_text=MARKUP).click()
        for selector in ("h1", ".param h3", ".action"):
            shows(page, selector, MARKUP)
        shows(page, ".param", "<b>$$m$$</b>")

        def refusals_are_explained():
            opened.push([float("nan")] * 3)
            return page.locator(".diagnosis").filter(has_text=re.compile("refused", re.I)).count()

        until(refusals_are_explained, 60)
        assert page.locator(".diagnosis").first.bounding_box()["y"] < 200
        assert page.title().startswith("⚠")
        assert page.evaluate("window.injected") is None and page.locator("main img, main b, nav img").count() == 0


def test_it_says_when_the_daemon_or_the_server_is_gone_and_recovers(page, serve):
    daemon = serve({"arm": spec(1)})
    with daemon.connect() as client:
        with Dashboard(client) as served:
            page.goto(served.url)
            plot(page, lines=[0], bounds=[-100, 100])
            daemon.kill()
            shows(page, "#outage", "The daemon is gone")
            assert "Healthy" not in page.inner_text("#diagnoses")
            serve({"arm": spec(1)})
            shows(page, "#link", "Live")
            shows(page, ".action", "restart")
            assert page.locator("#outage").is_hidden()
            plot(page, lines=[0], bounds=[-100, 100], gaps=True)
        shows(page, "#outage", "The dashboard does not answer")
        with Dashboard(client, port=served.port):
            client.manage("arm").assign([4.0])
            plot(page, lines=[4])
            assert page.locator("#outage").is_hidden()


def test_long_lists_of_sets_and_parameters_can_be_searched(page, client):
    params = {f"p{index}": {"init": float(index), "min": -1e308, "max": 1e308} for index in range(20)}
    with Dashboard(client) as served:
        page.goto(served.url)
        shows(page, "#empty", "no parameter sets")
        for index in range(10):
            client.request("create", set=f"s{index}", spec=spec(rate_hz=1, params=params))
        page.fill("#filter", "s7")
        until(lambda: page.locator("nav strong").all_inner_texts() == ["s7"])
        page.click("nav a")
        shows(page, "h1", "s7")
        page.click("#next")
        shows(page, "#page", "2 of 4")
        page.fill("#find", "P19")
        plot(page, lines=[19])
        client.delete("s7")
        shows(page, "#empty", 'no set "s7"')
