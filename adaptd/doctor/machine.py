"""Reads the kernel's settings that affect timing."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path

_CPU = "sys/devices/system/cpu"


@dataclass(frozen=True)
class Machine:
    kernel: str
    preempt_rt: bool
    cpus: int  # that this process may use
    load: float  # threads that wanted a CPU, over the last minute
    governors: list[str]
    isolated_cpus: str
    idle_exit_us: int  # of the deepest idle state in use
    cpu_quota: float | None  # in CPUs
    virtual: bool
    swap: bool


def inspect_machine(root: Path = Path("/")) -> Machine:
    """A file that this kernel lacks reads as empty."""

    def text(path: str | Path) -> str:
        try:
            return (root / path).read_text().strip()
        except OSError:
            return ""

    states = [state for state in root.glob(f"{_CPU}/cpu0/cpuidle/state*") if text(state / "disable") == "0"]
    unified = (line.removeprefix("0::") for line in text("proc/self/cgroup").splitlines() if line.startswith("0::"))
    group = Path(next(unified, "/").lstrip("/"))
    limits = [text(Path("sys/fs/cgroup", level, "cpu.max")).split() for level in (group, *group.parents)]
    return Machine(
        kernel=platform.release(),
        preempt_rt="PREEMPT_RT" in text("proc/version"),
        cpus=len(os.sched_getaffinity(0)),
        load=float((text("proc/loadavg") or "0").split()[0]),
        governors=sorted({text(path) for path in root.glob(f"{_CPU}/cpufreq/policy*/scaling_governor")} - {""}),
        isolated_cpus=text(f"{_CPU}/isolated"),
        idle_exit_us=max((int(text(state / "latency") or 0) for state in states), default=0),
        cpu_quota=min((int(limit[0]) / int(limit[1]) for limit in limits if limit and limit[0] != "max"), default=None),
        virtual="hypervisor" in text("proc/cpuinfo").split(),
        swap=len(text("proc/swaps").splitlines()) > 1,
    )
