import pytest

import adaptd


@pytest.fixture(params=[False, None], ids=["zeromq", "default"])
def shared_memory(request):
    """The default is shared memory with an outbox before the ring, so it covers `shared_memory=True` too."""
    return request.param


@pytest.fixture
def client(daemon, shared_memory):
    """Every test of the client runs on both transports."""
    with adaptd.connect(daemon.endpoint, shared_memory=shared_memory, timeout=30) as connected:
        yield connected
