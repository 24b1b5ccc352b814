import pytest

from tests.clients.cpp.driving import Driver, built


@pytest.fixture(params=["python", "c++"])
def node(request, tmp_path_factory, folder):
    """A client in a process of its own, in each language."""
    command = None if request.param == "python" else [built(tmp_path_factory, "driver")]
    with Driver(command, folder / "node.log") as driver:
        yield driver
