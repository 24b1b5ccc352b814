"""python -m benchmarks [GROUP ...] [--quick] [--only REGEX], or --docs."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from benchmarks.harness import results
from benchmarks.harness.processes import ROOT, module
from benchmarks.harness.rows import HEADER, Row
from benchmarks.speed import GROUPS

# Ray and DDS reach for the network when they start, and leave processes outside their parent's group.
_CONFINED = {"frameworks"}
_NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_SET_UP = 'PATH="$PATH:/usr/sbin:/sbin" && ip link set lo up && mount -t tmpfs tmpfs /dev/shm && "$@"'
_LOOPBACK_ONLY = [*_NAMESPACES, "sh", "-c", _SET_UP, "sh"]
_PATIENCE = 600  # seconds for one group


def run_group(group: str, quick: bool, only: str) -> bool:
    """Runs it in a process group of its own, so that nothing is left running. Returns whether it succeeded."""
    file = results.file(quick or bool(only))
    results.begin(file, group)
    print(f"\n### {group}\n\n{HEADER}", flush=True)
    with tempfile.TemporaryDirectory(prefix="adaptd-bench-", dir="/tmp") as folder:  # short enough for sockets
        command = module("benchmarks.harness.bench", group, folder, int(quick), only)
        command = [*_LOOPBACK_ONLY, *command] if group in _CONFINED else command
        process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.DEVNULL, start_new_session=True)
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_PATIENCE)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if process.returncode:
        results.add(file, group, Row(f"The rest of `{group}`", absent=f"failed with status {process.returncode}"))
    return not process.returncode


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Times adaptd beside its peers.")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"by default all: {', '.join(GROUPS)}")
    parser.add_argument("--quick", action="store_true", help="tiny counts, to check that it runs; kept apart")
    parser.add_argument("--only", default="", metavar="REGEX", help="in `rules`, only the rows whose names match")
    parser.add_argument("--docs", action="store_true", help="write the last figures into the two pages that show them")
    options = parser.parse_args()
    if unknown := [group for group in options.groups if group not in GROUPS]:
        parser.error(f"no group {unknown[0]}; there are {', '.join(GROUPS)}")
    if options.docs:
        from benchmarks.harness.docs import write_docs

        if options.groups or options.quick or not results.file(False).exists():
            parser.error("--docs goes alone, after a run without --quick")
        write_docs(results.load(results.file(False)), ROOT)
        return

    from adaptd.engine.precompile import precompile

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    precompile()
    groups, seconds, failed = options.groups or GROUPS, {}, []
    for group in groups:
        start = time.monotonic()
        if not run_group(group, options.quick, options.only):
            failed.append(group)
        seconds[group] = time.monotonic() - start
    found = results.load(results.file(options.quick or bool(options.only)))
    print(f"\n{results.summary([row for group in groups for row in found[group].rows])}")
    print(f"Took {sum(seconds.values()):.0f} s: " + ", ".join(f"{name} {took:.0f}" for name, took in seconds.items()))
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
