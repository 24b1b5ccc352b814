"""A private daemon that saves nothing, in a process of its own as a robot's would be."""

import json
import logging
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import adaptd


@contextmanager
def daemon_process(**options: Any) -> Iterator[str]:
    """Yields its endpoint. It stops when its standard input closes, so it cannot outlive this process."""
    command = [sys.executable, "-m", __name__, json.dumps(options)]
    pipe = subprocess.PIPE
    installed = Path(adaptd.__file__).parents[1]  # its working folder, so that "-m" finds this very adaptd
    # In its own session, so that Ctrl-C stops it only through us.
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, start_new_session=True, cwd=installed
    ) as process:
        assert process.stdout
        if not (endpoint := process.stdout.readline().strip()):
            raise adaptd.AdaptdError("the daemon to measure did not start")
        yield endpoint


def _serve(options: dict[str, Any]) -> None:
    logging.basicConfig(format="%(message)s")
    try:
        with adaptd.Daemon(**options) as daemon:
            print(daemon.endpoint, flush=True)
            sys.stdin.read()
    except (adaptd.AdaptdError, BrokenPipeError) as error:
        sys.exit(f"adaptd: {error}")


if __name__ == "__main__":
    _serve(json.loads(sys.argv[1]))
