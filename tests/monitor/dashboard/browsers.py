"""One way to drive a page in either browser.

Playwright needs a Firefox of its own making, so Debian's is driven over WebDriver BiDi.
"""

import contextlib
import itertools
import json
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from tests import support
from tests.support import missing

until = partial(support.until, pause=0.04)  # asking a browser more often takes the CPU that it needs to draw

DESKTOP, PHONE = (1280, 1100), (390, 844)
_TAB = "\ue004"  # WebDriver's code for the key
_OFFLINE = {"network.dns.disabled": True}  # so that Firefox fetches nothing of its own accord


class Page:
    """`faults` are script errors and warnings, and `requests` every address that the page has asked for."""

    def __init__(self):
        self.faults, self.requests = [], []

    def each(self, selector, function):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map({function})")

    def texts(self, selector):
        """Of the elements that are displayed."""
        found = self.each(selector, "(node) => node.checkVisibility() ? node.innerText : null")
        return [" ".join(text.split()) for text in found if text is not None]

    def boxes(self, selector):
        found = self.each(selector, "(node) => node.checkVisibility() && node.getBoundingClientRect().toJSON()")
        return [box for box in found if box]

    def shows(self, selector, text):
        until(lambda: any(text in shown for shown in self.texts(selector)), 60)

    def point(self, selector, how="hover", across=0.5):
        """`how` is "hover", "click" or "tap"."""
        until(lambda: self.boxes(selector), 60)
        self.evaluate(f"document.querySelector({json.dumps(selector)}).scrollIntoView({{block: 'center'}})")
        box = self.boxes(selector)[0]
        self.pointer(round(box["x"] + across * box["width"]), round(box["y"] + box["height"] / 2), how)

    def click(self, selector):
        self.point(selector, "click")

    def fill(self, selector, text):
        self.click(selector)
        self.type(text)


class ChromiumPage(Page):
    def __init__(self, page):
        super().__init__()
        self.page, self.goto, self.reload, self.evaluate = page, page.goto, page.reload, page.evaluate
        self.type = page.keyboard.type
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", lambda said: said.type in ("warning", "error") and self.faults.append(said.text))
        page.on("request", lambda request: self.requests.append(request.url))

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})

    def pointer(self, x, y, how):
        {"hover": self.page.mouse.move, "click": self.page.mouse.click, "tap": self.page.touchscreen.tap}[how](x, y)

    def tab(self):
        self.page.keyboard.press("Tab")


class FirefoxPage(Page):
    def __init__(self, socket, numbers):
        super().__init__()
        self._socket, self._numbers = socket, numbers
        self.user = self.send("browser.createUserContext")["userContext"]
        self._context = self.send("browsingContext.create", type="tab", userContext=self.user)["context"]

    def send(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (heard := json.loads(self._socket.recv(60))).get("id") != number:
            if heard["method"] == "log.entryAdded" and heard["params"]["level"] in ("warn", "error"):
                self.faults.append(heard["params"]["text"])
            elif heard["method"] == "network.beforeRequestSent":
                self.requests.append(heard["params"]["request"]["url"])
        assert heard["type"] == "success", heard
        return heard["result"]

    def goto(self, url):
        self.send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def reload(self):
        self.send("browsingContext.reload", context=self._context, wait="complete")

    def evaluate(self, expression):
        script = {"expression": f"JSON.stringify(({expression}) ?? null)", "awaitPromise": False}
        answer = self.send("script.evaluate", target={"context": self._context}, **script)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def resize(self, width, height):
        self.send("browsingContext.setViewport", context=self._context, viewport={"width": width, "height": height})

    def pointer(self, x, y, how):
        kind = "touch" if how == "tap" else "mouse"
        press = [] if how == "hover" else [{"type": step, "button": 0} for step in ("pointerDown", "pointerUp")]
        moves = [{"type": "pointerMove", "x": x, "y": y}, *press]
        self._perform(type="pointer", id=kind, parameters={"pointerType": kind}, actions=moves)

    def type(self, text):
        strokes = [{"type": step, "value": key} for key in text for step in ("keyDown", "keyUp")]
        self._perform(type="key", id="keyboard", actions=strokes)

    def tab(self):
        self.type(_TAB)

    def _perform(self, **source):
        self.send("input.performActions", context=self._context, actions=[source])


@contextlib.contextmanager
def chromium():
    """Gives a context manager that opens a fresh page."""
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("playwright")
    program = shutil.which("chromium") or missing("chromium")

    @contextlib.contextmanager
    def new_page():
        with browser.new_context(has_touch=True) as context:
            yield ChromiumPage(context.new_page())

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield new_page


@contextlib.contextmanager
def firefox():
    """As `chromium`."""
    try:
        from websockets.sync.client import connect
    except ImportError:
        missing("websockets")
    program, numbers = shutil.which("firefox-esr") or missing("firefox-esr"), itertools.count(1)

    @contextlib.contextmanager
    def new_page():
        page = FirefoxPage(socket, numbers)
        try:
            yield page
        finally:
            page.send("browser.removeUserContext", userContext=page.user)

    with contextlib.ExitStack() as stack:
        profile = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in _OFFLINE.items()))
        command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        stack.callback(process.terminate)
        server = profile / "WebDriverBiDiServer.json"
        port = json.loads(until(lambda: server.exists() and server.read_text(), 120))["ws_port"]
        socket = stack.enter_context(
            connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None, max_queue=None)
        )
        events = ["log.entryAdded", "network.beforeRequestSent"]
        for method, params in (("session.new", {"capabilities": {}}), ("session.subscribe", {"events": events})):
            socket.send(json.dumps({"id": 0, "method": method, "params": params}))
            assert json.loads(socket.recv(120))["type"] == "success"
        yield new_page
