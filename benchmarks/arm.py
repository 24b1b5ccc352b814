"""`adaptd.models.Arm` on logs of a real UR10e, with no settings but the torque scales.

    python -m benchmarks.arm FOLDER [PLOT.png]

FOLDER has ur10e.urdf and the four logs named below, from Shamil Mamedov's dynamic_calibration repository.
"""

import itertools
import json
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import signal

import adaptd
from adaptd.identify.arm.joint_log import JointLog
from adaptd.identify.logs.joint_columns import TORQUE, VELOCITY
from adaptd.models import Arm
from benchmarks.harness.processes import module, timed_run

EMPTY, LOADED = "ur-20_02_19_14harm50sec.csv", "ur-20_02_19_14harm50secLoad.csv"
UNSEEN, PUSHED = "ur-20_01_17-ptp_10_points.csv", "ur-20_01_22-push_pose_1.csv"
TORQUE_PER_AMPERE = (11.98, 11.98, 9.77, 10.2, 10.2, 10.2)
PAYLOAD_KG = 2.805
UNSEEN_SAMPLES = slice(700, 4200)
MOVING = 0.05  # rad/s
CREDIT = "Data: S. Mamedov, Innopolis University, dynamic_calibration"


def read(path: Path) -> JointLog:
    table = np.loadtxt(path, delimiter=",", usecols=range(19))
    states = table[:, 1:].reshape(-1, 3, 6)
    states[:, TORQUE] *= TORQUE_PER_AMPERE
    return JointLog(path, (), table[:, 0] - table[0, 0], states)


def batch_rows(arm: Arm, log: JointLog) -> tuple[np.ndarray, np.ndarray]:
    """Rows as a textbook makes them, without `Arm.rows`: every sample counts, after a 5 Hz filter on both sides."""
    q, dq, torque = log.states.transpose(1, 0, 2)
    regressor = np.array([arm.regressor(*at) for at in zip(q, dq, np.gradient(dq, log.times, axis=0), strict=True)])
    low_pass = signal.butter(2, 5, fs=100)
    return tuple(signal.lfilter(*low_pass, side - side[0], axis=0) + side[0] for side in (regressor, torque))


def least_squares(regressor: np.ndarray, target: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(regressor.reshape(target.size, -1), target.ravel(), rcond=1e-8)[0]


def online(arm: Arm, log: JointLog) -> np.ndarray:
    """The set's values after each sample."""
    with adaptd.Daemon() as daemon, adaptd.connect(daemon.endpoint, timeout=60.0) as client:
        opened = client.create("arm", {**arm.spec(log.rate_hz), "clock": "steps"})
        observer, values, path = arm.observer(), opened.latest().values, []
        for sample in log:
            if rows := observer.step(*sample):
                values = opened.fit(*rows).values
            path.append(values)
    return np.array(path)


def identify(urdf: Path, log: Path, output: Path, *options: object) -> dict:
    """Runs the command, and returns each parameter's value and std."""
    reading = "--columns", "t,q1..q6,dq1..dq6,i1..i6", "--scale", ",".join(map(str, TORQUE_PER_AMPERE))
    _, printed = timed_run(module("adaptd", "identify", urdf, log, *reading, "-o", output, "--json", *options))
    return json.loads(printed)["params"]


def with_rest(log: JointLog, seconds: float) -> JointLog:
    """Repeats the log's last two seconds, in which the arm stands still."""
    rest = log.times > log.times[-1] - 2.0
    laps = np.arange(1, seconds / 2 + 1)[:, None] * 2.0
    states = np.concatenate([log.states, np.tile(log.states[rest], (laps.size, 1, 1))])
    return JointLog(log.path, (), np.concatenate([log.times, (log.times[rest] + laps).ravel()]), states)


def share_of_a_core(urdf: Path, log: JointLog) -> float:
    """This thread's processor time for `rows` and `observe`, on the log stretched to 1 kHz and sent in real time."""
    arm, times = Arm(urdf), np.arange(10.0, 20.0, 1e-3)
    states = np.column_stack([np.interp(times, log.times, column) for column in log.states.reshape(-1, 18).T])
    with adaptd.Daemon() as daemon, adaptd.connect(daemon.endpoint) as client:
        opened, spent, start = client.create("arm", arm.spec(1000)), 0.0, time.monotonic() - times[0]
        for t, state in JointLog(log.path, (), times, states.reshape(-1, 3, 6)):
            time.sleep(max(start + t - time.monotonic(), 0.0))
            before = time.thread_time()
            if rows := arm.rows(t, *state):
                opened.observe(*rows)
            spent += time.thread_time() - before
    return spent / (times[-1] - times[0])


def save_plot(file: str, log: JointLog, errors: np.ndarray, batch: float, loaded: JointLog, kg: np.ndarray) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(log.times, errors, label=f"adaptd, online: {errors[-1]:.1f}%")
    left.axhline(errors[0], color="tab:orange", linestyle="--", label=f"the URDF: {errors[0]:.1f}%")
    left.axhline(batch, color="0.3", linestyle=":", label=f"the usual batch fit, afterwards: {batch:.1f}%")
    left.set(title="Torque error on another recording", ylabel="% of the torque", ylim=(0, None))
    left.legend(loc="center right", frameon=False)
    right.plot(loaded.times, kg, label=f"adaptd, online: {kg[-1]:.2f} kg")
    right.axhline(PAYLOAD_KG, color="0.3", linestyle=":", label=f"the true payload: {PAYLOAD_KG} kg")
    right.set(title="Payload", ylabel="kg", ylim=(0, None))
    right.legend(loc="lower right", frameon=False)
    for axes in (left, right):
        axes.set(xlabel="seconds", xlim=(0, log.times[-1]))
        axes.grid(alpha=0.3)
    figure.suptitle("A real UR10e, from its URDF and joint states", fontweight="bold")
    figure.supxlabel(CREDIT, x=0.99, ha="right", fontsize="small", color="0.4")
    figure.savefig(file, dpi=110)


def main(folder: Path, plot: str | None = None) -> None:
    urdf = folder / "ur10e.urdf"
    empty, loaded, unseen, pushed = (read(folder / name) for name in (EMPTY, LOADED, UNSEEN, PUSHED))
    arm = Arm(urdf)
    regressor, target = (side[UNSEEN_SAMPLES] for side in batch_rows(arm, unseen))
    triangle = np.linalg.qr(np.column_stack([regressor.reshape(target.size, -1), target.ravel()]), "r")

    def error(values: np.ndarray) -> np.ndarray:
        return 100 * np.linalg.norm(values @ triangle[:, :-1].T - triangle[:, -1], axis=-1) / np.linalg.norm(target)

    def show(measure: str, figure: str, goal: str = "", met: bool = True) -> None:
        print(f"| {measure} | {figure} | {goal}{'' if met else ': **missed**'} |", flush=True)

    print("| Measure | Result | Target |\n|---|---|---|")
    taught, torques = batch_rows(arm, empty)
    usual = arm.flat({name: np.full(np.shape(init), "load_" not in name, float) for name, init in arm.nominal.items()})
    batch, path = least_squares(taught * usual, torques), online(arm, empty)
    errors, values = error(path), path[-1]
    show("Torque error of the URDF", f"{errors[0]:.1f}%")
    show("Batch least squares on the usual 84 terms", f"{error(batch):.2f}%")
    show("The same with adaptd's 6 load frictions", f"{error(least_squares(taught, torques)):.2f}%")
    if find_spec("figaroh"):
        from benchmarks.peers.figaroh_arm import identified

        settings = itertools.product((2, 5, 10), (False, True))
        found = [error(identified(urdf, empty.times, empty.states, empty.rate_hz, *each)) for each in settings]
        show("FIGAROH: its default filter, and the best of six settings", f"{found[0]:.2f}%, {min(found):.2f}%")
    show("adaptd, after one online pass", f"{errors[-1]:.2f}%", "4.3%", errors[-1] <= 4.3)
    most = 1.1 * errors[0]
    show("At its worst moment", f"{errors.max():.1f}%", f"{most:.1f}%", errors.max() <= most)
    positions_only = JointLog(empty.path, (), empty.times, empty.states * [[1], [np.nan], [1]])
    show("One online pass without measured velocity", f"{error(online(Arm(urdf), positions_only)[-1]):.2f}%")

    carrying, torques = batch_rows(arm, loaded)
    show(
        "Payload by batch least squares",
        f"{least_squares(carrying[:, :, 50:60], torques - carrying @ batch)[0]:.2f} kg",
    )
    kg = online(Arm(urdf, values), with_rest(loaded, 600))[:, 0]
    kg, resting = kg[: loaded.times.size], kg[loaded.times.size :]
    off = 100 * (kg / PAYLOAD_KG - 1)
    show(f"Payload of {PAYLOAD_KG} kg, at the end", f"{kg[-1]:.2f} kg, {off[-1]:+.1f}%", "3%", abs(off[-1]) <= 3)
    moved_s = np.cumsum(np.diff(loaded.times, prepend=0) * (np.abs(loaded.states[:, VELOCITY]).max(axis=1) > MOVING))
    late = off[moved_s >= 5]
    worst = late[np.abs(late).argmax()]
    show("After 5 s of motion, and at worst from then on", f"{late[0]:+.1f}%, {worst:+.1f}%", "10%", abs(worst) <= 10)
    drift = 100 * np.abs(resting / kg[-1] - 1).max()
    show("Its change through ten minutes of rest", f"{drift:.1f}%", "2%", drift < 2)
    most = online(Arm(urdf, values), pushed)[:, 0].max()
    show("The most payload while a still arm is pushed", f"{most:.2f} kg", "0.2 kg", most < 0.2)

    with tempfile.TemporaryDirectory() as results:
        params = identify(urdf, folder / EMPTY, Path(results))
        fitted = error(arm.flat({name: param["value"] for name, param in params.items()}))
        show("`adaptd identify`", f"{fitted:.2f}%", "4.3%", fitted <= 4.3)
        exported = Arm(Path(results, "identified.urdf"))
        written = error(exported.flat(exported.nominal))
        show("Its URDF, with friction", f"{written:.2f}%", "within 0.3 of its values", written <= fitted + 0.3)
        known = "--payload-of", Path(results, "values.json")
        payload = identify(urdf, folder / LOADED, Path(results, "payload"), *known)["payload_kg"]
        is_near = abs(payload["value"] / PAYLOAD_KG - 1) <= 0.03
        show("Its payload", f"{payload['value']:.2f} ± {payload['std']:.2f} kg", "3%", is_near)
    if plot:
        save_plot(plot, empty, errors, error(batch), loaded, kg)
    share = share_of_a_core(urdf, empty)
    show("`rows` and `observe` at 1 kHz", f"{share:.0%} of a core", "20%", share <= 0.2)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), *sys.argv[2:])
