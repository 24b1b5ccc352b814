"""A set in a daemon, and the proof that it stepped on what it was sent."""

import sys
from collections.abc import Callable, Sequence
from itertools import compress, cycle, repeat, starmap
from operator import length_hint
from typing import Any

from adaptd.schema.sets import SetSpec
from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.processes import until
from benchmarks.harness.timing import Call

_PATIENCE_S = 10.0  # for inputs that are still in a queue
MOST_SCREENED = 0.01  # of the inputs; the screen may take the first row after a pause for a rest


class CheckedSet:
    """Makes the set, which lasts until the bench's present scope ends."""

    def __init__(self, bench: Bench, served: Served, spec: dict[str, Any], name: str = "arm") -> None:
        self.bench, self.served, self.name = bench, served, name
        self.client = bench.connect(served, shared_memory=False)
        self.client.request("create", set=name, spec=spec)
        bench.at_end(lambda: self.client.delete(name))
        self.description = self.client.request("open", set=name)
        self.most_screened = MOST_SCREENED
        self._countdowns: list[repeat] = []
        if SetSpec.check(spec).optimizer.name != "rls":
            # Several senders' gradients arrive shuffled, like noise. The screen passes them once it has seen a signal.
            for gradient in 2 * work.gradients(self.description["size"]):
                self.client.request("step", set=name, gradient=gradient, loss=work.LOSS, binary=True)
        self.sent = self.steps()  # a sender that does not go through `fed` adds its own

    def open(self, **connection: Any) -> Any:
        """On a new connection."""
        return self.bench.connect(self.served, **connection).open(self.name)

    def fed(self, call: Callable[..., Any], arguments: Sequence[Sequence[Any]]) -> Call:
        """As `work.fed`, but the calls are counted."""
        self._countdowns.append(countdown := repeat(True, sys.maxsize))
        return starmap(call, compress(cycle(arguments), countdown)).__next__

    def stepping(self, **connection: Any) -> Call:
        """A counted `step` with the usual gradients, on a new connection."""
        return self.fed(self.open(**connection).step, work.with_losses(work.gradients(self.description["size"])))

    def steps(self) -> int:
        """Raises if an input was refused, many were screened, or the set has stopped learning."""
        status = self.client.manage(self.name).status()
        screened_many = max(status["screened"].values(), default=0) > self.most_screened * status["steps"]
        if status["refused"] or screened_many or status["mode"] != "learning":
            found = {key: status[key] for key in ("steps", "refused", "screened", "mode")}
            raise RuntimeError(f"set {self.name} did not step on its inputs: {found}")
        return status["steps"]

    def check(self) -> None:
        """Raises unless the inputs that were sent have taken their steps."""
        sent = self.sent + sum(sys.maxsize - length_hint(countdown) for countdown in self._countdowns)
        try:
            until(lambda: (1 - MOST_SCREENED) * sent <= self.steps() <= sent, _PATIENCE_S)
        except TimeoutError:
            raise RuntimeError(f"set {self.name} took {self.steps():,} steps on {sent:,} inputs") from None
