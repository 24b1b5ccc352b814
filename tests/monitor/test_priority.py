import os

import pytest

from tests.monitor.dashboard.helpers import running
from tests.support import until


@pytest.mark.parametrize("command", ["top", "dashboard --port 0", "relay --port 0", "record out.mcap"])
def test_a_monitor_lowers_its_priority(daemon, folder, command):
    expected = min(os.getpriority(os.PRIO_PROCESS, 0) + 10, 19)
    with running(*command.split(), "-e", daemon.endpoint, cwd=folder) as process:
        # Never waited for, so one that has ended can still be asked.
        until(lambda: os.getpriority(os.PRIO_PROCESS, process.pid) == expected)
