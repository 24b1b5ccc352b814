"""A small network learns, while the arm moves, the torque that the controller's model misses. Needs torch.

python clients/python/residual_network.py
"""

import numpy as np
import torch

import adaptd
from adaptd.client.torch import AdaptedModule
from adaptd.sim.arm import LAP_STEPS, Arm, path

KP, KD = 400.0, 30.0
BLOCK = 10  # control steps for each run of the network, which makes that 100 Hz
LAPS = 8
TORQUE_SCALE = 10.0  # N·m for an output of 1
SETTINGS = {
    "rate_hz": 100,
    "clock": "steps",  # on a robot, leave this out, and call load() and push() in place of step()
    "optimizer": {"name": "adam", "lr": 1e-3},
    "min": -3.0,
    "max": 3.0,
}


def one_lap(arm: Arm, inputs: torch.Tensor, adapted: AdaptedModule | None) -> float:
    """Returns the RMS tracking error in radians."""
    errors, feedback = np.zeros((LAP_STEPS, 3)), np.zeros((BLOCK, 3), np.float32)
    for start in range(0, LAP_STEPS, BLOCK):
        residual = TORQUE_SCALE * adapted.module(inputs[start : start + BLOCK]) if adapted else torch.zeros(BLOCK, 3)
        for index, extra in enumerate(residual.detach().numpy()):
            want = arm.target
            errors[start + index] = error = want.position - arm.position
            feedback[index] = KP * error + KD * (want.velocity - arm.velocity)
            arm.step(want.torque + extra + feedback[index])
        if adapted:
            # The network should have given what it gave, plus what feedback had to add.
            loss = torch.nn.functional.mse_loss(residual, residual.detach() + torch.from_numpy(feedback))
            loss.backward()
            adapted.step(loss)
    return float(np.sqrt(np.mean(errors**2)))


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = torch.nn.Sequential(torch.nn.Linear(9, 32), torch.nn.Tanh(), torch.nn.Linear(32, 3))
    for weights in network[-1].parameters():
        torch.nn.init.zeros_(weights)  # so that it starts as the plain controller
    inputs = torch.tensor(np.array([[*want.position, *want.velocity, *want.acceleration] for want in path()]))
    inputs = ((inputs - inputs.mean(0)) / inputs.std(0)).float()

    arm = Arm(payload_kg=1.0, friction=[2.0, 1.5, 1.0], dry_friction=1.5)  # the controller knows none of these
    print(f"no network: {1e3 * one_lap(arm, inputs, None):5.2f} mrad")
    with adaptd.Daemon() as daemon, adaptd.connect(daemon.endpoint) as client:
        adapted = AdaptedModule.create(client, "residual", network, **SETTINGS)
        for lap in range(1, LAPS + 1):
            print(f"lap {lap}:      {1e3 * one_lap(arm, inputs, adapted):5.2f} mrad")


if __name__ == "__main__":
    main()
