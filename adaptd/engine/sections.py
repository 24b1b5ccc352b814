"""Writes the sections that follow the values in a frame: see protocol/sections.py."""

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, copy_bytes, pointer, record_view
from adaptd.optim.output import ramp_at
from adaptd.optim.records import stamps_at
from adaptd.optim.trial import own_values, trial_at
from adaptd.protocol.sections import ALIGNMENT, SECTION, SECTION_BYTES, SectionKind

_section_at = record_view(SECTION)


@compiled
def append_sections(learner: Record, frame: Address, length: int) -> int:
    """Returns the length of `frame` with them. With a `frame` of 0, it only measures."""
    trial, stamps = trial_at(learner.trial), stamps_at(learner.stamps)
    if trial.running or ramp_at(learner.ramp).returning:
        deadline = trial.deadline if trial.running else 0
        length = _append(learner, frame, length, SectionKind.OWN_VALUES.value, deadline, own_values(learner))
    if learner.shadow:
        changed_at = max(stamps.stepped_at, stamps.moved_at, stamps.ramp_started)  # `configure` sets only the last
        length = _append(learner, frame, length, SectionKind.CANDIDATE.value, changed_at, learner.estimate)
    return length


@compiled
def _append(learner: Record, frame: Address, length: int, kind: int, stamp: int, values: Address) -> int:
    start, values_bytes = length + -length % ALIGNMENT, learner.size * learner.itemsize
    if frame:
        for padding in range(length, start):
            pointer(frame, np.uint8)[padding] = 0
        section = _section_at(frame + start)
        section.kind, section.length, section.stamp = kind, values_bytes, stamp
        copy_bytes(frame + start + SECTION_BYTES, values, values_bytes)
    return start + SECTION_BYTES + values_bytes
