import subprocess
import sys

# mlockall itself is stood in for: it would refuse a small limit anyway, and few may raise theirs above a gigabyte.
PROGRAM = """
import os, resource, types
from adaptd.engine import realtime
realtime.libc = types.SimpleNamespace(mlockall=lambda flags: 0)
resource.setrlimit(resource.RLIMIT_MEMLOCK, (2**16, 2**16))
if not os.geteuid():
    os.setuid(65534)
print(realtime.lock_memory())
"""


def test_memory_is_not_locked_under_a_limit_that_a_later_set_could_exceed():
    printed = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stdout
    assert "granted=False" in printed and "the memlock limit is" in printed
