"""The regressor of a whole arm: Pinocchio's for the links, and then each joint's rotor inertia, friction and offset."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pinocchio

from adaptd.models.priors import BODY_SIZE, JOINT_TERMS


class Regressor:
    """Fills `sides` in place: a row for each joint, with the regressor and two spare columns for the torque's side.

    nominal: the URDF's flat values
    samples: () for one state at a time, or (count,) for so many at once
    """

    def __init__(self, model: Any, joints: Sequence[str], nominal: np.ndarray, samples: tuple[int, ...]) -> None:
        count = len(joints)
        self._of_bodies = partial(pinocchio.computeJointTorqueRegressor, model, model.createData())
        order = np.array([model.getJointId(name) - 1 for name in joints])
        self._to_model = np.argsort(order) if (np.diff(order) < 0).any() else None
        self._from_model = np.ix_(order, (BODY_SIZE * order[:, None] + np.arange(BODY_SIZE)).ravel())

        self.sides, bodies = np.zeros((*samples, count, nominal.size + 2)), BODY_SIZE * count
        self._bodies, self._urdf_bodies = self.sides[..., :bodies], nominal[:bodies]
        # A joint's own terms lie in its row, and len(JOINT_TERMS) columns to the right of the last joint's.
        flat, stride = self.sides.reshape(*samples, -1), nominal.size + 2 + len(JOINT_TERMS)
        self._terms = [flat[..., bodies + term :: stride] for term in range(len(JOINT_TERMS))]
        self._terms[JOINT_TERMS.index("offset")][:] = 1.0
        self.load_frictions = slice(bodies + JOINT_TERMS.index("load_friction"), None, len(JOINT_TERMS))
        self.load = np.zeros(count)  # the torque on each gear

    def update(self, q: np.ndarray, dq: np.ndarray, ddq: np.ndarray) -> None:
        of_bodies = self._of_bodies if self._to_model is None else self._reordered
        if q.ndim == 1:
            self._bodies[:] = of_bodies(q, dq, ddq)
        else:
            for sample, bodies in enumerate(map(of_bodies, q, dq, ddq)):
                self._bodies[sample] = bodies
        # A gear's friction grows with its load. Taking the load from the URDF's fixed masses keeps the model linear.
        self.load = self._bodies @ self._urdf_bodies
        rotor_inertia, viscous_friction, dry_friction, load_friction, _ = self._terms
        rotor_inertia[:], viscous_friction[:] = ddq, dq
        np.multiply(np.sign(dq, dry_friction), abs(self.load), load_friction)

    def _reordered(self, *state: np.ndarray) -> np.ndarray:
        return self._of_bodies(*(each[self._to_model] for each in state))[self._from_model]
