"""Upsets of the EMPS recording (A. Janot, M. Gautier and M. Brunot, 2019; nonlinearbenchmark.org)."""

import runpy
from pathlib import Path

import numpy as np

from benchmarks.harness.processes import ROOT
from benchmarks.learning.upsets import Pass, Plant, played

TARGETS = {
    **dict.fromkeys(("clean", "glitch"), 0.5),
    **dict.fromkeys(("glitches", "encoder", "contacts"), 0.6),
    "parked": 1.0,
    "payload": 3.5,
    "drift": 1.2,
}
_SECOND, _COUNT = 1000, 50e-9  # samples, and the encoder's step in metres


def plant(path: Path) -> Plant:
    example, random = runpy.run_path(str(ROOT / "clients/python/emps.py")), np.random.default_rng(0)
    position, force = example["read_recording"](path)

    def filtered(position: np.ndarray, force: np.ndarray) -> Pass:
        regressors, forces = example["rows"](position, force)
        return Pass(regressors[:, None], forces[:, None])

    def with_force(edit) -> Pass:
        forces = clean.targets.copy()
        edit(forces[:, 0])
        return Pass(clean.regressors, forces)

    def glitch(forces: np.ndarray) -> None:
        forces[3 * _SECOND] = 1e6

    def glitches(forces: np.ndarray) -> None:
        hit = random.random(forces.size) < 0.001
        forces[hit] = random.choice([-3277.0, 3277.0], hit.sum())

    def contacts(forces: np.ndarray) -> None:
        forces[4 * _SECOND :][: _SECOND // 2] += 150
        forces[12 * _SECOND :][: _SECOND // 2] -= 60

    clean = filtered(position, force)
    rows, samples = clean.regressors[:, 0], len(clean.targets)
    true = np.linalg.lstsq(rows, clean.targets[:, 0], rcond=None)[0]
    misread = position + 0.01 * (np.arange(position.size) == 5 * _SECOND + example["WARM_UP"])
    at_rest = filtered(np.round(random.normal(0, 0.5, 600 * _SECOND)) * _COUNT, random.normal(5, 1, 600 * _SECOND))
    payloads = {s: np.outer(np.arange(samples) >= s * _SECOND, [30, 0, 0, 0]) for s in (1, 2.5, 4, 5.5, 7)}
    drift = np.outer(np.linspace(0, 1, 5 * samples), [0, -0.4 * true[1], 0, 0])
    cases = {
        "clean": played(true, clean, clean),
        "glitch": played(true, clean, with_force(glitch)),
        "glitches": played(true, with_force(glitches), with_force(glitches)),
        "encoder": played(true, clean, filtered(misread, force)),
        "contacts": played(true, clean, with_force(contacts)),
        "parked": played(true, clean, at_rest, clean),
        **{f"payload at {s} s": played(true, clean, clean, change=payload) for s, payload in payloads.items()},
        "drift": played(true, clean, *[clean] * 5, change=drift),
    }
    init, low, high = np.array([[50, 100, 10, 0], [10, 0, 0, -20], [200, 500, 60, 20]], float)
    return Plant(
        "EMPS", _SECOND, init, low, high, clean, np.std(clean.targets - clean.regressors @ true, axis=0), cases
    )
