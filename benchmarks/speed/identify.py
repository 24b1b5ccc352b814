"""`adaptd identify` as a whole command, on a CSV log of a simulated arm with noisy torques.

The arms are chains of random links. The peer is a whole script too: NumPy reads the file, SciPy filters it, Pinocchio
makes the regressor, and least squares fits the usual terms. It checks nothing, rejects no outliers, and writes neither
a URDF nor a plot. The group fails unless each predicts the torques within 5%. A time is the least of three runs, taken
in turns. adaptd draws its plot in a second process, so one log is also timed with both contenders held to one core.
`Arm.rows` is timed on the last log.
"""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from adaptd.models import Arm
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.processes import module, timed_run
from benchmarks.harness.timing import medians

LOGS = ((3, 100, 30.0), (6, 125, 400.0), (7, 1000, 120.0))  # joints, samples a second, and seconds
PEER, WORST_PERCENT = "batch least squares", 5.0
_SIMULATED_HZ = 50  # faster logs are interpolated, which saves most of the time that making them would take


def measure(bench: Bench) -> None:
    for joints, rate_hz, seconds in LOGS:
        urdf, log, seconds = bench.path("arm"), bench.path("log"), max(bench.scaled(seconds), 15.0)
        _write_urdf(urdf, joints)
        table = _write_log(log, Arm(urdf), rate_hz, seconds)
        name = f"`adaptd identify`, {joints} joints, {len(table):,} samples"
        ours, theirs = _race(bench, urdf, log)
        bench.report(name, ours, "s", PEER, theirs, within=1.0)
        if joints == LOGS[0][0]:
            ours, theirs = _race(bench, urdf, log, "taskset", "-c", str(min(os.sched_getaffinity(0))))
            bench.report(f"{name}, on one core", ours, "s", PEER, theirs)
    _rows(bench, Arm(urdf), table)


def _race(bench: Bench, urdf: Path, log: Path, *prefix: str) -> list[float]:
    """adaptd's seconds, and the peer's."""
    times = []
    for _ in range(1 if bench.quick else 3):
        ours, printed = timed_run(
            [*prefix, *module("adaptd", "identify", urdf, log, "-o", bench.path("out"), "--json")]
        )
        theirs, their_error = timed_run([*prefix, *module("benchmarks.peers.batch_arm", urdf, log)])
        if max(errors := (json.loads(printed)["percent_error"]["after"], float(their_error))) > WORST_PERCENT:
            raise RuntimeError(f"adaptd's and the peer's torques are {errors} percent off")
        times.append((ours, theirs))
    return np.min(times, axis=0).tolist()


def _rows(bench: Bench, arm: Arm, table: np.ndarray) -> None:
    import pinocchio

    samples, data = [(row[0], *row[1:].reshape(3, -1)) for row in table], arm.model.createData()
    floor = work.fed(pinocchio.computeJointTorqueRegressor, [(arm.model, data, *sample[1:]) for sample in samples])
    took = medians({"ours": work.fed(arm.rows, samples), "floor": floor}, 0.5)
    name = f"`Arm.rows`, {len(arm.joints)} joints"
    bench.report(name, took["ours"], "s", "Pinocchio's regressor alone", took["floor"])


def _write_urdf(path: Path, joints: int) -> None:
    random, robot = np.random.default_rng(joints), ElementTree.Element("robot", name="chain")

    def add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
        texts = {key: " ".join(map(str, np.atleast_1d(value))) for key, value in attributes.items()}
        return ElementTree.SubElement(parent, tag, texts)

    add(robot, "link", name="link0")
    for number in range(1, joints + 1):
        inertial, mass = add(add(robot, "link", name=f"link{number}"), "inertial"), random.uniform(4, 8) / number
        add(inertial, "mass", value=mass)
        add(inertial, "origin", xyz=random.uniform(-0.1, 0.1, 3))
        add(inertial, "inertia", ixx=mass / 100, iyy=mass / 80, izz=mass / 120, ixy=0, ixz=0, iyz=0)
        joint = add(robot, "joint", name=f"axis{number}", type="revolute")
        add(joint, "parent", link=f"link{number - 1}")
        add(joint, "child", link=f"link{number}")
        add(joint, "origin", xyz=random.uniform(-0.2, 0.2, 3), rpy=[np.pi / 2, 0, 0])
        add(joint, "axis", xyz=[0, 0, 1])
        add(joint, "limit", effort=100, velocity=5, lower=-4, upper=4)
        add(joint, "dynamics", damping=random.uniform(0.2, 1), friction=random.uniform(0.1, 0.3))
    ElementTree.ElementTree(robot).write(path)


def _write_log(path: Path, arm: Arm, rate_hz: int, seconds: float) -> np.ndarray:
    """Each joint follows a sum of sines, and every true value is up to a fifth off the URDF's."""
    from scipy.interpolate import CubicSpline

    random, joints = np.random.default_rng(0), len(arm.joints)
    truth = arm.flat(arm.nominal) * random.uniform(0.8, 1.2, arm.flat(arm.nominal).size)
    speeds, phases = random.uniform(0.3, 2.5, (2, 4, joints))
    simulated, times = (np.arange(0, seconds, 1 / hz) for hz in (_SIMULATED_HZ, rate_hz))
    path_of = CubicSpline(simulated, 0.5 * np.sin(simulated[:, None, None] * speeds + phases).sum(axis=1))
    torques = [arm.regressor(*state) @ truth for state in zip(*(path_of(simulated, n) for n in range(3)), strict=True)]
    measured = CubicSpline(simulated, torques)(times) + random.normal(0, 0.1, (times.size, joints))
    table = np.column_stack([times, path_of(times), path_of(times, 1), measured])
    names = ["t", *(f"{quantity}{number + 1}" for quantity in ("q", "dq", "tau") for number in range(joints))]
    np.savetxt(path, table, "%.7f", ",", header=",".join(names), comments="")
    return table
