"""Runs the dashboard: one thread follows telemetry, one reads the daemon's store, and one answers browsers."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlencode

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application
from typing_extensions import Self

from adaptd.client.client import Client
from adaptd.client.telemetry import Telemetry
from adaptd.monitor.dashboard.board import Board, Latest
from adaptd.monitor.dashboard.gate import Gate
from adaptd.monitor.dashboard.web import application
from adaptd.protocol.errors import AdaptdError, quoted

_REQUEST_BYTES = 2**16
_IDLE_SECONDS = 60


class Dashboard:
    """A context manager that serves the page for `client`'s daemon, which need not be up yet.

    port: 0 picks a free one
    token: what readers must show. By default there is none on loopback, and a random one on any other address
    allow_hosts: further host names to answer to
    url: where to point a browser, with the token
    """

    url: str

    def __init__(
        self,
        client: Client,
        host: str = "127.0.0.1",
        port: int = 0,
        token: str | None = None,
        allow_hosts: Iterable[str] = (),
    ) -> None:
        self._client, self._host, self._port = client, host.strip("[]"), port
        self._token, self._allow_hosts = token, allow_hosts

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            sockets = [stack.enter_context(bound) for bound in self._bind()]
            gate = Gate([bound.getsockname()[0] for bound in sockets], self._token, [self._host, *self._allow_hosts])
            telemetry = Telemetry(self._client.endpoint, self._client.dialer.key)
            asker = ThreadPoolExecutor(1, "adaptd-asker")
            stack.callback(asker.shutdown, cancel_futures=True)
            board, stop = Board(stack.enter_context(telemetry), self._client, asker), threading.Event()
            _start(stack, "adaptd-board", lambda: board.follow(stop), stop.set)
            loop, stopped = asyncio.new_event_loop(), asyncio.Event()
            stack.callback(loop.close)
            serving = _serve(application(board, gate), sockets, stopped)
            _start(
                stack,
                "adaptd-web",
                lambda: loop.run_until_complete(serving),
                lambda: loop.call_soon_threadsafe(stopped.set),
            )
            self.port, self.token = sockets[0].getsockname()[1], gate.token
            host = "localhost" if self._host in ("", "0.0.0.0", "::") else self._host
            query = f"?{urlencode({'token': gate.token})}" if gate.token else ""
            self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}/{query}"
            self._board, self._stack = board, stack.pop_all()
        return self

    @property
    def latest(self) -> Latest:
        return self._board.latest

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _bind(self) -> list[socket.socket]:
        try:
            return bind_sockets(self._port, self._host)
        except (OSError, UnicodeError, OverflowError) as error:
            place, why = f"{quoted(self._host)}, port {self._port}", getattr(error, "strerror", None) or error
            raise AdaptdError(f"the dashboard cannot listen on {place}: {why}; choose another host or port") from None


def _start(stack: ExitStack, name: str, run: Callable[[], object], stop: Callable[[], object]) -> None:
    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    stack.callback(thread.join)
    stack.callback(stop)


async def _serve(app: Application, sockets: list[socket.socket], stopped: asyncio.Event) -> None:
    server = HTTPServer(
        app, max_body_size=_REQUEST_BYTES, idle_connection_timeout=_IDLE_SECONDS, body_timeout=_IDLE_SECONDS
    )
    server.add_sockets(sockets)
    await stopped.wait()
    server.stop()
    await server.close_all_connections()
