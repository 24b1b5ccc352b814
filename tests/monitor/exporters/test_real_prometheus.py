"""A real Prometheus scrapes the dashboard through nginx with TLS, each set up as the manual says."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
from urllib.parse import urlencode

from adaptd.monitor.dashboard import Dashboard
from tests.monitor.dashboard.helpers import MARKUP, fetch
from tests.support import ONLY_IN_CI, ROOT, missing, spec, until

MANUAL = (ROOT / "docs/monitoring.md").read_text()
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


@ONLY_IN_CI
def test_prometheus_scrapes_through_a_tls_proxy_with_the_token(client, folder):
    nginx, prometheus, openssl = map(program, ("nginx", "prometheus", "openssl"))
    proxy_port, port = free_port(), free_port()
    client.create(MARKUP, spec(1, "rls")).assign([2.5])
    certificate = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "adaptd.key", "-out", "adaptd.crt"]
    subject = ["-subj", "/CN=robot", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([openssl, *certificate, *subject], cwd=folder, check=True, capture_output=True)
    (folder / "adaptd.token").write_text(TOKEN + "\n")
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
            gone, diagnosed, late = re.findall(r"\| `(.*)` \|\n", MANUAL.partition("| To alert on")[2])[:3]
            assert query(gone) == [] and isinstance(query(late), list)
            until(lambda: "no_gradients" in [each["metric"]["code"] for each in query(diagnosed)])
