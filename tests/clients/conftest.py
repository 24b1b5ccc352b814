import sys
from pathlib import Path

import pytest

from tests.clients.cpp.driving import Driver, built


@pytest.fixture(params=["python", "c++"])
def node(request, tmp_path_factory, folder):
    """A client in a process of its own, in each language."""
    is_python = request.param == "python"
    command = (
        [sys.executable, Path(__file__).with_name("python_driver.py")]
        if is_python
        else [built(tmp_path_factory, "driver")]
    )
    with Driver(command, folder / "node.log") as driver:
        yield driver
