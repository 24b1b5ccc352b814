"""The fit of `adaptd identify` against SciPy's `least_squares` and `mujoco.sysid`. offline.md gives the method.

    python -m benchmarks.offline [FOLDER]

FOLDER has the real logs that are named below. Without it, only the simulated leg is fitted.
"""

import sys
import time
from pathlib import Path

import numpy as np

from adaptd.identify.simulation.fit import fit
from adaptd.identify.simulation.recording import Recording
from adaptd.models import DiffDrive
from benchmarks.peers import simulation_fits as peers
from benchmarks.tracking import leg
from clients.python import heater, quadrotor

HEATERS, FLIGHT, WHEELS = "tclab/data.txt", "crazyflie/log10.csv.gz", "optiodom/diff_free_020120212354_run-01.csv"
TICKS_PER_TURN = 43.7 * 64
AS_GOOD, REPEATS = 1.02, 3  # a setting counts if its error is within this factor of the peer's best


def timed(call):
    """Processor time, of all threads."""
    start = time.process_time()
    result = call()
    return time.process_time() - start, result


def compare(name, model, log, by_hand, more_peers=()):
    t, inputs, outputs = log
    model.check(inputs[0], outputs[0])
    first = model.first_state(Recording.of(*log).samples) if name != "Leg" else None
    model.simulate(t[:2], inputs[:2])  # compiles

    def error(values):
        """Each output's RMS error over its standard deviation, as a geometric mean in percent."""
        shares = np.sqrt(np.mean((by_hand(values) - outputs) ** 2, axis=0)) / outputs.std(axis=0)
        return 100 * np.exp(np.mean(np.log(shares)))

    runs = [timed(lambda: fit(model, Recording.of(*log)).solution.values) for _ in range(REPEATS)]
    ours, values = min(seconds for seconds, _ in runs), runs[0][1]
    print(f"| {name}, {t.size:,} samples | adaptd | {error(values):.2f}% | {1e3 * ours:.0f} ms | | |", flush=True)

    def same_simulator(values):
        return model.simulate(t, inputs, values, first).outputs

    for peer, fits in (
        *more_peers,
        ("SciPy, on adaptd's simulator", peers.scipy_fits(model, same_simulator, outputs)),
        ("SciPy, on a simulation written by hand", peers.scipy_fits(model, by_hand, outputs)),
    ):
        with np.errstate(all="ignore"):
            tried = [(seconds, error(found), call) for call in fits for seconds, found in [timed(call)]]
        least = np.nanmin([each[1] for each in tried])
        _, best_error, best = min((each for each in tried if each[1] <= AS_GOOD * least), key=lambda each: each[0])
        usual, tuned = (min(timed(call)[0] for _ in range(REPEATS)) for call in (fits[0], best))
        times = f"{1e3 * usual:.0f} ms; {1e3 * tuned:.0f} ms | {ours / usual:.2f} | {ours / tuned:.2f}"
        print(f"| | {peer} | {best_error:.2f}% | {times} |", flush=True)


def main(folder=None):
    print(
        "| Log | Fit | Error | Time: defaults; tuned | adaptd over defaults | Over tuned |\n|---|---|---|---|---|---|"
    )
    log = leg.swing(seed=0, seconds=leg.STEP_AT_S)[:3]
    sysid = [("`mujoco.sysid`", peers.sysid_fits(leg.LEG, leg.FILE, *log))]
    compare("Leg", leg.LEG, log, peers.leg_by_hand(leg.FILE, log[1]), sysid)
    if folder is None:
        return
    log = heater.load(Path(folder, HEATERS))
    compare("Heaters", heater.HEATERS, log, peers.heaters_by_hand(*log[:2]))
    log = quadrotor.load(Path(folder, FLIGHT))
    compare("Quadrotor", quadrotor.QUADROTOR, log, peers.quadrotor_by_hand(*log[:2]))
    table = np.loadtxt(Path(folder, WHEELS), delimiter=",")
    log = table[:, 0], table[:, [5, 4]].cumsum(axis=0) * 2 * np.pi / TICKS_PER_TURN, table[:, 1:4]
    compare("Wheels", DiffDrive(0.042, 0.2), log, peers.wheels_by_hand(*log[:2], log[2][0]))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) < 3 else sys.exit(__doc__)
