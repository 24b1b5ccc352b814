"""A quadrotor flies a figure of eight in changing wind, and adapts the last layer of a drag network. Needs torch.

python clients/python/wind.py [PLOT.png]

The network's features are trained beforehand, on flights in steady winds. No wind is ever measured.
"""

import copy
import sys
from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
import torch

import adaptd
from adaptd.client.torch import AdaptedLayer

RATE_HZ, SECONDS = 50, 60
MASS, GRAVITY, THRUST_LAG_S = 1.0, np.array([0.0, 0.0, -9.81]), 0.04
KP, KD = 9.0, 6.0
NOISE = 0.2  # N, of the force that the accelerometer shows
FEATURES = 32
WINDS = {0: (0, 0, 0), 10: (7, 0, 0), 22: (-3, 6, 1), 34: (7, 0, 0), 46: (0, -8, -1)}  # m/s, from that second on
GUSTS = 0.3  # m/s, RMS
TIMES = np.arange(RATE_HZ * SECONDS) / RATE_HZ

# From the inputs, the measured force and the position error, to the force that is expected next.
Estimator = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def drag(velocity: np.ndarray, thrust: np.ndarray, wind: np.ndarray) -> np.ndarray:
    """Of the frame, which is broadest along the thrust, and of the rotors, across it."""
    air, size = velocity - wind, np.linalg.norm(thrust, axis=-1, keepdims=True)
    along = np.sum(air * thrust, axis=-1, keepdims=True) * thrust / size**2
    return -np.linalg.norm(air, axis=-1, keepdims=True) * (0.03 * air + 0.05 * along) - 0.02 * size * (air - along)


def inputs_of(velocity: np.ndarray, thrust: np.ndarray) -> np.ndarray:
    return np.concatenate([velocity / 3, (thrust / MASS + GRAVITY) / 4], axis=-1)


def trained_network() -> tuple[torch.nn.Module, torch.nn.Linear]:
    """Features that serve in any steady wind, given a last layer for that wind; and the layer for still air."""
    random = np.random.default_rng(0)
    winds = np.vstack([np.zeros(3), random.normal(0, (5, 5, 1), (23, 3))])
    velocity, thrust = random.normal(0, (3, 3, 1), (500, 3)), MASS * (random.normal(0, (4, 4, 2), (500, 3)) - GRAVITY)
    forces = np.hstack([drag(velocity, thrust, wind) for wind in winds])
    inputs, forces = torch.tensor(inputs_of(velocity, thrust)).float(), torch.tensor(forces).float()
    nn = torch.nn
    body = nn.Sequential(nn.Linear(6, 32), nn.Tanh(), nn.Linear(32, FEATURES), nn.Tanh())
    heads = nn.Linear(FEATURES, forces.shape[1])
    optimizer = torch.optim.AdamW([*body.parameters(), *heads.parameters()], lr=0.01, weight_decay=0.1)
    for _ in range(1000):
        optimizer.zero_grad()
        nn.functional.mse_loss(heads(body(inputs)), forces).backward()
        optimizer.step()
    head = nn.Linear(FEATURES, 3)
    head.load_state_dict({name: weights[:3] for name, weights in heads.state_dict().items()})
    return body.requires_grad_(False), head.requires_grad_(False)


def fly(estimate: Estimator, seed: int = 0) -> np.ndarray:
    """Returns the distance from the path at each step, in metres."""
    random, dt = np.random.default_rng(seed), 1 / RATE_HZ
    size, pace = np.array([3.0, 1.5, 0.5]), 2 * np.pi / np.array([6.0, 3.0, 9.0])
    position, velocity, thrust = np.zeros(3), size * pace, -MASS * GRAVITY
    wind, gust, distances = np.zeros(3), np.zeros(3), []
    for t in TIMES:
        wind = np.array(WINDS.get(t, wind), float)
        gust += -gust * dt / 2 + GUSTS * np.sqrt(dt) * random.normal(size=3)
        force, error = drag(velocity, thrust, wind + gust), size * np.sin(pace * t) - position
        expected = estimate(inputs_of(velocity, thrust), force + NOISE * random.normal(size=3), error)
        ahead = -size * pace**2 * np.sin(pace * (t + THRUST_LAG_S))
        wanted = ahead + KP * error + KD * (size * pace * np.cos(pace * t) - velocity)
        thrust = thrust + (MASS * (wanted - GRAVITY) - expected - thrust) * dt / (THRUST_LAG_S + dt)
        acceleration = (thrust + force) / MASS + GRAVITY
        position, velocity = position + dt * velocity + dt**2 / 2 * acceleration, velocity + dt * acceleration
        distances.append(np.linalg.norm(error))
    return np.array(distances)


def adapted(client: adaptd.Client, body: torch.nn.Module, head: torch.nn.Linear) -> Estimator:
    # On a robot, leave out the clock, and call observe() and load() in place of fit().
    settings = {"min": -20.0, "max": 20.0, "rate_hz": RATE_HZ, "disturbance_s": 0, "clock": "steps"}
    layer = AdaptedLayer.create(client, "drag", copy.deepcopy(head), **settings)

    def estimate(inputs: np.ndarray, measured: np.ndarray, _: np.ndarray) -> np.ndarray:
        features = body(torch.tensor(inputs).float())
        layer.fit(features, measured)
        return layer.linear(features).numpy()

    return estimate


def with_integrator(body: torch.nn.Module, head: torch.nn.Linear, gain: float) -> Estimator:
    integral = np.zeros(3)

    def estimate(inputs: np.ndarray, _: np.ndarray, error: np.ndarray) -> np.ndarray:
        integral[:] += error / RATE_HZ
        return head(body(torch.tensor(inputs).float())).numpy() - MASS * gain * integral

    return estimate


def with_kalman_filter(body: torch.nn.Module, head: torch.nn.Linear, process_noise: float) -> Estimator:
    weights, covariance = torch.hstack([head.weight, head.bias[:, None]]).double().numpy(), 0.1 * np.eye(FEATURES + 1)

    def estimate(inputs: np.ndarray, measured: np.ndarray, _: np.ndarray) -> np.ndarray:
        features = np.append(body(torch.tensor(inputs).float()).numpy(), 1.0)
        covariance.flat[:: FEATURES + 2] += process_noise
        spread = covariance @ features
        gain = spread / (NOISE**2 + features @ spread)
        weights[:] += np.outer(measured - weights @ features, gain)
        covariance[:] -= np.outer(gain, spread)
        return weights @ features

    return estimate


def rms(distances: np.ndarray) -> float:
    return float(np.sqrt(np.mean(distances**2)))


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = trained_network()
    flights = {
        "No adaptation": fly(with_integrator(*network, 0.0)),
        "Integrator, best gain": min((fly(with_integrator(*network, gain)) for gain in range(5, 55, 5)), key=rms),
        "Kalman filter, best noise": min(
            (fly(with_kalman_filter(*network, q)) for q in np.logspace(-5, 0, 6)), key=rms
        ),
    }
    with adaptd.Daemon() as daemon, adaptd.connect(daemon.endpoint) as client:
        flights["adaptd"] = fly(adapted(client, *network))

    _, axes = plt.subplots(figsize=(9, 4), dpi=110, layout="constrained")
    for name, distances in flights.items():
        print(f"{name}: {100 * rms(distances):.1f} cm")
        smooth = np.sqrt(np.convolve(distances**2, np.ones(RATE_HZ) / RATE_HZ, "same"))
        axes.semilogy(TIMES, 100 * smooth, label=f"{name}: {100 * rms(distances):.1f} cm")
    for second in list(WINDS)[1:]:
        axes.axvline(second, color="grey", linestyle=":")
    axes.set(
        xlabel="Time (s); the wind changes at the dotted lines", ylabel="Distance from the path (cm, RMS over 1 s)"
    )
    axes.yaxis.set_major_formatter("{x:g}")
    axes.figure.legend(loc="outside upper center", ncols=2, frameon=False)
    plt.savefig(sys.argv[1] if len(sys.argv) > 1 else "wind.png")


if __name__ == "__main__":
    main()
