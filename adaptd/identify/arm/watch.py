"""Makes rows from live JointState messages, and judges both the messages and what is learned from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adaptd.identify.arm.efforts import LEAST_S, effort_fault
from adaptd.identify.arm.joint_messages import Merger, message_state
from adaptd.identify.arm.left_out import is_away, matters
from adaptd.identify.arm.row_products import RowProducts
from adaptd.identify.logs.joint_columns import POSITION, TORQUE
from adaptd.identify.verdict import Errors
from adaptd.models.arm import Arm, Rows
from adaptd.protocol.errors import Invalid, listing, quoted

_CHECKED_S = 20.0  # of motion; after it, efforts that do not fit are more likely a contact than a wrong unit
_JUDGED_S = 5.0  # of motion, for each verdict on the values


class Watch:
    """`arm` makes the rows. `whole_arm` is the same without `payload_of`, to check the efforts; None skips that."""

    def __init__(self, arm: Arm, whole_arm: Arm | None, scales: Sequence[float]) -> None:
        self._arm, self._whole_arm, self._scales, count = arm, whole_arm, scales, len(arm.joints)
        self._observer, self._whole_observer = arm.observer(), (whole_arm or arm).observer()
        self.held = arm.urdf.held(arm.joints, {})
        self._must_stand = {name: at for name, at in self.held.items() if matters(arm.urdf, name, arm.joints)}
        self._strays: dict[str, float] = {}
        self._merger, self._checked_s = Merger(count), 0.0
        self._products = RowProducts(count, whole_arm.flat(whole_arm.nominal).size if whole_arm else 0)
        self._squares, self._judged_s, self._last_time = np.zeros((3, count)), 0.0, 0.0
        self.values = self._nominal = arm.flat(arm.nominal)  # the owner keeps `values` up to date
        self.lacking = "nothing has come on joint_states"  # why the last message gave no rows
        self.fault: str | None = None  # why the values are of no use
        self.worse: list[str] = []  # the joints whose torque they predict worse than the starting values do

    def rows(self, t: float, message: Any) -> Rows | None:
        """Raises `Invalid` for efforts that are not torques, and gives no rows until it has checked that."""
        if not self._others_stand(message):
            return None
        if (sample := self._merger.add(t, message_state(message, self._arm.joints))) is None:
            missing = listing(
                name for name, awaited in zip(self._arm.joints, self._merger.awaited, strict=True) if awaited
            )
            self.lacking = f'joint_states has no fresh position of {missing}; "joints" names those to model'
            return None
        t, state = sample
        state[TORQUE] *= self._scales
        if not np.isfinite(state[TORQUE]).any():
            self.lacking = "joint_states has no effort"
            return None
        self.lacking = "the stamps on joint_states stand still, or leave gaps"
        rows = self._observer.step(t, state.copy())
        if self._whole_arm and not self._has_checked_efforts(self._whole_arm, t, state):
            self.lacking = "the arm must move for a few seconds first" if rows else self.lacking
            return None
        if rows and rows.weights.any():
            self._judge(t, rows)
        return rows

    def _others_stand(self, message: Any) -> bool:
        if self._must_stand:
            names = list(self._must_stand)
            for name, position in zip(names, message_state(message, names)[POSITION], strict=True):
                if is_away(self._arm.urdf, name, abs(position - self._must_stand[name])):
                    self._strays[name] = position
                elif np.isfinite(position):
                    self._strays.pop(name, None)
        for name, position in self._strays.items():
            self.lacking = f'{quoted(name)} is at {position:.3g} and not at {self.held[name]:g}; add it to "joints"'
        return not self._strays

    def _has_checked_efforts(self, whole_arm: Arm, t: float, state: np.ndarray) -> bool:
        if rows := self._whole_observer.step(t, state):
            self._products.add(t, rows)
        if (moved_s := self._products.seconds.max()) >= max(self._checked_s, LEAST_S) + LEAST_S:
            if fault := effort_fault(whole_arm, self._products, self._scales, '-p scale:="[{}]"'):
                way_out = 'check "gravity" and the URDF\'s masses, or set "trust_scale"'
                raise Invalid(f"{fault}. If the efforts are right, {way_out}")
            self._checked_s, self._whole_arm = moved_s, whole_arm if moved_s < _CHECKED_S else None
        return self._checked_s > 0

    def _judge(self, t: float, rows: Rows) -> None:
        """The values have not seen these rows yet, so each is a fair test."""
        errors = [rows.target - rows.regressor @ values for values in (self._nominal, self.values)]
        self._squares += np.square([rows.target + self._observer.known_torque, *errors]) * rows.weights
        self._judged_s, self._last_time = self._judged_s + min(abs(t - self._last_time), 0.1), t
        if self._judged_s >= _JUDGED_S and self._squares[0].any():
            found = Errors(self._arm.joints, *self._squares)
            self.fault, self.worse = found.fault("no learning", must_improve=False), found.worse()
            self._squares, self._judged_s = np.zeros_like(self._squares), 0.0
