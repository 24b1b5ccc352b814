import compileall
import contextlib
import gc
import shutil
import tempfile
from pathlib import Path

import pytest

import adaptd
from adaptd.protocol.folders import cache_folder
from tests import forking
from tests.support import ROOT, Served


def pytest_configure(config):
    """Compiles once, before the workers start and outside any test's time limit."""
    if not hasattr(config, "workerinput"):
        from adaptd.engine.precompile import precompile

        precompile()
        # Where Python writes no bytecode, each process would parse the package anew.
        compileall.compile_dir(ROOT / "adaptd", quiet=2)
    gc.disable()  # collecting the tests makes many objects, and frees few


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.fixture(autouse=True, scope="session")
def _fork_server():
    """Started before any test, so that its imports do not write into that test's folders."""
    forking.start_server()


@pytest.fixture(autouse=True)
def _own_folders(monkeypatch, folder):
    """No test may touch the daemon, state or keys of whoever runs it."""
    monkeypatch.setenv("ADAPTD_CACHE", str(cache_folder()))
    for variable in ("XDG_RUNTIME_DIR", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(variable, str(folder / variable.split("_")[1].lower()))
    for variable in ("ADAPTD_ENDPOINT", "ADAPTD_KEY", "ADAPTD_MACHINE", "ADAPTD_STATE"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def folder():
    """Like tmp_path, but short enough to hold ipc sockets."""
    path = Path(tempfile.mkdtemp(prefix="adaptd-test-", dir="/tmp"))
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def daemon():
    """An empty daemon in this process."""
    with adaptd.Daemon() as running:
        yield running


@pytest.fixture
def client(daemon):
    with adaptd.connect(daemon.endpoint) as connected:
        yield connected


@pytest.fixture(params=["zeromq", "shared_memory"])
def shared_memory(request):
    """Runs a test on both transports: pass it to `adaptd.connect`."""
    return request.param == "shared_memory"


@pytest.fixture
def serve(folder):
    """Starts `adaptd serve` as a process. Calls with the same `name` share an endpoint and a state folder."""
    with contextlib.ExitStack() as stack:

        def start(config=None, *options, name="a", **keywords):
            return stack.enter_context(Served(folder / name, config, *options, **keywords))

        yield start
