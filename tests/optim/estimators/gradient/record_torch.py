"""Records trajectories of torch.optim for test_rules.py. Run it, with torch installed, after adding a case."""

import json
from pathlib import Path

import numpy as np

RECORDING = Path(__file__).with_name("torch_trajectories.json")
START = [1.0, -2.0, 0.5, 30.0]
STEPS, EVERY = 200, 50

# adaptd's settings, then torch's class and settings.
CASES = {
    "sgd": ({}, "SGD", {"lr": 0.01}),
    "momentum": ({}, "SGD", {"lr": 0.01, "momentum": 0.9}),
    "nesterov": ({}, "SGD", {"lr": 0.01, "momentum": 0.9, "nesterov": True}),
    "adagrad": ({}, "Adagrad", {"lr": 0.01, "eps": 1e-8}),
    "rmsprop": ({}, "RMSprop", {"lr": 0.001}),
    "adadelta": ({}, "Adadelta", {}),
    "adam": ({}, "Adam", {}),
    "adamw": ({}, "AdamW", {}),
    "amsgrad": ({}, "Adam", {"amsgrad": True}),
    "momentum, tuned": ({"lr": 0.05, "momentum": 0.5}, "SGD", {"lr": 0.05, "momentum": 0.5}),
    "nesterov, tuned": ({"lr": 0.05, "momentum": 0.5}, "SGD", {"lr": 0.05, "momentum": 0.5, "nesterov": True}),
    "adagrad, tuned": ({"lr": 0.3, "eps": 0.1}, "Adagrad", {"lr": 0.3, "eps": 0.1}),
    "rmsprop, tuned": ({"lr": 0.02, "rho": 0.8, "eps": 0.1}, "RMSprop", {"lr": 0.02, "alpha": 0.8, "eps": 0.1}),
    "adadelta, tuned": ({"lr": 0.5, "rho": 0.6, "eps": 1e-3}, "Adadelta", {"lr": 0.5, "rho": 0.6, "eps": 1e-3}),
    "adam, tuned": (
        {"lr": 0.05, "beta1": 0.7, "beta2": 0.9, "eps": 0.1},
        "Adam",
        {"lr": 0.05, "betas": (0.7, 0.9), "eps": 0.1},
    ),
    "adamw, tuned": ({"lr": 0.05, "weight_decay": 0.2}, "AdamW", {"lr": 0.05, "weight_decay": 0.2}),
    "amsgrad, tuned": ({"lr": 0.05, "beta2": 0.8}, "Adam", {"lr": 0.05, "betas": (0.9, 0.8), "amsgrad": True}),
}


def gradient(x, step):
    """A bowl with a wobble and a rare spike, so that each moment matters."""
    wobble = np.sin(step * np.array([0.9, 1.7, 0.3, 2.3])) * (20.0 if step % 37 == 5 else 1.0)
    return (np.array([1.0, 3.0, 0.01, 0.1]) * x + wobble).astype(x.dtype)


def main():
    import torch

    lines = []
    for case, (_, kind, settings) in CASES.items():
        for dtype in ("float64", "float32"):
            x = torch.tensor(START, dtype=getattr(torch, dtype))
            optimizer, points = getattr(torch.optim, kind)([x], **settings), []
            for step in range(STEPS):
                x.grad = torch.from_numpy(gradient(x.numpy(), step))
                optimizer.step()
                points += [x.tolist()] if step % EVERY == 0 or step == STEPS - 1 else []
            lines.append(f' "{case}, {dtype}": {json.dumps(points)}')
    RECORDING.write_text("{\n" + ",\n".join([f' "torch": "{torch.__version__}"', *lines]) + "\n}\n")


if __name__ == "__main__":
    main()
