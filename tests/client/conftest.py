import pytest

import adaptd
from tests.clients.python_driver import QUICK_RECONNECTION


@pytest.fixture(autouse=True)
def _quick_reconnection(monkeypatch):
    monkeypatch.setattr("adaptd.client.reconnector._INTERVAL", QUICK_RECONNECTION)


@pytest.fixture(params=[False, None], ids=["zeromq", "default"])
def shared_memory(request):
    return request.param


@pytest.fixture
def client(daemon, shared_memory):
    """Every test of the client runs on both transports."""
    with adaptd.connect(daemon.endpoint, shared_memory=shared_memory, timeout=30) as connected:
        yield connected
