"""Whatever frames arrive, what is shown as live is within its name's bounds and rate, and obeys a freeze.

The C++ client must read what the Python client reads.
"""

import random
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest

from adaptd.client.clock import RoundTrip
from adaptd.client.layout_map import LayoutMap, fallback_vector
from adaptd.client.reader import Reader
from adaptd.protocol.frames import MAGIC, OUTPUT_HEADER, PROTOCOL, Kind, Mode
from tests.clients.cpp.driving import Driver, built

MILLISECOND = 1_000_000
PARAMS = {"a": (2, 50.0), "b": (1, None), "c": (2, np.array([20.0, 200.0])), "d": (2, 5.0)}  # size and max_rate
CENTRES = {"a": 0.0, "b": 100.0, "c": 200.0, "d": 300.0}  # far apart, so that a value under another name shows


@dataclass
class Param:
    """As the daemon has it."""

    low: float
    high: float
    value: np.ndarray
    frozen_at: float | None = None


class Life:
    """A client's events: late and lost frames, pauses, commands, and restarts with other layouts, bounds and clocks.

    Each reading says, by name, the bounds and whether the parameter is frozen or may have jumped.
    """

    def __init__(self, rng, opened, dtype):
        self.rng, self.opened, self.dtype, self.now = rng, opened, dtype, 10**12

    def events(self):
        for set_id in range(1, 5):
            self._restart(set_id)
            yield self._description()
            yield self._frame()
            for _ in range(300):
                self.now += self.rng.choices([MILLISECOND, 20 * MILLISECOND, 150 * MILLISECOND], [96, 3, 1])[0]
                if self._act() or self.rng.random() < 0.1:
                    yield self._description()
                    yield self._frame()
                elif self.rng.random() < 0.7:
                    yield self._frame(self.rng.randrange(MILLISECOND // 2))
                if self.rng.random() < 0.9:
                    yield self._reading()
        for param in self.params.values():
            param.frozen_at = None
        self.revision += 1
        yield self._description()
        for _ in range(100):
            self.now += 50 * MILLISECOND
            yield self._frame()
            yield self._reading()

    def _restart(self, set_id):
        rng = self.rng
        names = [name for name in rng.sample(list(PARAMS), 4) if name in self.opened or rng.random() < 0.8]
        self.params = {}
        for name in names:
            low, high = CENTRES[name] - rng.uniform(0.1, 9), CENTRES[name] + rng.uniform(0.1, 9)
            self.params[name] = Param(low, high, np.full(PARAMS[name][0], CENTRES[name]))
        self.set_id, self.revision, self.version = set_id, 0, rng.randrange(3)
        self.skew, self.stepped_at, self.jumped_at, self.jumped = rng.randrange(10**11), 0, 0, 0
        self.now += MILLISECOND

    def _act(self):
        """Returns whether a command was given."""
        rng, stamp = self.rng, self.now - self.skew - MILLISECOND // 2
        index, (name, param) = rng.choice(list(enumerate(self.params.items())))
        action = rng.choices(["step", "freeze", "freeze all", "resume", "jump", "narrow"], [90, 2, 1, 4, 1, 2])[0]
        if action == "step":
            for name, param in self.params.items():
                if not param.frozen_at:
                    rate = 300.0 if PARAMS[name][1] is None else PARAMS[name][1]
                    moved = param.value + rng.uniform(-1, 1) * rate * 1e-3
                    param.value = np.clip(moved, param.low + 0.01, param.high - 0.01)
                    self.version, self.stepped_at = self.version + 1, stamp
            return False
        if action.startswith("freeze"):
            for each in self.params.values() if action == "freeze all" else [param]:
                each.frozen_at = float(stamp)
        elif action == "narrow":
            param.high = param.value.max() + 0.01
        else:
            param.frozen_at = None
        if action == "jump":
            param.value = np.full_like(param.value, rng.uniform(param.low + 0.01, param.high - 0.01))
            self.version, self.jumped_at, self.jumped = self.version + 1, stamp, 1 << index
        self.revision += 1
        return True

    def _description(self):
        params = [
            {"name": name, "shape": [PARAMS[name][0]], "unit": None, "max_rate": PARAMS[name][1]}
            | {"min": param.low, "max": param.high, "frozen_at": param.frozen_at}
            for name, param in self.params.items()
        ]
        fixed = {"set": "s", "generation": 0, "stamp": 0, "large": False, "may_send": True, "clock": "wall"}
        described = {**fixed, "set_id": self.set_id, "revision": self.revision, "dtype": self.dtype, "params": params}
        described |= {"rate_hz": 1000.0, "max_frame_bytes": 1000}
        trip = [self.now - 2000, self.now - self.skew - 1000, self.now]
        return {"now": self.now, "description": described, "trip": trip}

    def _frame(self, delay=0):
        mode = Mode.FROZEN if all(param.frozen_at for param in self.params.values()) else Mode.LEARNING
        times = (self.now - self.skew - delay, self.stepped_at, self.jumped_at, MILLISECOND, self.jumped)
        header = OUTPUT_HEADER.pack(MAGIC, PROTOCOL, Kind.VALUES, 0, self.set_id, 0, mode, 0, self.version, *times)
        values = np.concatenate([param.value for param in self.params.values()]).astype(self.dtype)
        return {"now": self.now, "frame": header + values.tobytes()}

    def _reading(self):
        facts = {name: [param.low, param.high, param.frozen_at] for name, param in self.params.items()}
        jumps = [self.jumped_at, [name for index, name in enumerate(self.params) if self.jumped >> index & 1]]
        return {"now": self.now, "facts": facts, "jumps": jumps, "set_id": self.set_id}


def lived(seed, dtype, names):
    """A client that opens the set with a fallback for `names`."""
    rng = random.Random(seed)
    opened = rng.sample(names, len(names))
    fallback = {name: [CENTRES[name] + rng.uniform(-12, 12)] * PARAMS[name][0] for name in opened}
    life = Life(rng, opened, dtype)
    events, vector, readings = list(life.events()), fallback_vector(fallback), []
    reader = Reader(events[0]["now"], vector)
    for event in events:
        if described := event.get("description"):
            reader.follow(LayoutMap(described, vector[0]), RoundTrip(*event["trip"]))
        elif frame := event.get("frame"):
            reader.take(OUTPUT_HEADER.unpack_from(frame), frame, event["now"])
        else:
            readings.append((event, reader.read(event["now"])))
    return life, fallback, events, readings


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("seed", range(8))
def test_live_values_keep_to_their_own_envelope(seed, dtype):
    life, fallback, _, readings = lived(seed, dtype, ["a", "bc", "d", "abcd"][seed % 4])
    for (before, old), (event, p) in pairwise(readings):
        assert p.values.tolist() == [value for name in fallback for value in p[name]]
        assert p == old or p.version != old.version
        if p.stale:
            continue
        for name, (low, high, frozen_at) in event["facts"].items():
            assert low <= float(p[name].min()) and float(p[name].max()) <= high
            has_jumped = event["jumps"] != before["jumps"]
            if PARAMS[name][1] is None or name not in old or has_jumped:
                continue
            moved, seconds = np.abs(p[name] - np.clip(old[name], low, high)), (event["now"] - before["now"]) * 1e-9
            if frozen_at and frozen_at == before["facts"].get(name, [None])[-1] and not old.stale:
                assert np.all(moved <= 1e-4)
            # Without a gap the daemon's own pace holds, and frames may bunch.
            assert np.all(moved <= PARAMS[name][1] * (seconds + 0.004) + 1e-4)
    assert readings[-1][1] == {name: param.value.astype(dtype) for name, param in life.params.items()}


@pytest.mark.parametrize("seed", range(8))
def test_cpp_reads_what_python_reads(tmp_path_factory, folder, seed):
    _, fallback, events, readings = lived(seed, "float64", "abcd" if seed % 2 else "acd")
    with Driver([built(tmp_path_factory, "driver")], folder / "log") as cpp:
        replayed = cpp.replay(events=events, fallback=fallback)
    for got, (_, p) in zip(replayed, readings, strict=True):
        assert [got["stale"], got["mode"]] == [p.stale, p.mode]
        assert [*got["values"], got["age"], got["since_step"]] == pytest.approx([*p.values, p.age, p.since_step])
        if len(fallback) == len(PARAMS):  # only Python reads parameters that were not opened
            assert [got["version"], got["basis"]] == [p.version, [*p.basis]]
