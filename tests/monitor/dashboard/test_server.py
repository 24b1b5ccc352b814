import os
import signal
import socket
import threading
import time
from email.utils import parsedate_to_datetime
from http.cookies import SimpleCookie
from urllib.parse import parse_qs, urlsplit

import pytest

import adaptd
from adaptd.daemon.security.keyring import Keyring
from adaptd.monitor.dashboard import Dashboard
from adaptd.protocol.keys import Role
from tests.daemon.store.helpers import running as stored_in
from tests.monitor.dashboard.helpers import fetch, rows, running, view
from tests.support import cli, spec, until

PATHS = ["/", "/static/main.js", "/bokeh/bokeh-api.min.js", "/api/state", "/api/saves?set=a&", "/metrics"]


@pytest.fixture
def absent(folder):
    """A client of a daemon that is not there."""
    with adaptd.connect(f"ipc://{folder}/none") as client:
        yield client


def statuses(port, query="", **headers):
    return {fetch(port, path + (query[1:] if "?" in path else query), **headers).status for path in PATHS}


def test_it_listens_on_loopback_and_checks_the_host(absent):
    with Dashboard(absent, allow_hosts=["Robot.Lab"]) as served:
        assert served.url == f"http://127.0.0.1:{served.port}/"
        for host in ("localhost:9", "127.0.0.1", "[::1]:80", "LOCALHOST.", "robot.lab:8050"):
            assert statuses(served.port, Host=host) == {200}, host
        for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example:80", "192.0.2.1"):
            assert statuses(served.port, Host=host) == {403}, host
        assert "--allow-host" in fetch(served.port, Host="evil.example").text


def test_off_loopback_every_address_needs_the_token(absent):
    with Dashboard(absent, "0.0.0.0", token="") as served:
        (token,) = parse_qs(urlsplit(served.url).query)["token"]
        assert len(token) >= 32
        assert statuses(served.port) == statuses(served.port, "?token=") == {401}
        assert statuses(served.port, "?token=%C3%A9") == statuses(served.port, Authorization="Bearer x") == {401}
        assert statuses(served.port, Cookie=f"adaptd-{served.port}=x") == {401}
        assert statuses(served.port, f"?token={token}", Host="localhost:1234") == {200}
        assert statuses(served.port, Authorization=f"Bearer {token}", Host="192.0.2.1:8050") == {200}
        assert statuses(served.port, Authorization=f"Bearer {token}", Host="evil.example") == {403}
        cookie = fetch(served.port, f"/?token={token}").headers["Set-Cookie"]
        assert "HttpOnly" in cookie and token not in cookie
        assert (
            parsedate_to_datetime(SimpleCookie(cookie).popitem()[1]["expires"]).timestamp() > time.time() + 30 * 86400
        )
        assert statuses(served.port, Cookie=cookie.partition(";")[0]) == {200}


def test_a_token_also_guards_loopback(absent):
    with Dashboard(absent, token="a&b;c+") as served:
        assert statuses(served.port) == {401}
        assert statuses(served.port, f"?{urlsplit(served.url).query}") == {200}
    with pytest.raises(adaptd.AdaptdError, match="without spaces"), Dashboard(absent, token="a b"):
        pass


@pytest.mark.parametrize("token", ["q7Zk+3vA/x9Lr2+Pw0==", "+a+", "a&b=c", "100%41", "%ff"])
def test_a_token_can_be_pasted_into_the_address(absent, token):
    with Dashboard(absent, token=token) as served:
        assert statuses(served.port, f"?token={token}") == {200}
        assert statuses(served.port, f"?token=x{token}") == statuses(served.port, "?token=a") == {401}


def test_an_empty_token_is_an_error(absent):
    with pytest.raises(adaptd.AdaptdError, match="token is empty"), Dashboard(absent, token=""):
        pass
    for options, variables in ((["--token", ""], {}), ([], {"ADAPTD_DASHBOARD_TOKEN": ""})):
        done = cli("dashboard", "--port", 0, *options, check=False, env={**os.environ, **variables})
        assert done.returncode == 1 and "token is empty" in done.stderr


def test_it_only_reads_and_serves_only_its_own_files(absent):
    with Dashboard(absent) as served:
        assert {fetch(served.port, path, method).status for path in PATHS for method in ("POST", "PUT")} == {405}
        for path in ("/static/../web.py", "/static/%2e%2e/web.py", "/bokeh/bokeh-mathjax.min.js", "/static/no.js"):
            assert fetch(served.port, path).status == 404, path
        assert fetch(served.port, "/api/state?page=x").status == 400
        assert "default-src 'self'" in fetch(served.port).headers["Content-Security-Policy"]


def test_it_leaves_no_thread_or_port_behind(absent):
    before = set(threading.enumerate())
    with Dashboard(absent) as first, socket.create_connection(("127.0.0.1", first.port)):
        with pytest.raises(adaptd.AdaptdError, match="cannot listen.*in use"), Dashboard(absent, port=first.port):
            pass
        assert fetch(first.port).status == 200
    assert set(threading.enumerate()) <= before
    with Dashboard(absent, port=first.port) as second:
        assert fetch(second.port).status == 200


def test_the_view_has_values_rates_bounds_and_actions(client):
    opened = client.create("a", spec(2, {"name": "sgd", "lr": 0.5}, {"min": -7.0, "max": float("inf")}))
    with Dashboard(client) as served:
        opened.step([2.0, -4.0], loss=3.0)
        opened.freeze()
        until(lambda: view(served.port).get("set", {}).get("mode") == "frozen")
        since = view(served.port)["now"]
        shown = until(lambda: len(rows((now := view(served.port, since=since)["set"])["track"])) and now)
    assert rows(shown["track"])[:, 0].min() > since
    newest = rows(shown["params"][0]["track"])[-1, 1:9].reshape(4, 2).tolist()
    assert newest[0] == [-1.0, 2.0] and newest[2:] == [[-7.0, -7.0], [float("inf")] * 2]
    assert newest[1] == client.manage("a").status()["params"]["x"]["effective_lr"]
    assert [event["action"] for event in shown["events"]] == ["create", "freeze"]


def test_events_come_from_the_history_of_whichever_state_folder_is_served(folder):
    endpoint, sets = f"ipc://{folder}/run", {"a": spec(1)}

    def actions():
        return [event["action"] for event in view(served.port).get("set", {}).get("events", ())]

    with stored_in(folder / "own", sets, endpoint=endpoint) as client:
        client.manage("a").freeze()
        client.manage("a").assign([2.0])
    with adaptd.connect(endpoint) as watcher, Dashboard(watcher) as served:
        with stored_in(folder / "own", sets, endpoint=endpoint) as client:
            client.manage("a").resume()
            until(lambda: actions() == ["freeze", "assign", "resume"])
        with stored_in(folder / "other", sets, endpoint=endpoint):
            until(lambda: actions() == ["restart"])
        with stored_in(folder / "own", sets, endpoint=endpoint):
            until(lambda: actions() == ["freeze", "assign", "resume", "restart", "restart"])


def test_an_answer_stays_small_with_many_sets_and_a_huge_one(client):
    for index in range(100):
        client.request("create", set=f"s{index}", spec=spec(rate_hz=1))
    client.request("create", set="huge", spec=spec(1_000_000, rate_hz=1, dtype="float32"))
    with Dashboard(client) as served:
        until(lambda: len(view(served.port)["sets"]) == 101)
        assert view(served.port, set="huge")["set"]["params"][0]["labels"] == ["min", "median", "max"]
        assert len(fetch(served.port, "/api/state?set=huge").text) < 50_000


def test_the_command_works_with_a_monitor_key_and_keeps_the_token_out_of_its_output(serve, folder):
    key = Keyring(folder / "keys").grant("laptop", Role.MONITOR)
    daemon = serve({"a": spec()}, "--keys", folder / "keys", endpoint="tcp://127.0.0.1:0")
    environment = {**os.environ, "ADAPTD_DASHBOARD_TOKEN": "sesame"}
    with running("--key", key, "dashboard", "--port", 0, "-e", daemon.endpoint, env=environment) as process:
        line = process.stdout.readline()
        port = urlsplit(line.split()[1]).port
        assert fetch(port, "/metrics").status == 401
        until(lambda: 'adaptd_steps_total{set="a"}' in fetch(port, "/metrics?token=sesame").text)
        assert fetch(port, "/api/state?token=sesame&find=%ff").status == 400
        process.send_signal(signal.SIGTERM)
        assert "sesame" not in line + "".join(process.communicate(timeout=30))
        assert process.returncode == 0
    keyless = cli("dashboard", "--port", 0, "-e", daemon.endpoint, check=False)
    assert keyless.returncode == 1 and "needs a key" in keyless.stderr
