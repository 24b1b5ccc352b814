"""A recording of joint states, whatever file it came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from adaptd.identify.arm.joint_messages import Merger
from adaptd.identify.glitches import drop_glitches
from adaptd.identify.logs.joint_columns import POSITION, TORQUE, VELOCITY
from adaptd.models.filters import LONGEST_STEP_S
from adaptd.models.urdf import Urdf
from adaptd.protocol.errors import Invalid, listing, quoted

_PAST_LIMIT = 1.0  # rad or m beyond a joint's limit, which is more than any calibration is off
_ENOUGH_HZ = 100  # rows are filtered at 5 Hz, so more of them add only time
_LEAST_TRAVEL, _SPEED_TOLERANCE = 0.1, 1.5


@dataclass(frozen=True)
class JointLog:
    path: Path
    joints: tuple[str, ...]
    times: np.ndarray  # (samples,) seconds
    states: np.ndarray  # (samples, 3, joints) by POSITION, VELOCITY and TORQUE; NaN for what is missing

    def invalid(self, problem: str) -> Invalid:
        return Invalid(f"{self.path}: {problem}")

    def __iter__(self) -> Iterator[tuple[float, np.ndarray]]:
        """The arguments for `ArmObserver.step`."""
        return zip(self.times.tolist(), self.states.copy(), strict=True)

    def part(self, samples: slice | np.ndarray) -> "JointLog":
        return replace(self, times=self.times[samples], states=self.states[samples])

    @property
    def rate_hz(self) -> float:
        """One over the mean time between samples, gaps left out. A median would be misled by stamps in bursts."""
        steps = np.diff(self.times)
        return float(1 / steps[(steps > 0) & (steps <= LONGEST_STEP_S)].mean())

    def moves(self) -> np.ndarray:
        """How far each joint moves from each sample to the next, leaving out an angle's wrap."""
        moves = np.diff(self.states[:, POSITION], axis=0)
        return moves - 2 * np.pi * np.rint(moves / (2 * np.pi))

    def averaged(self) -> "JointLog":
        """A faster log as 100 to 200 samples a second, each the mean of its neighbours."""
        count = int(self.rate_hz / _ENOUGH_HZ + 0.05)  # a rate that is measured a little low counts in full
        if count < 2:
            return self
        used = self.times.size // count * count
        times, states = self.times[:used].reshape(-1, count), self.states[:used].reshape(-1, count, 3, len(self.joints))
        means = states.mean(axis=1)
        wraps = (np.ptp(states[:, :, POSITION], axis=1) > np.pi).any(axis=1)
        means[wraps, POSITION] = np.unwrap(states[wraps, :, POSITION], axis=1).mean(axis=1)
        for quantity in (VELOCITY, TORQUE):  # where a number is missing, average the others
            lacks = ~np.isfinite(means[:, quantity]).all(axis=1)
            present = np.isfinite(part := states[lacks, :, quantity])
            counts = np.where(present.any(axis=1), present.sum(axis=1), np.nan)
            means[lacks, quantity] = np.where(present, part, 0.0).sum(axis=1) / counts
        without_gap = np.ptp(times, axis=1) < 4 / _ENOUGH_HZ
        return replace(self, times=times.mean(axis=1)[without_gap], states=means[without_gap])

    def of(self, urdf: Urdf, joints: Sequence[str], scales: Sequence[float]) -> "JointLog":
        """Whole samples of `joints`, with scaled torques. Raises `Invalid` where units look wrong."""
        if len(scales) not in (1, len(joints)):
            raise Invalid(f"--scale needs one number, or one for each of {listing(joints)}, not {len(scales)}")
        times, states = self.times, self.states.T[[self.joints.index(name) for name in joints]].T
        found = np.isfinite(states[:, POSITION]) & np.isfinite(times)[:, None]
        if missing := [name for name, count in zip(joints, found.sum(axis=0), strict=True) if count < 2]:
            raise self.invalid(f"it has no positions of {listing(missing)}; name their columns with --columns")
        if not found.all():
            times, states, found = (each[found.any(axis=1)] for each in (times, states, found))
        if not found.all():
            samples = list(filter(None, map(Merger(len(joints)).add, times.tolist(), states)))
            if len(samples) < max(2, min(found.sum(axis=0).max() / 2, np.ptp(times) / LONGEST_STEP_S)):
                rarest = quoted(joints[found.sum(axis=0).argmin()])
                raise self.invalid(
                    f"{rarest} comes too seldom, or with the stamps of another clock; leave it out with --joints"
                )
            times, states = map(np.array, zip(*samples, strict=True))
        log = JointLog(self.path, tuple(joints), times, states)
        log.states[:, TORQUE] *= scales
        drop_glitches(log.states[:, TORQUE], np.empty((times.size, 0)))
        if not (np.abs(log.states[:, VELOCITY]) > 0).any():  # as from a driver that does not measure it
            log.states[:, VELOCITY] = np.nan
        log.part(np.diff(times, prepend=np.nan) != 0)._check_units(urdf)  # a coarse clock repeats its stamps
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
