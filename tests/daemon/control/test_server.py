import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
import zmq

from adaptd.daemon.control import replies
from adaptd.daemon.control.chores import Chore
from adaptd.daemon.control.handlers import RequestType
from adaptd.daemon.control.request_thread import RequestThread
from adaptd.daemon.control.server import ControlServer
from adaptd.protocol import wire
from adaptd.protocol.keys import Role
from adaptd.schema import requests
from tests.support import until


class Anything(requests.OfSet):
    values: Any


@pytest.fixture
def bare_server():
    """Starts a control loop with one type of request, "do". Returns what makes its clients."""
    context, running_servers, sockets, packer = zmq.Context(), [], [], ThreadPoolExecutor(1)

    def start(handler, chore=lambda: None):
        router = context.socket(zmq.ROUTER)
        router.bind("inproc://control")
        request_types = {"do": RequestType(Anything, Role.MONITOR, lambda request, _: handler(request.values))}
        worker = RequestThread()
        for loop in (ControlServer(router, None, request_types, worker, packer, [Chore(chore, 0.01)]), worker):
            running_servers.append((loop, thread := threading.Thread(target=loop.run)))
            thread.start()
        sockets.append(router)
        return peer

    def peer():
        sockets.append(dealer := context.socket(zmq.DEALER))
        dealer.rcvtimeo = 60_000
        dealer.connect("inproc://control")
        return dealer

    yield start
    for loop, thread in running_servers:
        loop.stop()
        thread.join()
    packer.shutdown()
    context.destroy(0)


def post(peer, values=None):
    peer.send(wire.pack({"op": "do", "set": "s", "values": values}))


def ask(peer, values=None):
    post(peer, values)
    return wire.unpack(peer.recv())


@pytest.mark.parametrize(
    ("limit", "value", "size"), [("_MOST_PENDING", 3, 1), ("_MOST_WAITING_BYTES", 5 * 2**20, 2**21)]
)
def test_requests_past_the_queues_depth_are_refused_as_busy(bare_server, monkeypatch, limit, value, size):
    monkeypatch.setattr(replies, limit, value)
    connect = bare_server(lambda values: {} if values is None else Future())
    peer = connect()
    for _ in range(3):
        post(peer, np.zeros(size // 8))
    assert ask(peer, np.zeros(size // 8))["reason"] == "busy"
    assert ask(connect()) == {"ok": True}


def test_large_replies_do_not_pile_up_for_a_client_that_never_reads(bare_server, monkeypatch):
    monkeypatch.setattr(replies, "_MOST_WAITING_BYTES", 5 * 2**20)
    served = []
    connect = bare_server(lambda size: served.append(size) or {"data": bytes(size)})
    deaf, other = connect(), connect()
    for _ in range(20):
        post(deaf, 2**21)
    post(deaf, 0)
    until(lambda: len(served) == 21)
    assert len(ask(other, 2**21)["data"]) == 2**21
    assert len(list(iter(lambda: len(wire.unpack(deaf.recv())["data"]), 0))) == 3


def test_a_chore_goes_ahead_of_waiting_requests():
    thread, done = RequestThread(), []
    thread.submit(lambda: done.append("request"))
    thread.submit_chore(lambda: done.append("chore"))
    thread.submit(thread.stop)
    thread.run()
    assert done == ["chore", "request"] and thread.is_idle


def test_neither_a_faulty_reply_nor_a_faulty_chore_ends_the_loop(bare_server, caplog):
    peer = bare_server(lambda values: {"text": "\udcff"} if values else {}, chore=lambda: 1 / 0)()
    assert "cannot be sent" in ask(peer, True)["error"]
    assert ask(peer) == {"ok": True} and caplog.text.count("background work failed") == 1
