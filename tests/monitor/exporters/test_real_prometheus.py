"""A real Prometheus scrapes the dashboard through nginx with TLS, each set up as the manual says."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest

from adaptd.monitor.dashboard import Dashboard
from tests.monitor.dashboard.helpers import MARKUP, fetch
from tests.support import ROOT, missing, spec, until

MANUAL = (ROOT / "docs/monitoring.md").read_text()
FLEET = ROOT / "configs/monitoring"
TOKEN = "q7Zk+3vA/x9Lr2+Pw0=="


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or missing(name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def from_manual(language, replacements):
    text = re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


@contextlib.contextmanager
def started(*command):
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.mark.slow
def test_prometheus_scrapes_through_a_tls_proxy_with_the_token(client, folder):
    nginx, prometheus, openssl = map(program, ("nginx", "prometheus", "openssl"))
    proxy_port, port = free_port(), free_port()
    opened = client.create(MARKUP, spec(1, "rls"))
    opened.assign([2.5])
    certificate = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "adaptd.key", "-out", "adaptd.crt"]
    subject = ["-subj", "/CN=robot", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([openssl, *certificate, *subject], cwd=folder, check=True, capture_output=True)
    (folder / "adaptd.token").write_text(TOKEN + "\n")
    shutil.copy(FLEET / "alerts.yml", folder / "adaptd-alerts.yml")
    scraping = {"/etc/prometheus": folder, "robot:8443": f"127.0.0.1:{proxy_port}", "5s": "1s"}
    (folder / "prometheus.yml").write_text(from_manual("yaml", scraping))

    def query(expression):
        with contextlib.suppress(ConnectionError):
            answer = fetch(port, f"/api/v1/query?{urlencode({'query': expression})}")
            assert answer.status in (200, 503), answer.text  # 503 while it starts
            return answer.status == 200 and json.loads(answer.text)["data"]["result"]

    with Dashboard(client, token=TOKEN) as served:
        server = from_manual("nginx", {"/etc/nginx": folder, "8443": f"127.0.0.1:{proxy_port}", "8050": served.port})
        scratch = "".join(f"{use}_temp_path {folder};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        alone = f"daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}"
        (folder / "nginx.conf").write_text(f"{alone} http {{ access_log off; {scratch} {server} }}")
        files = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
        with (
            started(nginx, "-c", folder / "nginx.conf"),
            started(prometheus, *files, f"--web.listen-address=127.0.0.1:{port}"),
        ):
            (found,) = until(lambda: query("adaptd_param_value"), 120)
            assert (found["metric"]["set"], found["value"][1]) == (MARKUP, "2.5")
            assert query("adaptd_param_std > 0")
            until(lambda: "no_gradients" in [each["metric"]["code"] for each in query("adaptd_diagnosis")])
            assert "AdaptdGuardTripped" in fetch(port, "/api/v1/rules").text
            unanswered = grafana_queries()

            def have_all_given_data():
                unanswered[:] = [expression for expression in unanswered if not query(expression)]
                opened.observe([1.0], 2.5)  # only now, since it ends the finding
                return not unanswered

            with contextlib.suppress(AssertionError):
                until(have_all_given_data, 20)
            assert unanswered == []


def grafana_queries():
    panels = json.loads((FLEET / "grafana.json").read_text())["panels"]
    for_all = (re.sub(r"\$(robot|set|param)", ".*", target["expr"]) for panel in panels for target in panel["targets"])
    return [re.sub(r"\$__\w+", "1m", expression) for expression in for_all]


def test_the_alert_rules_pass_their_tests_under_promtool():
    for arguments in (
        ("check", "rules", FLEET / "alerts.yml"),
        ("test", "rules", Path(__file__).with_name("alerts_test.yml")),
    ):
        done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_and_the_grafana_dashboard_use_only_metrics_that_exist(client):
    client.create("a", spec())
    with Dashboard(client) as served:
        metrics = until(lambda: 'set="a"' in (text := fetch(served.port, "/metrics").text) and text)
    used = {name for path in FLEET.iterdir() for name in re.findall(r"adaptd_\w+", path.read_text())}
    assert len(used) > 10 and used <= set(re.findall(r"adaptd_\w+", metrics))
