import shutil

import numpy as np
import pytest
import zmq

import adaptd
from adaptd.daemon.security.listener import Listener
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.limits import SMALL_SET_ELEMENTS
from tests.daemon.holding import held
from tests.support import cli, spec, until

LARGE = SMALL_SET_ELEMENTS + 1


@pytest.mark.parametrize(("deleted", "shared_memory"), [("", False), ("", True), ("small_in", False)])
def test_a_daemon_listens_again_after_its_sockets_are_deleted(serve, shared_memory, deleted):
    served = serve({"s": spec(), "large": spec(LARGE)})
    sockets = Endpoint.parse(served.endpoint).folder
    modes = {path: path.stat().st_mode for path in (sockets, *sockets.iterdir())}
    with served.connect(shared_memory=shared_memory, timeout=60) as robot:
        opened = robot.open("s")
        opened.step([1, 1, 1])
        (sockets / deleted).unlink() if deleted else shutil.rmtree(sockets.rename(sockets.with_name("gone")))
        until(lambda: all(path.exists() and path.stat().st_mode == modes[path] for path in modes))
        assert opened.step([1, 1, 1])["x"][0] == -2
        with served.connect(shared_memory=shared_memory, timeout=60) as newcomer:
            assert newcomer.open("s").step([1, 1, 1])["x"][0] == -3
            assert newcomer.open("large").step(np.ones(LARGE))["x"][0] == -1
            with newcomer.dialer.dial(zmq.SUB, Port.TELEMETRY, subscribe=b"") as telemetry:
                assert telemetry.poll(60_000)
        cli("freeze", "s", "--endpoint", served.endpoint, check=False)
        until(lambda: opened.latest().mode == "frozen")
    assert served.stop() == 0 and not any(sockets.iterdir())


def test_a_daemon_neither_takes_nor_removes_anothers_sockets(folder, caplog):
    endpoint = f"ipc://{folder}/run"
    with adaptd.Daemon({"sets": {"second": spec()}}, f"ipc://{folder}/other"):
        with adaptd.Daemon({"sets": {"first": spec()}}, endpoint):
            with held(Listener, "reclaim") as entered:
                assert entered.wait(60)
                shutil.rmtree(folder / "run")
                (folder / "other").rename(folder / "run")
            until(lambda: "another daemon is serving" in caplog.text)
        with adaptd.connect(endpoint, timeout=60) as client:
            assert client.open("second").step([1, 1, 1])["x"][0] == -1
