"""How large a ring each set gets."""

from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.engine.contents import packed_settings
from adaptd.engine.engine import Job
from adaptd.engine.recording import CHECKPOINTS_A_LAP
from adaptd.engine.records import JobKind
from adaptd.engine.ring import Ring
from adaptd.native.memory import address_of
from adaptd.protocol.entries import ENTRY_BYTES
from adaptd.protocol.limits import MAX_SETS

_BUDGET_SHARE = 8  # all rings together take at most an eighth of the memory budget
_LEAST_WANTED, _MOST_WANTED = 8 * 2**20, 32 * 2**20
_INPUTS_WANTED = 60_000  # of one row each
_CHECKPOINTS_THAT_FIT = 5  # a smaller ring would hold little else, and writing them would slow the set


class RingAllowance:
    """The memory for rings. A quarter is reserved in equal parts, so that the last of 1,024 sets still gets one."""

    def __init__(self, memory_budget: int) -> None:
        self._reserved = memory_budget // _BUDGET_SHARE // 4 // MAX_SETS & -8  # for each set
        self._shared = memory_budget // _BUDGET_SHARE - self._reserved * MAX_SETS
        self.sets_to_come = 0  # the config's sets that have no ring yet, which get equal shares

    def give_ring(self, hosted: HostedSet, room: int) -> int:
        """Starts recording a new set, unless it is too large for that. Returns how much it took of `room`."""
        learner = hosted.learner
        input_bytes = ENTRY_BYTES + (learner.spec.features + learner.spec.targets + 1) * learner.dtype.itemsize
        # A replay starts at a checkpoint, and checkpoints take room too.
        wanted = _INPUTS_WANTED * input_bytes * (CHECKPOINTS_A_LAP + 3) // CHECKPOINTS_A_LAP
        wanted, shares = min(max(wanted, _LEAST_WANTED), _MOST_WANTED), 4
        if learner.spec.is_layer:  # its state is far larger than its inputs
            wanted, shares = max(wanted, (_CHECKPOINTS_THAT_FIT + 1) * learner.state.block.size), 2
        offered = self._reserved + max(self._shared, 0) // max(self.sets_to_come, shares)
        size = min(wanted, offered, room // 4) & -8
        self.sets_to_come -= 1
        if size < _CHECKPOINTS_THAT_FIT * learner.state.block.size:
            return 0
        settings = packed_settings(learner)
        if size < _CHECKPOINTS_THAT_FIT * (learner.state.block.size + settings.size):
            return 0
        ring = Ring(size, settings)
        content = {"content": address_of(settings), "content_bytes": settings.size}
        hosted.engine.run([Job(JobKind.RECORD, hosted.set_id, ring=ring.address, **content)])
        hosted.ring = ring
        self._shared -= size - self._reserved
        return size

    def take_back(self, hosted: HostedSet) -> int:
        if not hosted.ring:
            return 0
        self._shared += hosted.ring.size - self._reserved
        return hosted.ring.size
