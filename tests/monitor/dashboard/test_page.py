"""What the page says of a set, and that it says nothing old or wrong."""

import math
import re

import numpy as np
import pytest

from adaptd.monitor.dashboard import Dashboard
from tests.daemon.store.helpers import running, sql
from tests.monitor.dashboard.browsers import until
from tests.monitor.dashboard.helpers import MARKUP
from tests.monitor.dashboard.plots import plot, plots
from tests.support import spec


def scalar(name="x", **param):
    return spec(params={name: {"init": 1.5, "min": 0.0, "max": 5000.0, **param}})


def while_sending(send, page, selector, text):
    until(lambda: (send(), any(text in shown for shown in page.texts(selector)))[1], 60, pause=0.002)


def test_it_plots_values_in_bounds_rates_and_actions(page, client):
    opened = client.create("arm", spec(2, {"name": "sgd", "lr": 0.5}))
    with Dashboard(client, token="q7Zk+3vA/x9Lr2+Pw0==") as served:
        page.goto(f"http://127.0.0.1:{served.port}/?token={served.token}")
        opened.step([2.0, -4.0])
        low, high = plot(page, lines=[-1, 2], bounds=[-100, 100], log=False)["range"]
        assert low < -100 and high > 100
        plot(page, lines=[0.5, 0.5], log=True)
        opened.step([0.0, 0.0], loss=-3.0)
        plot(page, drawn=[-3], log=False)  # a log axis could not show this loss
        page.click("[value=values]")
        until(lambda: plot(page, lines=[-1, 2])["range"][1] < 3)
        opened.assign({"x": [5.0, 6.0]})
        until(lambda: "assign" in plot(page, lines=[5, 6])["actions"])
        page.shows(".action", "assign")
        assert "token" not in page.evaluate("location.href")
        page.reload()
        plot(page, lines=[5, 6])


def test_a_diagnosis_is_on_top_and_names_stay_text(page, client, served):
    client.create("other", spec())
    opened = client.create(MARKUP, scalar(MARKUP, unit="<b>$$m$$</b>"))
    opened.snapshot(MARKUP)
    page.goto(served.url)
    page.click("nav a:last-child:not(:first-child)")
    for selector in ("h1", ".param h3", ".action"):
        page.shows(selector, MARKUP)
    page.shows(".param", "<b>$$m$$</b>")
    while_sending(lambda: opened.push([math.nan]), page, "#diagnoses .error", "Refused")
    assert page.boxes("#diagnoses .diagnosis")[0]["y"] < 200
    assert page.evaluate("document.title").startswith("⚠")
    assert page.evaluate("window.injected") is None and page.boxes("main img, main b, nav img") == []


@pytest.mark.slow
def test_a_loss_is_shown_only_while_it_is_sent_and_a_frozen_set_shows_its_own(page, client, served):
    opened = client.create("arm", spec(1))
    page.goto(served.url)
    while_sending(lambda: opened.push([1e-9], 2**-20), page, ".key", "9.54e-7")
    while_sending(lambda: opened.push([1e-9], 2**-20), page, ".mean", "mean 9.54e-7")
    while_sending(lambda: opened.push([1e-9], math.nan), page, "#overview .card:first-child .key", "–")
    page.shows(".key", "gradient –")
    plot(page, drawn=[2**-20], lines=[None])
    opened.freeze()
    opened.assign([20.0])
    while_sending(lambda: opened.push([1.0], 342.0), page, ".key", "342")
    while_sending(lambda: opened.push([1.0], 342.0), page, ".figure", "while frozen")
    assert page.texts("#diagnoses .info strong") == ["Frozen"]
    assert [text for text in page.texts(".error, .warning") if "Refused" in text] == []


@pytest.mark.slow
def test_an_outage_is_a_gap_and_the_page_recovers(page, serve):
    sets = {"arm": spec(params={**scalar(unit="kg")["params"], **scalar("y", init=7.0)["params"]})}
    daemon = serve(sets)
    with daemon.connect() as client:
        with Dashboard(client) as served:
            page.goto(served.url)
            opened = client.open("arm")
            while_sending(lambda: opened.step([0.0, 0.0], 0.25), page, ".key", "0.25")
            opened.snapshot("saved")  # and so is the loss
            daemon.kill()
            page.shows("#outage", "The daemon is gone")
            page.shows(".reading", "– –")
            assert "Healthy" not in page.texts("#diagnoses")[0] and "Steps per second –" in page.texts(".figure")[0]

            sets["arm"]["params"]["x"] |= {"unit": "g", "init": 900.0}
            serve(sets)
            page.shows("#link", "Live")
            page.shows(".action", "restart")
            page.shows(".action", "params.x.unit: kg -> g")
            assert page.boxes("#outage") == []
            plot(page, lines=[900], drawn=[900])
            plot(page, drawn=[0.25], lines=[None])
            plot(page, lines=[7], gaps=True)

            page.click("#pause")
            readings = ""
            for across in np.arange(0.95, 0.2, -0.02):  # back from now, through the outage
                page.point(".param:last-child .plot", across=across)
                readings += page.texts(".param:last-child .reading:last-child td")[1]
                if re.search("–+7", readings):
                    break
            assert re.fullmatch("7*–+7", readings)
            page.click("#resume")
            page.point("h1")
        page.shows("#outage", "The dashboard does not answer")
        page.shows(".reading", "– –")
        with Dashboard(client, port=served.port):
            client.manage("arm").assign([4.0, 5.0])
            plot(page, lines=[4])
            assert page.boxes("#outage") == []


def test_a_paused_page_looks_paused_and_never_shows_another_set(page, client, served):
    opened = client.create("arm", scalar())
    page.goto(served.url)
    page.shows(".reading", "1.5")
    page.click("#pause")
    page.shows("#link", "Paused")
    figures = page.texts(".figure")
    opened.step([-1.0])
    opened.freeze()
    page.shows("#diagnoses", "Frozen")
    assert page.texts(".figure") == figures and "1.5" in page.texts(".reading")[1]
    marks = page.each("#figures .card, #overview .card, .param", "(card) => getComputedStyle(card, '::after').content")
    assert set(marks) == {'"paused"'} and page.texts("#paused")[0].startswith("Paused at")
    client.create("other", scalar(init=9.0))
    client.delete("arm")
    page.shows("#empty", 'no set "arm"')
    assert page.texts(".reading") == []
    page.click("nav a")
    page.shows(".reading", "9")
    assert page.texts("#link") == ["Live"]


@pytest.mark.slow
def test_a_set_that_does_not_learn_is_not_healthy(page, client, served):
    opened = client.create("arm", spec(1, dead_zone=100.0))
    page.goto(served.url)
    while_sending(lambda: [opened.push([5.0], 6.25) for _ in range(5)], page, "#diagnoses", "dead_zone of 100")
    assert "Healthy" not in page.texts("#diagnoses")[0]


@pytest.mark.slow
def test_it_shows_what_the_learner_knows(page, client, served):
    opened, random = client.create("arm", spec(3, "rls", clock="steps")), np.random.default_rng(0)

    def send(truth, motion=1.0, stiction=0.0):
        for _ in range(100):
            regressor = np.array([1.0, 1.0, 0.0]) * (1 + motion * random.normal(size=3))
            opened.fit(regressor, regressor @ truth + stiction + 0.01 * random.normal())

    page.goto(served.url)
    while_sending(lambda: send([1, 2, 3]), page, ".flags", "[2] not identified")
    page.shows("#diagnoses", 'by the data: "x[2]"')
    page.shows(".reading", "value std eff. lr")
    page.shows(".beside", "Standard deviation Effective learning rate")
    until(lambda: any(each["bands"] == 3 for each in plots(page)))
    while_sending(lambda: send([4, 2, 3]), page, ".figure", "Changes noticed 1")
    page.shows(".action", "x[0]: 1")
    while_sending(lambda: send([4, 2, 3], 1e-5, 0.5), page, "#diagnoses .info", "Waiting for motion")
    page.shows(".figure", "at rest")


def test_it_shows_a_shadows_candidate_and_a_trials_time(page, client, served):
    opened = client.create("arm", spec(1, {"name": "sgd", "lr": 0.5}, shadow=True))
    page.goto(served.url)
    while_sending(lambda: opened.fit([1.0], 2.0), page, "#overview .caption", "live 4 candidate 0")
    page.shows(".reading", "[0] 0 2")
    page.shows("#diagnoses .info", "Shadow")
    plot(page, lines=[0], dotted=[2])
    with opened.trial([3.0], for_s=499):
        page.shows("#diagnoses .info", "go back in 4")
        assert page.texts("#mode") == ["trial"]


def test_a_value_is_plotted_over_weeks_from_the_automatic_saves(page, folder):
    sets = {"arm": scalar()}
    with running(folder, sets) as client:
        for value in (2.0, 3.0, 4.0):
            client.manage("arm").assign([value])
    sql(folder, "UPDATE snapshots SET time = time - 604800 * ((SELECT max(id) FROM snapshots) - id)")
    with running(folder, sets) as client, Dashboard(client) as served:
        assert [save["value"] for save in client.manage("arm").saves()["x"]][-3:] == [[2.0], [3.0], [4.0]]
        page.goto(served.url)
        plot(page, drawn=[4])
        page.click("[value='2419200']")
        until(lambda: any(each["drawn"][-3:] == [2, 3, 4] for each in plots(page)))
        page.point(".param .plot", across=0.68)
        page.shows(".reading:last-child", "2")
        assert re.match(r"−\d+(\.\d+)? d value", page.texts(".reading")[0])
        page.goto("about:blank")  # before the server stops
