"""`doctor`."""

import sys
import textwrap
from contextlib import ExitStack
from dataclasses import asdict
from typing import Annotated, Any

import typer

from adaptd.cli.application import RUN, app, connected, given_endpoint, key_file
from adaptd.cli.options import AsJson, Cpu, KeyFile, LockMemory, Priority
from adaptd.cli.output import print_json
from adaptd.cli.signals import interrupt_on_termination
from adaptd.display.text import print_table
from adaptd.protocol.errors import Invalid

_ROWS = {
    "round_trip_shared_memory": "step, shared memory",
    "round_trip_zeromq": "step, ZeroMQ",
    "values_lateness": "lateness of values",
    "sleep_lateness": "lateness of a bare sleep",
}


@app.command(rich_help_panel=RUN)
def doctor(
    seconds: Annotated[float, typer.Option(min=0.1, max=600, help="The time for each measurement.")] = 2.0,
    rate: Annotated[float, typer.Option(min=1, max=10_000, help="Your control loop's rate, in Hz.")] = 1000.0,
    cpu: Cpu = None,
    priority: Priority = None,
    lock_memory: LockMemory = False,
    endpoint: Annotated[
        str | None, typer.Option("--endpoint", "-e", help="Measure this daemon, on a temporary set.")
    ] = None,
    key: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Measure round trip and lateness on this machine, and say what would improve them.

    It runs a private daemon that saves nothing. Only --endpoint makes it use another; ADAPTD_ENDPOINT does not.
    """
    from adaptd.doctor.advice import advice, verdict
    from adaptd.doctor.daemon_process import daemon_process
    from adaptd.doctor.machine import inspect_machine
    from adaptd.doctor.measure import measure

    endpoint = given_endpoint(endpoint)
    if endpoint and (cpu is not None or priority or lock_memory):
        raise Invalid("--cpu, --priority and --lock-memory are for a private daemon; leave out --endpoint")
    if not seconds + rate > 0:
        raise Invalid("--seconds and --rate must be numbers, not nan")
    interrupt_on_termination()  # so that the temporary set is deleted
    machine = inspect_machine()
    with ExitStack() as stack:
        endpoint = endpoint or stack.enter_context(daemon_process(cpu=cpu, priority=priority, lock_memory=lock_memory))
        client = stack.enter_context(connected(endpoint, key))
        if sys.stderr.isatty():
            print(f"measuring for about {4 * seconds:g} s", file=sys.stderr)
        result = measure(client, key_file(key), rate, seconds)
    result |= {"machine": asdict(machine), "verdict": verdict(result), "advice": advice(result, machine)}
    print_json(result) if as_json else _print(result)


def _print(result: dict[str, Any]) -> None:
    machine, timings = result["machine"], result["timings"]
    granted = [option["detail"] for option in result["realtime"].values() if option["granted"]]
    print(
        f"Linux {machine['kernel']}, {machine['cpus']} CPUs; engine: {', '.join(granted) or 'no real-time options'}\n"
    )
    columns = ("median_us", "p99_us", "max_us", "samples")
    rows = ((label, *(f"{timings[key][c]:,.0f}" for c in columns)) for key, label in _ROWS.items() if key in timings)
    print_table(("", "median µs", "p99 µs", "max µs", "samples"), rows)
    print(f"\nBy default a client here uses {'ZeroMQ' if result['no_shared_memory'] else 'shared memory'}.")
    print(f"{result['verdict']} The engine missed {result['missed']:,} deadlines.")
    if result["advice"]:
        print("\nTo improve this:")
    for line in result["advice"]:
        print(textwrap.fill(line, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False))
