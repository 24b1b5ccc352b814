"""Getting around the page, on a wide screen and on a phone."""

import re

import pytest

from tests.monitor.dashboard.browsers import DESKTOP, PHONE, ChromiumPage, until
from tests.monitor.dashboard.plots import plot, plots
from tests.support import spec

GUARD = {"max_loss": 1.0, "smooth_s": 0.0, "for_s": 0.0}
LONG = "warehouse_robot_fleet_north_building_second_floor_"
# Elements whose text is cut off, or runs out of them or off the screen.
OVERFLOWING = """(node) => node.checkVisibility() && node.clientWidth && !node.closest(".plot")
    && (node.scrollWidth > node.clientWidth + 1 || node.getBoundingClientRect().right > innerWidth) && node.outerHTML"""


def many(count):
    params = {f"p{index}": {"init": float(index), "min": -1e308, "max": 1e308} for index in range(count)}
    return spec(rate_hz=0.1, params=params)


def trip(client, name):
    opened = client.create(name, spec(1, guard=GUARD))
    opened.step([0.0], loss=5.0)
    return opened


def create(client, names, table):
    for name in names:
        client.request("create", set=name, spec=table)
        client.manage(name).freeze()  # so that it never misses its sender


@pytest.mark.slow
def test_the_address_holds_the_view(page, client, served):
    create(client, "ab", many(30))
    page.goto(served.url)
    page.fill("#find", "P1")
    page.shows("#page", "1 of 2")
    for selector in ("#next", "[value='120']", "[value=values]"):
        page.click(selector)

    def is_as_chosen():
        plot(page, lines=[15])
        page.shows("#page", "2 of 2")
        assert page.texts("h1, [aria-pressed=true]") == ["a", "2 min", "Zoom to values"]
        assert page.each("#find", "(box) => box.value") == ["P1"]

    is_as_chosen()
    page.reload()
    is_as_chosen()
    page.click("nav a:last-child")
    page.shows("#page", "1 of 5")
    page.evaluate("history.back()")
    is_as_chosen()
    if isinstance(page, ChromiumPage):  # Firefox cannot be told to change its theme
        light = plot(page, lines=[15])["grid"]
        page.page.emulate_media(color_scheme="dark")
        until(lambda: plot(page, lines=[15])["grid"] != light)
        is_as_chosen()
    page.goto(f"{served.url}#seconds=7&page=x&fit=")
    page.shows("#page", "1 of 5")


@pytest.mark.slow
def test_a_filter_without_a_match_says_so_and_can_be_cleared(page, client, served):
    page.goto(f"{served.url}#find=p19&filter=zzz")
    page.shows("#empty", "no parameter sets")
    create(client, "a", many(4))
    page.shows("#no-params", 'No parameter matches "p19"')
    page.shows("#no-sets", 'No set or parameter matches "zzz"')
    assert len(page.boxes("#find, #filter")) == 2


@pytest.mark.slow
def test_a_long_list_shows_the_chosen_set_and_stands_still_under_the_keyboard(page, client, served):
    names = [f"{LONG}{index}" for index in range(30)]
    create(client, names, many(1))
    page.goto(f"{served.url}#set={names[-1]}")
    until(lambda: page.texts("nav strong") == names)
    (link,), (nav,) = page.boxes("[aria-current=true]"), page.boxes("nav")
    assert nav["top"] <= link["top"] < link["bottom"] <= nav["bottom"] + 1
    page.click("#filter")
    page.tab()
    guarded = client.create("last", {**many(1), "guard": GUARD})
    page.shows("nav", "last")
    guarded.step([0.0], loss=5.0)
    page.shows("nav", "Guard tripped")
    assert (page.texts("nav strong"), page.texts(":focus strong")) == ([*names, "last"], names[:1])
    page.fill("#filter", "_2")
    until(lambda: len(page.texts("nav strong")) == 11)
    page.goto(f"{served.url}#")
    until(lambda: page.texts("nav strong") == ["last", *names])


@pytest.mark.slow
def test_a_script_does_not_push_a_freeze_out_of_sight(page, client, served):
    opened = client.create("a", spec(1))
    page.goto(served.url)
    page.shows(".action", "create")
    opened.freeze()
    for value in range(110):
        opened.assign([value / 10])
    page.shows("#left-out", "10 older")
    assert page.texts(".action strong") == ["assign ×100", "freeze", "create"]
    assert all(re.match(r"\d\d:\d\d:\d\d", text) for text in page.texts(".action"))
    page.click("[value='600']")  # where all are too close for more than one name, which goes to the rarest
    plot(page, lines=[10.9], actions=["freeze"])


@pytest.mark.slow
def test_each_element_has_its_own_bounds_and_each_tick_its_own_label(page, client, served):
    wide = {"init": [1.0, 20.0], "min": [0.0, 10.0], "max": [2.0, 30.0]}
    narrow = {name: {"init": init, "min": 0.0, "max": 1e9} for name, init in (("b", 1.234567e-5), ("c", 9.81e6))}
    client.create("a", spec(params={"a": wide, **narrow}))
    page.goto(f"{served.url}#fit=values")
    page.shows(".reading", "[1] 20 1 bounds 10 to 30")
    assert "0 to" not in page.texts(".about p")[0]
    plot(page, lines=[1.234567e-5])
    plot(page, lines=[9.81e6])
    assert all(len(set(each["labels"])) == len(each["labels"]) > 1 for each in plots(page))


@pytest.mark.parametrize("size", [pytest.param(DESKTOP, marks=pytest.mark.slow), PHONE], ids=["desktop", "phone"])
def test_trouble_anywhere_shows_first_and_everything_fits(page, client, served, size):
    create(client, [f"{LONG}{index}" for index in range(3)], many(7))
    trip(client, f"{LONG}3").snapshot(LONG)
    page.resize(*size)
    page.goto(served.url)
    page.shows("#trouble .error", f"{LONG}3 Guard tripped")
    assert page.boxes("#trouble a")[0]["y"] < 30 and "Nothing needs attention" not in page.texts("body")[0]
    assert list(filter(None, page.each("body *", OVERFLOWING))) == []
    if size == PHONE:
        assert min(box["height"] for box in page.boxes("button, input, a")) >= 44
    page.point("#trouble a", "tap")
    page.shows("#diagnoses", "the guard has tripped")
    assert list(filter(None, page.each("body *", OVERFLOWING))) == []
    assert min(box["width"] for box in page.boxes(".action span")) > 250


@pytest.mark.slow
def test_a_tap_reads_a_plot_until_the_next_tap_elsewhere(page, client, served):
    client.create("a", spec(1, param={"init": [3.0]}))
    page.resize(*PHONE)
    page.goto(served.url)
    page.shows(".reading", "[0] 3")
    page.point(".param .plot", "tap", across=0.3)
    page.shows(".reading", "[0] –")
    assert re.match(r"−2\d(\.\d)? s value", page.texts(".reading")[0])
    page.point(".param h3", "tap")
    page.shows(".reading", "[0] 3")


@pytest.mark.slow
def test_trouble_comes_first_after_a_click_too(page, client, served):
    create(client, "ab", many(1))
    guarded = client.create("z", {**many(1), "guard": GUARD})
    page.goto(served.url)
    until(lambda: page.texts("nav strong") == ["a", "b", "z"])
    page.click("nav a:nth-child(2)")
    page.shows("h1", "b")
    guarded.step([0.0], loss=5.0)
    until(lambda: page.texts("nav strong") == ["z", "a", "b"])


@pytest.mark.parametrize("size", [pytest.param(DESKTOP, marks=pytest.mark.slow), PHONE], ids=["desktop", "phone"])
def test_the_filter_finds_a_parameter_in_any_set_and_its_bookmark_opens_at_it(page, client, served, size):
    create(client, "a", many(2))
    create(client, "b", many(30))
    page.resize(*size)
    page.goto(served.url)
    page.fill("#filter", "P27")
    until(lambda: page.texts("nav strong, nav em") == ["b", "p27"])
    page.click("nav a")

    def is_in_sight():
        return page.texts(".about h3") == ["p27"] and 0 < page.boxes(".about h3")[0]["top"] < size[1] - 200

    until(is_in_sight)
    bookmark = page.evaluate("location.href")
    page.goto("about:blank")
    page.goto(bookmark)
    until(is_in_sight)


@pytest.mark.slow
@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_widest_table_fits_its_card_and_the_guard_gives_its_limit(page, client, served, size):
    param = {"init": [-1.234567e-5] * 4, "shape": [2, 2], "min": [-123.456, -1.0, -2.0, -3.0], "max": 123456.0}
    client.create("a", spec(4, "rls", param, shadow=True, guard={"max_loss": 7.5}))
    page.resize(*size)
    page.goto(served.url)
    page.shows(".reading", "-1.2346e-5 -1.2346e-5")
    page.shows(".figure", "limit 7.5")
    assert list(filter(None, page.each("body *", OVERFLOWING))) == []
