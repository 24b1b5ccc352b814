"""The JSON file of figures. Running a group again replaces only its own rows."""

import json
import os
import platform
from dataclasses import asdict
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness.processes import ROOT
from benchmarks.harness.rows import Row

_NAMED_PACKAGES = ("filterpy", "jax", "numba", "numpy", "optax", "padasip", "pyzmq", "ray", "torch")


class Group(NamedTuple):
    machine: str
    rows: list[Row]


def file(scratch: bool) -> Path:
    """The figures of --quick and --only are kept apart, so that they never reach the docs."""
    return ROOT / "build" / ("benchmarks-scratch.json" if scratch else "benchmarks.json")


def load(path: Path) -> dict[str, Group]:
    return {name: Group(found["machine"], [Row(**row) for row in found["rows"]]) for name, found in _read(path).items()}


def begin(path: Path, group: str) -> None:
    _write(path, {**_read(path), group: {"machine": _machine(), "rows": []}})


def add(path: Path, group: str, row: Row) -> None:
    print(row.markdown(), flush=True)
    groups = _read(path)
    groups[group]["rows"].append(asdict(row))
    _write(path, groups)


def summary(rows: list[Row]) -> str:
    verdicts = [row.met for row in rows if row.met is not None]
    lines = [f"{sum(verdicts)} of {len(verdicts)} targets met.", ""]
    lines += [f"- Missed: {row.measure}" for row in rows if row.met is False]
    lines += [f"- {row.measure}: {row.absent}" for row in rows if row.absent]
    return "\n".join(lines).strip()


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def _write(path: Path, groups: dict[str, Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(groups, indent=1))
    draft.replace(path)


def _machine() -> str:
    facts = dict(map(str.strip, line.partition(":")[::2]) for line in Path("/proc/cpuinfo").read_text().splitlines())
    cores = f"{len(os.sched_getaffinity(0))} {'virtual ' if 'hypervisor' in facts.get('flags', '') else ''}cores"
    packages = ", ".join(f"{name} {found.version}" for name in _NAMED_PACKAGES for found in distributions(name=name))
    system = f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}"
    return f"{cores} of {facts.get('model name', 'a processor')} ({platform.machine()}), {system}, {packages}"
