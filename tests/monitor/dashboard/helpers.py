"""What the tests of the dashboard and the exporters share."""

import base64
import contextlib
import http.client
import json
import subprocess
from types import SimpleNamespace
from urllib.parse import urlencode

import numpy as np

from tests.support import ADAPTD

MARKUP = '<img src=x onerror="window.injected=1">$$x^2$$ \\ é'


def fetch(port, path="/", method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return SimpleNamespace(status=response.status, headers=response.headers, text=response.read().decode())


def view(port, **query):
    return json.loads(fetch(port, f"/api/state?{urlencode(query)}").text)


def rows(track):
    return np.frombuffer(base64.b64decode(track["rows"])).reshape(-1, 1 + track["columns"])


@contextlib.contextmanager
def running(*arguments, **popen):
    command = [*ADAPTD, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen) as process:
        try:
            yield process
        finally:
            process.kill()
