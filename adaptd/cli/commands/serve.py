"""`serve` and `check`."""

import gc
import logging
import os
import resource
import signal
from pathlib import Path
from typing import Annotated

import typer

from adaptd.cli.application import RUN, app
from adaptd.cli.options import AsJson, Cpu, Endpoint, LockMemory, Priority
from adaptd.cli.output import print_json
from adaptd.cli.signals import STOP_SIGNALS, on_stop
from adaptd.display.text import print_table
from adaptd.protocol import endpoints
from adaptd.protocol.folders import state_folder
from adaptd.protocol.limits import DEFAULT_MEMORY_BUDGET


@app.command(rich_help_panel=RUN)
def serve(
    config: Annotated[Path | None, typer.Argument(help="A TOML file; without one the daemon starts empty.")] = None,
    endpoint: Endpoint = None,
    state: Annotated[Path | None, typer.Option(help="Where to save; by default your state folder.")] = None,
    machine: Annotated[
        str | None, typer.Option(metavar="ID", envvar="ADAPTD_MACHINE", help="The robot that this state belongs to.")
    ] = None,
    keys: Annotated[Path | None, typer.Option(help='Require keys from this folder of "adaptd keys".')] = None,
    group: Annotated[str | None, typer.Option(help="Let this Unix group use the ipc sockets too.")] = None,
    cpu: Cpu = None,
    priority: Priority = None,
    lock_memory: LockMemory = False,
    memory_budget: Annotated[int, typer.Option(min=1, max=2**30, help="MiB for all sets.")] = DEFAULT_MEMORY_BUDGET
    >> 20,
) -> None:
    """Run the daemon until Ctrl-C or SIGTERM."""
    on_stop(_stop)
    # Each client costs several descriptors, and the usual soft limit is 1,024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    log = logging.getLogger("adaptd")
    log.setLevel(logging.INFO)
    from adaptd.schema.config import load_config

    checked = load_config(config)
    from adaptd.daemon import Daemon
    from adaptd.daemon.systemd import supervised

    with Daemon(
        checked,
        str(endpoints.Endpoint.parse(endpoint)),
        state or os.environ.get("ADAPTD_STATE") or state_folder(),
        machine=machine,
        keys=keys,
        group=group,
        cpu=cpu,
        priority=priority,
        lock_memory=lock_memory,
        memory_budget=memory_budget << 20,
    ) as daemon:
        gc.freeze()  # or each full collection would stop all Python threads while it visits Numba's many objects
        log.info("serving %s at %s", daemon.summary(), daemon.endpoint)
        with supervised(daemon):
            daemon.failed.wait()


def _stop(*_: object) -> None:
    """Ignores any further stop signal, which would cut the last save short."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise SystemExit(0)


@app.command(rich_help_panel=RUN)
def check(config: Annotated[Path, typer.Argument(help="A TOML file.")], as_json: AsJson = False) -> None:
    """Check a config, and point out settings that are probably not meant."""
    from adaptd.schema.advice import advice
    from adaptd.schema.config import load_config

    sets = load_config(config).sets
    notes = [note for name, spec in sets.items() for note in advice(name, spec)]
    if as_json:
        print_json({"sets": {name: spec.table() for name, spec in sets.items()}, "warnings": notes})
        return
    print_table(
        ("set", "optimizer", "lr", "rate_hz", "parameters", "elements"),
        (
            (
                name,
                spec.optimizer.name,
                f"{spec.optimizer.lr:g}",
                f"{spec.rate_hz:g}",
                len(spec.params),
                spec.layout.size,
            )
            for name, spec in sets.items()
        ),
    )
    for note in notes:
        print(f"warning: {note}")
    print(f"{config} is valid")
