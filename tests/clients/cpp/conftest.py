import pytest

from tests.clients.cpp.driving import Driver, built


@pytest.fixture
def cpp(tmp_path_factory, folder):
    with Driver([built(tmp_path_factory, "driver")], folder / "driver.log") as driver:
        yield driver


@pytest.fixture
def connected(cpp, daemon, shared_memory):
    cpp.connect(daemon.endpoint, shared_memory)
    return cpp
