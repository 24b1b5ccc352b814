"""`python -m tests.tuning.runs.ray_cluster FOLDER COMMAND...` runs a command beside a two-node Ray cluster.

It kills the second node in the middle of a rollout. The command prints to FOLDER/stdout. It expects network and PID
namespaces of its own.
"""

import os
import subprocess
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

from tests.support import until


def main(folder, *command):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    cluster, small = Cluster(), {"num_cpus": 1, "object_store_memory": 80 << 20, "include_dashboard": False}
    for name in ("head", "second"):
        (faults := Path(folder, name)).mkdir()
        os.environ["FAULTS"] = str(faults)
        node = cluster.add_node(**small)
    (faults / "hang").touch()
    with Path(folder, "stdout").open("w") as stdout:
        run = subprocess.Popen([*command, "--ray", cluster.address], stdout=stdout)
    until(lambda: (faults / "pid").exists() or run.poll() is not None, 240)
    cluster.remove_node(node, allow_graceful=False)
    return run.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
