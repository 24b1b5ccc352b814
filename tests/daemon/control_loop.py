"""A robot's 1 kHz loop in a thread, which checks everything that it reads."""

import threading
import time

import numpy as np

from tests.support import until


def counters(*names, **settings):
    """A set whose parameters count gradients, each from its own base, so that a misread shows."""
    params = {name: {"init": [base(name)] * 2, "min": base(name), "max": base(name) + 1e6} for name in names}
    return {"rate_hz": 1000, "optimizer": {"name": "sgd", "lr": 1.0}, "params": params, **settings}


def base(name):
    return 1e7 * ord(name)


class ControlLoop:
    """Each turn reads the values, and pushes a gradient that adds 1 to the parameter named `target`."""

    def __init__(self, opened, target):
        self.opened, self.target = opened, target
        self.values = opened.latest()
        self.names = list(self.values)
        self.turns = 0
        self.handed_over = dict.fromkeys(self.names, 0)
        self._failure, self._stopping = None, False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def count(self, name):
        return int(self.values[name][0] - base(name))

    def until(self, condition):
        return until(lambda: self._check() or condition(), 60)

    def go_on(self, turns):
        goal = self.turns + turns
        self.until(lambda: self.turns >= goal)

    def learn(self, name, steps=50):
        """Returns once that many more gradients for `name` show in fresh values."""
        self.target = name
        self.until(lambda: not self.values.stale)
        goal = self.count(name) + steps
        self.until(lambda: self.count(name) >= goal)

    def _turn(self):
        values, target = self.opened.latest(), self.target
        if target:
            self.handed_over[target] += self.opened.push(np.repeat([-float(n == target) for n in self.names], 2))
        assert values.values.size == 2 * len(self.names)
        for name, (first, second) in zip(self.names, values.values.reshape(-1, 2).tolist(), strict=True):
            assert first == second == values[name][0] == int(first) and 0 <= first - base(name) <= 1e6, values
        self.values = values
        self.turns += 1

    def _run(self):
        try:
            while not self._stopping:
                self._turn()
                time.sleep(0.001 - time.monotonic() % 0.001)
        except BaseException as error:
            self._failure = error

    def _check(self):
        if self._failure:
            raise self._failure

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._thread.join()
        self._check()
