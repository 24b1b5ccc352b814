"""The demo's robot node: an arm that learns a new payload and friction, despite a glitch, a push and a rest."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adaptd.client import Client, OpenedSet
from adaptd.protocol.errors import Invalid
from adaptd.sim.arm import FRICTION, LAP_STEPS, RATE_HZ, Arm, Array

SET = "arm"
# The same as configs/arm.toml, which an installed package does not have.
SPEC: dict[str, Any] = {
    "rate_hz": RATE_HZ,
    "optimizer": "rls",
    "params": {
        "payload_kg": {"init": 0.0, "min": 0.0, "max": 5.0, "max_rate": 2.0, "unit": "kg"},
        "friction": {"init": list(FRICTION), "min": 0.0, "max": 4.0, "unit": "N m s/rad"},
    },
}

NOMINAL = np.array([0.0, *FRICTION])
STEPS = 5 * LAP_STEPS
SETTLED = slice(STEPS - LAP_STEPS, STEPS)  # where the errors are compared


class Phase(NamedTuple):
    """A part of the demo's script. It lasts until the next one in PHASES, which are keyed by their first step."""

    caption: str
    true: Array  # payload and friction
    is_upset: bool = False  # it changes no true value, so the learned ones should not move either
    parked: bool = False
    push: tuple[float, ...] = (0.0, 0.0, 0.0)  # N·m from outside
    misread: float = 0.0  # rad/s in the measured velocities


_WORN = np.array([2.0, 2.5, 1.8, 1.2])
PHASES = {
    0: Phase("empty gripper", NOMINAL),
    2 * RATE_HZ: Phase("picks up 2 kg", np.array([2.0, *FRICTION])),
    6 * RATE_HZ: Phase("friction rises", _WORN),
    10 * RATE_HZ: Phase("rests, leaning", _WORN, True, parked=True, push=(0.0, 3.0, 1.0)),
    12 * RATE_HZ: Phase("moves on", _WORN),
    13 * RATE_HZ: Phase("glitch", _WORN, True, misread=100.0),
    13 * RATE_HZ + 1: Phase("after a glitch", _WORN),
    29 * RATE_HZ // 2: Phase("bump", _WORN, True, push=(15.0, -10.0, 5.0)),
    29 * RATE_HZ // 2 + 300: Phase("after a bump", _WORN),
}

KP = np.array([400.0, 400.0, 200.0])  # N·m/rad
KD = np.array([40.0, 40.0, 15.0])  # N·m·s/rad
# What the controller's model leaves out, as any real one does.
DRY_FRICTION = 0.05  # N·m
VELOCITY_NOISE = 0.005  # rad/s


@dataclass
class Trace:
    """One round, a row for each step. It fills as the round goes on."""

    loss: Array  # the joints' mean squared error, rad²
    believed: Array  # payload and friction as the controller had them
    true: Array
    steps: int = 0
    seconds: float = 0.0
    unsent: int = 0  # samples that `observe` could not hand over

    def rms_error(self, steps: slice = SETTLED) -> float:
        return float(np.sqrt(self.loss[steps].mean()))


class Metronome:
    """Absolute deadlines. Time that is lost stays lost, and is not made up in a burst."""

    def __init__(self) -> None:
        self._deadline = time.monotonic()

    def wait(self) -> None:
        now = time.monotonic()
        self._deadline = max(self._deadline + 1 / RATE_HZ, now)
        time.sleep(self._deadline - now)


def open_set(client: Client) -> OpenedSet:
    opened = client.open(SET)
    if [(name, np.shape(value)) for name, value in opened.latest().items()] != [("payload_kg", ()), ("friction", (3,))]:
        raise Invalid(f'set "{SET}" at {client.endpoint} has other parameters than the demo; serve configs/arm.toml')
    return opened


def new_arm() -> Arm:
    return Arm(dry_friction=DRY_FRICTION)


def play(
    arm: Arm,
    opened: OpenedSet | None = None,
    lockstep: bool = False,
    on_step: Callable[[Trace], None] = lambda trace: None,
) -> Trace:
    """Plays PHASES once, paced at 1 kHz or in `lockstep` with the daemon. Without `opened`, it keeps to NOMINAL."""
    trace = Trace(np.zeros(STEPS), np.zeros((STEPS, NOMINAL.size)), np.zeros((STEPS, NOMINAL.size)))
    noise = np.random.default_rng(0).normal(0.0, VELOCITY_NOISE, (STEPS, len(KD)))
    believed = opened.latest().values if opened else NOMINAL
    metronome, start = Metronome(), time.monotonic()
    for step in range(STEPS):
        if step in PHASES:
            phase = PHASES[step]
            arm.set_payload(phase.true[0])
            arm.set_friction(phase.true[1:])
            arm.parked = phase.parked
        want = arm.target
        error = want.position - arm.position
        feedback = KP * error + KD * (want.velocity - arm.velocity - noise[step] - phase.misread)
        arm.step(want.torque + want.regressor @ believed + feedback, phase.push)

        trace.loss[step], trace.believed[step], trace.true[step] = error @ error / error.size, believed, phase.true
        trace.steps = step + 1

        # Feedback supplies the torque that the model misses, so it is the model's residual.
        if opened and lockstep:
            believed = opened.fit(want.regressor, residual=feedback).values
        elif opened:
            trace.unsent += not opened.observe(want.regressor, residual=feedback)
            metronome.wait()
            believed = opened.latest().values
        trace.seconds = time.monotonic() - start
        on_step(trace)
    return trace


def summary(fixed: Trace, adapted: Trace) -> dict[str, Any]:
    """Errors are in radians, over the last lap."""

    def by_name(values: Array) -> dict[str, Any]:
        return {"payload_kg": float(values[0]), "friction": values[1:].tolist()}

    return {
        "rms_error_fixed": fixed.rms_error(),
        "rms_error_adapted": adapted.rms_error(),
        "improvement": fixed.rms_error() / adapted.rms_error(),
        "learned": by_name(adapted.believed[-1]),
        "true": by_name(adapted.true[-1]),
        "steps": adapted.steps,
        "rate_hz": adapted.steps / adapted.seconds,
        "unsent": adapted.unsent,
    }
