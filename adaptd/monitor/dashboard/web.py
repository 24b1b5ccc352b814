"""The dashboard's HTTP routes. None of them changes anything."""

import asyncio
import json
import math
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from bokeh.util.paths import static_path
from prometheus_client.exposition import choose_encoder
from tornado import web
from tornado.httputil import split_host_and_port

from adaptd.monitor.dashboard.board import Board
from adaptd.monitor.dashboard.gate import Gate
from adaptd.monitor.exporters.prometheus import Metrics
from adaptd.protocol.errors import quoted

_STATIC = Path(__file__).parent / "static"
_SIGNED_IN_DAYS = 365
_HEADERS = {
    # Inline styles are allowed because BokehJS adds style elements.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


class _Guarded(web.RequestHandler):
    def set_default_headers(self) -> None:
        self.clear_header("Server")
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        gate: Gate = self.settings["gate"]
        host, port = split_host_and_port(self.request.headers.get("Host", ""))
        if not gate.knows_host(host):
            self._refuse(403, f"this dashboard does not answer to {quoted(host)}; use its address, or --allow-host")
        cookie = f"adaptd-{port or 80}"  # browsers share cookies between ports
        scheme, _, bearer = self.request.headers.get("Authorization", "").partition(" ")
        if gate.token and any(map(gate.admits, self._tokens_in_address())):
            self.set_cookie(cookie, gate.cookie, expires_days=_SIGNED_IN_DAYS, httponly=True, samesite="Lax")
        elif not gate.admits(bearer if scheme.lower() == "bearer" else "", self.get_cookie(cookie, "")):
            self.set_header("WWW-Authenticate", "Bearer")
            self._refuse(401, "this dashboard needs its token; open /?token=TOKEN, with any # in it written as %23")

    def _tokens_in_address(self) -> list[str]:
        """Each way to read the URL's token, which may be percent-encoded, or pasted as it is with its +, & or %."""
        pasted = self.request.query.partition("token=")[2]
        return [pasted, unquote(pasted), unquote(pasted.partition("&")[0])]

    def _answer(self, content: dict[str, Any]) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(json.dumps(content, allow_nan=False, separators=(",", ":")))

    def _refuse(self, status: int, why: str) -> None:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        raise web.Finish(f"{why}\n")

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        """Replaces Tornado's report, which would log the URL with its token."""
        if not isinstance(error, web.HTTPError):
            web.app_log.error("the dashboard failed on %s", quoted(self.request.path), exc_info=error)


class _File(_Guarded, web.StaticFileHandler):
    pass


class _Absent(_Guarded):
    def get(self) -> None:
        self._refuse(404, "there is no such page")


class _State(_Guarded):
    def get(self) -> None:
        argument = self.get_query_argument
        try:
            page, since = int(argument("page", "0")), float(argument("since", str(-math.inf)))
        except ValueError:
            self._refuse(400, "page and since must be numbers")
        board = self.settings["board"]
        self._answer(board.view(argument("set", None), argument("find", ""), page, since, argument("filter", "")))


class _Saves(_Guarded):
    async def get(self) -> None:
        saves = self.settings["board"].saves(self.get_query_argument("set"), self.get_query_arguments("param"))
        self._answer(await asyncio.wrap_future(saves))


class _Metrics(_Guarded):
    def get(self) -> None:
        latest = self.settings["board"].latest
        encode, content_type = choose_encoder(self.request.headers.get("Accept", ""))
        self.set_header("Content-Type", content_type)
        self.write(encode(Metrics(latest.state == "live", latest.daemon, latest.sets)))


def application(board: Board, gate: Gate) -> web.Application:
    routes: list[Any] = [
        (r"/()", _File, {"path": str(_STATIC), "default_filename": "index.html"}),
        (r"/static/([a-z]+\.[a-z]+)", _File, {"path": str(_STATIC)}),
        (r"/bokeh/(bokeh(?:-api)?\.min\.js)", _File, {"path": str(static_path() / "js")}),
        (r"/api/state", _State),
        (r"/api/saves", _Saves),
        (r"/metrics", _Metrics),
    ]
    # No access log: a page asks several times a second, and its first address holds the token.
    return web.Application(routes, default_handler_class=_Absent, log_function=lambda _: None, board=board, gate=gate)
