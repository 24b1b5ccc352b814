import contextlib
import json
import os
import socket
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

import adaptd
from adaptd.daemon.security import keyring as keyring_module
from adaptd.daemon.security.keyring import Keyring
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.frames import WANTS_REPLY
from adaptd.protocol.keys import Key, Role
from adaptd.protocol.sockets import new_socket
from tests.daemon.peers import gradient_frame
from tests.support import ROOT, cli, cli_json, missing, spec, until

LEAST = {
    Role.MONITOR: "hello sets open spec status get snapshots snapshot_values diff history own_values trial",
    Role.NODE: "step share dump inputs freeze end_trial",
    Role.OPERATOR: "resume assign reset promote keep configure create delete snapshot delete_snapshot restore rollback",
}
SOCKETS = {
    Port.CONTROL: (zmq.DEALER, Role.MONITOR),
    Port.TELEMETRY: (zmq.SUB, Role.MONITOR),
    Port.SMALL_IN: (zmq.DEALER, Role.NODE),
    Port.SMALL_OUT: (zmq.SUB, Role.MONITOR),
    Port.LARGE_IN: (zmq.DEALER, Role.NODE),
    Port.LARGE_OUT: (zmq.SUB, Role.MONITOR),
}


@pytest.fixture
def keyring(folder):
    return Keyring(folder / "keys")


@pytest.fixture
def keys(keyring):
    return {role: keyring.grant(str(role), role) for role in Role}


@pytest.fixture
def daemon(keyring, keys):
    with adaptd.Daemon({"sets": {"s": spec()}}, "tcp://127.0.0.1:0", keys=keyring.folder) as running:
        yield running


def is_admitted(daemon, port, key):
    failed = (
        zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    )
    with zmq.Context() as context, context.socket(SOCKETS[port][0]) as peer:
        for name, value in {"linger": 0, **(key.client_options() if key else {})}.items():
            setattr(peer, name, value)
        with peer.get_monitor_socket(failed | zmq.EVENT_HANDSHAKE_SUCCEEDED) as monitor:
            peer.connect(Endpoint.parse(daemon.endpoint).address(port))
            event = recv_monitor_message(monitor)["event"]
            peer.disable_monitor()
    return event == zmq.EVENT_HANDSHAKE_SUCCEEDED


def test_each_socket_admits_only_the_roles_that_it_should(daemon, keyring, keys):
    revoked = Key.load(keyring.grant("former", Role.OPERATOR))
    keyring.revoke("former")
    stranger = Key(*(part.decode() for part in zmq.curve_keypair()), revoked.daemon)
    assert SOCKETS.keys() == set(Port)
    for port, (_, least) in SOCKETS.items():
        assert [role for role in Role if is_admitted(daemon, port, Key.load(keys[role]))] == [*Role][least - 1 :], port
        assert not any(is_admitted(daemon, port, key) for key in (None, revoked, stranger, keyring.own_key())), port


@pytest.mark.parametrize("role", Role)
def test_each_request_needs_its_role(daemon, keys, role):
    def refusal(op):
        with pytest.raises(adaptd.Refused) as caught:
            client.request(op, no_such_key=1)
        return caught.value

    with adaptd.connect(daemon.endpoint, keys[role]) as client:
        every = set(str(refusal("?")).partition("there are")[2].split('"')[1::2])
        allowed = {op for op in every if refusal(op).reason != "forbidden"}
    assert every == set(" ".join(LEAST.values()).split())
    assert allowed == {op for least, ops in LEAST.items() if least <= role for op in ops.split()}


def test_a_node_feeds_and_freezes_while_a_monitor_only_reads(daemon, keys, shared_memory):
    with (
        adaptd.connect(daemon.endpoint, keys[Role.NODE], shared_memory=shared_memory, timeout=60) as node,
        adaptd.connect(daemon.endpoint, keys[Role.MONITOR], shared_memory=shared_memory, timeout=60) as monitor,
    ):
        fed, watched = node.open("s"), monitor.open("s")
        fed.step([1, 2, 3])
        until(lambda: watched.latest() == {"x": [-1, -2, -3]})
        with pytest.raises(adaptd.Refused, match="may read"):
            watched.step([1, 1, 1])
        with pytest.raises(adaptd.Refused, match="no such request is this long"):
            monitor.request("get", set="s" * 2**21)
        fed.freeze()
        with pytest.raises(adaptd.Refused, match="resume needs the operator role, and this key is a node's"):
            fed.resume()
        assert watched.history()[-1]["who"].startswith("key node (")


def test_an_old_protocol_version_does_not_get_round_the_keys(daemon, keys):
    endpoint = Endpoint.parse(daemon.endpoint)
    with adaptd.connect(daemon.endpoint, keys[Role.MONITOR]) as client:
        frame = gradient_frame(client.request("open", set="s"), [1, 1, 1])
        version_1 = b"\x01\x00" + bytes([len(frame) + 1, 0]) + frame
        version_2 = b"\xff" + bytes(8) + b"\x7f\x01\x05\x00\x00" + bytes([0, len(frame)]) + frame
        for stream in (version_1, version_2):
            with socket.create_connection((endpoint.host, endpoint.port + Port.SMALL_IN), 60) as raw:
                raw.sendall(stream)
                with contextlib.suppress(ConnectionResetError):
                    while raw.recv(100):
                        pass
        assert client.status()["sets"]["s"]["accepted"] == 0


def test_a_client_is_told_what_is_wrong_with_its_key(daemon, keyring, folder):
    foreign = Keyring(folder / "other").grant("robot", Role.OPERATOR)
    revoked = keyring.grant("former", Role.OPERATOR, folder / "former.key")
    keyring.revoke("former")
    for key, message in ((None, "needs a key"), (foreign, "made for another daemon"), (revoked, "has not granted")):
        with adaptd.connect(daemon.endpoint, key, timeout=60) as client:
            with pytest.raises(adaptd.Refused, match=message):
                client.open("s")
            booting = client.open("s", fallback={"x": [0, 0, 0]})
            assert message in str(until(lambda booting=booting: booting.last_refusal))
    with (
        adaptd.Daemon(endpoint="tcp://127.0.0.1:0") as keyless,
        adaptd.connect(keyless.endpoint, foreign, timeout=60) as client,
        pytest.raises(adaptd.Refused, match="runs without keys"),
    ):
        client.sets()


def test_grants_and_revocations_need_no_restart(daemon, keyring):
    with adaptd.connect(daemon.endpoint, keyring.grant("late", Role.NODE)) as client:
        opened = client.open("s")
        keyring.revoke("late")
        with pytest.raises(adaptd.Refused, match="revoked"):
            opened.freeze()
        until(lambda: opened.last_refusal)
        assert not opened.push([1, 1, 1])


def connect_to_streams(stack, context, daemon, key):
    """Bare sockets, since adaptd's own client would stop by itself. Gives each, with its reports, once it is in."""
    peers, events = {}, zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    for port in set(Port) - {Port.CONTROL}:
        peer = stack.enter_context(new_socket(context, SOCKETS[port][0], Endpoint(), **Key.load(key).client_options()))
        reports = stack.enter_context(peer.get_monitor_socket(events))
        stack.callback(peer.disable_monitor)
        peer.connect(Endpoint.parse(daemon.endpoint).address(port))
        assert recv_monitor_message(reports)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED
        peers[port] = peer, reports
    return peers


@pytest.mark.parametrize("endpoint", [None, "tcp://127.0.0.1:0"])
def test_a_revocation_cuts_that_keys_streams_and_no_others(keyring, keys, endpoint):
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(adaptd.Daemon({"sets": {"s": spec()}}, endpoint, keys=keyring.folder))
        client = stack.enter_context(adaptd.connect(daemon.endpoint, keys[Role.NODE], timeout=60))
        context = stack.enter_context(zmq.Context())
        earlier, revoked, later = (
            connect_to_streams(stack, context, daemon, key)
            for key in (keys[Role.NODE], keyring.grant("former", Role.NODE), keys[Role.OPERATOR])
        )
        keyring.revoke("former")
        for _, reports in revoked.values():  # it was cut, came back, and was turned away
            assert recv_monitor_message(reports)["event"] == zmq.EVENT_HANDSHAKE_FAILED_AUTH
        with contextlib.suppress(zmq.Again):
            revoked[Port.SMALL_IN][0].send(gradient_frame(client.request("open", set="s"), [9, 9, 9]), zmq.DONTWAIT)
        for others in (earlier, later):
            feeder, reader = others[Port.SMALL_IN][0], others[Port.SMALL_OUT][0]
            feeder.send(gradient_frame(client.request("open", set="s"), [1, 1, 1], WANTS_REPLY))
            reader.subscribe(b"")
            assert feeder.poll(60_000) and reader.poll(60_000)
            assert not any(reports.poll(0) for _, reports in others.values())  # no second handshake
        assert client.request("get", set="s")["values"] == {"x": [-2, -2, -2]}


def test_a_revocation_finds_its_connections_among_handshakes_that_overlap(daemon, keyring):
    """One peer has left without showing a key, and another has yet to show one."""
    endpoint = Endpoint.parse(daemon.endpoint)
    with contextlib.ExitStack() as stack:
        for port in Port:
            socket.create_connection((endpoint.host, endpoint.port + port), 60).close()
            stack.enter_context(socket.create_connection((endpoint.host, endpoint.port + port), 60))
        context = stack.enter_context(zmq.Context())
        revoked = connect_to_streams(stack, context, daemon, keyring.grant("former", Role.NODE))
        keyring.revoke("former")
        for _, reports in revoked.values():
            assert recv_monitor_message(reports)["event"] == zmq.EVENT_HANDSHAKE_FAILED_AUTH


def test_a_revocation_takes_back_that_keys_shared_memory_only(daemon, keyring, keys):
    with (
        adaptd.connect(daemon.endpoint, keyring.grant("former", Role.NODE), timeout=60) as former,
        adaptd.connect(daemon.endpoint, keys[Role.NODE], shared_memory=True, timeout=60) as bystander,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as lifeline,
    ):
        opened = bystander.open("s")
        offer = former.request("share", set="s", set_id=former.request("open", set="s")["set_id"])
        lifeline.connect(offer["socket"])
        lifeline.send(offer["ticket"])
        assert lifeline.recv(1)
        keyring.revoke("former")
        assert not lifeline.recv(1)
        until(lambda: bystander.status()["shared_memory_channels"] == 1)
        assert opened.step([1, 2, 3]) == {"x": [-1, -2, -3]}


def test_damaged_grants_admit_nobody_and_stop_a_start(daemon, keyring, keys):
    (keyring.folder / "grants.json").write_text("{")
    assert not is_admitted(daemon, Port.CONTROL, Key.load(keys[Role.OPERATOR]))
    with pytest.raises(adaptd.Invalid, match="grants.json is damaged"):
        adaptd.Daemon(keys=keyring.folder)


@pytest.mark.parametrize("host", ["0.0.0.0", "*", "[::]", "192.0.2.1", "robot.invalid"])
def test_an_address_beyond_loopback_needs_keys(host):
    with pytest.raises(adaptd.Invalid, match="so it needs keys.*adaptd keys new"):
        adaptd.Daemon(endpoint=f"tcp://{host}:7400")  # not started, so nothing is bound


def test_serve_beyond_loopback_refuses_without_keys_and_uses_the_users_own(folder):
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        missing("a network namespace and iproute2")
    script = """
        import pathlib, sys, pytest, adaptd
        from tests.support import Served, cli, cli_json
        refused = cli("serve", "--endpoint", "tcp://0.0.0.0:7400", check=False)
        assert refused.returncode == 1 and "needs keys" in refused.stderr, refused.stderr
        key = cli_json("keys", "new", "laptop", "--role", "monitor")["path"]
        with Served(pathlib.Path(sys.argv[1]), endpoint="tcp://0.0.0.0:7400"):
            assert adaptd.connect("tcp://127.0.0.1:7400", key, timeout=60).sets() == []
            pytest.raises(adaptd.Refused, adaptd.connect("tcp://127.0.0.1:7400", timeout=60).sets).match("needs a key")
        with pytest.raises(adaptd.AdaptdError, match="an address of this machine"):
            adaptd.Daemon(endpoint="tcp://192.0.2.1:0").__enter__()
    """
    subprocess.run([*isolated, sys.executable, "-c", textwrap.dedent(script), folder], check=True, cwd=ROOT)


def test_a_clients_spec_never_makes_the_daemon_read_a_file(folder):
    np.save(folder / "init.npy", np.ones(3))
    from_file = {"init": str(folder / "init.npy")}
    with adaptd.Daemon() as daemon, adaptd.connect(daemon.endpoint) as client:
        client.create("s", spec())
        for op, body in (
            ("create", {"set": "new", "spec": spec(param=from_file)}),
            ("configure", {"set": "s", "changes": {"params": {"x": from_file}}}),
        ):
            with pytest.raises(adaptd.Invalid, match="only a config file"):
                client.request(op, **body)


def test_the_keys_command_makes_private_files_whatever_the_umask(folder):
    where = ("--keys", folder / "keys")
    (folder / "keys").mkdir()
    cli("keys", "new", "arm", "--role", "Node", "--out", folder, *where, umask=0)
    assert cli_json("keys", "list", *where) == {"arm": "node"}
    modes = {path.name: path.stat().st_mode & 0o777 for path in folder.rglob("*")}
    assert modes == {"keys": 0o700, "daemon.key": 0o600, "grants.json": 0o600, "arm.key": 0o600}
    assert "revoked arm" in cli("keys", "revoke", "arm", *where).stdout and not Keyring(folder / "keys").grants()


@pytest.mark.parametrize("name", ["", "daemon", "../up", ".hidden", "a b", "x" * 65, "node"])
def test_a_bad_or_taken_name_is_refused(keyring, keys, name):
    with pytest.raises(adaptd.Invalid, match="cannot name a key|exists"):
        keyring.grant(name, Role.OPERATOR)
    assert len(keyring.grants()) == 3


def test_a_grant_that_fails_leaves_nothing_behind(keyring, keys, monkeypatch):
    def full_for_grants(content, file, **options):
        if "secret" not in content:
            raise OSError(28, os.strerror(28))
        file.write(json.dumps(content))

    before = sorted(keyring.folder.iterdir())
    monkeypatch.setattr(keyring_module.json, "dump", full_for_grants)
    with pytest.raises(adaptd.Invalid, match="No space left"):
        keyring.grant("new", Role.NODE)
    assert sorted(keyring.folder.iterdir()) == before and len(keyring.grants()) == 3


@pytest.mark.parametrize(("name", "mode"), [(".", 0o777), ("grants.json", 0o660), ("daemon.key", 0o644)])
def test_keys_that_others_could_read_or_change_are_refused(keyring, keys, name, mode):
    (keyring.folder / name).chmod(mode)
    with pytest.raises(adaptd.Invalid, match="other users .* run chmod"):
        adaptd.Daemon(keys=keyring.folder)


def test_a_key_file_may_come_through_windows_but_not_damaged(keys):
    path = keys[Role.NODE]
    key = Key.load(path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Key.load(path) == key
    for damaged in (key._replace(daemon=" " * 40), key._replace(public=key.daemon), key._replace(secret=7)):
        path.write_text(json.dumps(damaged._asdict()))
        with pytest.raises(adaptd.Invalid, match="not a key file"):
            Key.load(path)
