"""The examples that track a model. Those that read a log get a made-up one in the real one's format."""

import re

import numpy as np
import pytest

from clients.python import car, heater, quadrotor


def printed(capsys):
    values = capsys.readouterr().out.partition(";")[0]
    return [float(number) for number in re.findall(r"-?\d+\.\d*(?:e-?\d+)?", values)]


@pytest.mark.slow
def test_heater(folder, capsys):
    random, t, true = np.random.default_rng(0), np.arange(600), [0.33, 0.18, 0.5, 0.18, 17.0]
    power = np.repeat(random.uniform(0, 100, (10, 2)), 60, axis=0) * (t[:, None] > 9)
    temperatures = random.normal(21 + heater.HEATERS.simulate(t, power, true).outputs, 0.02)
    np.savetxt(folder / "data.txt", np.column_stack([t, power, temperatures]), delimiter=",", header="names")
    heater.main(folder / "data.txt")
    assert printed(capsys) == pytest.approx(true, rel=0.03)


@pytest.mark.slow
def test_quadrotor(folder, capsys):
    random, t, true = np.random.default_rng(0), 34 + np.arange(6000) / 1000, [0.021, -0.011, 0.12, 0.074]
    commands = np.repeat(random.uniform(0, 0.7, (30, 1)) + random.uniform(0, 0.2, (30, 4)), 200, axis=0)
    log = np.column_stack([t, np.zeros((6000, 6)), 65536 * commands])
    log[:, 3:4] = random.normal(
        quadrotor.QUADROTOR.simulate(t, commands, true).outputs / quadrotor.NEWTONS_PER_G, 0.005
    )
    np.savetxt(folder / "log.csv", log, delimiter=",", header="names")
    quadrotor.main(folder / "log.csv")
    assert printed(capsys) == pytest.approx(true, rel=0.05)


@pytest.mark.slow
def test_car(capsys):
    car.main()
    learned = dict(re.findall(r"(\w+): ([\d.e+]+),", capsys.readouterr().out))
    assert {name: float(value) for name, value in learned.items()} == pytest.approx(car.TRUE, rel=0.03)
