"""The sets that a daemon has, within its limits."""

import secrets

from adaptd.daemon.hosting.engines import Engines
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.recorder.rings import RingAllowance
from adaptd.engine.records import SLOT_MASK
from adaptd.optim.learner import Learner, memory_needed
from adaptd.protocol.errors import Refused, quoted
from adaptd.protocol.layout import unknown_set
from adaptd.protocol.limits import MAX_SETS
from adaptd.schema.sets import SetSpec

_PARAM_BYTES = 2048  # the Python objects behind one named parameter


def _cost(spec: SetSpec) -> int:
    return memory_needed(spec) + _PARAM_BYTES * len(spec.params)


class Registry:
    """Only the request thread changes it. Any thread may read it."""

    def __init__(self, engines: Engines, memory_budget: int) -> None:
        self.engines, self.memory_budget = engines, memory_budget
        self.generation = secrets.randbits(48)  # changes whenever a client may have to open a set again
        self.memory_used, self.rings = 0, RingAllowance(memory_budget)
        self._sets: dict[str, HostedSet] = {}
        self.dormant: set[str] = set()  # the names of sets that are saved, but that this config does not have
        self._free_slots = set(range(MAX_SETS))

    def all(self) -> list[HostedSet]:
        return list(self._sets.values())

    def find(self, name: str) -> HostedSet | None:
        return self._sets.get(name)

    def get(self, name: str) -> HostedSet:
        if hosted := self._sets.get(name):
            return hosted
        raise unknown_set(name, list(self._sets))

    def check_room(self, what: str, size: int) -> None:
        if self.memory_used + size > self.memory_budget:
            left = self.memory_budget - self.memory_used
            raise Refused(
                f"{what} needs {size / 2**20:,.0f} MiB, and {left / 2**20:,.0f} MiB of the memory budget are left; "
                'delete a set, or raise "adaptd serve --memory-budget"',
                "limit",
            )

    def build(self, name: str, spec: SetSpec) -> Learner:
        """A learner for `add`, provided that there is room for it."""
        if not self._free_slots:
            raise Refused(f"this daemon has {MAX_SETS:,} sets, which is the limit; delete one first", "limit")
        self.check_room(f"set {quoted(name)}", _cost(spec))
        return Learner(spec)

    def add(self, name: str, learner: Learner, declared: SetSpec, origin: str) -> HostedSet:
        slot, engine = min(self._free_slots), self.engines.large if learner.spec.is_large else self.engines.small
        # Under 2^53, so that the id is exact in a language whose numbers are all floats.
        set_id = (secrets.randbits(52) | 2**52) & ~SLOT_MASK | slot
        hosted, cost = HostedSet(name, set_id, engine, learner, declared, origin), _cost(learner.spec)
        cost += self.rings.give_ring(hosted, self.memory_budget - self.memory_used - cost)
        self._sets[name] = hosted
        self.dormant.discard(name)
        self._free_slots.remove(slot)
        self._changed(cost)
        return hosted

    def reconfigure(self, hosted: HostedSet, spec: SetSpec) -> None:
        growth = _cost(spec) - _cost(hosted.spec)
        self.check_room(f"changing set {quoted(hosted.name)}", growth)
        hosted.reconfigure(spec)
        self._changed(growth)

    def remove(self, hosted: HostedSet) -> None:
        hosted.remove()
        del self._sets[hosted.name]
        self._free_slots.add(hosted.set_id & SLOT_MASK)
        self._changed(-_cost(hosted.spec) - self.rings.take_back(hosted))

    def _changed(self, growth: int) -> None:
        self.memory_used += growth
        self.generation += 1
