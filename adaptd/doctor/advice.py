"""From measurements and the machine's settings to a verdict, and what to change."""

from collections.abc import Iterator
from typing import Any

from adaptd.doctor.machine import Machine

_SLOW_IDLE_US = 50


def verdict(result: dict[str, Any]) -> str:
    period, rate = 1e6 / result["rate_hz"], f"{result['rate_hz']:g} Hz"
    late = result["timings"]["values_lateness"]
    if late["max_us"] < period:
        return f"At {rate}, all values arrived within their period."
    if late["p99_us"] < period:
        return (
            f"At {rate}, 99% of values arrived within their period; the worst was {late['max_us'] / 1000:.1f} ms late."
        )
    return f"At {rate}, more than 1% of values were over a period late."


def advice(result: dict[str, Any], machine: Machine) -> list[str]:
    """The likeliest gains come first."""
    return [*_crowding(machine), *_serve_options(result, machine), *_system(result, machine), *_transport(result)]


def _crowding(machine: Machine) -> Iterator[str]:
    if machine.cpu_quota is not None:
        yield (
            f"A quota of {machine.cpu_quota:g} CPUs pauses every thread here once it is spent. "
            "Limit a container with --cpuset-cpus rather than --cpus, and a unit with AllowedCPUs=."
        )
    if machine.load > machine.cpus * 0.75:
        yield f"The load is {machine.load:.1f} on {machine.cpus} CPUs. Stop other work, or keep it to other CPUs."


def _serve_options(result: dict[str, Any], machine: Machine) -> Iterator[str]:
    options = result["realtime"]
    for what, option in options.items():
        if not option["granted"]:
            yield f"--{what.replace('_', '-')} was not granted: {option['detail']}."
    if "priority" not in options:
        yield "Serve with --priority 40, so that other work cannot delay the engine. Doctor takes that option too."
    if "cpu" not in options and machine.isolated_cpus:
        yield f"Serve with --cpu on one of the isolated CPUs ({machine.isolated_cpus}), apart from the controller."
    if "lock_memory" not in options and machine.swap:
        yield "Swap is on. Serve with --lock-memory."


def _system(result: dict[str, Any], machine: Machine) -> Iterator[str]:
    period, timings = 1e6 / result["rate_hz"], result["timings"]
    if slow := [governor for governor in machine.governors if governor != "performance"]:
        yield f'The CPU governor is {" and ".join(slow)}. Try "cpupower frequency-set -g performance".'
    if machine.idle_exit_us > _SLOW_IDLE_US:
        yield f'An idle CPU takes up to {machine.idle_exit_us} µs to wake. Try "cpupower idle-set -D {_SLOW_IDLE_US}".'
    if timings["sleep_lateness"]["max_us"] > period:
        yield (
            "Even a loop that only sleeps missed a period here, and so would a controller. "
            'Give it a real-time priority too; "chrt -f 50 adaptd doctor" shows the effect.'
        )
    if timings["values_lateness"]["max_us"] > period:
        if not machine.preempt_rt:
            yield "The kernel is not PREEMPT_RT. One that is cuts the worst delays of real-time threads."
        if machine.cpus >= 4 and not machine.isolated_cpus:
            yield "Reserve a CPU with the kernel's isolcpus= option, and serve with --cpu on it."
        if machine.virtual:
            yield "This is a virtual machine, which its host can pause at any time. Measure on the robot itself."


def _transport(result: dict[str, Any]) -> Iterator[str]:
    if why := result["no_shared_memory"]:
        yield f"A controller here would use ZeroMQ, which is slower than shared memory: {why}."
