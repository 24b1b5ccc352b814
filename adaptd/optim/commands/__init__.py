"""What an operator can do to a learner between two steps. `apply.py` lists the kinds, and carries them out."""

from enum import IntEnum

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Record, address_of, copy_bytes, record_view
from adaptd.optim.state.records import ADDRESS, FLAG, INTEGER, flags, record

COMMAND = record(
    kind=INTEGER,
    chosen=ADDRESS,  # one flag for each element
    values=ADDRESS,  # ASSIGN, RESET and RESTORE_TRIP
    knowledge=ADDRESS,  # ASSIGN: how sure the values are, in the estimator's own form; or 0
    immediate=FLAG,
    clear_guard=FLAG,  # RESUME
    predecessor=ADDRESS,  # ADOPT: the running learner to carry on from; or 0
    copies=ADDRESS,  # RESET and ADOPT: what to clear or to carry over
    copy_count=INTEGER,
    # ASSIGN, RESET and PROMOTE are only tried if they have both of these. With the id alone, they keep that trial.
    trial_id=INTEGER,
    trial_ns=INTEGER,
    ending=INTEGER,  # END_TRIAL and ADOPT: how a running trial ends. With none, ADOPT carries it on
    trip=ADDRESS,  # RESTORE_TRIP: a TRIP record
)
command_at = record_view(COMMAND)


class Command:
    """A COMMAND record, with the arrays that it points to. The flight recorder keeps its `kind` and `fields`."""

    def __init__(self, kind: IntEnum, **fields: np.ndarray | int | None) -> None:
        self.kind, self.fields, self._record = kind, fields, np.zeros(1, COMMAND)
        copies = fields.get("copies")
        for key, value in {"kind": kind, "copy_count": 0 if copies is None else np.size(copies), **fields}.items():
            self._record[key] = address_of(value) if isinstance(value, np.ndarray) else value or 0
        self.address = address_of(self._record)

    def but(self, **fields: int) -> "Command":
        return Command(self.kind, **{**self.fields, **fields})


COPY = record(target=ADDRESS, source=ADDRESS, length=INTEGER)  # a source of 0 gives zeros
_copy_at = record_view(COPY)


@compiled
def run_copies(command: Record) -> None:
    for index in range(command.copy_count):
        copy = _copy_at(command.copies, index)
        if copy.source:
            copy_bytes(copy.target, copy.source, copy.length)
        else:
            for i in range(copy.length):
                flags(copy.target)[i] = 0
