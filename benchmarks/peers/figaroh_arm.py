"""FIGAROH's batch identification of links, rotor inertias, viscous and dry friction, and offsets."""

import contextlib
import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pinocchio
from figaroh.identification.base_identification import BaseIdentification

_TERMS = ("ia", "fv", "fs", None, "off")  # its names for adaptd's JOINT_TERMS
_ITS_ORDER = ("fv", "fs", "ia", "off")


def identified(
    urdf: Path, times: np.ndarray, states: np.ndarray, rate_hz: float, cutoff_hz: float, weighted: bool
) -> np.ndarray:
    """Flat values in adaptd's order. They are its base parameters, with zeros for those that it merges into them."""
    model = pinocchio.buildModelFromUrdf(str(urdf))
    joints = list(range(model.nv))

    class Identification(BaseIdentification):
        def load_param(self, *_: object) -> None:
            filters = {"nbutter": 4, "f_butter": cutoff_hz, "med_fil": 5, "f_sample": rate_hz}
            self.identif_config = {
                **dict.fromkeys(("has_friction", "has_actuator_inertia", "has_joint_offset", "is_joint_torques"), True),
                **dict.fromkeys(("fv", "fs", "Ia", "off"), [0.0] * model.nv),
                "active_joints": list(model.names[1:]),
                "act_idxq": joints,
                "act_idxv": joints,
                "filter_config": {"differentiation_method": "gradient", "filter_params": filters},
            }

        def load_trajectory_data(self, data_source: None = None) -> dict:
            named = dict(zip(("positions", "velocities", "torques"), states.transpose(1, 0, 2), strict=True))
            return {"timestamps": times[:, None], "accelerations": None, **named}

    still = np.zeros(model.nv)
    run = Identification(SimpleNamespace(model=model, data=model.createData(), q0=still, v0=still))
    with contextlib.redirect_stdout(io.StringIO()):
        run.initialize()
        base = run.solve(plotting=False, wls=weighted)
    values = np.zeros(14 * model.nv)
    values[np.delete(np.arange(values.size), run._idx_eliminated)[run._base_indices]] = base
    terms = dict(zip(_ITS_ORDER, values[10 * model.nv :].reshape(4, -1), strict=True))
    return np.concatenate(
        [values[: 10 * model.nv], np.column_stack([terms.get(name, still) for name in _TERMS]).ravel()]
    )
