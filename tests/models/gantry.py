"""A simulated arm of another structure, whose true torques come from MuJoCo.

It hangs from a slanted wall, and has a rail, an endless turret, an elbow, a telescope, a tool and a two-finger gripper.
"""

import mujoco
import numpy as np

JOINTS = ("rail", "turret", "elbow", "telescope")
ROTOR, VISCOUS = np.array([1.5, 0.08, 0.05, 0.4]), np.array([9.0, 0.8, 0.6, 5.0])
DRY, OFFSET = np.array([6.0, 0.9, 0.7, 2.0]), np.array([0.5, -0.1, 0.15, 0.0])
NOISE = np.array([0.5, 0.1, 0.1, 0.2])
PAYLOAD_AT = (0.06, 0.02, -0.01)  # in the frame of the last link
_SWING, _CENTRE = np.array([0.2, 1.9, 0.6, 0.04]), np.array([0.0, 2.0, 0.3, 0.1])


def urdf(true=False, payload_kg=0.0):
    """As its maker would write it, with masses and centres that are off; or as it truly is."""

    def link(name, mass, centre, error=0.0, mesh=""):
        mass, centre = (mass, centre) if true else (mass * (1 + error), np.add(centre, 0.1 * error))
        moments = f'ixx="{0.004 * mass}" iyy="{0.006 * mass}" izz="{0.005 * mass}" ixy="{0.001 * mass}" ixz="0" iyz="0"'
        origin = f'<origin xyz="{" ".join(map(str, centre))}" rpy="{0 if true else 0.2} 0 0"/>'
        inertial = f'<inertial>{origin}<mass value="{mass}"/><inertia {moments}/></inertial>' if mass else ""
        return f'<link name="{name}">{inertial}{"" if true else mesh}</link>'

    def joint(name, kind, parent, child, xyz, axis="1 0 0", rpy="0 0 0", effort=40, more=""):
        limit = f'<limit lower="-3" upper="3" effort="{effort}" velocity="5"/>' * (kind in ("revolute", "prismatic"))
        ends = f'<parent link="{parent}"/><child link="{child}"/><origin xyz="{xyz}" rpy="{rpy}"/>'
        return f'<joint name="{name}" type="{kind}">{ends}<axis xyz="{axis}"/>{limit}{more}</joint>'

    parts = [
        "<!-- kept -->",
        link("wall", 0, (0, 0, 0)),
        joint("mount", "fixed", "wall", "track", "0 0 1", rpy="1.1 0.3 0"),
        link("track", 9, (0, 0, 0)),
        joint("rail", "prismatic", "track", "carriage", "0 0 0.1", effort=300),
        link("carriage", 5, (0, 0, 0.05), 0.2),
        joint("turret", "continuous", "carriage", "boom", "0 0 0.15", "0 0 1"),
        link(
            "boom",
            3,
            (0.15, 0.01, 0),
            -0.25,
            '<collision><geometry><mesh filename="package://a/b.stl"/></geometry></collision>',
        ),
        joint("elbow", "revolute", "boom", "sleeve", "0.35 0 0", "0 0.6 0.8"),
        link("sleeve", 1.5, (0.1, 0, 0.01), 0.15),
        joint("telescope", "prismatic", "sleeve", "rod", "0.2 0 0", effort=100),
        link("rod", 0.6, (-0.05, 0, 0), -0.2),
        joint("flange", "fixed", "rod", "tool", "0.03 0 0", rpy="0 1.2 0"),
        link("tool", 0.4, (0, 0, 0.02), 0.1),
        joint("grip", "prismatic", "tool", "finger", "0 0.02 0.04", "0 1 0"),
        link("finger", 0.05, (0, 0, 0.01)),
        joint("grip_2", "prismatic", "tool", "thumb", "0 -0.02 0.04", "0 -1 0", more='<mimic joint="grip"/>'),
        link("thumb", 0.05, (0, 0, 0.01)),
        joint("held", "fixed", "rod", "load", "0 0 0"),
        link("load", payload_kg, PAYLOAD_AT),
    ]
    return f'<robot name="gantry">{"".join(parts)}</robot>'


def motion(times, seed=0):
    """Positions, velocities and accelerations of two sines for each joint."""
    random = np.random.default_rng(seed)
    rates = random.uniform([[0.6], [1.8]], [[1.2], [3.0]], (2, len(JOINTS)))
    phases = times[:, None, None] * rates + random.uniform(0, 6, rates.shape)
    waves = np.sin(phases), rates * np.cos(phases), -(rates**2) * np.sin(phases)
    q, dq, ddq = (_SWING * wave.sum(axis=1) for wave in waves)
    return _CENTRE + q, dq, ddq


def rigid_torques(xml, q, dq, ddq, grip=0.0):
    model = mujoco.MjModel.from_xml_string(xml)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    model.dof_damping[:] = 0
    data, torques, count = mujoco.MjData(model), np.empty_like(q), len(JOINTS)
    data.qpos[count:] = grip
    for k in range(len(q)):
        data.qpos[:count], data.qvel[:count], data.qacc[:count] = q[k], dq[k], ddq[k]
        mujoco.mj_inverse(model, data)
        torques[k] = data.qfrc_inverse[:count]
    return torques


def torques(q, dq, ddq, payload_kg=0.0):
    return rigid_torques(urdf(True, payload_kg), q, dq, ddq) + ROTOR * ddq + VISCOUS * dq + DRY * np.sign(dq) + OFFSET


def record(seconds, rate_hz=100, seed=0, payload_kg=0.0, noise=1.0):
    """Times, positions, velocities and torques: unevenly stamped, noisy, and with the turret's angle wrapped."""
    random = np.random.default_rng(seed + 100)
    times = np.cumsum(random.uniform(0.6, 1.4, round(seconds * rate_hz))) / rate_hz
    q, dq, ddq = motion(times, seed)
    torque = torques(q, dq, ddq, payload_kg) + noise * random.normal(0, NOISE, q.shape)
    q[:, 1] = (q[:, 1] + np.pi) % (2 * np.pi) - np.pi
    return times, q + noise * random.normal(0, 1e-5, q.shape), dq + noise * random.normal(0, 1e-3, q.shape), torque


def true_values(arm):
    """`arm` is of `urdf(true=True)`."""
    terms = {"rotor_inertia": ROTOR, "viscous_friction": VISCOUS, "dry_friction": DRY, "offset": OFFSET}
    return arm.nominal | {f"{name}.{term}": of[i] for term, of in terms.items() for i, name in enumerate(JOINTS)}
