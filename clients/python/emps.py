"""Learns a real axis's mass and friction from the EMPS recording, one sample at a time. Needs SciPy.

    python clients/python/emps.py DATA_EMPS.mat

The recording and the published values are from A. Janot, M. Gautier and M. Brunot, "Data Set and Reference
Models of EMPS", Workshop on Nonlinear System Identification Benchmarks, 2019 (nonlinearbenchmark.org).
"""

import argparse
import json
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from scipy import io, signal

import adaptd

CONFIG = Path(__file__).resolve().parents[2] / "configs/emps.toml"
PUBLISHED = {"mass": 95.1089, "viscous": 203.5034, "coulomb": 20.3935, "offset": -3.1648}
RATE_HZ = 1000
CUTOFF_HZ = 40
WARM_UP = 200  # samples that the filter needs to forget how it started


def read_recording(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Positions and forces."""
    try:
        with path.open("rb") as file:
            recording = io.loadmat(file, squeeze_me=True)
        position, force = recording["qm"], recording["gtau"] * recording["vir"]
    except OSError as error:
        sys.exit(f"{path}: {error.strerror or error}; give the path of DATA_EMPS.mat")
    except (KeyError, ValueError, IndexError, NotImplementedError, io.matlab.MatReadError):
        sys.exit(f"{path}: not a MATLAB file with qm, vir and gtau; give the path of DATA_EMPS.mat")
    if np.ndim(position) != 1 or np.shape(force) != position.shape or len(position) <= WARM_UP + 2:
        sys.exit(f"{path}: qm and vir must be equally long, with more than {WARM_UP + 2} samples")
    if not np.isfinite([position, force]).all():
        sys.exit(f"{path}: qm, vir and gtau must be finite")
    return position, force


def rows(position: np.ndarray, force: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regressors and forces, made only as a live node could make them: from the past and one sample of delay."""
    velocity = (position[2:] - position[:-2]) * RATE_HZ / 2
    acceleration = np.diff(position, 2) * RATE_HZ**2
    columns = np.column_stack([acceleration, velocity, np.sign(velocity), np.ones_like(velocity), force[1:-1]])
    # The same filter on both sides of the equation, so that its lag cancels.
    filtered = signal.sosfilt(signal.butter(4, CUTOFF_HZ, fs=RATE_HZ, output="sos"), columns, axis=0)[WARM_UP:]
    return filtered[:, :4], filtered[:, 4]


def send_gradients(axis: adaptd.OpenedSet, regressors: np.ndarray, forces: np.ndarray) -> None:
    p = axis.latest()
    for regressor, force in zip(regressors, forces, strict=True):
        error = regressor @ p.values - force
        p = axis.step(2 * error * regressor, loss=error**2)


def send_observations(axis: adaptd.OpenedSet, regressors: np.ndarray, forces: np.ndarray) -> None:
    for regressor, force in zip(regressors[:-1], forces[:-1], strict=True):
        while not axis.observe(regressor, force):  # a live loop would go on; a recording can wait
            axis.wait()
    axis.fit(regressors[-1], forces[-1])  # answered once everything before it has been learned


def one_pass(axis: adaptd.OpenedSet, send, regressors: np.ndarray, forces: np.ndarray) -> dict:
    axis.reset()
    before = axis.status()["accepted"]
    send(axis, regressors, forces)
    if (accepted := axis.status()["accepted"] - before) != len(forces):
        sys.exit(f"{axis.name} accepted {accepted:,} of {len(forces):,} samples; last refusal: {axis.last_refusal}")
    return with_force_error(axis.latest(), regressors, forces)


def with_force_error(values, regressors: np.ndarray, forces: np.ndarray) -> dict:
    named = {name: float(values[name]) for name in PUBLISHED}
    residual = regressors @ list(named.values()) - forces
    return {**named, "force_error": float(np.linalg.norm(residual) / np.linalg.norm(forces))}


def print_table(results: dict) -> None:
    print(f"{'':<10}{'mass (kg)':>18}{'viscous (N s/m)':>18}{'Coulomb (N)':>18}{'offset (N)':>18}{'force error':>13}")
    for method, result in results.items():
        cells = (f"{result[name]:.2f} ({result[name] / value - 1:+.1%})" for name, value in PUBLISHED.items())
        if method == "published":
            cells = (f"{value:.2f}{'':8}" for value in PUBLISHED.values())
        print(f"{method:<10}{''.join(f'{cell:>18}' for cell in cells)}{result['force_error']:13.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recording", type=Path, help="the path of DATA_EMPS.mat")
    parser.add_argument("--endpoint", help="a daemon that serves configs/emps.toml; by default a private one")
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = parser.parse_args()
    samples = rows(*read_recording(arguments.recording))

    with ExitStack() as stack:
        endpoint = arguments.endpoint or stack.enter_context(adaptd.Daemon(CONFIG)).endpoint
        client = stack.enter_context(adaptd.connect(endpoint))
        results = {
            "published": with_force_error(PUBLISHED, *samples),
            "rls": one_pass(client.open("emps_rls"), send_observations, *samples),
            "adam": one_pass(client.open("emps"), send_gradients, *samples),
        }
    if arguments.json:
        print(json.dumps({"samples": len(samples[1]), **results}))
    else:
        print(f"One pass over {len(samples[1]):,} samples, each sent once\n")
        print_table(results)


if __name__ == "__main__":
    try:
        main()
    except adaptd.AdaptdError as error:
        sys.exit(str(error))
