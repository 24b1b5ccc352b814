import resource
import signal
import socket
import stat

import pytest

import adaptd
from tests.support import cli, spec


def test_it_takes_all_the_descriptors_that_it_may(serve):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    served = serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard)))
    assert resource.prlimit(served.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)
    assert served.stop() == 0 and "Traceback" not in served.log  # in a new interpreter, where the others are forked


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_starts_empty_and_stops_cleanly(serve, number):
    served = serve()
    folder = served.state.with_name("run")
    with served.connect() as client:
        assert client.sets() == []
        client.create("s", spec()).step([1, 1, 1])
        assert {stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.iterdir()]} == {0o700, 0o600}
        assert served.stop(number) == 0
    assert "Traceback" not in served.log
    assert not list(folder.iterdir())


@pytest.mark.parametrize("endpoint", [None, "tcp://127.0.0.1:0"])
def test_a_second_daemon_on_the_same_address_is_refused(folder, endpoint):
    with adaptd.Daemon({"sets": {"s": spec()}}, endpoint) as first, adaptd.connect(first.endpoint) as client:
        second = cli("serve", "--endpoint", first.endpoint, "--state", folder / "other", check=False)
        assert (second.returncode, second.stderr.count("\n")) == (1, 1)
        assert "another daemon" in second.stderr
        assert client.open("s").step([1, 1, 1]).version == 1


def test_a_group_shares_the_sockets(folder):
    with adaptd.Daemon(endpoint=f"ipc://{folder}/run", group=str(folder.stat().st_gid)):
        assert {stat.S_IMODE(path.stat().st_mode) for path in (folder / "run").iterdir()} == {0o660}
        assert stat.S_IMODE((folder / "run").stat().st_mode) == 0o750


def test_a_file_in_the_way_of_a_socket_is_not_replaced(folder):
    (folder / "control").write_text("mine")
    with pytest.raises(adaptd.Invalid, match="is in the way"), adaptd.Daemon(endpoint=f"ipc://{folder}"):
        pass
    assert (folder / "control").read_text() == "mine"


@pytest.mark.parametrize(
    ("endpoint", "message"),
    [("127.0.0.1:5555", "must look like"), ("tcp://127.0.0.1", "tcp://host:port"), ("ipc:///" + "x" * 99, "too long")],
)
def test_a_mistyped_endpoint(endpoint, message):
    with pytest.raises(adaptd.Invalid, match=message):
        adaptd.connect(endpoint)


def test_a_daemon_that_is_compiling_is_not_taken_for_none(folder, monkeypatch):
    endpoint, errors = f"ipc://{folder}/run", []

    def ask():
        with adaptd.connect(endpoint, timeout=0.2) as client, pytest.raises(adaptd.Unavailable) as caught:
            client.sets()
        errors.append(str(caught.value))

    monkeypatch.setattr("adaptd.daemon.daemon.load_kernels", ask)
    with adaptd.Daemon(endpoint=endpoint):
        assert not (folder / "run/starting").exists()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as killed:
        killed.bind(f"{folder}/run/starting")
    ask()
    with adaptd.Daemon(endpoint=endpoint):
        assert ["is still starting" in error for error in errors] == [True, False, True]
