import pytest

import adaptd


@pytest.fixture(params=[False, None], ids=["zeromq", "default"])
def shared_memory(request):
    return request.param


@pytest.fixture
def client(daemon, shared_memory):
    """Every test of the client runs on both transports."""
    with adaptd.connect(daemon.endpoint, shared_memory=shared_memory, timeout=30) as connected:
        yield connected
