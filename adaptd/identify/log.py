"""A recording of joint states, whatever file it came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from adaptd.models.filters import LONGEST_STEP_S
from adaptd.models.urdf import Urdf
from adaptd.protocol.errors import Invalid, listing, quoted

POSITION, VELOCITY, TORQUE = range(3)
_PAST_LIMIT = 1.0  # rad or m beyond a joint's limit, which is more than any calibration is off
_LEAST_TRAVEL, _SPEED_TOLERANCE = 0.1, 1.5


@dataclass(frozen=True)
class JointLog:
    path: Path
    joints: tuple[str, ...]
    times: np.ndarray  # (samples,) seconds
    states: np.ndarray  # (samples, 3, joints) by POSITION, VELOCITY and TORQUE; NaN for what is missing

    def invalid(self, problem: str) -> Invalid:
        return Invalid(f"{self.path}: {problem}")

    def __iter__(self) -> Iterator[tuple[float, np.ndarray, np.ndarray, np.ndarray]]:
        """The arguments for `Arm.rows`."""
        return zip(self.times.tolist(), *self.states.transpose(1, 0, 2), strict=True)

    def part(self, samples: slice) -> "JointLog":
        return replace(self, times=self.times[samples], states=self.states[samples])

    @property
    def rate_hz(self) -> float:
        """One over the mean time between samples, gaps left out. A median would be misled by stamps in bursts."""
        steps = np.diff(self.times)
        return float(1 / steps[(steps > 0) & (steps <= LONGEST_STEP_S)].mean())

    def moves(self) -> np.ndarray:
        """How far each joint moves from each sample to the next, leaving out an angle's wrap."""
        return (np.diff(self.states[:, POSITION], axis=0) + np.pi) % (2 * np.pi) - np.pi

    def usual_joints(self) -> list[str]:
        """The joints that most samples have together. That leaves out a gripper with messages of its own."""
        with_torque = np.isfinite(self.states[:, TORQUE]).any(axis=1)
        if not with_torque.any():
            raise self.invalid("it has no torques, efforts or currents")
        patterns, counts = np.unique(np.isfinite(self.states[with_torque, POSITION]), axis=0, return_counts=True)
        return [self.joints[i] for i in np.flatnonzero(patterns[np.argmax(counts * patterns.sum(axis=1) ** 2)])]

    def usual_position(self, joint: str) -> float:
        positions = self.states[:, POSITION, self.joints.index(joint)]
        return float(np.median(positions[np.isfinite(positions)])) if np.isfinite(positions).any() else 0.0

    def of(self, urdf: Urdf, joints: Sequence[str], scales: Sequence[float]) -> "JointLog":
        """The samples that have all of `joints`, with scaled torques. Raises `Invalid` where units look wrong."""
        if len(scales) not in (1, len(joints)):
            raise Invalid(f"--scale needs one number, or one for each of {listing(joints)}, not {len(scales)}")
        states = self.states[:, :, [self.joints.index(name) for name in joints]]
        found = np.isfinite(states[:, POSITION])
        whole = found.all(axis=1) & np.isfinite(self.times)
        if missing := [name for name, seen in zip(joints, found.any(axis=0), strict=True) if not seen]:
            raise self.invalid(f"it has no positions of {listing(missing)}")
        if whole.sum() < 2:
            raise self.invalid(f"it has no two samples with a time and the positions of all of {listing(joints)}")
        log = JointLog(self.path, tuple(joints), self.times[whole], states[whole])
        log.states[:, TORQUE] *= scales
        if not np.nan_to_num(log.states[:, VELOCITY]).any():  # as from a driver that does not measure it
            log.states[:, VELOCITY] = np.nan
        log._check_units(urdf)
        return log

    def _check_units(self, urdf: Urdf) -> None:
        steps = np.diff(self.times)
        if not (steps > 0).any() or (steps < 0).mean() > 0.5:
            raise self.invalid("its time does not advance; sort it by time, oldest first")
        if (usual := np.median(steps[steps > 0])) > LONGEST_STEP_S:
            way_out = 'if that is not seconds, put the unit in the column\'s name, as in "time (ms)"'
            raise self.invalid(f"its samples are {usual:g} s apart, past the limit of {LONGEST_STEP_S} s; {way_out}")
        moves, steady = self.moves(), (steps > 0) & (steps <= LONGEST_STEP_S)
        for index, name in enumerate(self.joints):
            low, high = urdf.limits(name)
            positions = self.states[:, POSITION, index]
            if np.mean((positions < low - _PAST_LIMIT) | (positions > high + _PAST_LIMIT)) > 0.1:
                way_out = 'if that is not radians or metres, put the unit in the column\'s name, as in "q1 (deg)"'
                raise self.invalid(f"{quoted(name)} is far outside its limits of {low:g} and {high:g}; {way_out}")
            # Over a joint's quicker moves, its velocities must add up to its travel.
            expected = np.nan_to_num(self.states[1:, VELOCITY, index]) * steps * steady
            quick = np.abs(expected) > np.abs(expected).mean()
            if np.abs(expected[quick]).sum() > _LEAST_TRAVEL and np.ptp(positions) > _LEAST_TRAVEL:
                ratio = _typical_ratio(moves[quick, index], expected[quick])
                if not 1 / _SPEED_TOLERANCE < ratio < _SPEED_TOLERANCE:
                    problem = f"{quoted(name)} travels {ratio:.3g} times as far as its velocities say"
                    raise self.invalid(f"{problem}; check the units of time, position and velocity")


def _typical_ratio(moves: np.ndarray, expected: np.ndarray) -> float:
    """`moves` over `expected`, as a median of stretches, so that neither a glitch nor an encoder's steps decide it."""
    stretches = np.array_split(np.stack([moves * np.sign(expected), np.abs(expected)], 1), min(moves.size, 15))
    return float(np.median([np.divide(*stretch.sum(axis=0)) for stretch in stretches]))
